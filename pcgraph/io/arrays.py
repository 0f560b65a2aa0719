"""NPY, NPZ and HDF5."""

import io
import math
import zipfile
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pcgraph.errors import InputError, listing
from pcgraph.io.cloud import Array, Cloud, from_columns
from pcgraph.io.columns import Columns
from pcgraph.io.limits import MAX_BYTES, check_claim, unpacked_limit
from pcgraph.io.unnamed import from_array

_NAMES = {
    "pos": ("pos", "points", "xyz", "vertices", "coord", "coords", "data"),
    "face": ("face", "faces", "triangles"),
    "normal": ("normal", "normals"),
    "color": ("color", "colors", "rgb"),
    "intensity": ("intensity", "intensities"),
}


def parse_npy(content: bytes) -> Array:
    """`np.load` would allocate whatever the header claims."""
    stream, npy = io.BytesIO(content), np.lib.format
    read_header = (
        npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    )
    shape, fortran, dtype = read_header(stream)
    if dtype.hasobject:
        raise InputError("It holds pickled objects, which pcgraph never loads.")
    check_claim(math.prod(shape) * dtype.itemsize, len(content) - stream.tell(), "bytes")
    values = np.frombuffer(content, dtype, math.prod(shape), stream.tell())
    return values.reshape(shape, order="F" if fortran else "C")


def read_npy(content: bytes, columns: Columns) -> Cloud:
    return from_array(parse_npy(content), columns)


def read_npz(content: bytes, columns: Columns) -> Cloud:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise InputError(f"It unpacks to more than {MAX_BYTES >> 30} GiB.")
        members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
        return _from_named(list(members), lambda n: parse_npy(archive.read(members[n])), columns)


def read_hdf5(content: bytes, columns: Columns) -> Cloud:
    """One cloud, from arrays at the top of the file that are named as an NPZ's would be."""
    import h5py

    with h5py.File(io.BytesIO(content)) as file:
        # Links and external storage would read other files.
        own = [key for key in file if isinstance(file.get(key, getlink=True), h5py.HardLink)]
        members = {key.lower(): file[key] for key in own if isinstance(file[key], h5py.Dataset)}

        def array(name: str) -> Array:
            member = members[name]
            if member.external or member.is_virtual:
                raise InputError(f"Its {name!r} is stored in another file.")
            if member.ndim == 3 and len(member) > 1 and name in _NAMES["pos"]:
                raise InputError(f"It holds {len(member):,} clouds. Pass it as --data.")
            check_claim(member.nbytes, min(MAX_BYTES, unpacked_limit(len(content))), "bytes")
            return np.asarray(member[()])

        return _from_named(list(members), array, columns)


def _from_named(names: list[str], array: Callable[[str], Array], columns: Columns) -> Cloud:
    """A cloud from a file of named arrays, of which only those that are needed are loaded."""
    if len(names) == 1:
        return from_array(array(names[0]), columns)
    if {"x", "y", "z"} <= set(names) or columns.maps_any(names):
        return from_columns(names, lambda n: array(names[n]).ravel(), columns)
    spellings = {key: _NAMES.get(key, (key.lower(),)) for key in ("pos", "face", *columns.wanted)}
    found = {key: n for key, ns in spellings.items() for n in ns[::-1] if n in names}
    if "pos" not in found:
        raise InputError(f"Expected an array named 'pos' or 'points', got {listing(names)}.")
    spare = [name for name in names if name not in found.values()]
    cloud = from_array(array(found.pop("pos")), replace(columns, remembered=True))
    cloud.headings, cloud.spare = names, [*cloud.spare, *spare]
    if "face" in found:
        face = array(found.pop("face"))
        if face.ndim != 2 or 3 not in face.shape or face.dtype.kind not in "iu":
            raise InputError(
                f"Expected faces as [faces, 3] integers, got {face.dtype} {list(face.shape)}."
            )
        cloud.face = face if face.shape[1] == 3 else face.T
    for key, name in found.items():
        width = {"normal": 3, "color": 3, "intensity": 1}.get(key)
        cloud.attributes[key] = array(name).reshape(len(cloud.pos), -1)[:, :width]
    return cloud

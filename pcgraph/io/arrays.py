"""NPY and NPZ."""

import io
import math
import zipfile
from dataclasses import replace

import numpy as np

from pcgraph.errors import InputError
from pcgraph.io.cloud import Array, Cloud, from_columns
from pcgraph.io.columns import Columns
from pcgraph.io.limits import MAX_BYTES, check_claim
from pcgraph.io.unnamed import from_array

_NPZ_NAMES = {
    "pos": ("pos", "points", "xyz", "vertices", "coord", "coords"),
    "face": ("face", "faces", "triangles"),
    "normal": ("normal", "normals"),
    "color": ("color", "colors", "rgb"),
    "intensity": ("intensity", "intensities"),
}


def _parse_npy(content: bytes) -> Array:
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
    return from_array(_parse_npy(content), columns)


def read_npz(content: bytes, columns: Columns) -> Cloud:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise InputError(f"It unpacks to more than {MAX_BYTES >> 30} GiB.")
        members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
        names = list(members)

        def array(name: str) -> Array:
            return _parse_npy(archive.read(members[name]))

        if len(members) == 1:
            return from_array(array(*members), columns)
        if {"x", "y", "z"} <= members.keys() or columns.maps_any(names):
            return from_columns(names, lambda n: array(names[n]).ravel(), columns)
        wanted = {feature: (feature.lower(),) for feature in columns.features} | _NPZ_NAMES
        found = {key: array(n) for key, ns in wanted.items() for n in ns[::-1] if n in members}
    if "pos" not in found:
        raise InputError(f"Expected an array named 'pos' or 'points', got {', '.join(members)}.")
    cloud = from_array(found.pop("pos"), replace(columns, remembered=True))
    cloud.headings = names
    if (face := found.pop("face", None)) is not None:
        if face.ndim != 2 or 3 not in face.shape or face.dtype.kind not in "iu":
            raise InputError(
                f"Expected faces as [faces, 3] integers, got {face.dtype} {list(face.shape)}."
            )
        cloud.face = face if face.shape[1] == 3 else face.T
    for key, values in found.items():
        width = {"normal": 3, "color": 3, "intensity": 1}.get(key)
        cloud.attributes[key] = values.reshape(len(cloud.pos), -1)[:, :width]
    return cloud

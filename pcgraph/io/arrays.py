"""NPY, NPZ and KITTI's BIN, and the meaning of columns that have no names."""

import io
import math
import zipfile

import numpy as np

from pcgraph.errors import InputError
from pcgraph.io.cloud import Array, Cloud, from_columns
from pcgraph.io.limits import MAX_BYTES, check_claim

_NPZ_NAMES = {
    "pos": ("pos", "points", "xyz", "vertices", "coord", "coords"),
    "face": ("face", "faces", "triangles"),
    "normal": ("normal", "normals"),
    "color": ("color", "colors", "rgb"),
    "intensity": ("intensity", "intensities"),
}


def from_array(array: Array) -> Cloud:
    """x, y and z come first. One more column is intensity, and three are normals or colours."""
    if array.dtype.names:
        return from_columns({name: array[name].ravel() for name in array.dtype.names})
    if array.ndim == 3 and len(array) == 1:
        array = array[0]
    if array.ndim != 2 or array.shape[1] < 3 or array.dtype.kind not in "fiu":
        raise InputError(
            f"Expected numbers of shape [points, 3 or more], got {array.dtype} {list(array.shape)}."
        )
    if len(array) <= 10 and array.shape[1] > 16:
        raise InputError(f"Expected a row a point, got shape {list(array.shape)}. Transpose it.")

    cloud, rest = Cloud(array[:, :3]), array[:, 3:]
    if rest.shape[1] in (1, 4, 7):
        # It comes first, as in PTS, unless normals do or it is a colour's opacity or a fraction.
        tail = rest[:, -1]
        opaque = len(rest) > 1 and (tail == 255).all()
        fraction = tail.max(initial=0) <= 1 < rest[:, 0].max(initial=0) and (tail % 1).any()
        last = rest.shape[1] > 1 and (
            _are_normals(rest[:, :3]) or opaque or (fraction and rest.shape[1] == 4)
        )
        cloud.attributes["intensity"], rest = (
            (rest[:, -1], rest[:, :-1]) if last else (rest[:, 0], rest[:, 1:])
        )
    for start in range(0, rest.shape[1], 3) if rest.shape[1] in (3, 6) else ():
        triple = rest[:, start : start + 3]
        if _are_normals(triple):
            cloud.attributes.setdefault("normal", triple)
        elif not (triple < 0).any():
            cloud.attributes.setdefault("color", triple)
    return cloud


def _are_normals(triple: Array) -> bool:
    """Of length 1, but for some that are missing."""
    lengths = np.linalg.norm(triple[:1000].astype(np.float64), axis=1)
    lengths = lengths[lengths > 0]
    return len(lengths) > 0 and np.mean(np.abs(lengths - 1) < 0.02) > 0.9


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


def read_npy(content: bytes) -> Cloud:
    return from_array(_parse_npy(content))


def read_npz(content: bytes) -> Cloud:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise InputError(f"It unpacks to more than {MAX_BYTES >> 30} GiB.")
        members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}

        def array(name: str) -> Array:
            return _parse_npy(archive.read(members[name]))

        if len(members) == 1:
            return from_array(array(*members))
        if {"x", "y", "z"} <= members.keys():
            return from_columns({axis: array(axis).ravel() for axis in "xyz"})
        found = {
            key: array(n) for key, names in _NPZ_NAMES.items() for n in names[::-1] if n in members
        }
    if "pos" not in found:
        raise InputError(f"Expected an array named 'pos' or 'points', got {', '.join(members)}.")
    cloud, face = from_array(found.pop("pos")), found.pop("face", None)
    if face is not None:
        if face.ndim != 2 or 3 not in face.shape or face.dtype.kind not in "iu":
            raise InputError(
                f"Expected faces as [faces, 3] integers, got {face.dtype} {list(face.shape)}."
            )
        cloud.face = face if face.shape[1] == 3 else face.T
    for key, values in found.items():
        cloud.attributes[key] = values.reshape(len(cloud.pos), -1)[
            :, : 1 if key == "intensity" else 3
        ]
    return cloud


def read_kitti_bin(content: bytes) -> Cloud:
    if len(content) % 16:
        raise InputError("It is cut off, or is not KITTI's four float32 values a point.")
    return from_array(np.frombuffer(content, "<f4").reshape(-1, 4))

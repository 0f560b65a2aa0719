"""The formats by suffix, and reading a file of any of them."""

import gzip
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from torch_geometric.data import Data

from pcgraph.errors import InputError
from pcgraph.io import arrays, binary, extras, gltf, scans
from pcgraph.io.cloud import Cloud, to_data
from pcgraph.io.columns import ColumnNames, Columns
from pcgraph.io.limits import MAX_BYTES, unpacked_limit
from pcgraph.io.meshes import read_stl
from pcgraph.io.obj import read_obj
from pcgraph.io.off import read_off
from pcgraph.io.ply import read_ply
from pcgraph.io.ptx import read_ptx
from pcgraph.io.table import read_table

_READERS: dict[str, Callable[[bytes, Columns], Cloud]] = {
    ".off": read_off,
    ".ply": read_ply,
    ".obj": read_obj,
    ".stl": read_stl,
    ".glb": gltf.read_glb,
    ".pcd": scans.read_pcd,
    ".las": scans.read_las,
    ".laz": scans.read_las,
    ".e57": extras.read_e57,
    ".ptx": read_ptx,
    ".xyz": read_table,
    ".txt": read_table,
    ".csv": read_table,
    ".asc": read_table,
    ".pts": partial(read_table, usual="x y z intensity r g b"),
    ".xyzn": partial(read_table, usual="x y z nx ny nz"),
    ".pwn": partial(read_table, usual="x y z nx ny nz"),
    ".xyzrgb": partial(read_table, usual="x y z r g b"),
    ".parquet": extras.read_arrow,
    ".feather": extras.read_arrow,
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".h5": arrays.read_hdf5,
    ".hdf5": arrays.read_hdf5,
    ".bin": binary.read_bin,
}
SUFFIXES = (*_READERS, ".gltf")


def suffix_of(name: str) -> str:
    """The format's suffix in lower case: `.ply` for `a.PLY` and for `a.ply.gz`."""
    stem, dot, suffix = name.lower().removesuffix(".gz").rpartition(".")
    return dot + suffix if stem and "/" not in suffix else ""


def read(
    path: str | Path, columns: ColumnNames | Columns = None, features: Sequence[str] | None = None
) -> Data:
    """Read a mesh or a cloud, in the file's own coordinates.

    Args:
        path: A file whose suffix is one of `SUFFIXES`, perhaps followed by `.gz`.
        columns: Names a table's, an array's or a `.bin`'s columns in order, as in
            `"_,intensity,x,y,z"`, or maps a header's, as in `"x=east,y=north"`. A list or a dict
            does the same.
        features: The attributes to keep, which it must then have: `"normal"`, `"color"`,
            `"intensity"`, or any column, PLY property, LAS dimension or named array. By default,
            those of the first three that it has, and the other names in `columns`.

    Returns:
        `Data` with `path`, `pos` (`[points, 3]`, float64) and, for a mesh, `face`
        (`[3, triangles]`). `normal` and `color` (0 to 1) are `[points, 3]`, `intensity` is
        `[points]`, and other features are float64. Points that are not finite are dropped. A LAS
        file in degrees also has `metres_per_unit` (`[3]`).

    Raises:
        InputError: With the file's name and the cause.
    """
    path = Path(path)
    if not isinstance(columns, Columns):
        columns = replace(Columns.parse(columns), features=features and tuple(features))  # type: ignore[arg-type]
    with naming(path):
        return to_data(read_cloud(path, columns), columns).update({"path": str(path)})


def unused_columns(path: Path, columns: Columns) -> list[str]:
    """What the file holds beside the coordinates and the features that `columns` asks for."""
    with naming(path):
        return read_cloud(path, columns).unused(columns)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong into an `InputError` that names the file."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None
    except BaseException as error:  # the libraries meet a damaged file with errors of every kind
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":  # Rust's
            raise
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{path}: {error.strerror}") from error
        if isinstance(error, MemoryError):
            raise InputError(f"{path}: There is not enough memory to read it.") from None
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(f"{path}: It is damaged or cut off ({cause}).") from error


def read_cloud(path: Path, columns: Columns) -> Cloud:
    """What the format's reader finds, with every point that the file has."""
    size, suffix = path.stat().st_size, suffix_of(path.name)
    if not path.is_file():
        raise InputError("It is not a file.")
    if suffix not in SUFFIXES:
        raise InputError(f"Expected a suffix among {' '.join(SUFFIXES)}.")
    if size > MAX_BYTES:
        raise InputError(f"It is larger than the limit of {MAX_BYTES >> 30} GiB.")
    content = path.read_bytes()
    if content.startswith(b"version https://git-lfs"):
        raise InputError("It is only a Git LFS pointer. Run 'git lfs pull'.")
    if path.suffix.lower() == ".gz":
        content = gunzipped(content)
    if not content:
        raise InputError("It is empty.")
    if suffix != ".bin" and not content[:4096].strip(b"\0") and not content.strip(b"\0"):
        raise InputError("It holds only zeros, as after a copy that failed.")
    if suffix == ".gltf":
        return gltf.read_gltf(content, path.parent)
    if ".pcd.bin" in path.name.lower():
        return binary.read_bin(content, columns, binary.NUSCENES)
    return _READERS[suffix](content, columns)


def gunzipped(content: bytes) -> bytes:
    limit, unpacked = min(MAX_BYTES, unpacked_limit(len(content))), io.BytesIO()
    with gzip.open(io.BytesIO(content)) as file:
        while block := file.read(1 << 24):
            if unpacked.write(block) and unpacked.tell() > limit:
                raise InputError(f"It unpacks to more than the limit of {limit:,} bytes.")
    return unpacked.getvalue()

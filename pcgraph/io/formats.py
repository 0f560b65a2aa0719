"""The formats by suffix, and which files of a folder are in one."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from torch_geometric.data import Data

from pcgraph.errors import InputError
from pcgraph.io import arrays, binary, meshes, scans
from pcgraph.io.cloud import Cloud, to_data
from pcgraph.io.columns import ColumnNames, Columns
from pcgraph.io.limits import MAX_BYTES
from pcgraph.io.obj import read_obj
from pcgraph.io.off import read_off
from pcgraph.io.ply import read_ply
from pcgraph.io.table import read_table

_READERS: dict[str, Callable[[bytes, Columns], Cloud]] = {
    ".off": read_off,
    ".ply": read_ply,
    ".obj": read_obj,
    ".stl": meshes.read_stl,
    ".glb": meshes.read_glb,
    ".pcd": scans.read_pcd,
    ".las": scans.read_las,
    ".laz": scans.read_las,
    ".xyz": read_table,
    ".pts": partial(read_table, intensity_first=True),
    ".txt": read_table,
    ".csv": read_table,
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".bin": binary.read_bin,
}
SUFFIXES = tuple(_READERS)

_PROSE = re.compile(
    r"(read_?me|licen[cs]e|copying|notes?|changelog|labels|classes|metadata)\.(txt|csv)"
)


def read(
    path: str | Path, columns: ColumnNames | Columns = None, features: Sequence[str] = ()
) -> Data:
    """Read a mesh or a cloud, in the file's own coordinates.

    Args:
        path: A file whose suffix is one of `SUFFIXES`.
        columns: Names a table's, an array's or a `.bin`'s columns in order, as in
            `"_,intensity,x,y,z"`, or maps a header's, as in `"x=east,y=north"`. A list or a dict
            does the same.
        features: Further columns, PLY properties, LAS dimensions or NPZ arrays to keep.

    Returns:
        `Data` with `path`, `pos` (`[points, 3]`, float64), and where the file has them `face`
        (`[3, triangles]`), `normal`, `color` (`[points, 3]`, 0 to 1) and `intensity` (`[points]`).
        `features`, and the other names in `columns`, are float64 attributes of the same names.
        Points that are not finite are dropped.

    Raises:
        InputError: With the file's name and the cause.
    """
    path = Path(path)
    if not isinstance(columns, Columns):
        columns = Columns.parse(columns)
        columns = replace(columns, features=(*features, *columns.other_names))
    try:
        return to_data(_read(path, columns), features).update({"path": str(path)})
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error
    except Exception as error:  # the libraries meet a damaged file with errors of every kind
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(f"{path}: It is damaged or cut off ({cause}).") from error


def _read(path: Path, columns: Columns) -> Cloud:
    size, suffix = path.stat().st_size, path.suffix.lower()
    if not path.is_file():
        raise InputError("It is not a file.")
    if suffix not in _READERS:
        raise InputError(f"Expected a suffix among {' '.join(SUFFIXES)}.")
    if size == 0:
        raise InputError("It is empty.")
    if size > MAX_BYTES:
        raise InputError(f"It is larger than the limit of {MAX_BYTES >> 30} GiB.")
    if path.name.lower().endswith(".pcd.bin"):
        return binary.read_bin(path.read_bytes(), columns, binary.NUSCENES)
    return _READERS[suffix](path.read_bytes(), columns)


def is_hidden(name: str) -> bool:
    """What file managers and editors leave behind."""
    return name.startswith((".", "~$", "__MACOSX", "@eaDir"))


def suffix_of(name: str) -> str:
    """A file name's suffix in lower case, with its dot."""
    return name[name.rfind(".") :].lower()


def find_files(folder: Path) -> list[str]:
    """The clouds and meshes below a folder, as paths from it with `/` between their parts.

    Their order does not depend on the disk's. They are strings because a set may have millions.
    """
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        seen.add(Path(parent).resolve())
        if "run.json" in names or "study.json" in names:  # our own tables are no scans
            folders.clear()
            continue
        folders[:] = sorted(
            f for f in folders if not is_hidden(f) and Path(parent, f).resolve() not in seen
        )
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        found += [
            prefix + name
            for name in names
            if name.lower().endswith(SUFFIXES)
            and not is_hidden(name)
            and not _PROSE.fullmatch(name.lower())
        ]
    return sorted(found, key=lambda name: name.replace("/", "\0"))  # folder by folder

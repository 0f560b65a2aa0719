"""The formats by suffix, and which files of a folder are in one."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from torch_geometric.data import Data

from pcgraph.errors import InputError
from pcgraph.io import arrays, meshes, scans
from pcgraph.io.cloud import Cloud, finish
from pcgraph.io.limits import MAX_BYTES
from pcgraph.io.obj import read_obj
from pcgraph.io.off import read_off
from pcgraph.io.ply import read_ply
from pcgraph.io.table import read_table

_READERS: dict[str, Callable[[bytes], Cloud]] = {
    ".off": read_off,
    ".ply": read_ply,
    ".obj": read_obj,
    ".stl": meshes.read_stl,
    ".glb": meshes.read_glb,
    ".pcd": scans.read_pcd,
    ".las": scans.read_las,
    ".laz": scans.read_las,
    ".xyz": read_table,
    ".pts": read_table,
    ".txt": read_table,
    ".csv": read_table,
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".bin": arrays.read_kitti_bin,
}
SUFFIXES = tuple(_READERS)

_PROSE = re.compile(
    r"(read_?me|licen[cs]e|copying|notes?|changelog|labels|classes|metadata)\.(txt|csv)"
)


def read(path: str | Path) -> Data:
    """Read a mesh or a cloud, in the file's own coordinates.

    Returns:
        `Data` with `path`, `pos` (`[points, 3]`, float64), and where the file has them `face`
        (`[3, triangles]`), `normal`, `color` (0 to 1) and `intensity`. Points that are not finite
        are dropped.

    Raises:
        InputError: With the file's name and the cause.
    """
    path = Path(path)
    try:
        return finish(_read(path)).update({"path": str(path)})
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error
    except Exception as error:  # the libraries meet a damaged file with errors of every kind
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(f"{path}: It is damaged or cut off ({cause}).") from error


def _read(path: Path) -> Cloud:
    size, suffix = path.stat().st_size, path.suffix.lower()
    if not path.is_file():
        raise InputError("It is not a file.")
    if suffix not in _READERS:
        raise InputError(f"Expected a suffix among {' '.join(SUFFIXES)}.")
    if size == 0:
        raise InputError("It is empty.")
    if size > MAX_BYTES:
        raise InputError(f"It is larger than the limit of {MAX_BYTES >> 30} GiB.")
    return _READERS[suffix](path.read_bytes())


def usual_up_axis(path: Path) -> str:
    return "y" if path.suffix.lower() in (".glb", ".obj") else "z"


def is_hidden(name: str) -> bool:
    """What file managers and editors leave behind."""
    return name.startswith((".", "~$", "__MACOSX", "@eaDir"))


def find_files(folder: Path) -> list[Path]:
    """The clouds and meshes below a folder, in an order that does not depend on the disk's."""
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        seen.add(Path(parent).resolve())
        if "run.json" in names or "study.json" in names:  # our own tables are no scans
            folders.clear()
            continue
        folders[:] = sorted(
            f for f in folders if not is_hidden(f) and Path(parent, f).resolve() not in seen
        )
        for name in names:
            if (
                name.lower().endswith(SUFFIXES)
                and not is_hidden(name)
                and not _PROSE.fullmatch(name.lower())
            ):
                found.append(Path(parent, name))
    return sorted(found, key=lambda path: path.parts)

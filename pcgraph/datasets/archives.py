"""Unpack a zip or tar archive into the cache, once."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO

from filelock import FileLock

from pcgraph.datasets.cache import cache_folder, digest, stamp
from pcgraph.errors import InputError
from pcgraph.progress import Progress

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_UNPACKED_BYTES = 200 << 30
MAX_MEMBERS = 2_000_000
# Real meshes and scans shrink by a factor of ten or so.
MAX_RATIO = 500

Member = tuple[str, int, Callable[[], IO[bytes] | None]]  # name, size and how to open it


def unpack(archive: Path, progress: Progress) -> Path:
    """The folder of the archive's content, which appears whole or not at all."""
    home = cache_folder("archives") / digest(str(archive.resolve()))
    folder = home / stamp([archive.resolve()])
    with FileLock(f"{home}.lock"):
        if not folder.exists():
            shutil.rmtree(home, ignore_errors=True)  # an earlier version, or an interrupted try
            partial_folder = home / "partial"
            partial_folder.mkdir(parents=True)
            try:
                _extract(archive, partial_folder, progress)
                partial_folder.rename(folder)
            except InputError as error:
                raise InputError(f"{archive}: {error}") from None
            except (
                zipfile.BadZipFile,
                tarfile.TarError,
                zlib.error,
                lzma.LZMAError,
                EOFError,
                RuntimeError,
            ) as error:
                raise InputError(f"{archive} is damaged or cut off: {error}") from error
            finally:
                shutil.rmtree(partial_folder, ignore_errors=True)
    return folder


def _extract(archive: Path, folder: Path, progress: Progress) -> None:
    size, task = archive.stat().st_size, f"Unpacking {archive.name}"
    room = min(MAX_UNPACKED_BYTES, max(MAX_RATIO * size, 1 << 26), shutil.disk_usage(folder).free)
    with archive.open("rb") as raw:
        if archive.suffix.lower() == ".zip":
            zipped = zipfile.ZipFile(raw)
            listed = [(m.filename, m.file_size, partial(zipped.open, m)) for m in zipped.infolist()]
            members: Iterator[Member] = iter(
                list(_checked(iter(listed), room))
            )  # all, before any is written
        else:
            members = _checked(_tar_members(tarfile.open(fileobj=raw)), room)  # noqa: SIM115
        for name, _, open_member in members:
            if not name.endswith("/") and (source := open_member()):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with source, (folder / name).open("wb") as target:
                    shutil.copyfileobj(source, target)
            progress.advance(task, min(raw.tell(), size - 1), size)
    progress.advance(task, size, size)


def _tar_members(archive: tarfile.TarFile) -> Iterator[Member]:
    for member in archive:
        if member.issym() or member.islnk():
            raise InputError(f"Its member {member.name!r} is a link, which could leave its folder.")
        if member.isfile():
            yield member.name, member.size, partial(archive.extractfile, member)


def _checked(members: Iterator[Member], room: int) -> Iterator[Member]:
    total = 0
    for count, (name, size, open_member) in enumerate(members, 1):
        path = PureWindowsPath(name)  # which knows both kinds of slash
        if path.anchor or ".." in path.parts:
            raise InputError(f"Its member {name!r} leaves its folder.")
        total += size
        if total > room or count > MAX_MEMBERS:
            raise InputError(
                f"It unpacks to more than the limit of {room:,} bytes or {MAX_MEMBERS:,} files."
            )
        yield name.replace("\\", "/"), size, open_member

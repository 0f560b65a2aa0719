"""Unpack a zip or tar archive into the cache, once."""

import errno
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO, Any

from filelock import FileLock

from pcgraph.cache import cache_folder, cannot_write, digest, file_stamp
from pcgraph.errors import InputError
from pcgraph.io.limits import unpacked_limit
from pcgraph.progress import Progress

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_UNPACKED_BYTES = 200 << 30
MAX_MEMBERS = 2_000_000
# tar pads its end to a whole record, which is far smaller than this.
_MAX_PADDING = 1 << 24

_DAMAGE = zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, RuntimeError
_CANNOT_WRITE = errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EPERM, errno.ENOTDIR

Member = tuple[str, int, Callable[[], IO[bytes] | None]]  # name, size and how to open it


def is_archive(path: Path) -> bool:
    return path.is_file() and path.name.lower().endswith(ARCHIVE_SUFFIXES)


def unpack(archive: Path, progress: Progress) -> Path:
    """The folder of the archive's content, in the cache. It appears whole or not at all."""
    home = cache_folder("archives") / digest(str(archive.resolve()))
    folder = home / digest(file_stamp(archive))
    if folder.exists():
        return folder
    with archive.open("rb") as raw:
        try:
            home.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{home}.lock"):
                if not folder.exists():
                    _replace_content(raw, archive, folder, progress)
        except InputError as error:
            raise InputError(f"{archive}: {error}") from None
        except (*_DAMAGE, OSError) as error:
            if getattr(error, "errno", None) in _CANNOT_WRITE:
                raise cannot_write(home.parent, error) from error  # type: ignore[arg-type]
            raise InputError(f"{archive} is damaged or cut off: {error}") from error
    return folder


def _replace_content(raw: IO[bytes], archive: Path, folder: Path, progress: Progress) -> None:
    shutil.rmtree(folder.parent, ignore_errors=True)  # an earlier version, or an interrupted try
    unfinished = folder.with_name("partial")
    unfinished.mkdir(parents=True)
    try:
        _extract(raw, archive, unfinished, progress)
        unfinished.rename(folder)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)


def _extract(raw: IO[bytes], archive: Path, folder: Path, progress: Progress) -> None:
    size, task = archive.stat().st_size, f"Unpacking {archive.name}"
    limit, free = (
        min(MAX_UNPACKED_BYTES, unpacked_limit(size)),
        shutil.disk_usage(folder).free,
    )
    members: Iterable[Member]
    if archive.suffix.lower() == ".zip":
        zipped = zipfile.ZipFile(raw)
        listed = [(m.filename, m.file_size, partial(zipped.open, m)) for m in zipped.infolist()]
        members = list(_checked(listed, limit, free))  # all, before any is written
    else:
        members = _checked(_tar_members(tarfile.open(fileobj=raw)), limit, free)  # noqa: SIM115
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
    # tarfile takes a damaged header for the end, and stops short of a compressed file's checksum.
    stream: Any = archive.fileobj
    stream.seek(archive.offset)
    ending = stream.read(_MAX_PADDING)
    if len(ending) < tarfile.BLOCKSIZE or any(ending[: tarfile.BLOCKSIZE]):
        raise EOFError("it has no end marker after its last whole member")


def _checked(members: Iterable[Member], limit: int, free: int) -> Iterator[Member]:
    total = 0
    for count, (name, size, open_member) in enumerate(members, 1):
        path = PureWindowsPath(name)  # which knows both kinds of slash
        if path.anchor or ".." in path.parts:
            raise InputError(f"Its member {name!r} leaves its folder.")
        total += size
        if total > limit or count > MAX_MEMBERS:
            raise InputError(
                f"It unpacks to more than the limit of {limit:,} bytes or {MAX_MEMBERS:,} files."
            )
        if total > free:
            raise OSError(errno.ENOSPC, "the archive needs more space than is free")
        yield name.replace("\\", "/"), size, open_member

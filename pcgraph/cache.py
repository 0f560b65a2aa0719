"""Where downloads, unpacked archives and prepared clouds are kept."""

import hashlib
import os
from pathlib import Path

from platformdirs import user_cache_path

from pcgraph.errors import InputError


def cache_folder(kind: str) -> Path:
    """The cache's folder for one `kind` of content. It may not exist yet."""
    return Path(os.environ.get("PCGRAPH_CACHE") or user_cache_path("pcgraph")) / kind


def cannot_write(folder: Path, error: OSError) -> InputError:
    """The error for a cache that is full or read-only."""
    return InputError(
        f"Cannot write to {folder}: {error.strerror or error}. Make room there, or set "
        "PCGRAPH_CACHE to another folder."
    )


def digest(*parts: object) -> str:
    """24 hexadecimal digits that depend on the `ascii` of `parts`."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def file_stamp(path: str | Path) -> tuple[int, int, int] | None:
    """Changes if the file does, even if its modification time is put back."""
    try:
        found = os.stat(path)  # noqa: PTH116 - making a Path costs more than the call
    except OSError:  # reading it will name the cause
        return None
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns

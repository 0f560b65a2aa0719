"""Where downloads, unpacked archives and prepared clouds are kept."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder(kind: str) -> Path:
    folder = Path(os.environ.get("PCGRAPH_CACHE") or user_cache_path("pcgraph")) / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def stamp(paths: Iterable[Path]) -> str:
    """Changes if any of the files does, even if its modification time is put back."""
    stats = [(path, path.stat() if path.exists() else None) for path in paths]
    return digest(
        [(str(path), s and (s.st_size, s.st_mtime_ns, s.st_ctime_ns)) for path, s in stats]
    )

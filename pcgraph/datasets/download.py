"""Fetch a named set once."""

import hashlib
import http.client
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from pcgraph import files
from pcgraph.cache import cache_folder, cannot_write
from pcgraph.errors import InputError
from pcgraph.progress import Progress


@dataclass(frozen=True)
class Download:
    """An archive's address, and its `checksum` by hashlib's `algorithm`."""

    url: str
    algorithm: str
    checksum: str

    def fetch(self, progress: Progress) -> Path:
        """The archive in the cache, downloaded and checked first if it is not there."""
        path = cache_folder("downloads") / self.url.rsplit("/", 1)[-1]
        if path.exists():
            return path
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            held = FileLock(f"{path}.lock").acquire()
        except OSError as error:
            raise cannot_write(path.parent, error) from error
        with held:
            if not path.exists():
                for leftover in path.parent.glob(f".{path.name}.*"):
                    leftover.unlink()
                try:
                    self._save(path, progress)
                except (OSError, http.client.HTTPException) as error:
                    raise InputError(
                        f"Could not download {self.url} to {path.parent}: {error}. Fetch it "
                        f"another way and pass --data path/to/{path.name}"
                    ) from error
        return path

    def _save(self, path: Path, progress: Progress) -> None:
        digest, done, task = (
            hashlib.new(self.algorithm, usedforsecurity=False),
            0,
            f"Downloading {path.name}",
        )
        with (
            urllib.request.urlopen(self.url, timeout=30) as response,
            files.replacing(path) as file,
        ):
            total = int(response.headers.get("Content-Length", 0))
            while block := response.read(1 << 18):
                file.write(block)
                digest.update(block)
                done += len(block)
                progress.advance(task, done, max(total, done + 1), f"{done / 1e6:,.0f} MB")
            progress.advance(task, done, done)
            if digest.hexdigest() != self.checksum:
                raise OSError(f"the {done:,} bytes that came do not match its checksum")


DOWNLOADS = {
    "modelnet10": Download(
        "https://3dvision.princeton.edu/projects/2014/3DShapeNets/ModelNet10.zip",
        "md5",
        "18f4c73879802c35aa6178f8e773a99e",
    ),
    "modelnet40": Download(
        "https://huggingface.co/datasets/Msun/modelnet40/resolve/main/modelnet40_ply_hdf5_2048.zip",
        "sha256",
        "f01b8189281fae5790e39deb9f3eca86e446b771bdc665c6ad05f28d039b20e7",
    ),
}

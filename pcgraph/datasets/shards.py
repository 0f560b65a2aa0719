"""Fill a store in the cache, preparing only what it does not hold yet.

A shard is the clouds that are prepared together: one file's, or one block's of an HDF5 file. A
store's folder has `clouds.f32`, to which shards are only ever appended, and `index.npz`.
"""

import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from zipfile import BadZipFile

import numpy as np
from filelock import FileLock

from pcgraph import files
from pcgraph.cache import cache_folder, cannot_write, digest
from pcgraph.datasets.store import INDEX, Store, StoredCloud, short_hash
from pcgraph.datasets.workers import on_all_cores
from pcgraph.errors import InputError
from pcgraph.progress import Progress

CLOUDS, INDEX_FILE = "clouds.f32", "index.npz"

# Raise this when the same files would be prepared, or stored, differently.
_VERSION = 2
# A preparation that is killed loses this much work.
_SECONDS_PER_SAVE = 5
_CLOUDS_PER_CHECK = 256


def stamp(*parts: object) -> int:
    """A shard's stamp, from all that its clouds depend on. Its clouds' keys count up from it."""
    return short_hash(ascii((_VERSION, parts)).encode()) >> 1


def fill_store(
    identity: object,
    stamps: Sequence[int],
    prepare: Callable[[int], list[StoredCloud]],
    progress: Progress,
    counts: Sequence[int] | None = None,
) -> tuple[Store, dict[int, str]]:
    """The clouds of all shards, in order, and why each shard that failed did so.

    Args:
        identity: Chooses the store's folder. It should outlast changes to the data.
        stamps: Each shard's `stamp`.
        prepare: Gives the clouds of the shard of that number, or raises an `InputError`. Such a
            shard's clouds have no points, and it is tried again next time.
        progress: Hears how far the work is.
        counts: Each shard's number of clouds. By default, one.
    """
    sizes = np.ones(len(stamps), np.int64) if counts is None else np.array(counts, np.int64)
    shard_of = np.repeat(np.arange(len(sizes)), sizes)  # [clouds]
    ordinals = np.arange(len(shard_of)) - (sizes.cumsum() - sizes)[shard_of]
    keys = np.array(stamps, np.uint64)[shard_of] + ordinals.astype(np.uint64)

    def fill(folder: Path) -> tuple[Store, dict[int, str]]:
        with StoreWriter.open(folder, keys) as writer:
            missing = np.unique(shard_of[~np.isin(keys, writer.index["key"])])
            problems = _prepare(writer, missing, stamps, prepare, progress, counts is None)
            return writer.store(keys), problems

    folder = cache_folder("stores") / digest(identity)
    try:
        return fill(folder)
    except OSError as error:
        progress.note(f"{cannot_write(folder, error)} Going on with a temporary folder.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        try:
            return fill(Path(temporary))
        except OSError as error:
            raise cannot_write(folder, error) from error


def _prepare(
    writer: "StoreWriter",
    missing: np.ndarray,
    stamps: Sequence[int],
    prepare: Callable[[int], list[StoredCloud]],
    progress: Progress,
    small: bool,
) -> dict[int, str]:
    problems = {}
    for done, outcome in enumerate(on_all_cores(prepare, missing, small), 1):
        shard = int(missing[done - 1])
        if isinstance(outcome, InputError):
            problems[shard] = str(outcome)
        else:
            writer.append(outcome, stamps[shard])
        progress.advance("Preparing", done, len(missing), f"{done:,}/{len(missing):,}")
    return problems


class StoreWriter:
    """Appends clouds to a store's folder. Only one process at a time holds it."""

    def __init__(self, folder: Path, file: BinaryIO, index: np.ndarray) -> None:
        self.folder, self.file, self.index = folder, file, index
        self._unsaved: list[tuple[object, ...]] = []
        self._saved_at = time.monotonic()

    @staticmethod
    @contextmanager
    def open(folder: Path, wanted: np.ndarray | None = None) -> Iterator["StoreWriter"]:
        """The store is emptied if less than half of it has the `wanted` keys."""
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            for leftover in folder.glob(f".*{files.PARTIAL}"):
                leftover.unlink()
            index, path = _sound_entries(folder), folder / CLOUDS
            live = index["size"] * index["width"]
            live = live if wanted is None else live[np.isin(index["key"], wanted)]
            if path.exists() and path.stat().st_size > 2 * 4 * live.sum():
                (folder / INDEX_FILE).unlink(missing_ok=True)
                path.unlink()  # not truncated, because another run may have it mapped
                index = index[:0]
            with path.open("a+b") as file:
                file.write(bytes(-file.tell() % 4))  # a kill may have cut a value in half
                writer = StoreWriter(folder, file, index)
                try:
                    yield writer
                except KeyboardInterrupt:
                    writer.save()
                    raise

    def append(self, clouds: Iterable[StoredCloud], first_key: int) -> None:
        """Write `clouds`, with keys that count up from `first_key`."""
        for key, cloud in enumerate(clouds, first_key):
            start = self.file.tell() // 4
            self.file.write(cloud.values.tobytes())
            self._unsaved.append(cloud.entry(start, key))
        if time.monotonic() - self._saved_at > _SECONDS_PER_SAVE:
            self.save()

    def save(self) -> None:
        """Write the index, once all that it describes is on the disk."""
        self.file.flush()
        os.fsync(self.file.fileno())
        self.index = np.concatenate([self.index, np.array(self._unsaved, INDEX)])
        self._unsaved, self._saved_at = [], time.monotonic()
        with files.replacing(self.folder / INDEX_FILE) as file:
            np.savez(file, index=self.index, written=_written(self.folder))

    def store(self, keys: np.ndarray) -> Store:
        """The clouds with these keys, in their order. Those that are missing have no points."""
        if self._unsaved or not _is_current(self.folder):
            self.save()
        index = self.index
        if not np.array_equal(index["key"], keys):  # or it needs no copy, and it may be large
            order, known = index["key"].argsort(), np.isin(keys, index["key"])
            places = order[index["key"].searchsorted(keys[known], sorter=order)]
            index = np.zeros(len(keys), INDEX)
            for name in INDEX.names or ():
                index[name][known] = self.index[name][places]
        return Store.mapped(self.file, index)


def _written(folder: Path) -> list[int]:
    found = (folder / CLOUDS).stat()
    return [found.st_size, found.st_mtime_ns]


def _saved(folder: Path, name: str) -> np.ndarray | None:
    with (
        suppress(OSError, ValueError, EOFError, KeyError, BadZipFile),
        np.load(folder / INDEX_FILE) as saved,
    ):
        return saved[name]
    return None


def _is_current(folder: Path) -> bool:
    """Whether the clouds' file is as it was when the index was saved."""
    written = _saved(folder, "written")
    return written is not None and written.tolist() == _written(folder)


def _sound_entries(folder: Path) -> np.ndarray:
    """The saved index. After a kill, or other damage, only the clouds that match their hashes."""
    index = _saved(folder, "index")
    if index is None or index.dtype != INDEX or not (folder / CLOUDS).is_file():
        return np.empty(0, INDEX)
    if _is_current(folder):
        return index
    with (folder / CLOUDS).open("rb") as file:
        store = Store.mapped(file, index)
    store.index = index = index[
        index["start"] + index["size"] * index["width"] <= len(store.values)
    ]
    hashes = [
        short_hash(cloud)
        for start in range(0, len(index), _CLOUDS_PER_CHECK)
        for cloud in store.read(range(start, min(start + _CLOUDS_PER_CHECK, len(index))))
    ]
    return index[np.array(hashes, np.uint64) == index["hash"]]

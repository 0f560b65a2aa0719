"""Prepared clouds, served by number from a memory-mapped file."""

from __future__ import annotations

import hashlib
import mmap
import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from torch_geometric.data import Data

from pcgraph.datasets.signatures import (
    SIGNATURE_WIDTH,
    components,
    matching_pairs,
    pairs_of_equal,
    signature,
)
from pcgraph.transforms import Preparation

# One cloud's entry. `start` counts float32 values from the file's beginning. `hash` is of the
# prepared values. `origin` is of the source, so no setting changes it.
INDEX = np.dtype(
    [(name, "<i8") for name in ("start", "size", "width", "offered")]
    + [(name, "<u8") for name in ("key", "hash", "origin")]
    + [("radius", "<f4"), ("signature", "<f4", SIGNATURE_WIDTH)]
)

# Pages of a larger file are unmapped once read, so that they do not count as the process's memory.
_MAX_RESIDENT_BYTES = 64 << 20


def short_hash(*parts: bytes | np.ndarray) -> int:
    """The first 64 bits of the parts' SHA-256."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else np.ascontiguousarray(part).data)
    return int.from_bytes(digest.digest()[:8])


class StoredCloud(NamedTuple):
    """`values` is `[points, 3 + features]` float32, and `origin` is the hash of its source."""

    values: np.ndarray
    origin: int
    radius: float = 1.0
    offered: int = 0
    signature: np.ndarray = np.zeros(SIGNATURE_WIDTH, np.float32)

    @staticmethod
    def of(
        data: Data, preparation: Preparation, up: str, origin: int, own: bool = True
    ) -> StoredCloud:
        """Prepare `data`, whose axis `up` is up. Only users' `own` data is searched for copies."""
        prepared = preparation(data, up)
        cloud = StoredCloud(prepared.values, origin, prepared.radius, prepared.offered)
        return cloud._replace(signature=signature(data, preparation)) if own else cloud

    def entry(self, start: int, key: int = 0) -> tuple[Any, ...]:
        """Its row of the index, if its values are written at `start`."""
        return (
            start,
            *self.values.shape,
            max(self.offered, len(self.values)),
            key,
            short_hash(self.values),
            self.origin,
            self.radius,
            self.signature,
        )


# Stands in for a source that has no cloud, such as a text file of notes, or that cannot be read.
NO_CLOUD = StoredCloud(np.empty((0, 0), np.float32), 0)


class Store:
    """Cloud `n` is the part of `values` that `index[n]` describes."""

    def __init__(self, values: np.ndarray, index: np.ndarray) -> None:
        self.values, self.index = values, index
        self._map: mmap.mmap | None = None

    @staticmethod
    def in_memory(clouds: Sequence[StoredCloud]) -> Store:
        """For clouds that are few, and quicker to make than to read."""
        starts = np.cumsum([0, *(cloud.values.size for cloud in clouds)])
        index = np.array([c.entry(start) for c, start in zip(clouds, starts, strict=False)], INDEX)
        return Store(np.concatenate([cloud.values.ravel() for cloud in clouds]), index)

    @staticmethod
    def mapped(file: BinaryIO, index: np.ndarray) -> Store:
        """On an open file. It stays readable after the file is closed, or deleted."""
        size = os.fstat(file.fileno()).st_size
        if size < 4:
            return Store(np.empty(0, np.float32), index)
        mapping = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
        store = Store(np.frombuffer(mapping, np.float32, size // 4), index)
        if size > _MAX_RESIDENT_BYTES and hasattr(mapping, "madvise"):  # Windows has none
            store._map = mapping
        return store

    @cached_property
    def copies(self) -> np.ndarray:
        """`[clouds]`, the number of the first cloud that has the same shape."""
        pairs = pairs_of_equal(self.index["hash"]), matching_pairs(self.index["signature"])
        return components(len(self.index), np.hstack(pairs))

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_map": None}  # another process gets a copy of the values

    def view(self, number: int) -> np.ndarray:
        """One cloud, not copied. Only the pages that are touched are read."""
        start, size, width = self.index[["start", "size", "width"]][number].tolist()
        if self._map is not None:
            self._map.madvise(mmap.MADV_DONTNEED)
        return self.values[start : start + size * width].reshape(size, width)

    def read(self, numbers: Iterable[int], limit: int | None = None) -> list[np.ndarray]:
        """Copies of the first `limit` points of each cloud, `[points, 3 + features]`."""
        clouds = []
        entries = self.index[np.fromiter(numbers, np.int64)]
        for start, size, width in entries[["start", "size", "width"]].tolist():
            size = min(size, limit or size)
            clouds.append(self.values[start : start + size * width].reshape(size, width).copy())
        if self._map is not None:
            self._map.madvise(mmap.MADV_DONTNEED)
        return clouds

"""One point for each occupied cell of a grid, through a hash table."""

import numpy as np
import torch
from torch import Tensor

from pcgraph.ops.numba_backend.launch import Array, helper, kernel, launch
from pcgraph.ops.numba_backend.tasks import claim


def grid_sample(pos: Tensor, ptr: Tensor, size: float) -> tuple[Tensor, Tensor, Tensor]:
    """As `ops.grid.grid_sample`, with each cloud's number of cells. They come as first met."""
    kept, cells, counts = np.empty(len(pos), np.int64), np.empty(len(pos), np.int64), ptr.diff()
    slots = np.empty(1 << (3 * int(counts.max()) // 2).bit_length(), np.int32)
    launch(_sample, 0, pos, ptr, pos.new_tensor([size]), slots, kept, cells, counts)
    return torch.from_numpy(kept[: int(counts.sum())].copy()), torch.from_numpy(cells), counts


@helper
def _cell(pos: Array, row: int, size: float) -> tuple[float, float, float, float]:
    """A point's cell, and its squared distance from that cell's centre."""
    x, y, z = pos[row, 0] / size, pos[row, 1] / size, pos[row, 2] / size
    i, j, k = np.floor(x), np.floor(y), np.floor(z)
    return i, j, k, (x - i - 0.5) ** 2 + (y - j - 0.5) ** 2 + (z - k - 0.5) ** 2


@kernel
def _sample(
    counter: Array,
    pos: Array,
    ptr: Array,
    sizes: Array,
    slots: Array,
    kept: Array,
    cells: Array,
    counts: Array,
) -> None:
    """A slot holds a cell's number, or -1."""
    size, found = sizes[0], 0
    for _ in claim(counter, 1):
        for cloud in range(len(counts)):
            first, mask = found, 1
            while mask < 3 * (ptr[cloud + 1] - ptr[cloud]) // 2:
                mask = 2 * mask + 1
            mask = min(mask, len(slots) - 1)
            for slot in range(mask + 1):
                slots[slot] = -1
            for row in range(ptr[cloud], ptr[cloud + 1]):
                i, j, k, gap = _cell(pos, row, size)
                mixed = (
                    np.int64(i) * 73856093 + np.int64(j) * 19349669 + np.int64(k)
                ) * 0x3779B97F4A7C15
                slot = int(mixed >> 24) & mask
                while True:
                    cell = slots[slot]
                    if cell < 0:
                        cell, slots[slot], kept[found] = found, found, row
                        found += 1
                        break
                    other = _cell(pos, kept[cell], size)
                    if other[0] == i and other[1] == j and other[2] == k:
                        if gap < other[3]:
                            kept[cell] = row
                        break
                    slot = (slot + 1) & mask
                cells[row] = cell
            counts[cloud] = found - first

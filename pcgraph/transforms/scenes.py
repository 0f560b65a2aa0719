"""Scenes: heights above the ground, crops for training, and tiles for predicting. y is up."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcgraph.nn import grid_sample, knn, knn_interpolate

# The ground is found in columns this many cells wide: 13 m on a grid of 0.2 m.
_COLUMN_CELLS = 64


def ground_under(pos: Tensor, grid: float) -> Tensor:
    """`[points]`, a smooth estimate of the ground's level.

    A column's level is the median of the lowest points of the nine columns around it. So neither a
    roof nor a false return from below the ground moves it.
    """
    flat = pos.clone(memory_format=torch.contiguous_format)
    flat[:, 1] = 0
    patches = grid_sample(flat, grid * _COLUMN_CELLS / 8)
    lows = pos[patches.kept, 1].scatter_reduce(0, patches.cells, pos[:, 1].contiguous(), "amin")
    places = flat[patches.kept]
    columns = grid_sample(places, grid * _COLUMN_CELLS)
    lows = lows[columns.kept].scatter_reduce(0, columns.cells, lows, "amin")
    centres = places[columns.kept]
    levels = lows[knn(centres, centres, 9)[1]].view(len(centres), -1).median(1, keepdim=True)[0]
    return knn_interpolate(levels, centres, places, k=4)[:, 0].index_select(0, patches.cells)


def crop(
    scene: np.ndarray, centre: np.ndarray, grid: float, count: int, shift: Tensor
) -> np.ndarray:
    """The `count` rows nearest to the vertical through `centre`, once thinned on a shifted grid.

    `scene` is sorted by x, so only a strip of it is read.
    """
    x, _, z = centre[:3].tolist()
    reach = grid * math.sqrt(count) / 2
    while True:
        first, end = (
            bisect_left(scene, x + side, key=lambda row: row[0]) for side in (-reach, reach)
        )
        strip = scene[first:end]
        squares = (strip[:, 0] - x) ** 2 + (strip[:, 2] - z) ** 2
        rows = np.flatnonzero(squares <= reach**2)
        kept = rows[
            grid_sample(torch.from_numpy(strip[rows, :3]) + grid * shift, grid).kept.numpy()
        ]
        if len(kept) >= count or len(rows) == len(scene):
            return strip[_least(kept, squares[kept], count)]
        reach *= min(3, 1.1 * (count / max(len(kept), 1)) ** 0.7)


def _least(rows: np.ndarray, keys: np.ndarray, count: int) -> np.ndarray:
    """The `count` of `rows` that have the least `keys`, in their own order."""
    return rows if len(rows) <= count else rows[np.sort(keys.argpartition(count - 1)[:count])]


def centred(values: np.ndarray) -> np.ndarray:
    """A crop or a tile about its vertical axis, with its floor at zero. It is changed in place."""
    x, y, z = values[:, :3].T
    floor = np.partition(y, len(y) // 100)[len(y) // 100]
    values[:, :3] -= (x.min() + x.max()) / 2, floor, (z.min() + z.max()) / 2
    return values


class Tile(NamedTuple):
    """`weights` is 1 in the tile's core, and falls to nothing at the edge of its margin."""

    rows: np.ndarray
    weights: np.ndarray


def tiles(pos: np.ndarray, size: int, core: int) -> Iterator[Tile]:
    """Cover `[points, 3]` with tiles of `size` points, around cores of at most `core`."""
    flat = np.ascontiguousarray(pos[:, ::2].T)

    def split(inner: np.ndarray, outer: np.ndarray) -> Iterator[Tile]:
        """`outer` has the points that the margins of `inner` may need."""
        own = flat.take(inner, 1)
        low, high = own.min(1), own.max(1)
        gaps = np.zeros(len(outer), np.float32)
        for axis in range(2):
            along = flat[axis].take(outer)
            gaps += (along - along.clip(low[axis], high[axis])) ** 2
        if (parts := math.ceil(len(inner) / core)) == 1:
            chosen = _least(np.arange(len(outer)), gaps, size - len(inner))
            fading = 1 - np.sqrt(gaps[chosen] / (gaps[chosen].max(initial=0) or 1))
            weights = np.concatenate([np.ones(len(inner), np.float32), fading**4])
            yield Tile(np.concatenate([inner, outer[chosen]]), weights)
            return
        outer = _least(outer, gaps, math.ceil(2 * size * math.sqrt(parts)))
        middle = len(inner) * (parts // 2) // parts
        is_first = np.zeros(len(inner), bool)
        is_first[own[(high - low).argmax()].argpartition(middle)[:middle]] = True
        del own, gaps, along
        for half in (is_first, ~is_first):
            yield from split(inner[half], np.concatenate([inner[~half], outer]))

    rows = np.arange(len(pos), dtype=np.int32)
    if len(pos) <= size:
        return iter([Tile(rows, np.ones(len(pos), np.float32))])
    return split(rows, rows[:0])

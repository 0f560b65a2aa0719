"""Exact neighbour search over all pairs of a cloud, a block of queries at a time."""

from functools import lru_cache
from threading import get_ident
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcgraph.ops.numba_backend.launch import (
    CACHE_LINE,
    Array,
    blocks,
    helper,
    kernel,
    lane_count,
    launch,
    padded,
    scratch,
)
from pcgraph.ops.numba_backend.product import TILE_ROWS, multiply
from pcgraph.ops.numba_backend.selection import (
    Workspace,
    keep_lowest,
    kth_bound,
    positions_within,
    squared_distances,
    workspace,
)
from pcgraph.ops.numba_backend.simd import filled, lanes, load, multiply_add, store, total
from pcgraph.ops.numba_backend.tasks import claim

# Up to here direct differences cost less than the product and its recheck.
_DIRECT_CHANNELS = 12
# So they do in any cloud of up to this many values.
_DIRECT_VALUES = 8192
_BLOCK_ROWS = 4 * TILE_ROWS

Span = tuple[int, int, int, int]  # a cloud's first point and end, and its first query and end


def scan(
    x: Tensor, y: Tensor, spans: list[Span], limit: float, self_first: bool, table: Tensor
) -> None:
    """Fill the table's rows for some clouds."""
    (queries, k), channels = table.shape, x.size(1)
    capacity = padded(max([end - start for start, end, _, _ in spans]), x)
    # A thread lays out each cloud that it works on, so clouds are split only to share the load.
    step = max(4 * _BLOCK_ROWS, queries // (8 * torch.get_num_threads()))
    pieces = [
        (a, b, q, min(q + step, last))
        for a, b, first, last in spans
        for q in range(first, last, step)
    ]
    make = _kept_buffers if capacity * channels <= _DIRECT_VALUES else _buffers
    launch(
        _scan,
        queries * (capacity + 1000) * (1 + channels / 16),
        *(x, y, np.array(pieces, np.int64), limit, self_first, table),
        buffers=lambda: make(get_ident(), x.dtype, capacity, channels, k),
    )


def _buffers(thread: int, dtype: torch.dtype, capacity: int, channels: int, k: int) -> tuple:
    like = torch.empty(0, dtype=dtype, device="cpu")
    width, rows = lane_count(like), 1 if channels <= _DIRECT_CHANNELS else _BLOCK_ROWS
    return (
        scratch(like, capacity // width * channels, width),
        scratch(like, channels),
        scratch(like, 1, capacity),
        scratch(like, _BLOCK_ROWS, channels),
        # The extra cache line keeps a tile's rows out of each other's cache sets.
        scratch(like, rows, capacity + CACHE_LINE // like.element_size()),
        workspace(like, k, capacity),
    )


# Making a small cloud's buffers takes longer than searching it.
_kept_buffers = lru_cache(64)(_buffers)


@helper
def lay_out(points: Array, centre: Array, panels: Array, padding: float) -> None:
    """Copy points, less a centre, into `[channels, lanes]` panels that follow each other."""
    width, channels = lanes(points), points.shape[1]
    for point in range(blocks(len(points), width) * width):
        first, lane = point // width * channels, point % width
        for channel in range(channels):
            inside = point < len(points)
            value = points[point, channel] - centre[channel] if inside else padding
            panels[first + channel, lane] = value


@helper
def _find_centre(points: Array, centre: Array) -> None:
    for column in range(0, len(centre), lanes(points)):
        summed = filled(points, 0)
        for point in range(len(points)):
            summed = summed + load(points[point], column)
        store(centre, column, summed * (1 / len(points)))


@helper
def _squared_distance(first: Array, second: Array) -> float:
    summed = filled(first, 0)
    for column in range(0, len(first), lanes(first)):
        difference = load(first, column) - load(second, column)
        summed = multiply_add(difference, difference, summed)
    return total(summed)


@kernel
def _scan(
    counter: Array,
    x: Array,
    y: Array,
    tasks: Array,
    limit: float,
    self_first: bool,
    table: Array,
    panels: Array,
    centre: Array,
    norms: Array,
    left: Array,
    scores: Array,
    fields: Any,
) -> None:
    """The k nearest, or with a finite `limit` on the squared distance, the first k within it."""
    width, channels, k = lanes(x), x.shape[1], table.shape[1]
    by_radius, epsilon = limit < np.inf, float(np.finfo(x.dtype).eps)
    space, ceiling, laid_out = Workspace(*fields), np.finfo(x.dtype).max, -1

    for task in claim(counter, len(tasks)):
        start, last_query = tasks[task, 0], tasks[task, 3]
        points = x[start : tasks[task, 1]]
        size = blocks(len(points), width) * width
        direct = channels <= _DIRECT_CHANNELS or size * channels <= _DIRECT_VALUES
        if start != laid_out:
            laid_out = start
            for column in range(0, channels, width):
                store(centre, column, filled(centre, 0))
            if not direct:
                _find_centre(points, centre)
                for point in range(size):
                    inside = point < len(points)
                    norms[0, point] = _squared_distance(points[point], centre) if inside else np.inf
            lay_out(points, centre, panels, np.inf if direct else 0.0)

        for first in range(tasks[task, 2], last_query, _BLOCK_ROWS):
            queries = y[first : min(first + _BLOCK_ROWS, last_query)]
            if not direct:  # scores are |p|^2 - 2 q.p, the squared distance less |q|^2
                for row in range(len(queries)):
                    for column in range(0, channels, width):
                        offset = load(queries[row], column) - load(centre, column)
                        store(left[row], column, offset * -2)
                for column in range(0, size, width):
                    panel = panels[column // width * channels :]
                    multiply(left[: len(queries)], panel, norms, scores, column)

            for row in range(len(queries)):
                query, row_scores = queries[row], scores[0 if direct else row][:size]
                if direct:
                    for column in range(0, size, width):
                        panel = panels[column // width * channels :]
                        store(row_scores, column, squared_distances(query, panel))
                norm = 0.0 if direct else _squared_distance(query, centre)
                bound = limit - norm  # infinite in a search for the nearest
                if not by_radius and len(points) > 2 * k:
                    bound = kth_bound(row_scores, k, space.minima)
                if not direct:
                    # A score is within (channels + 8) epsilon (|q|^2 + |p|^2) of the truth, and
                    # |p|^2 <= 2 |q|^2 + 2 d^2. Both the bound and a candidate may be off.
                    bound += 2 * (channels + 8) * epsilon * (3 * norm + 2 * abs(bound + norm))
                passed = positions_within(row_scores, min(bound, ceiling), space.positions)

                own, count = first + row - start if self_first else -1, 0
                if self_first:
                    space.keys[0], space.ids[0], count = -1, first + row, 1
                unbeatable = count  # candidates come by index, so no later one can displace these
                for candidate in range(passed):
                    point = space.positions[candidate]
                    key = row_scores[point] if direct else _squared_distance(query, points[point])
                    if unbeatable >= k:
                        break
                    if key < limit and point != own:
                        space.keys[count], space.ids[count] = (
                            point if by_radius else key,
                            start + point,
                        )
                        count, unbeatable = count + 1, unbeatable + (by_radius or key == 0)
                keep_lowest(space, count, table[first + row])

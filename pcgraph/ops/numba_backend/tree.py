"""Exact neighbour search in one large cloud of a few dimensions, with a k-d tree.

A leaf is one vector of points. Node `n` has children `2n + 1` and `2n + 2`, and splits its leaves
in half along its box's longest side.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcgraph.ops.numba_backend.launch import (
    Array,
    blocks,
    helper,
    kernel,
    lane_count,
    launch,
    scratch,
)
from pcgraph.ops.numba_backend.scan import Span, lay_out
from pcgraph.ops.numba_backend.selection import (
    Workspace,
    keep_lowest,
    kth_bound,
    positions_within,
    squared_distances,
    workspace,
)
from pcgraph.ops.numba_backend.simd import lanes, store
from pcgraph.ops.numba_backend.tasks import claim

_QUERIES_PER_TASK = 256


def search_tree(
    x: Tensor, y: Tensor, span: Span, limit: float, self_first: bool, table: Tensor
) -> None:
    """Fill the table's rows for one cloud."""
    start, end, first_query, last_query = span
    points, ids = x[start:end].clone(memory_format=torch.contiguous_format), np.arange(start, end)
    leaves = -(-len(points) // lane_count(x))
    depth = (leaves - 1).bit_length()
    panels = x.new_empty(leaves * x.size(1), lane_count(x))
    boxes = x.new_empty(2 << depth, 2, x.size(1))
    ranges = np.zeros((len(boxes), 2), np.int64)  # of leaves
    ranges[0, 1] = leaves
    for level in range(depth + 1):
        launch(
            _split_level,
            10 * len(points),
            level,
            points,
            ids,
            ranges,
            boxes,
            panels,
            x.new_zeros(x.size(1)),
        )

    # In the tree's order, one query after another reads the same leaves.
    queries = ids if self_first else np.arange(first_query, last_query)
    tree = panels, ids, ranges, boxes

    def buffers() -> tuple:
        stack = np.empty(depth + 2, np.int64), np.empty(depth + 2, np.float64)
        return (
            scratch(x, leaves * lane_count(x)),
            np.empty(leaves, np.int64),
            *stack,
            workspace(x, table.size(1), len(points)),
        )

    launch(
        _query, 2000 * len(queries), *tree, y, queries, limit, self_first, table, buffers=buffers
    )


@kernel
def _split_level(
    counter: Array,
    level: int,
    points: Array,
    ids: Array,
    ranges: Array,
    boxes: Array,
    panels: Array,
    origin: Array,
) -> None:
    width, channels = lanes(points), points.shape[1]
    for task in claim(counter, 1 << level):
        node = (1 << level) - 1 + task
        first, last = ranges[node, 0], ranges[node, 1]
        if first == last:
            continue
        own, box, longest = points[first * width : last * width], boxes[node], 0
        for channel in range(channels):
            low = high = own[0, channel]
            for point in range(len(own)):
                low, high = min(low, own[point, channel]), max(high, own[point, channel])
            box[0, channel], box[1, channel] = low, high
            if high - low > box[1, longest] - box[0, longest]:
                longest = channel
        if last - first == 1:
            lay_out(own, origin, panels[first * channels :], np.inf)
            continue
        middle = (first + last) // 2
        _partition(own, ids[first * width :], longest, (middle - first) * width)
        ranges[2 * node + 1, 0], ranges[2 * node + 1, 1] = first, middle
        ranges[2 * node + 2, 0], ranges[2 * node + 2, 1] = middle, last


@helper
def _partition(points: Array, ids: Array, channel: int, count: int) -> None:
    """Move the `count` points that are lowest in one channel to the front (Hoare's selection)."""
    low, high, state = 0, len(points) - 1, 1
    while low < high:
        # Scanners write points in sweeps, on which a pivot from a fixed place can keep missing.
        state = (state * 48271) % 2147483647
        pivot, up, down = points[low + state % (high - low + 1), channel], low, high
        while up <= down:
            while points[up, channel] < pivot:
                up += 1
            while points[down, channel] > pivot:
                down -= 1
            if up <= down:
                ids[up], ids[down] = ids[down], ids[up]
                for axis in range(points.shape[1]):
                    points[up, axis], points[down, axis] = points[down, axis], points[up, axis]
                up, down = up + 1, down - 1
        if down < count:
            low = up
        if count < up:
            high = down


@helper
def _box_distance(query: Array, box: Array) -> float:
    summed = 0.0
    for channel in range(len(query)):
        gap = float(max(box[0, channel] - query[channel], query[channel] - box[1, channel]))
        summed += max(gap, 0.0) ** 2
    return summed * (1 - 1e-5)  # never above a point's distance, however that is rounded


@kernel
def _query(
    counter: Array,
    panels: Array,
    ids: Array,
    ranges: Array,
    boxes: Array,
    y: Array,
    queries: Array,
    limit: float,
    self_first: bool,
    table: Array,
    scores: Array,
    visited: Array,
    waiting: Array,
    gaps: Array,
    fields: Any,
) -> None:
    """`waiting` and `gaps` are a stack of nodes and their boxes' distances."""
    width, channels, k = lanes(y), y.shape[1], table.shape[1]
    space, ceiling, by_radius = Workspace(*fields), np.finfo(y.dtype).max, limit < np.inf

    for task in claim(counter, blocks(len(queries), _QUERIES_PER_TASK)):
        for row in queries[task * _QUERIES_PER_TASK : (task + 1) * _QUERIES_PER_TASK]:
            query, bound = y[row], limit
            waiting[0], gaps[0], pending, seen, next_bound = 0, 0.0, 1, 0, blocks(2 * k, width)
            while pending:
                pending -= 1
                node = waiting[pending]
                if gaps[pending] > bound:
                    continue
                leaf = ranges[node, 0]
                if ranges[node, 1] - leaf > 1:  # the nearer child goes on top
                    left = _box_distance(query, boxes[2 * node + 1])
                    right = _box_distance(query, boxes[2 * node + 2])
                    nearer = 2 * node + 1 + (right < left)
                    waiting[pending], gaps[pending] = 4 * node + 3 - nearer, max(left, right)
                    waiting[pending + 1], gaps[pending + 1] = nearer, min(left, right)
                    pending += 2
                    continue
                store(scores, seen * width, squared_distances(query, panels[leaf * channels :]))
                visited[seen] = leaf
                seen += 1
                if seen == next_bound and not by_radius:
                    bound = min(bound, kth_bound(scores[: seen * width], k, space.minima))
                    next_bound *= 4

            passed = positions_within(scores[: seen * width], min(bound, ceiling), space.positions)
            count = 0
            for candidate in range(passed):
                position = space.positions[candidate]
                point = ids[visited[position // width] * width + position % width]
                if scores[position] < limit:
                    key = point if by_radius else scores[position]
                    space.keys[count] = -1 if self_first and point == row else key
                    space.ids[count] = point
                    count += 1
            keep_lowest(space, count, table[row])

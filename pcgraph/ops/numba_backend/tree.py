"""A k-d tree over one large cloud of a few dimensions.

A leaf is one vector of points. Node `n` has children `2n + 1` and `2n + 2`, and splits its leaves
in half along its box's longest side.
"""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from pcgraph.ops.numba_backend.launch import Array, helper, kernel, lane_count, launch, scratch
from pcgraph.ops.numba_backend.scan import lay_out
from pcgraph.ops.numba_backend.simd import lanes
from pcgraph.ops.numba_backend.tasks import claim

# From this level on, a task builds a whole subtree, which then stays in its cache.
_SHARED_LEVELS = 5


class Tree(NamedTuple):
    panels: Array  # [leaves * channels, lanes], padded with infinity
    ids: Array  # [points], in the order of the leaves
    ranges: Array  # [nodes, 2], each one's first leaf and end
    boxes: Array  # [nodes, 2, channels], the lowest and highest corner

    @staticmethod
    def of(x: Tensor, ids: Array) -> "Tree":
        """Over the rows `ids` of `x`."""
        points, leaves = x.numpy().take(ids, axis=0), -(-len(ids) // lane_count(x))
        depth = (leaves - 1).bit_length()
        tree = Tree(
            scratch(x, leaves * x.size(1), lane_count(x)),
            ids.copy(),
            np.zeros((2 << depth, 2), np.int64),
            scratch(x, 2 << depth, 2, x.size(1)),
        )
        tree.ranges[0, 1], last = leaves, min(depth, _SHARED_LEVELS)
        for level in range(last + 1):
            levels = depth + 1 - last if level == last else 1
            launch(_split, 10 * len(ids), level, levels, points, *tree, scratch(x, x.size(1)))
        return tree


@kernel
def _split(
    counter: Array,
    level: int,
    levels: int,
    points: Array,
    panels: Array,
    ids: Array,
    ranges: Array,
    boxes: Array,
    origin: Array,
) -> None:
    """Split each node of `level`, and its descendants, for this many `levels`."""
    width, channels = lanes(points), points.shape[1]
    for task in claim(counter, 1 << level):
        for below in range(levels):
            leftmost = (((1 << level) + task) << below) - 1
            for node in range(leftmost, leftmost + (1 << below)):
                first, last = ranges[node, 0], ranges[node, 1]
                if first == last:
                    continue
                own = points[first * width : last * width]
                longest = _fit_box(own, boxes[node])
                if last - first == 1:
                    lay_out(own, origin, panels[first * channels :], np.inf)
                    continue
                middle = (first + last) // 2
                _partition(own, ids[first * width :], longest, (middle - first) * width)
                ranges[2 * node + 1, 0], ranges[2 * node + 1, 1] = first, middle
                ranges[2 * node + 2, 0], ranges[2 * node + 2, 1] = middle, last


@helper
def _fit_box(points: Array, box: Array) -> int:
    """Returns the channel of its longest side."""
    longest, last = 0, len(points) - 1
    for channel in range(points.shape[1]):
        low = high = other_low = other_high = points[0, channel]
        for point in range(last // 2 + 1):  # from both ends, which are independent chains
            low, high = min(low, points[point, channel]), max(high, points[point, channel])
            other = points[last - point, channel]
            other_low, other_high = min(other_low, other), max(other_high, other)
        box[0, channel], box[1, channel] = min(low, other_low), max(high, other_high)
        if box[1, channel] - box[0, channel] > box[1, longest] - box[0, longest]:
            longest = channel
    return longest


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
def box_distance(query: Array, box: Array) -> float:
    """Squared, like all distances here."""
    summed = 0.0
    for channel in range(len(query)):
        gap = float(max(box[0, channel] - query[channel], query[channel] - box[1, channel]))
        summed += max(gap, 0.0) ** 2
    return summed * (1 - 1e-5)  # never above a point's distance, however that is rounded

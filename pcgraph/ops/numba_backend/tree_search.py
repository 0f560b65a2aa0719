"""Exact neighbour search in one large cloud of a few dimensions."""

from typing import Any

import numpy as np
from torch import Tensor

from pcgraph.ops.numba_backend.launch import Array, blocks, kernel, lane_count, launch, scratch
from pcgraph.ops.numba_backend.scan import Span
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
from pcgraph.ops.numba_backend.tree import Tree, box_distance

_QUERIES_PER_TASK = 256
# Measuring all of a node this small costs less than choosing among its leaves.
_WHOLE_NODE_POINTS = 64


def search_tree(
    x: Tensor, y: Tensor, span: Span, limit: float, self_first: bool, table: Tensor
) -> None:
    """Fill the table's rows for one cloud."""
    start, end, first_query, last_query = span
    tree, k = Tree.of(x, np.arange(start, end)), table.size(1)
    # In the tree's order, one query after another reads the same leaves.
    queries = tree.ids if self_first else np.arange(first_query, last_query)
    if (needed := _without_crowds(x, tree, k)) is not None:
        tree = Tree.of(x, needed)
    leaves, depth = int(tree.ranges[0, 1]), len(tree.ranges).bit_length()

    def buffers() -> tuple:
        stack = np.empty(depth + 2, np.int64), np.empty(depth + 2, np.float64)
        scores, visited = scratch(x, leaves * lane_count(x)), np.empty(leaves, np.int64)
        return scores, visited, *stack, workspace(x, k, len(tree.ids))

    launch(
        _query, 2000 * len(queries), *tree, y, queries, limit, self_first, table, buffers=buffers
    )


def _without_crowds(x: Tensor, tree: Tree, k: int) -> Array | None:
    """The rows less each point's copies after its k-th, or None if no point has a crowd of them.

    Ties go to the lower index, so those copies are nobody's neighbours, but all would be visited.
    """
    crowded = (tree.boxes[:, 0] == tree.boxes[:, 1]).all(1) & (np.diff(tree.ranges)[:, 0] > 1)
    if not crowded.any():
        return None
    ids = np.sort(tree.ids)
    ids = ids[np.lexsort(x.numpy()[ids].T)]
    points = x.numpy()[ids]
    return np.r_[ids[:k], ids[k:][(points[k:] != points[:-k]).any(1)]]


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
                first, end = ranges[node, 0], ranges[node, 1]
                if (end - first) * width > _WHOLE_NODE_POINTS:  # the nearer child goes on top
                    left = box_distance(query, boxes[2 * node + 1])
                    right = box_distance(query, boxes[2 * node + 2])
                    nearer = 2 * node + 1 + (right < left)
                    waiting[pending], gaps[pending] = 4 * node + 3 - nearer, max(left, right)
                    waiting[pending + 1], gaps[pending + 1] = nearer, min(left, right)
                    pending += 2
                    continue
                for leaf in range(first, end):
                    store(scores, seen * width, squared_distances(query, panels[leaf * channels :]))
                    visited[seen] = leaf
                    seen += 1
                if seen >= next_bound and not by_radius:
                    bound = min(bound, kth_bound(scores[: seen * width], k, space.minima))
                    next_bound = 4 * seen

            passed = positions_within(scores[: seen * width], min(bound, ceiling), space.positions)
            space.keys[0], space.ids[0], count = -1, row, int(self_first)
            for candidate in range(passed):
                position = space.positions[candidate]
                point = ids[visited[position // width] * width + position % width]
                if scores[position] < limit and not (self_first and point == row):
                    space.keys[count] = point if by_radius else scores[position]
                    space.ids[count] = point
                    count += 1
            keep_lowest(space, count, table[row])

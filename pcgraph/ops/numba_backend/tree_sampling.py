"""Exact farthest-point sampling in one large cloud of a few dimensions.

Each node of a k-d tree knows its widest gap. A new point can narrow no gap in a box that is farther
away than that, so it updates only a few leaves.
"""

import numpy as np
from torch import Tensor

from pcgraph.ops.numba_backend.launch import Array, kernel, lane_count, launch, scratch
from pcgraph.ops.numba_backend.selection import squared_distances
from pcgraph.ops.numba_backend.simd import (
    bits,
    lanes,
    largest,
    load_whole,
    lowest_bit,
    minimum,
    store,
)
from pcgraph.ops.numba_backend.tasks import claim
from pcgraph.ops.numba_backend.tree import Tree, box_distance


def sample_tree(x: Tensor, start: int, end: int, first: int, chosen: Tensor) -> None:
    """Fill `chosen` with rows from `start` to `end`, beginning with the row `first`."""
    tree = Tree.of(x, np.arange(start, end))
    gaps = scratch(x, tree.ranges[0, 1] * lane_count(x)) - 1
    gaps[: end - start] = np.inf
    widest = scratch(x, len(tree.ranges)) + np.inf
    place = int(np.flatnonzero(tree.ids == first)[0])
    launch(_sample, 0, x, *tree, place, chosen, gaps, widest, *np.empty((2, len(widest)), np.int64))


@kernel
def _sample(
    counter: Array,
    x: Array,
    panels: Array,
    ids: Array,
    ranges: Array,
    boxes: Array,
    place: int,
    chosen: Array,
    gaps: Array,
    widest: Array,
    farthest: Array,
    visited: Array,
) -> None:
    """A node's `widest` gap is at its `farthest` place in `ids`. Ties go to the lower index."""
    width, channels = lanes(x), x.shape[1]
    for _ in claim(counter, 1):
        for slot in range(len(chosen)):
            chosen[slot], gaps[place] = ids[place], -1  # never again, even among duplicates
            point, home = x[ids[place]], place // width

            visited[0], count, done = 0, 1, 0
            while done < count:
                node, done = visited[done], done + 1
                if ranges[node, 1] - ranges[node, 0] > 1:
                    for child in range(2 * node + 1, 2 * node + 3):
                        is_home = (ranges[child, 0] <= home) & (home < ranges[child, 1])
                        visited[count] = child
                        count += is_home | (box_distance(point, boxes[child]) < widest[child])

            for back in range(count - 1, -1, -1):  # children before their parents
                node = visited[back]
                leaf, left, right = ranges[node, 0], 2 * node + 1, 2 * node + 2
                if ranges[node, 1] - leaf > 1:
                    best = left + (widest[right] > widest[left])
                    if widest[right] == widest[left] and widest[left] >= 0:
                        best += ids[farthest[right]] < ids[farthest[left]]
                    widest[node], farthest[node] = widest[best], farthest[best]
                    continue
                distances = squared_distances(point, panels[leaf * channels :])
                gap = minimum(distances, load_whole(gaps, leaf * width))
                store(gaps, leaf * width, gap)
                widest[node] = largest(gap)
                ties = bits(gap == widest[node])
                farthest[node] = leaf * width + lowest_bit(ties)
                while widest[node] >= 0 and (ties := ties & (ties - 1)):
                    if ids[leaf * width + lowest_bit(ties)] < ids[farthest[node]]:
                        farthest[node] = leaf * width + lowest_bit(ties)
            place = farthest[0]

"""Farthest-point sampling."""

import numpy as np
from torch import Tensor

from pcgraph.ops.numba_backend.checks import require_points, require_segments
from pcgraph.ops.numba_backend.launch import (
    Array,
    blocks,
    kernel,
    lane_count,
    launch,
    padded,
    scratch,
)
from pcgraph.ops.numba_backend.scan import lay_out
from pcgraph.ops.numba_backend.selection import squared_distances
from pcgraph.ops.numba_backend.simd import (
    bits,
    filled,
    lanes,
    largest,
    load_whole,
    lowest_bit,
    minimum,
    store,
    where,
)
from pcgraph.ops.numba_backend.tasks import claim
from pcgraph.ops.numba_backend.tree_sampling import sample_tree

# The tree repays its building from this many points, and this many chosen for each lane.
_TREE_POINTS, _TREE_SAMPLES_PER_LANE, _TREE_CHANNELS = 8192, 24, 4


def farthest_points(x: Tensor, ptr: Tensor, out_ptr: Tensor, first: Tensor, count: int) -> Tensor:
    require_points(x, ptr)
    require_segments(out_ptr, count)
    chosen, sizes, counts = ptr.new_empty(count), ptr.diff(), out_ptr.diff()
    many = counts >= _TREE_SAMPLES_PER_LANE * lane_count(x)
    large = (sizes >= _TREE_POINTS) & many & (x.size(1) <= _TREE_CHANNELS)
    for cloud in large.nonzero()[:, 0].tolist():
        (start, end), slots = ptr[cloud : cloud + 2].tolist(), out_ptr[cloud : cloud + 2].tolist()
        sample_tree(x.contiguous(), start, end, start + int(first[cloud]), chosen[slice(*slots)])
    work = float(sizes[~large] @ counts[~large])
    size, width = padded(int(sizes.max()), x), lane_count(x)

    def buffers() -> tuple:
        return scratch(x, size // width * x.size(1), width), scratch(x, size), scratch(x, x.size(1))

    launch(
        _farthest_points,
        work,
        (~large).nonzero()[:, 0],
        x,
        ptr,
        out_ptr,
        first,
        chosen,
        buffers=buffers,
    )
    return chosen


@kernel
def _farthest_points(
    counter: Array,
    clouds: Array,
    x: Array,
    ptr: Array,
    out_ptr: Array,
    first: Array,
    chosen: Array,
    panels: Array,
    gaps: Array,
    origin: Array,
) -> None:
    width, channels = lanes(x), x.shape[1]
    for task in claim(counter, len(clouds)):
        cloud = clouds[task]
        points = x[ptr[cloud] : ptr[cloud + 1]]
        size = blocks(len(points), width) * width
        lay_out(points, origin, panels, 0.0)
        for point in range(size):
            gaps[point] = np.inf if point < len(points) else -1

        point = first[cloud]
        for slot in range(out_ptr[cloud], out_ptr[cloud + 1]):
            chosen[slot] = ptr[cloud] + point
            gaps[point] = -1  # never again, even among duplicates
            widest = filled(x, -1)
            for column in range(0, size, width):
                distances = squared_distances(points[point], panels[column // width * channels :])
                gap = minimum(distances, load_whole(gaps, column))
                store(gaps, column, gap)
                widest = where(gap > widest, gap, widest)
            farthest = largest(widest)
            for column in range(0, size, width):
                matches = bits(load_whole(gaps, column) == farthest)
                if matches:
                    point = column + lowest_bit(matches)
                    break

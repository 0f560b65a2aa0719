"""Farthest-point sampling."""

import numpy as np
from torch import Tensor

from pcgraph.ops.clouds import require_finite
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


def farthest_points(x: Tensor, ptr: Tensor, out_ptr: Tensor, first: Tensor, count: int) -> Tensor:
    require_finite(x)
    chosen = ptr.new_empty(count)
    work = float(ptr.diff() @ out_ptr.diff())
    size, width = padded(int(ptr.diff().max()), x), lane_count(x)

    def buffers() -> tuple:
        return scratch(x, size // width * x.size(1), width), scratch(x, size), scratch(x, x.size(1))

    launch(_farthest_points, work, x, ptr, out_ptr, first, chosen, buffers=buffers)
    return chosen


@kernel
def _farthest_points(
    counter: Array,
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
    for cloud in claim(counter, len(first)):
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

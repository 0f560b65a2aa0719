"""Farthest-point sampling, a program a cloud."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcgraph.ops.triton_backend.tiles import launch

_POINTS = tl.constexpr(1024)


def farthest_points(x: Tensor, ptr: Tensor, out_ptr: Tensor, first: Tensor, count: int) -> Tensor:
    chosen, gaps = ptr.new_empty(count), x.new_full((len(x),), torch.inf)
    arguments = x, ptr, out_ptr, first, gaps, chosen, x.size(1)
    launch(_farthest_points, (len(first),), *arguments, maxnreg=128)
    return chosen


@triton.jit
def _farthest_points(
    x: tl.tensor,
    ptr: tl.tensor,
    out_ptr: tl.tensor,
    first: tl.tensor,
    gaps: tl.tensor,
    chosen: tl.tensor,
    channels: tl.tensor,
) -> None:
    cloud = tl.program_id(0)
    start, end = tl.load(ptr + cloud), tl.load(ptr + cloud + 1)
    point = start + tl.load(first + cloud)
    for slot in range(tl.load(out_ptr + cloud), tl.load(out_ptr + cloud + 1)):
        tl.store(chosen + slot, point)
        latest, widest = point, tl.full([], -1, x.dtype.element_ty)
        for block in range(start, end, _POINTS):
            points = block + tl.arange(0, _POINTS).to(tl.int64)
            live = points < end
            squares = tl.zeros([_POINTS], x.dtype.element_ty)
            for channel in range(channels):
                here = tl.load(x + points * channels + channel, mask=live, other=0)
                difference = here - tl.load(x + latest * channels + channel)
                squares += difference * difference
            gap = tl.load(gaps + points, mask=live, other=-1)
            # A chosen point is never chosen again, even among duplicates.
            gap = tl.where(points == latest, -1, tl.where(squares < gap, squares, gap))
            tl.store(gaps + points, gap, mask=live)
            peak = tl.max(gap, 0)
            point = tl.where(peak > widest, tl.min(tl.where(gap == peak, points, end), 0), point)
            widest = tl.maximum(widest, peak)
        # The next step may read a gap on another thread than the one that wrote it.
        tl.debug_barrier()

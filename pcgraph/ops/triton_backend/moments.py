"""Merge the moments of parts in one launch, where stock operators take eleven."""

import triton
import triton.language as tl
from torch import Tensor

from pcgraph.ops.moments import Moments
from pcgraph.ops.triton_backend.tiles import launch

# Few channels a program, so that even a narrow layer keeps several multiprocessors busy.
_PARTS, _CHANNELS = tl.constexpr(256), tl.constexpr(8)


def merge(counts: Tensor, parts: Tensor) -> Moments:
    channels = parts.size(2)
    found = Moments(parts.new_empty(channels), parts.new_empty(channels))
    grid = (-(-channels // _CHANNELS.value),)
    launch(_merge, grid, counts, parts, *found, len(counts), channels, num_warps=8)
    return found


@triton.jit(do_not_specialize=["count"])
def _merge(
    counts: tl.tensor,
    parts: tl.tensor,
    mean: tl.tensor,
    variance: tl.tensor,
    count: tl.tensor,
    channels: tl.tensor,
) -> None:
    """Each row of the tile merges every 256th part into its own, by the rule of Chan et al."""
    columns = tl.program_id(0) * _CHANNELS + tl.arange(0, _CHANNELS)
    means = tl.zeros([_PARTS, _CHANNELS], parts.dtype.element_ty)
    sizes, squares = tl.zeros_like(means), tl.zeros_like(means)
    for first in range(0, count, _PARTS):
        rows = (first + tl.arange(0, _PARTS)[:, None]).to(tl.int64)
        places, live = parts + 2 * rows * channels + columns, (rows < count) & (columns < channels)
        size = tl.load(counts + rows, mask=rows < count, other=0)
        gap, share = tl.load(places, mask=live, other=0) - means, size / tl.maximum(sizes + size, 1)
        squares += tl.load(places + channels, mask=live, other=0) + gap * gap * sizes * share
        means, sizes = means + gap * share, sizes + size
    total = tl.maximum(tl.sum(sizes, 0), 1)
    overall = tl.sum(sizes / total * means, 0)
    spread = tl.sum(squares + sizes * (means - overall) * (means - overall), 0)
    tl.store(mean + columns, overall, mask=columns < channels)
    tl.store(variance + columns, spread / total, mask=columns < channels)

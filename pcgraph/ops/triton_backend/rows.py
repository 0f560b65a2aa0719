"""Scale, shift and leaky ReLU in one pass over rows, alone or pooled over segments of rows."""

import triton
import triton.language as tl
from torch import Tensor

from pcgraph.ops.triton_backend.tiles import (
    CHANNELS,
    ROWS,
    launch,
    leak,
    load_row,
    load_tile,
    own_rows,
    raised,
    store_pair,
    store_row,
    store_tile,
    sums_like,
    tile_grid,
)


@triton.jit
def _affine(z: tl.tensor, scale: tl.tensor, shift: tl.tensor) -> tl.tensor:
    """An explicit multiply-add, so that a backward pass gets the forward's very bits."""
    return tl.fma(z, tl.broadcast_to(scale, z.shape), tl.broadcast_to(shift, z.shape))


def activate(z: Tensor, scale: Tensor, shift: Tensor, slope: float) -> Tensor:
    out = z.new_empty(z.shape)
    launch(_activate, tile_grid(*z.shape), z, scale, shift, out, *z.shape, SLOPE=slope)
    return out


@triton.jit(do_not_specialize=["count"])
def _activate(
    z: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    channels: tl.tensor,
    SLOPE: tl.constexpr,
) -> None:
    rows = own_rows()
    values = load_tile(z, rows, rows < count, channels)
    y = _affine(values, load_row(scale, 0, channels), load_row(shift, 0, channels))
    store_tile(out, rows, rows < count, channels, leak(y, y, SLOPE))


def activate_backward(
    grad: Tensor, z: Tensor, scale: Tensor, shift: Tensor, slope: float
) -> tuple[Tensor, Tensor]:
    grid = tile_grid(*z.shape)
    grad_z, sums = z.new_empty(z.shape), sums_like(z, grid[0], 2, z.size(1))
    launch(_activate_backward, grid, grad, z, scale, shift, grad_z, sums, *z.shape, SLOPE=slope)
    return grad_z, sums.sum(0)


@triton.jit(do_not_specialize=["count"])
def _activate_backward(
    grad: tl.tensor,
    z: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    grad_z: tl.tensor,
    sums: tl.tensor,
    count: tl.tensor,
    channels: tl.tensor,
    SLOPE: tl.constexpr,
) -> None:
    rows = own_rows()
    live = rows < count
    values, factor = load_tile(z, rows, live, channels), load_row(scale, 0, channels)
    y = _affine(values, factor, load_row(shift, 0, channels))
    grad_y = leak(y, load_tile(grad, rows, live, channels), SLOPE)
    store_tile(grad_z, rows, live, channels, grad_y * factor)
    store_pair(sums, channels, tl.sum(grad_y * values, 0), tl.sum(grad_y, 0))


def _run_grid(z: Tensor, ptr: Tensor) -> tuple[int, int]:
    return len(ptr) - 1, tile_grid(*z.shape)[1]


def pool(
    z: Tensor, scale: Tensor, shift: Tensor, slope: float, ptr: Tensor
) -> tuple[Tensor, Tensor]:
    peak, summed = (sums_like(z, len(ptr) - 1, z.size(1)) for _ in range(2))
    launch(_pool, _run_grid(z, ptr), z, scale, shift, ptr, peak, summed, z.size(1), SLOPE=slope)
    return peak, summed


@triton.jit
def _pool(
    z: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    ptr: tl.tensor,
    peak: tl.tensor,
    summed: tl.tensor,
    channels: tl.tensor,
    SLOPE: tl.constexpr,
) -> None:
    segment = tl.program_id(0).to(tl.int64)
    start, end = tl.load(ptr + segment), tl.load(ptr + segment + 1)
    factor, offset = load_row(scale, 0, channels), load_row(shift, 0, channels)
    total = tl.zeros([ROWS, CHANNELS], factor.dtype)
    best = total - float("inf")
    for first in range(start, end, ROWS):
        rows = first + tl.arange(0, ROWS).to(tl.int64)
        live = rows < end
        y = _affine(load_tile(z, rows, live, channels), factor, offset)
        value = leak(y, y, SLOPE)
        best = raised(best, value, live)
        total += tl.where(live[:, None], value, 0)
    # A reduction's maximum passes over NaN, which the sum puts back.
    highest = tl.max(best, 0) + tl.sum(tl.where(best != best, best, 0), 0)
    store_row(peak, segment, channels, tl.where(end > start, highest, 0))
    store_row(summed, segment, channels, tl.sum(total, 0))


def pool_backward(
    grad_peak: Tensor,
    grad_sum: Tensor,
    z: Tensor,
    scale: Tensor,
    shift: Tensor,
    slope: float,
    ptr: Tensor,
    peak: Tensor,
) -> tuple[Tensor, Tensor]:
    grad_z, sums = z.new_empty(z.shape), sums_like(z, len(peak), 2, z.size(1))
    arguments = grad_peak, grad_sum, z, scale, shift, ptr, peak, grad_z, sums, z.size(1)
    launch(_pool_backward, _run_grid(z, ptr), *arguments, SLOPE=slope)
    return grad_z, sums.sum(0)


@triton.jit
def _pool_backward(
    grad_peak: tl.tensor,
    grad_sum: tl.tensor,
    z: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    ptr: tl.tensor,
    peak: tl.tensor,
    grad_z: tl.tensor,
    sums: tl.tensor,
    channels: tl.tensor,
    SLOPE: tl.constexpr,
) -> None:
    """The first row that equals the peak takes its gradient, which is then spent."""
    segment = tl.program_id(0).to(tl.int64)
    start, end = tl.load(ptr + segment), tl.load(ptr + segment + 1)
    factor, offset = load_row(scale, 0, channels), load_row(shift, 0, channels)
    highest, grad_max = load_row(peak, segment, channels), load_row(grad_peak, segment, channels)
    spread, places = load_row(grad_sum, segment, channels), tl.arange(0, ROWS)
    grad_scale = tl.zeros([ROWS, CHANNELS], factor.dtype)
    grad_shift = tl.zeros([ROWS, CHANNELS], factor.dtype)
    for first in range(start, end, ROWS):
        rows = first + places.to(tl.int64)
        live = rows < end
        values = load_tile(z, rows, live, channels)
        y = _affine(values, factor, offset)
        ties = live[:, None] & (leak(y, y, SLOPE) == highest)
        winner = tl.min(tl.where(ties, places[:, None], ROWS), 0)[None, :]
        share = spread + tl.where(places[:, None] == winner, grad_max, 0)
        grad_max = tl.where(winner < ROWS, 0, grad_max)
        grad_y = tl.where(live[:, None], leak(y, share, SLOPE), 0)
        store_tile(grad_z, rows, live, channels, grad_y * factor)
        grad_scale += grad_y * values
        grad_shift += grad_y
    store_pair(sums, channels, tl.sum(grad_scale, 0), tl.sum(grad_shift, 0))

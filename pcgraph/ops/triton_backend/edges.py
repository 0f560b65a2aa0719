"""Reductions of `a[i] + b[j]` over each point's neighbours `j`, with no tensor of edges.

A neighbour's gradient is gathered over the reversed graph, not scattered with atomics.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcgraph.ops.graph import sorted_by
from pcgraph.ops.segments import Segments
from pcgraph.ops.triton_backend.tiles import (
    CHANNELS,
    ROWS,
    launch,
    leak,
    load_row,
    load_tile,
    own_rows,
    raised,
    store_moments,
    store_tile,
    sums_like,
    tile_grid,
)


@triton.jit
def _own_runs(ptr: tl.tensor, count: tl.tensor) -> tuple:
    """This program's points, which of them exist, and each one's first edge and degree."""
    rows = own_rows()
    live = rows < count
    start = tl.load(ptr + rows, mask=live, other=0)
    return rows, live, start, (tl.load(ptr + rows + 1, mask=live, other=0) - start).to(tl.int32)


@triton.jit
def _far_ends(ends: tl.tensor, start: tl.tensor, degree: tl.tensor, step: tl.tensor) -> tuple:
    """The far end of each point's edge number `step`, and which points have one."""
    others = tl.load(ends + start + step, mask=degree > step, other=-1)
    # From the values: Triton 3.6 cannot compile one mask for both this load and a tile's.
    return others, others >= 0


def edge_max(
    a: Tensor, b: Tensor, ptr: Tensor, source: Tensor, moments: bool
) -> tuple[Tensor, Tensor, Tensor]:
    grid = tile_grid(*a.shape)
    peak, counts, parts = (
        sums_like(a, *a.shape),
        sums_like(a, grid[0]),
        sums_like(a, grid[0], 2, a.size(1)),
    )
    launch(_edge_max, grid, a, b, ptr, source, peak, counts, parts, *a.shape, MOMENTS=moments)
    return peak, counts, parts


@triton.jit(do_not_specialize=["count"])
def _edge_max(
    a: tl.tensor,
    b: tl.tensor,
    ptr: tl.tensor,
    source: tl.tensor,
    peak: tl.tensor,
    counts: tl.tensor,
    parts: tl.tensor,
    count: tl.tensor,
    channels: tl.tensor,
    MOMENTS: tl.constexpr,
) -> None:
    rows, live, start, degree = _own_runs(ptr, count)
    # Deviations are from each point's first neighbour: raw squares would cancel far from zero.
    others, heard = _far_ends(source, start, degree, 0)
    pivot = load_tile(b, others, heard, channels)
    best, summed, squares = pivot, tl.zeros_like(pivot), tl.zeros_like(pivot)
    for step in range(1, tl.max(degree, 0)):
        others, present = _far_ends(source, start, degree, step)
        other = load_tile(b, others, present, channels)
        best = raised(best, other, present)
        if MOMENTS:
            deviation = tl.where(present[:, None], other - pivot, 0)
            summed += deviation
            squares += deviation * deviation
    own = load_tile(a, rows, heard, channels)
    store_tile(peak, rows, live, channels, own + best)
    if MOMENTS:
        drift = summed / tl.maximum(degree, 1).to(summed.dtype)[:, None]
        store_moments(
            counts, parts, channels, degree, own + pivot + drift, squares - summed * drift
        )


def edge_max_backward(
    grad: Tensor, peak: Tensor, b: Tensor, ptr: Tensor, source: Tensor, terms: Tensor
) -> tuple[Tensor, Tensor]:
    grad, b = grad.contiguous(), b.contiguous()
    grad_a, grad_b = b.new_empty(peak.shape), b.new_empty(b.shape)
    base, winner = torch.empty_like(peak), torch.empty_like(peak, dtype=torch.int32)
    terms = terms if len(terms) else peak.new_zeros(3, b.size(1))
    target = torch.empty_like(source, dtype=torch.int32)
    arguments = grad, peak, b, ptr, source, terms, grad_a, base, winner, target
    launch(_max_to_targets, tile_grid(*peak.shape), *arguments, *peak.shape)
    backward = grad, base, winner, b, *sorted_by(source, len(b)), target, terms, grad_b
    launch(_max_to_sources, tile_grid(*b.shape), *backward, *b.shape)
    return grad_a, grad_b


@triton.jit(do_not_specialize=["count"])
def _max_to_targets(
    grad: tl.tensor,
    peak: tl.tensor,
    b: tl.tensor,
    ptr: tl.tensor,
    source: tl.tensor,
    terms: tl.tensor,
    grad_a: tl.tensor,
    base: tl.tensor,
    winner: tl.tensor,
    target: tl.tensor,
    count: tl.tensor,
    channels: tl.tensor,
) -> None:
    """Also leaves each point's winning edge, each edge's target, and `base`, such that an edge's
    gradient through the moments is `base[i] + r b[j]`."""
    rows, live, start, degree = _own_runs(ptr, count)
    others, heard = _far_ends(source, start, degree, 0)
    best = load_tile(b, others, heard, channels)
    summed, slot = best, tl.zeros([ROWS, CHANNELS], tl.int32)
    for step in range(1, tl.max(degree, 0)):
        others, present = _far_ends(source, start, degree, step)
        other = load_tile(b, others, present, channels)
        slot = tl.where(present[:, None] & (other > best), step, slot)
        best = raised(best, other, present)
        summed += other
    rate = load_row(terms, 2, channels)
    own = load_tile(peak, rows, live, channels) - best
    common = load_row(terms, 1, channels) + rate * (own - load_row(terms, 0, channels))
    dense = degree.to(common.dtype)[:, None] * common + rate * summed
    store_tile(grad_a, rows, live, channels, load_tile(grad, rows, heard, channels) + dense)
    store_tile(base, rows, live, channels, common)
    store_tile(winner, rows, live, channels, start.to(tl.int32)[:, None] + slot)
    if tl.program_id(1) == 0:
        for first in range(0, tl.max(degree, 0), 32):
            steps = first + tl.arange(0, 32)[None, :]
            tl.store(target + start[:, None] + steps, rows[:, None], mask=steps < degree[:, None])


@triton.jit(do_not_specialize=["count"])
def _max_to_sources(
    grad: tl.tensor,
    base: tl.tensor,
    winner: tl.tensor,
    b: tl.tensor,
    ptr: tl.tensor,
    edges: tl.tensor,
    target: tl.tensor,
    terms: tl.tensor,
    grad_b: tl.tensor,
    count: tl.tensor,
    channels: tl.tensor,
) -> None:
    rows, live, start, degree = _own_runs(ptr, count)
    own = load_tile(b, rows, degree > 0, channels) * load_row(terms, 2, channels)
    total = degree.to(own.dtype)[:, None] * own
    for step in range(0, tl.max(degree, 0)):
        edge, present = _far_ends(edges, start, degree, step)
        heard_by = tl.load(target + edge, mask=present, other=-1).to(tl.int64)
        present = heard_by >= 0
        wins = load_tile(winner, heard_by, present, channels) == edge.to(tl.int32)[:, None]
        total += tl.where(wins, load_tile(grad, heard_by, present, channels), 0)
        total += load_tile(base, heard_by, present, channels)
    store_tile(grad_b, rows, live, channels, total)


def edge_activate(
    a: Tensor, b: Tensor, ptr: Tensor, source: Tensor, slope: float, summed: bool
) -> Tensor:
    out = a.new_empty(len(a) if summed else len(source), a.size(1))
    launch(
        _edge_activate,
        tile_grid(*a.shape),
        a,
        b,
        ptr,
        source,
        out,
        *a.shape,
        SLOPE=slope,
        SUMMED=summed,
    )
    return out


@triton.jit(do_not_specialize=["count"])
def _edge_activate(
    a: tl.tensor,
    b: tl.tensor,
    ptr: tl.tensor,
    source: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    channels: tl.tensor,
    SLOPE: tl.constexpr,
    SUMMED: tl.constexpr,
) -> None:
    rows, live, start, degree = _own_runs(ptr, count)
    own = load_tile(a, rows, live, channels)
    total = tl.zeros_like(own)
    for step in range(0, tl.max(degree, 0)):
        others, present = _far_ends(source, start, degree, step)
        z = own + load_tile(b, others, present, channels)
        if SUMMED:
            total += tl.where(present[:, None], leak(z, z, SLOPE), 0)
        else:
            store_tile(out, start + step, present, channels, leak(z, z, SLOPE))
    if SUMMED:
        store_tile(out, rows, live, channels, total)


def edge_activate_backward(
    grad: Tensor, a: Tensor, b: Tensor, ptr: Tensor, source: Tensor, slope: float, summed: bool
) -> tuple[Tensor, Tensor]:
    """An edge's value is symmetric in its two ends, so one kernel serves both."""
    grad, target = grad.contiguous(), Segments(ptr, len(source)).index
    grad_rows = target if summed else torch.arange(len(source), device=a.device)
    back_ptr, edges = sorted_by(source, len(b))
    grad_a, grad_b = a.new_empty(a.shape), b.new_empty(b.shape)
    for own, *rest in (
        (a, b, ptr, source, grad_rows, grad_a),
        (b, a, back_ptr, target[edges], grad_rows[edges], grad_b),
    ):
        launch(
            _activate_to_one_end, tile_grid(*own.shape), grad, own, *rest, *own.shape, SLOPE=slope
        )
    return grad_a, grad_b


@triton.jit(do_not_specialize=["count"])
def _activate_to_one_end(
    grad: tl.tensor,
    near: tl.tensor,
    far: tl.tensor,
    ptr: tl.tensor,
    ends: tl.tensor,
    grad_rows: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    channels: tl.tensor,
    SLOPE: tl.constexpr,
) -> None:
    rows, live, start, degree = _own_runs(ptr, count)
    own = load_tile(near, rows, live, channels)
    total = tl.zeros_like(own)
    for step in range(0, tl.max(degree, 0)):
        others, present = _far_ends(ends, start, degree, step)
        z = own + load_tile(far, others, present, channels)
        places, present = _far_ends(grad_rows, start, degree, step)
        total += leak(z, load_tile(grad, places, present, channels), SLOPE)
    store_tile(out, rows, live, channels, total)

"""Reductions of `a[i] + b[j]` over each point's neighbours `j`, with no tensor of edges.

A task is some rows and one vector of channels. It first copies that vector of the `b` rows that it
needs into a strip: reading in order is far faster than missing the cache edge by edge, and rows a
power of two apart would fight over the same cache sets.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pcgraph.ops.numba_backend.checks import require_graph
from pcgraph.ops.numba_backend.launch import (
    Array,
    blocks,
    empty,
    helper,
    kernel,
    lane_count,
    launch,
    scratch,
)
from pcgraph.ops.numba_backend.parts import Parts, span
from pcgraph.ops.numba_backend.rows import leak
from pcgraph.ops.numba_backend.simd import (
    Vector,
    filled,
    lanes,
    load,
    load_whole,
    maximum,
    multiply_add,
    store,
    where,
)
from pcgraph.ops.numba_backend.tasks import claim

# Short enough that a block's moments can be summed in float32.
_BLOCK_ROWS = 128
_MAX_TASK_ROWS = 8 * _BLOCK_ROWS
# A longer strip would not stay in the second-level cache.
_MAX_STRIP_ROWS = 4096


@helper
def _copy_strip(b: Array, low: int, high: int, column: int, strip: Array) -> None:
    for row in range(low, high):
        store(strip[row - low], 0, load(b[row], column))


@helper
def _nearby(b: Array, neighbors: Array, column: int, strip: Array) -> tuple[Array, int, int]:
    """Where to read these neighbours: a matrix, the point in its first row, and the column."""
    low, high = span(neighbors, len(b))
    if high - low > min(len(strip), len(neighbors)):
        return b, 0, column
    _copy_strip(b, low, high, column, strip)
    return strip, low, 0


@helper
def _neighbor_max(b: Array, neighbors: Array, low: int, column: int) -> Vector:
    best = filled(b, -np.inf)
    for edge in range(len(neighbors)):
        best = maximum(best, load(b[np.uint64(neighbors[edge] - low)], column))
    return best


def _strips(b: Tensor, count: int, rows: int) -> Callable[[], tuple]:
    return lambda: tuple(scratch(b, count, rows, lane_count(b)))


def _vectors(a: Tensor) -> int:
    return -(-a.size(1) // lane_count(a))


def _task_rows(a: Tensor) -> int:
    """Whole blocks: as many as leave each thread a few tasks."""
    share = len(a) * _vectors(a) // (2 * torch.get_num_threads())
    return min(_MAX_TASK_ROWS, max(1, share // _BLOCK_ROWS) * _BLOCK_ROWS)


def edge_max(
    a: Tensor, b: Tensor, ptr: Tensor, source: Tensor, moments: bool
) -> tuple[Tensor, Tensor, Tensor]:
    require_graph(ptr, source, len(a), len(b))
    peak = empty(a, *a.shape)
    parts = -(-len(a) // _BLOCK_ROWS) if moments else 0
    counts, partial = a.new_zeros(parts), a.new_zeros(parts, 2, a.size(1))
    arguments = a, b, ptr, source, _task_rows(a), peak, counts, partial
    launch(
        _edge_max,
        len(source) * a.size(1),
        *arguments,
        buffers=_strips(b, 1, min(len(b), _MAX_STRIP_ROWS)),
    )
    return peak, counts, partial


@kernel
def _edge_max(
    counter: Array,
    a: Array,
    b: Array,
    ptr: Array,
    source: Array,
    task_rows: int,
    peak: Array,
    counts: Array,
    moments: Array,
    strip: Array,
) -> None:
    vectors = blocks(a.shape[1], lanes(a))
    for task in claim(counter, blocks(len(a), task_rows) * vectors):
        start, column = task // vectors * task_rows, task % vectors * lanes(a)
        end = min(start + task_rows, len(a))
        near, low, place = _nearby(b, source[ptr[start] : ptr[end]], column, strip)
        for first in range(start, end, _BLOCK_ROWS):
            block, last = first // _BLOCK_ROWS, min(first + _BLOCK_ROWS, end)
            # Deviations are from the block's first edge: raw squares would cancel far from zero.
            pivot = summed = squares = filled(a, 0)
            for row in range(first, last):
                neighbors, own = source[ptr[row] : ptr[row + 1]], load(a[row], column)
                if len(neighbors) == 0:
                    store(peak[row], column, filled(a, 0))
                    continue
                if len(counts) == 0:
                    store(peak[row], column, own + _neighbor_max(near, neighbors, low, place))
                    continue
                if ptr[row] == ptr[first]:
                    pivot = own + load(b[neighbors[0]], column)
                best, offset = filled(a, -np.inf), own - pivot
                for edge in range(len(neighbors)):
                    other = load(near[np.uint64(neighbors[edge] - low)], place)
                    best, deviation = maximum(best, other), offset + other
                    summed = summed + deviation
                    squares = multiply_add(deviation, deviation, squares)
                store(peak[row], column, own + best)
            count = ptr[last] - ptr[first]
            if len(counts) and count:
                counts[block] = count
                store(moments[block, 0], column, pivot + summed * (1 / count))
                store(moments[block, 1], column, squares - summed * summed * (1 / count))


def edge_activate(
    a: Tensor, b: Tensor, ptr: Tensor, source: Tensor, slope: float, summed: bool
) -> Tensor:
    require_graph(ptr, source, len(a), len(b))
    out = empty(a, len(a) if summed else len(source), a.size(1))
    arguments = a, b, ptr, source, _task_rows(a), slope, summed, out
    launch(
        _edge_activate,
        len(source) * a.size(1),
        *arguments,
        buffers=_strips(b, 1, min(len(b), _MAX_STRIP_ROWS)),
    )
    return out


@kernel
def _edge_activate(
    counter: Array,
    a: Array,
    b: Array,
    ptr: Array,
    source: Array,
    task_rows: int,
    slope: float,
    summed: bool,
    out: Array,
    strip: Array,
) -> None:
    vectors = blocks(a.shape[1], lanes(a))
    for task in claim(counter, blocks(len(a), task_rows) * vectors):
        start, column = task // vectors * task_rows, task % vectors * lanes(a)
        end = min(start + task_rows, len(a))
        near, low, place = _nearby(b, source[ptr[start] : ptr[end]], column, strip)
        for row in range(start, end):
            own, total = load(a[row], column), filled(a, 0)
            for edge in range(ptr[row], ptr[row + 1]):
                z = own + load(near[np.uint64(source[edge] - low)], place)
                if summed:
                    total = total + leak(z, z, slope)
                else:
                    store(out[edge], column, leak(z, z, slope))
            if summed:
                store(out[row], column, total)


@helper
def _flush_strip(sums: Array, low: int, high: int, column: int, grad_b: Array) -> None:
    for row in range(low, high):
        store(grad_b[row], column, load_whole(sums[row - low], 0))
        store(sums[row - low], 0, filled(sums, 0))


def edge_max_backward(
    grad: Tensor, peak: Tensor, b: Tensor, ptr: Tensor, source: Tensor, terms: Tensor
) -> tuple[Tensor, Tensor]:
    grad_a, parts = empty(b, *peak.shape), Parts.of(ptr, source, len(peak), b, _vectors(b))
    terms = terms if len(terms) else b.new_zeros(3, b.size(1))
    arguments = grad, peak, b, ptr, source, terms, parts.tasks, grad_a, parts.grads
    launch(
        _edge_max_backward,
        len(source) * b.size(1),
        *arguments,
        buffers=_strips(b, 2, parts.most_sources),
    )
    return grad_a, parts.grad()


@kernel
def _edge_max_backward(
    counter: Array,
    grad: Array,
    peak: Array,
    b: Array,
    ptr: Array,
    source: Array,
    terms: Array,
    pieces: Array,
    grad_a: Array,
    grads_b: Array,
    strip: Array,
    sums: Array,
) -> None:
    """Finding the winner again gives back `a`, so neither had to be stored."""
    vectors = blocks(b.shape[1], lanes(b))
    for task in claim(counter, len(pieces) * vectors):
        piece, column = pieces[task // vectors], task % vectors * lanes(b)
        low, high, rate = piece[2], piece[3], load(terms[2], column)
        _copy_strip(b, low, high, column, strip)
        for row in range(piece[0], piece[1]):
            neighbors = source[ptr[row] : ptr[row + 1]]
            grad_max, summed = load(grad[row], column), filled(b, 0)
            deviation = load(peak[row], column) - load(terms[0], column)
            best = _neighbor_max(strip, neighbors, low, 0)
            at_best = multiply_add(rate, deviation, load(terms[1], column))
            for edge in range(len(neighbors)):
                place = np.uint64(neighbors[edge] - low)
                other = load_whole(strip[place], 0)
                wins, share = other == best, multiply_add(rate, other - best, at_best)
                share, grad_max = where(wins, share + grad_max, share), where(wins, 0, grad_max)
                summed = summed + share
                store(sums[place], 0, load_whole(sums[place], 0) + share)
            store(grad_a[row], column, summed)
        _flush_strip(sums, low, high, column, grads_b[piece[4]])


def edge_activate_backward(
    grad: Tensor, a: Tensor, b: Tensor, ptr: Tensor, source: Tensor, slope: float, summed: bool
) -> tuple[Tensor, Tensor]:
    grad_a, parts = empty(a, *a.shape), Parts.of(ptr, source, len(a), b, _vectors(b))
    arguments = grad, a, b, ptr, source, slope, summed, parts.tasks, grad_a, parts.grads
    launch(
        _edge_activate_backward,
        len(source) * a.size(1),
        *arguments,
        buffers=_strips(b, 2, parts.most_sources),
    )
    return grad_a, parts.grad()


@kernel
def _edge_activate_backward(
    counter: Array,
    grad: Array,
    a: Array,
    b: Array,
    ptr: Array,
    source: Array,
    slope: float,
    summed: bool,
    pieces: Array,
    grad_a: Array,
    grads_b: Array,
    strip: Array,
    sums: Array,
) -> None:
    vectors = blocks(b.shape[1], lanes(b))
    for task in claim(counter, len(pieces) * vectors):
        piece, column = pieces[task // vectors], task % vectors * lanes(b)
        low, high = piece[2], piece[3]
        _copy_strip(b, low, high, column, strip)
        for row in range(piece[0], piece[1]):
            own, total = load(a[row], column), filled(a, 0)
            for edge in range(ptr[row], ptr[row + 1]):
                place = np.uint64(source[edge] - low)
                z = own + load_whole(strip[place], 0)
                share = leak(z, load(grad[row if summed else edge], column), slope)
                total = total + share
                store(sums[place], 0, load_whole(sums[place], 0) + share)
            store(grad_a[row], column, total)
        _flush_strip(sums, low, high, column, grads_b[piece[4]])

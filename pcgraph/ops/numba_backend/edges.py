"""Reductions of `a[i] + b[j]` over each point's neighbours `j`, with no tensor of edges."""

import numpy as np
from torch import Tensor

from pcgraph.ops.numba_backend.launch import Array, blocks, empty, helper, kernel, launch
from pcgraph.ops.numba_backend.rows import leak
from pcgraph.ops.numba_backend.simd import (
    Vector,
    filled,
    lanes,
    load,
    maximum,
    multiply_add,
    store,
    where,
)
from pcgraph.ops.numba_backend.tasks import claim

# Short enough that a block's moments can be summed in float32.
_BLOCK_ROWS = 128


@helper
def _neighbor_max(b: Array, neighbors: Array, column: int) -> Vector:
    best = filled(b, -np.inf)
    for edge in range(len(neighbors)):
        best = maximum(best, load(b[neighbors[edge]], column))
    return best


def edge_max(
    a: Tensor, b: Tensor, ptr: Tensor, source: Tensor, moments: bool
) -> tuple[Tensor, Tensor, Tensor]:
    peak = empty(a, *a.shape)
    parts = -(-len(a) // _BLOCK_ROWS) if moments else 0
    counts, partial = a.new_zeros(parts), a.new_zeros(parts, 2, a.size(1))
    launch(_edge_max, len(source) * a.size(1), a, b, ptr, source, peak, counts, partial)
    return peak, counts, partial


@kernel
def _edge_max(
    counter: Array,
    a: Array,
    b: Array,
    ptr: Array,
    source: Array,
    peak: Array,
    counts: Array,
    moments: Array,
) -> None:
    for task in claim(counter, blocks(len(a), _BLOCK_ROWS)):
        first, last = task * _BLOCK_ROWS, min((task + 1) * _BLOCK_ROWS, len(a))
        count = ptr[last] - ptr[first]
        for column in range(0, a.shape[1], lanes(a)):
            # Deviations are from the block's first edge: raw squares would cancel far from zero.
            pivot = summed = squares = filled(a, 0)
            for row in range(first, last):
                neighbors, own = source[ptr[row] : ptr[row + 1]], load(a[row], column)
                if len(neighbors) == 0:
                    store(peak[row], column, filled(a, 0))
                    continue
                if len(counts) == 0:
                    store(peak[row], column, own + _neighbor_max(b, neighbors, column))
                    continue
                if ptr[row] == ptr[first]:
                    pivot = own + load(b[neighbors[0]], column)
                best, offset = filled(a, -np.inf), own - pivot
                for edge in range(len(neighbors)):
                    other = load(b[neighbors[edge]], column)
                    best, deviation = maximum(best, other), offset + other
                    summed, squares = (
                        summed + deviation,
                        multiply_add(deviation, deviation, squares),
                    )
                store(peak[row], column, own + best)
            if len(counts) and count:
                counts[task] = count
                store(moments[task, 0], column, pivot + summed * (1 / count))
                store(moments[task, 1], column, squares - summed * summed * (1 / count))


def _independent_parts(ptr: Tensor, source: Tensor, sources: int) -> Array:
    """`[parts + 1, 2]`: where runs of targets, and the sources that only they use, begin.

    The clouds of a batch are such runs, so threads can add to their gradients without locks.
    """
    bounds = np.empty((len(ptr) // _BLOCK_ROWS + 2, 2), np.int64)
    found = np.zeros(1, np.int64)
    launch(_find_parts, 0, ptr, source, sources, bounds, found)
    return bounds[: found[0] + 1]


@kernel
def _find_parts(
    counter: Array, ptr: Array, source: Array, sources: int, bounds: Array, found: Array
) -> None:
    for _ in claim(counter, 1):
        rows = len(ptr) - 1
        lowest_after, highest = np.empty(rows, np.int64), np.empty(rows, np.int64)
        low = sources
        for row in range(rows - 1, -1, -1):
            high, neighbors = -1, source[ptr[row] : ptr[row + 1]]
            for edge in range(len(neighbors)):
                low, high = min(low, neighbors[edge]), max(high, neighbors[edge])
            lowest_after[row], highest[row] = low, high
        bounds[0, 0] = bounds[0, 1] = parts = used = 0
        for row in range(rows):
            if used <= lowest_after[row] and row - bounds[parts, 0] >= _BLOCK_ROWS:
                parts += 1
                bounds[parts, 0], bounds[parts, 1] = row, used
            used = max(used, highest[row] + 1)
        bounds[parts + 1, 0], bounds[parts + 1, 1], found[0] = rows, sources, parts + 1


@helper
def _begin_task(task: int, bounds: Array, grad_b: Array) -> tuple[int, int, int]:
    """Clear the task's share of `grad_b`. Returns its first and last row and its column."""
    part, vector = divmod(task, blocks(grad_b.shape[1], lanes(grad_b)))
    column = vector * lanes(grad_b)
    for row in range(bounds[part, 1], bounds[part + 1, 1]):
        store(grad_b[row], column, filled(grad_b, 0))
    return bounds[part, 0], bounds[part + 1, 0], column


def edge_max_backward(
    grad: Tensor, peak: Tensor, b: Tensor, ptr: Tensor, source: Tensor, terms: Tensor
) -> tuple[Tensor, Tensor]:
    grad_a, grad_b = empty(b, *peak.shape), empty(b, *b.shape)
    bounds = _independent_parts(ptr, source, len(b))
    terms = terms if len(terms) else b.new_zeros(3, b.size(1))
    arguments = grad, peak, b, ptr, source, terms, bounds, grad_a, grad_b
    launch(_edge_max_backward, len(source) * b.size(1), *arguments)
    return grad_a, grad_b


@kernel
def _edge_max_backward(
    counter: Array,
    grad: Array,
    peak: Array,
    b: Array,
    ptr: Array,
    source: Array,
    terms: Array,
    bounds: Array,
    grad_a: Array,
    grad_b: Array,
) -> None:
    """Finding the winner again gives back `a`, so neither had to be stored."""
    for task in claim(counter, (len(bounds) - 1) * blocks(b.shape[1], lanes(b))):
        first, last, column = _begin_task(task, bounds, grad_b)
        rate = load(terms[2], column)
        for row in range(first, last):
            neighbors = source[ptr[row] : ptr[row + 1]]
            best = _neighbor_max(b, neighbors, column)
            deviation = load(peak[row], column) - load(terms[0], column)
            at_best = multiply_add(rate, deviation, load(terms[1], column))
            prize, summed = load(grad[row], column), filled(b, 0)
            for edge in range(len(neighbors)):
                other, target = load(b[neighbors[edge]], column), grad_b[neighbors[edge]]
                wins, share = other == best, multiply_add(rate, other - best, at_best)
                share, prize = where(wins, share + prize, share), where(wins, 0, prize)
                summed = summed + share
                store(target, column, load(target, column) + share)
            store(grad_a[row], column, summed)


def edge_activate(
    a: Tensor, b: Tensor, ptr: Tensor, source: Tensor, slope: float, summed: bool
) -> Tensor:
    out = empty(a, len(a) if summed else len(source), a.size(1))
    launch(_edge_activate, len(source) * a.size(1), a, b, ptr, source, slope, summed, out)
    return out


@kernel
def _edge_activate(
    counter: Array,
    a: Array,
    b: Array,
    ptr: Array,
    source: Array,
    slope: float,
    summed: bool,
    out: Array,
) -> None:
    for task in claim(counter, blocks(len(a), _BLOCK_ROWS)):
        for row in range(task * _BLOCK_ROWS, min((task + 1) * _BLOCK_ROWS, len(a))):
            for column in range(0, a.shape[1], lanes(a)):
                own, total = load(a[row], column), filled(a, 0)
                for edge in range(ptr[row], ptr[row + 1]):
                    z = own + load(b[source[edge]], column)
                    if summed:
                        total = total + leak(z, z, slope)
                    else:
                        store(out[edge], column, leak(z, z, slope))
                if summed:
                    store(out[row], column, total)


def edge_activate_backward(
    grad: Tensor, a: Tensor, b: Tensor, ptr: Tensor, source: Tensor, slope: float, summed: bool
) -> tuple[Tensor, Tensor]:
    grad_a, grad_b = empty(a, *a.shape), empty(b, *b.shape)
    bounds = _independent_parts(ptr, source, len(b))
    arguments = grad, a, b, ptr, source, slope, summed, bounds, grad_a, grad_b
    launch(_edge_activate_backward, len(source) * a.size(1), *arguments)
    return grad_a, grad_b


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
    bounds: Array,
    grad_a: Array,
    grad_b: Array,
) -> None:
    for task in claim(counter, (len(bounds) - 1) * blocks(b.shape[1], lanes(b))):
        first, last, column = _begin_task(task, bounds, grad_b)
        for row in range(first, last):
            own, total = load(a[row], column), filled(a, 0)
            for edge in range(ptr[row], ptr[row + 1]):
                z, target = own + load(b[source[edge]], column), grad_b[source[edge]]
                share = leak(z, load(grad[row if summed else edge], column), slope)
                total = total + share
                store(target, column, load(target, column) + share)
            store(grad_a[row], column, total)

"""Weighted sums and maxima over each point's neighbours, and the squared length of each edge."""

import numpy as np
from torch import Tensor

from pcgraph.ops.numba_backend.checks import require_graph
from pcgraph.ops.numba_backend.launch import Array, blocks, empty, kernel, launch
from pcgraph.ops.numba_backend.parts import Parts
from pcgraph.ops.numba_backend.simd import (
    filled,
    lanes,
    load,
    maximum,
    multiply_add,
    store,
    total,
    where,
)
from pcgraph.ops.numba_backend.tasks import claim

_BLOCK_ROWS = 256


def weighted_gather(
    x: Tensor, weight: Tensor, ptr: Tensor, source: Tensor
) -> tuple[Tensor, Tensor]:
    require_graph(ptr, source, len(ptr) - 1, len(x))
    peak, summed = (empty(x, len(ptr) - 1, x.size(1)) for _ in range(2))
    launch(_weighted_gather, len(source) * x.size(1), x, weight, ptr, source, peak, summed)
    return peak, summed


@kernel
def _weighted_gather(
    counter: Array, x: Array, weight: Array, ptr: Array, source: Array, peak: Array, summed: Array
) -> None:
    for task in claim(counter, blocks(len(peak), _BLOCK_ROWS)):
        for row in range(task * _BLOCK_ROWS, min((task + 1) * _BLOCK_ROWS, len(peak))):
            for column in range(0, x.shape[1], lanes(x)):
                best, added = filled(x, -np.inf if ptr[row + 1] > ptr[row] else 0), filled(x, 0)
                for edge in range(ptr[row], ptr[row + 1]):
                    value = load(x[source[edge]], column) * weight[edge]
                    best, added = maximum(best, value), added + value
                store(peak[row], column, best)
                store(summed[row], column, added)


def weighted_gather_backward(
    grad_peak: Tensor,
    grad_sum: Tensor,
    x: Tensor,
    weight: Tensor,
    ptr: Tensor,
    source: Tensor,
    peak: Tensor,
) -> tuple[Tensor, Tensor]:
    parts = Parts.of(ptr, source, len(peak), x)
    grads = parts.grads.zero_(), empty(x, len(weight)).zero_()
    arguments = grad_peak, grad_sum, x, weight, ptr, source, peak, parts.tasks, *grads
    launch(_weighted_gather_backward, len(source) * x.size(1), *arguments)
    return parts.grad(), grads[1]


@kernel
def _weighted_gather_backward(
    counter: Array,
    grad_peak: Array,
    grad_sum: Array,
    x: Array,
    weight: Array,
    ptr: Array,
    source: Array,
    peak: Array,
    pieces: Array,
    grads_x: Array,
    grad_weight: Array,
) -> None:
    """The first edge that equals the maximum takes all of its gradient."""
    for task in claim(counter, len(pieces)):
        grad_x = grads_x[pieces[task, 4]]
        for row in range(pieces[task, 0], pieces[task, 1]):
            for column in range(0, x.shape[1], lanes(x)):
                best, unclaimed = load(peak[row], column), load(grad_peak[row], column)
                for_all = load(grad_sum[row], column)
                for edge in range(ptr[row], ptr[row + 1]):
                    other, into = load(x[source[edge]], column), grad_x[source[edge]]
                    wins = other * weight[edge] == best
                    share = where(wins, for_all + unclaimed, for_all)
                    unclaimed = where(wins, 0, unclaimed)
                    grad_weight[edge] += total(share * other)
                    store(into, column, multiply_add(share, weight[edge], load(into, column)))


def squared_lengths(x: Tensor, y: Tensor, ptr: Tensor, source: Tensor) -> Tensor:
    require_graph(ptr, source, len(y), len(x))
    out = empty(x, len(source))
    launch(_squared_lengths, 8 * len(source) * x.size(1), x, y, ptr, source, out)
    return out


@kernel
def _squared_lengths(
    counter: Array, x: Array, y: Array, ptr: Array, source: Array, out: Array
) -> None:
    for task in claim(counter, blocks(len(y), _BLOCK_ROWS)):
        for row in range(task * _BLOCK_ROWS, min((task + 1) * _BLOCK_ROWS, len(y))):
            for edge in range(ptr[row], ptr[row + 1]):
                summed = x.dtype.type(0)
                for channel in range(x.shape[1]):
                    difference = x[source[edge], channel] - y[row, channel]
                    summed += difference * difference
                out[edge] = summed


def squared_lengths_backward(
    grad: Tensor, x: Tensor, y: Tensor, ptr: Tensor, source: Tensor
) -> tuple[Tensor, Tensor]:
    parts = Parts.of(ptr, source, len(y), x)
    grads = parts.grads.zero_(), y.new_zeros(y.shape)
    work = 8 * len(source) * x.size(1)
    launch(_squared_lengths_backward, work, grad, x, y, ptr, source, parts.tasks, *grads)
    return parts.grad(), grads[1]


@kernel
def _squared_lengths_backward(
    counter: Array,
    grad: Array,
    x: Array,
    y: Array,
    ptr: Array,
    source: Array,
    pieces: Array,
    grads_x: Array,
    grad_y: Array,
) -> None:
    for task in claim(counter, len(pieces)):
        grad_x = grads_x[pieces[task, 4]]
        for row in range(pieces[task, 0], pieces[task, 1]):
            for edge in range(ptr[row], ptr[row + 1]):
                other, twice = source[edge], grad[edge] + grad[edge]
                for channel in range(x.shape[1]):
                    share = twice * (x[other, channel] - y[row, channel])
                    grad_x[other, channel] += share
                    grad_y[row, channel] -= share

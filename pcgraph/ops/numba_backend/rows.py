"""Scale, shift and leaky ReLU in one pass over rows, alone or pooled over runs of rows."""

import numpy as np
from torch import Tensor

from pcgraph.ops.numba_backend.launch import Array, blocks, empty, helper, kernel, launch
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

_BLOCK_ROWS = 256
# Rows that a column of vectors walks down at once: few enough for the prefetcher to follow.
_STRIP_ROWS = 8


@helper
def leak(sign: Vector, value: Vector, slope: float) -> Vector:
    """`value` times leaky ReLU's derivative at `sign`. `leak(y, y, slope)` is the activation."""
    return where(sign > 0, value, value * slope)


@helper
def _add(row: Array, column: int, value: Vector) -> None:
    store(row, column, load(row, column) + value)


def activate(z: Tensor, scale: Tensor, shift: Tensor, slope: float) -> Tensor:
    out = empty(z, *z.shape)
    launch(_activate, z.numel(), z, scale, shift, slope, out)
    return out


@kernel
def _activate(
    counter: Array, z: Array, scale: Array, shift: Array, slope: float, out: Array
) -> None:
    for task in claim(counter, blocks(len(z), _BLOCK_ROWS)):
        for row in range(task * _BLOCK_ROWS, min((task + 1) * _BLOCK_ROWS, len(z))):
            for column in range(0, z.shape[1], lanes(z)):
                y = multiply_add(load(z[row], column), load(scale, column), load(shift, column))
                store(out[row], column, leak(y, y, slope))


def activate_backward(
    grad: Tensor, z: Tensor, scale: Tensor, shift: Tensor, slope: float
) -> tuple[Tensor, Tensor]:
    grad_z, sums = empty(z, *z.shape), z.new_zeros(-(-len(z) // _BLOCK_ROWS), 2, z.size(1))
    launch(_activate_backward, z.numel(), grad, z, scale, shift, slope, grad_z, sums)
    return grad_z, sums.sum(0)


@kernel
def _activate_backward(
    counter: Array,
    grad: Array,
    z: Array,
    scale: Array,
    shift: Array,
    slope: float,
    grad_z: Array,
    sums: Array,
) -> None:
    for task in claim(counter, len(sums)):
        for row in range(task * _BLOCK_ROWS, min((task + 1) * _BLOCK_ROWS, len(z))):
            for column in range(0, z.shape[1], lanes(z)):
                value, factor = load(z[row], column), load(scale, column)
                y = multiply_add(value, factor, load(shift, column))
                grad_y = leak(y, load(grad[row], column), slope)
                store(grad_z[row], column, grad_y * factor)
                _add(sums[task, 0], column, grad_y * value)
                _add(sums[task, 1], column, grad_y)


def _runs_a_task(z: Tensor, ptr: Tensor) -> int:
    return max(1, _BLOCK_ROWS * (len(ptr) - 1) // max(len(z), 1))


def pool(
    z: Tensor, scale: Tensor, shift: Tensor, slope: float, ptr: Tensor
) -> tuple[Tensor, Tensor]:
    peak, summed = empty(z, len(ptr) - 1, z.size(1)), empty(z, len(ptr) - 1, z.size(1))
    launch(_pool, z.numel(), z, scale, shift, slope, ptr, _runs_a_task(z, ptr), peak, summed)
    return peak, summed


@kernel
def _pool(
    counter: Array,
    z: Array,
    scale: Array,
    shift: Array,
    slope: float,
    ptr: Array,
    runs: int,
    peak: Array,
    summed: Array,
) -> None:
    for task in claim(counter, blocks(len(peak), runs)):
        for run in range(task * runs, min((task + 1) * runs, len(peak))):
            start, end = ptr[run], ptr[run + 1]
            for column in range(0, z.shape[1], lanes(z)):
                store(peak[run], column, filled(z, -np.inf if end > start else 0))
                store(summed[run], column, filled(z, 0))
            for strip in range(start, end, _STRIP_ROWS):
                for column in range(0, z.shape[1], lanes(z)):
                    factor, offset = load(scale, column), load(shift, column)
                    best, total = load(peak[run], column), filled(z, 0)
                    for row in range(strip, min(strip + _STRIP_ROWS, end)):
                        y = multiply_add(load(z[row], column), factor, offset)
                        value = leak(y, y, slope)
                        best, total = maximum(best, value), total + value
                    store(peak[run], column, best)
                    _add(summed[run], column, total)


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
    runs = _runs_a_task(z, ptr)
    grad_z, sums = empty(z, *z.shape), z.new_zeros(-(-len(peak) // runs), 2, z.size(1))
    unspent = empty(z, *peak.shape).copy_(grad_peak)
    arguments = unspent, grad_sum, z, scale, shift, slope, ptr, runs, peak, grad_z, sums
    launch(_pool_backward, z.numel(), *arguments)
    return grad_z, sums.sum(0)


@kernel
def _pool_backward(
    counter: Array,
    unspent: Array,
    grad_sum: Array,
    z: Array,
    scale: Array,
    shift: Array,
    slope: float,
    ptr: Array,
    runs: int,
    peak: Array,
    grad_z: Array,
    sums: Array,
) -> None:
    """The first row that equals the peak takes its gradient, which is then spent."""
    for task in claim(counter, len(sums)):
        for run in range(task * runs, min((task + 1) * runs, len(peak))):
            for row in range(ptr[run], ptr[run + 1]):
                for column in range(0, z.shape[1], lanes(z)):
                    value, factor = load(z[row], column), load(scale, column)
                    y = multiply_add(value, factor, load(shift, column))
                    wins = leak(y, y, slope) == load(peak[run], column)
                    prize = load(unspent[run], column)
                    store(unspent[run], column, where(wins, 0, prize))
                    grad_y = leak(y, load(grad_sum[run], column) + where(wins, prize, 0), slope)
                    store(grad_z[row], column, grad_y * factor)
                    _add(sums[task, 0], column, grad_y * value)
                    _add(sums[task, 1], column, grad_y)

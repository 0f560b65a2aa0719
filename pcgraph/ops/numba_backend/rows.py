"""Scale, shift and leaky ReLU in one pass over rows, alone or pooled over segments of rows."""

import numpy as np
from torch import Tensor

from pcgraph.ops.numba_backend.checks import require_segments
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
def add_to(row: Array, column: int, value: Vector) -> None:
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
        rows = slice(task * _BLOCK_ROWS, (task + 1) * _BLOCK_ROWS)
        activate_rows(z[rows], scale, shift, slope, out[rows])


@helper
def activate_rows(z: Array, scale: Array, shift: Array, slope: float, out: Array) -> None:
    for row in range(len(z)):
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
        rows = slice(task * _BLOCK_ROWS, (task + 1) * _BLOCK_ROWS)
        activate_rows_backward(grad[rows], z[rows], scale, shift, slope, grad_z[rows], sums[task])


@helper
def activate_rows_backward(
    grad: Array, z: Array, scale: Array, shift: Array, slope: float, grad_z: Array, sums: Array
) -> None:
    """Adds the gradients of `scale` and `shift` to the two rows of `sums`."""
    for strip in range(0, len(z), _STRIP_ROWS):
        for column in range(0, z.shape[1], lanes(z)):
            factor, offset = load(scale, column), load(shift, column)
            for_scale = for_shift = filled(z, 0)
            for row in range(strip, min(strip + _STRIP_ROWS, len(z))):
                value = load(z[row], column)
                grad_y = leak(multiply_add(value, factor, offset), load(grad[row], column), slope)
                store(grad_z[row], column, grad_y * factor)
                for_scale, for_shift = multiply_add(grad_y, value, for_scale), for_shift + grad_y
            add_to(sums[0], column, for_scale)
            add_to(sums[1], column, for_shift)


def _segments_per_task(z: Tensor, ptr: Tensor) -> int:
    return max(1, _BLOCK_ROWS * (len(ptr) - 1) // max(len(z), 1))


def pool(
    z: Tensor, scale: Tensor, shift: Tensor, slope: float, ptr: Tensor
) -> tuple[Tensor, Tensor]:
    require_segments(ptr, len(z))
    peak, summed = empty(z, len(ptr) - 1, z.size(1)), empty(z, len(ptr) - 1, z.size(1))
    launch(_pool, z.numel(), z, scale, shift, slope, ptr, _segments_per_task(z, ptr), peak, summed)
    return peak, summed


@kernel
def _pool(
    counter: Array,
    z: Array,
    scale: Array,
    shift: Array,
    slope: float,
    ptr: Array,
    per_task: int,
    peak: Array,
    summed: Array,
) -> None:
    for task in claim(counter, blocks(len(peak), per_task)):
        for segment in range(task * per_task, min((task + 1) * per_task, len(peak))):
            start, end = ptr[segment], ptr[segment + 1]
            for column in range(0, z.shape[1], lanes(z)):
                store(peak[segment], column, filled(z, -np.inf if end > start else 0))
                store(summed[segment], column, filled(z, 0))
            for strip in range(start, end, _STRIP_ROWS):
                for column in range(0, z.shape[1], lanes(z)):
                    factor, offset = load(scale, column), load(shift, column)
                    best, total = load(peak[segment], column), filled(z, 0)
                    for row in range(strip, min(strip + _STRIP_ROWS, end)):
                        y = multiply_add(load(z[row], column), factor, offset)
                        value = leak(y, y, slope)
                        best, total = maximum(best, value), total + value
                    store(peak[segment], column, best)
                    add_to(summed[segment], column, total)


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
    require_segments(ptr, len(z))
    per_task = _segments_per_task(z, ptr)
    grad_z, sums = empty(z, *z.shape), z.new_zeros(-(-len(peak) // per_task), 2, z.size(1))
    grad_left = empty(z, *peak.shape).copy_(grad_peak)
    arguments = grad_left, grad_sum, z, scale, shift, slope, ptr, per_task, peak, grad_z, sums
    launch(_pool_backward, z.numel(), *arguments)
    return grad_z, sums.sum(0)


@kernel
def _pool_backward(
    counter: Array,
    grad_left: Array,
    grad_sum: Array,
    z: Array,
    scale: Array,
    shift: Array,
    slope: float,
    ptr: Array,
    per_task: int,
    peak: Array,
    grad_z: Array,
    sums: Array,
) -> None:
    """The first row that equals the maximum takes all of its gradient, and later ties get none."""
    for task in claim(counter, len(sums)):
        for segment in range(task * per_task, min((task + 1) * per_task, len(peak))):
            for row in range(ptr[segment], ptr[segment + 1]):
                for column in range(0, z.shape[1], lanes(z)):
                    value, factor = load(z[row], column), load(scale, column)
                    y = multiply_add(value, factor, load(shift, column))
                    wins = leak(y, y, slope) == load(peak[segment], column)
                    grad_max = load(grad_left[segment], column)
                    store(grad_left[segment], column, where(wins, 0, grad_max))
                    grad_y = leak(
                        y, load(grad_sum[segment], column) + where(wins, grad_max, 0), slope
                    )
                    store(grad_z[row], column, grad_y * factor)
                    add_to(sums[task, 0], column, grad_y * value)
                    add_to(sums[task, 1], column, grad_y)

"""Linear maps over points, with the moments and the maxima taken while a block is in cache."""

import numpy as np
import torch
from torch import Tensor

from pcgraph.ops.numba_backend.launch import (
    CACHE_LINE,
    Array,
    blocks,
    empty,
    helper,
    kernel,
    lane_count,
    launch,
    padded,
    scratch,
    thread_count,
)
from pcgraph.ops.numba_backend.product import TILE_ROWS, multiply
from pcgraph.ops.numba_backend.simd import filled, lanes, load, maximum, multiply_add, store, where
from pcgraph.ops.numba_backend.tasks import claim

# A block of inputs and its outputs fit in a 1 MB second-level cache at the usual widths.
_BLOCK_ROWS = 16 * TILE_ROWS
# Each backward block reads and writes the whole weight gradient, so these are longer.
_BACKWARD_ROWS = 32 * TILE_ROWS
# Multiply-adds in the time of one elementwise step.
_PRODUCT_RATE = 16


def _panels(right: Tensor) -> Tensor:
    """`[depth, columns]` as `[panels, depth, lanes]`, the layout that `multiply` reads."""
    width = lane_count(right)
    panels = empty(right, -(-right.size(1) // width), right.size(0), width)
    transposed = not right.is_contiguous()
    launch(_pack, right.numel(), right.T if transposed else right, transposed, panels)
    return panels


@kernel
def _pack(counter: Array, matrix: Array, transposed: bool, panels: Array) -> None:
    width = lanes(matrix)
    for task in claim(counter, len(panels)):
        panel, column = panels[task], task * width
        if not transposed:
            for step in range(len(panel)):
                store(panel[step], 0, load(matrix[step], column))
            continue
        # Short strips keep the strided writes in the first-level cache.
        for strip in range(0, len(panel), 16):
            for lane in range(width):
                inside = column + lane < len(matrix)
                for step in range(strip, min(strip + 16, len(panel))):
                    panel[step, lane] = matrix[column + lane, step] if inside else 0


def linear(x: Tensor, weight: Tensor, bias: Tensor, moments: bool) -> tuple[Tensor, Tensor, Tensor]:
    out = empty(x, len(x), len(weight))
    parts = -(-len(x) // _BLOCK_ROWS) if moments else 0
    counts, partial = x.new_empty(parts), x.new_empty(parts, 2, len(weight))
    work = out.numel() * (1 + x.size(1) / _PRODUCT_RATE)
    launch(_linear, work, x, _panels(weight.T), bias[None], out, counts, partial)
    return out, counts, partial


@kernel
def _linear(
    counter: Array, x: Array, panels: Array, bias: Array, out: Array, counts: Array, moments: Array
) -> None:
    for task in claim(counter, blocks(len(x), _BLOCK_ROWS)):
        rows = slice(task * _BLOCK_ROWS, (task + 1) * _BLOCK_ROWS)
        block = out[rows]
        for panel in range(len(panels)):
            column = panel * lanes(x)
            multiply(x[rows], panels[panel], bias, block, column)
            if len(counts):
                counts[task] = len(block)
                _column_moments(block, column, moments[task])


@helper
def _column_moments(block: Array, column: int, moments: Array) -> None:
    summed = squares = filled(block, 0)
    for row in range(len(block)):
        summed = summed + load(block[row], column)
    mean = summed * (1 / len(block))
    for row in range(len(block)):
        deviation = load(block[row], column) - mean
        squares = multiply_add(deviation, deviation, squares)
    store(moments[0], column, mean)
    store(moments[1], column, squares)


def linear_backward(
    grad: Tensor, x: Tensor, weight: Tensor, z: Tensor, terms: Tensor, input_grad: bool
) -> tuple[Tensor, Tensor, Tensor]:
    work = grad.numel() * (1 + x.size(1) / _PRODUCT_RATE)
    # One partial sum a thread, over fixed rows, so that the result does not depend on timing.
    parts = min(thread_count(work), max(1, len(x) // _BACKWARD_ROWS))
    grad_x = empty(x, len(x) if input_grad else 0, x.size(1))
    grad_weight, grad_bias = x.new_zeros(parts, *weight.shape), x.new_zeros(parts, len(weight))
    arguments = grad, x, _panels(weight), z, terms, grad_x, grad_weight, grad_bias

    def buffers() -> tuple:
        # The block is also read by columns. An odd number of cache lines a row spreads a column
        # over all of the cache's sets.
        block = scratch(x, _BACKWARD_ROWS, padded(len(weight), x) + CACHE_LINE // x.element_size())
        return block, scratch(x, _BACKWARD_ROWS, lane_count(x)), scratch(x, 1, x.size(1))

    launch(_linear_backward, work, *arguments, buffers=buffers)
    return grad_x, grad_weight.sum(0), grad_bias.sum(0)


@kernel
def _linear_backward(
    counter: Array,
    grad: Array,
    x: Array,
    panels: Array,
    z: Array,
    terms: Array,
    grad_x: Array,
    grad_weight: Array,
    grad_bias: Array,
    corrected: Array,
    x_panel: Array,
    zeros: Array,
) -> None:
    width, parts, channels = lanes(x), len(grad_weight), grad.shape[1]
    for part in claim(counter, parts):
        end = len(x) * (part + 1) // parts
        for first in range(len(x) * part // parts, end, _BACKWARD_ROWS):
            count = min(_BACKWARD_ROWS, end - first)
            for row in range(count):
                for column in range(0, channels, width):
                    value = load(grad[first + row], column)
                    if len(terms):
                        deviation = load(z[first + row], column) - load(terms[0], column)
                        value = value + load(terms[1], column)
                        value = multiply_add(deviation, load(terms[2], column), value)
                    store(corrected[row], column, value)
                    store(grad_bias[part], column, load(grad_bias[part], column) + value)
            block = corrected[:count, :channels]
            for panel in range(len(panels)):
                column = panel * width
                if len(grad_x):
                    multiply(block, panels[panel], zeros, grad_x[first : first + count], column)
                for row in range(count):
                    store(x_panel[row], 0, load(x[first + row], column))
                multiply(block.T, x_panel, grad_weight[part], grad_weight[part], column)


def covariance(x: Tensor) -> tuple[Tensor, Tensor]:
    mean = x.mean(0)
    centred = torch.sub(x, mean, out=empty(x, *x.shape))
    # The weight gradient of a linear map is this very product.
    weight, nothing = x.new_zeros(x.size(1), x.size(1)), x.new_empty(0, 0)
    return mean, linear_backward(centred, centred, weight, nothing, nothing, False)[1] / len(x)


def linear_max(x: Tensor, weight: Tensor, ptr: Tensor) -> tuple[Tensor, Tensor]:
    peak = empty(x, len(ptr) - 1, len(weight))
    winner = torch.empty(peak.shape, dtype=torch.int64)
    work = len(x) * weight.numel() / _PRODUCT_RATE
    launch(
        _linear_max,
        work,
        x,
        _panels(weight.T),
        ptr,
        peak,
        winner,
        buffers=lambda: tuple(scratch(x, rows, lane_count(x)) for rows in (_BLOCK_ROWS, 1, 2)),
    )
    return peak, winner


@kernel
def _linear_max(
    counter: Array,
    x: Array,
    panels: Array,
    ptr: Array,
    peak: Array,
    winner: Array,
    block: Array,
    zeros: Array,
    place: Array,
) -> None:
    width = lanes(x)
    for task in claim(counter, len(peak) * len(panels)):
        cloud, panel = divmod(task, len(panels))
        start, end = ptr[cloud], ptr[cloud + 1]
        best = filled(x, -np.inf if end > start else 0)
        # Block and row are kept apart so that each is exact as a float.
        best_block = best_row = filled(x, 0)
        for number in range(blocks(end - start, _BLOCK_ROWS)):
            first = start + number * _BLOCK_ROWS
            rows = x[first : min(first + _BLOCK_ROWS, end)]
            multiply(rows, panels[panel], zeros, block, 0)
            before = best
            for row in range(len(rows)):
                value = load(block[row], 0)
                best_row = where(value > best, row, best_row)
                best = maximum(best, value)
            best_block = where(best > before, number, best_block)
        store(peak[cloud], panel * width, best)
        store(place[0], 0, best_block)
        store(place[1], 0, best_row)
        for lane in range(min(width, peak.shape[1] - panel * width)):
            point = start + int(place[0, lane]) * _BLOCK_ROWS + int(place[1, lane])
            winner[cloud, panel * width + lane] = point if end > start else -1


def linear_max_backward(
    grad: Tensor, x: Tensor, weight: Tensor, winner: Tensor
) -> tuple[Tensor, Tensor]:
    work = grad.numel() * x.size(1)
    grad_x = empty(x, *x.shape).zero_()
    grad_weight = x.new_zeros(thread_count(work), *weight.shape)
    launch(_linear_max_backward, work, grad, x, weight, winner, grad_x, grad_weight)
    return grad_x, grad_weight.sum(0)


@kernel
def _linear_max_backward(
    counter: Array,
    grad: Array,
    x: Array,
    weight: Array,
    winner: Array,
    grad_x: Array,
    grad_weight: Array,
) -> None:
    parts = len(grad_weight)
    for part in claim(counter, parts):
        for cloud in range(len(grad) * part // parts, len(grad) * (part + 1) // parts):
            for channel in range(len(weight)):
                point, share = winner[cloud, channel], grad[cloud, channel]
                if point >= 0:
                    _add_scaled(grad_x[point], share, weight[channel])
                    _add_scaled(grad_weight[part, channel], share, x[point])


@helper
def _add_scaled(target: Array, factor: float, source: Array) -> None:
    for column in range(0, len(target), lanes(target)):
        store(target, column, multiply_add(factor, load(source, column), load(target, column)))

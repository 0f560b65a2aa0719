"""Linear maps over points, with the moments and the maxima taken while a block is in cache."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pcgraph.ops.numba_backend.checks import require_segments
from pcgraph.ops.numba_backend.launch import (
    CACHE_LINE,
    Array,
    as_array,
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
from pcgraph.ops.numba_backend.pairs import operand, pair_columns, pair_rows, paired
from pcgraph.ops.numba_backend.product import TILE_ROWS, multiply
from pcgraph.ops.numba_backend.simd import (
    MULTIPLIES_PAIRS,
    filled,
    lanes,
    load,
    maximum,
    multiply_add,
    store,
    where,
)
from pcgraph.ops.numba_backend.tasks import claim

# A block of inputs and its outputs fit in a 1 MB second-level cache at the usual widths.
BLOCK_ROWS = 16 * TILE_ROWS
# Each backward block reads and writes the whole weight gradient, so these are longer.
BACKWARD_ROWS = 32 * TILE_ROWS
# Multiply-adds in the time of one elementwise step.
_PRODUCT_RATE = 16


def panels_of(right: Tensor) -> Tensor:
    """`[depth, columns]` as `[panels, depth, lanes]`, the layout that `multiply` reads."""
    if right.dtype == torch.bfloat16:
        right = paired(right) if MULTIPLIES_PAIRS else right.float()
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


def room_for_pairs(panels: Tensor, rows: int, columns: int) -> Array | None:
    """For the other operand of a product with `panels`, if those hold pairs."""
    return scratch(panels, rows, columns) if panels.dtype == torch.int32 else None


def product_work(rows: int, weight: Tensor) -> float:
    return rows * len(weight) * (1 + weight.size(1) / _PRODUCT_RATE)


def launch_forward(
    function: Callable[..., None],
    own: tuple,
    rows: int,
    weight: Tensor,
    bias: Tensor,
    moments: bool,
    blocks: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Launch `function(counter, *own, *blocks, shared)`. `shared` is for `forward_block`.

    Returns:
        The linear map of this many `rows`, and each block's count and moments.
    """
    parts, panels = -(-rows // BLOCK_ROWS) if moments else 0, panels_of(weight.T)
    out = empty(bias, rows, len(bias))
    counts, partial = bias.new_empty(parts), bias.new_empty(parts, 2, len(bias))
    arrays = as_array(panels), as_array(bias)[None], out.numpy(), counts.numpy(), partial.numpy()

    def buffers() -> tuple:
        inputs = (scratch(bias, BLOCK_ROWS, weight.size(1)) for _ in range(blocks))
        return *inputs, (*arrays, room_for_pairs(panels, BLOCK_ROWS, panels.size(1)))

    launch(function, product_work(rows, weight), *own, buffers=buffers)
    return out, counts, partial


def linear(x: Tensor, weight: Tensor, bias: Tensor, moments: bool) -> tuple[Tensor, Tensor, Tensor]:
    return launch_forward(_linear, (x,), len(x), weight, bias, moments, blocks=0)


@kernel
def _linear(counter: Array, x: Array, shared: tuple) -> None:
    for task in claim(counter, blocks(len(x), BLOCK_ROWS)):
        forward_block(shared, task, x[task * BLOCK_ROWS : (task + 1) * BLOCK_ROWS])


@helper
def forward_block(shared: tuple, number: int, x: Array) -> None:
    """Map the block of rows with this `number`, which `x` holds."""
    panels, bias, out, counts, moments, room = shared
    pair_columns(x, room)
    left = operand(room, x)[: len(x)]
    block = out[number * BLOCK_ROWS : (number + 1) * BLOCK_ROWS]
    for panel in range(len(panels)):
        column = panel * lanes(x)
        multiply(left, panels[panel], bias, block, column)
        if len(counts):
            counts[number] = len(block)
            _column_moments(block, column, moments[number])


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


class Backward:
    """What the backward pass of any linear map needs, whatever its input is made from.

    Attributes:
        parts: Each has its own sums, over fixed rows, so that the result does not depend on timing.
    """

    def __init__(self, grad: Tensor, weight: Tensor, z: Tensor, terms: Tensor) -> None:
        self.grad, self.weight, self.z, self.terms = grad, weight, z, terms
        self.work = product_work(len(grad), weight)
        self.parts = min(thread_count(self.work), max(1, len(grad) // BACKWARD_ROWS))

    def run(
        self, function: Callable[..., None], *own: object, blocks: int
    ) -> tuple[Tensor, Tensor]:
        """Launch `function(counter, *own, *blocks, shared)`. `shared` is for `backward_block`.

        Returns:
            The gradients of the weight and the bias.
        """
        x, panels, (outputs, inputs) = self.grad, panels_of(self.weight), self.weight.shape
        sums = x.new_zeros(self.parts, outputs, inputs), x.new_zeros(self.parts, outputs)
        arrays = [as_array(t) for t in (self.grad, panels, self.z, self.terms, *sums)]

        def buffers() -> tuple:
            # This is also read by columns. An odd number of cache lines a row spreads a column
            # over all of the cache's sets.
            grad = scratch(x, BACKWARD_ROWS, padded(outputs, x) + CACHE_LINE // x.element_size())
            x_panel = scratch(x, BACKWARD_ROWS, lane_count(x))
            rooms = (
                room_for_pairs(panels, BACKWARD_ROWS, panels.size(1)),
                room_for_pairs(panels, *grad.shape),
                room_for_pairs(panels, *x_panel.shape),
            )
            shared = *arrays, grad, x_panel, scratch(x, 1, inputs), rooms
            return *scratch(x, blocks, BACKWARD_ROWS, inputs), shared

        launch(function, self.work, *own, buffers=buffers)
        return sums[0].sum(0), sums[1].sum(0)


@helper
def backward_block(shared: tuple, part: int, first: int, x: Array, grad_x: Array) -> None:
    """For the rows from `first` on, which `x` holds: add to the sums, and fill any `grad_x`."""
    grad, panels, z, terms, grad_weight, grad_bias, corrected, x_panel, zeros, rooms = shared
    width, channels = lanes(x), grad.shape[1]
    for row in range(len(x)):
        for column in range(0, channels, width):
            value = load(grad[first + row], column)
            if len(terms):
                deviation = load(z[first + row], column) - load(terms[0], column)
                value = value + load(terms[1], column)
                value = multiply_add(deviation, load(terms[2], column), value)
            store(corrected[row], column, value)
            store(grad_bias[part], column, load(grad_bias[part], column) + value)
    for_grad_x, for_grad_weight, for_x_panel = rooms
    pair_columns(corrected[: len(x)], for_grad_x)
    depth = pair_rows(corrected[: len(x)], for_grad_weight)
    block = operand(for_grad_x, corrected)[: len(x), : panels.shape[1]]
    transposed = operand(for_grad_weight, corrected)[:depth, :channels].T
    for panel in range(len(panels)):
        column = panel * width
        if len(grad_x):
            multiply(block, panels[panel], zeros, grad_x, column)
        for row in range(len(x)):
            store(x_panel[row], 0, load(x[row], column))
        pair_rows(x_panel[: len(x)], for_x_panel)
        right = operand(for_x_panel, x_panel)
        multiply(transposed, right, grad_weight[part], grad_weight[part], column)


def linear_backward(
    grad: Tensor, x: Tensor, weight: Tensor, z: Tensor, terms: Tensor, input_grad: bool
) -> tuple[Tensor, Tensor, Tensor]:
    shared, grad_x = Backward(grad, weight, z, terms), empty(x, len(x) * input_grad, x.size(1))
    return grad_x, *shared.run(_linear_backward, x, grad_x, shared.parts, blocks=0)


@kernel
def _linear_backward(counter: Array, x: Array, grad_x: Array, parts: int, shared: tuple) -> None:
    for part in claim(counter, parts):
        end = len(x) * (part + 1) // parts
        for first in range(len(x) * part // parts, end, BACKWARD_ROWS):
            rows = x[first : min(first + BACKWARD_ROWS, end)]
            backward_block(shared, part, first, rows, grad_x[first:])


def covariance(x: Tensor) -> tuple[Tensor, Tensor]:
    mean = x.mean(0)
    centred = torch.sub(x, mean, out=empty(x, *x.shape))
    # The weight gradient of a linear map is this very product.
    weight, nothing = x.new_zeros(x.size(1), x.size(1)), x.new_empty(0, 0)
    return mean, linear_backward(centred, centred, weight, nothing, nothing, False)[1] / len(x)


def linear_max(x: Tensor, weight: Tensor, ptr: Tensor) -> tuple[Tensor, Tensor]:
    require_segments(ptr, len(x))
    peak = empty(x, len(ptr) - 1, len(weight))
    winner = torch.empty(peak.shape, dtype=torch.int64)
    work = len(x) * weight.numel() / _PRODUCT_RATE
    launch(
        _linear_max,
        work,
        x,
        panels_of(weight.T),
        ptr,
        peak,
        winner,
        buffers=lambda: tuple(scratch(x, rows, lane_count(x)) for rows in (BLOCK_ROWS, 1, 2)),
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
        for number in range(blocks(end - start, BLOCK_ROWS)):
            first = start + number * BLOCK_ROWS
            rows = x[first : min(first + BLOCK_ROWS, end)]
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
            point = start + int(place[0, lane]) * BLOCK_ROWS + int(place[1, lane])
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

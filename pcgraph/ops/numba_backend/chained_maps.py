"""Linear maps whose input is never stored: each block of it is made, both ways, while in cache.

So a network of several layers keeps one tensor a layer, and none for its first on the edges.
"""

import numpy as np
from torch import Tensor

from pcgraph.ops.numba_backend.checks import require_graph
from pcgraph.ops.numba_backend.launch import Array, blocks, empty, helper, kernel
from pcgraph.ops.numba_backend.linear_maps import (
    BACKWARD_ROWS,
    BLOCK_ROWS,
    Backward,
    backward_block,
    forward_block,
    launch_forward,
)
from pcgraph.ops.numba_backend.parts import Parts
from pcgraph.ops.numba_backend.rows import activate_rows, activate_rows_backward, add_to, leak
from pcgraph.ops.numba_backend.simd import lanes, load, store
from pcgraph.ops.numba_backend.tasks import claim


def activated_linear(
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    slope: float,
    weight: Tensor,
    bias: Tensor,
    moments: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    own = x, scale, shift, slope
    return launch_forward(_activated_linear, own, len(x), weight, bias, moments, blocks=1)


@kernel
def _activated_linear(
    counter: Array, x: Array, scale: Array, shift: Array, slope: float, block: Array, shared: tuple
) -> None:
    for task in claim(counter, blocks(len(x), BLOCK_ROWS)):
        rows = x[task * BLOCK_ROWS : (task + 1) * BLOCK_ROWS]
        activate_rows(rows, scale, shift, slope, block)
        forward_block(shared, task, block[: len(rows)])


def activated_linear_backward(
    grad: Tensor,
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    slope: float,
    weight: Tensor,
    z: Tensor,
    terms: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    shared = Backward(grad, weight, z, terms)
    grad_x, sums = empty(x, *x.shape), x.new_zeros(shared.parts, 2, x.size(1))
    grads = shared.run(_activated_linear_backward, x, scale, shift, slope, grad_x, sums, blocks=2)
    return grad_x, sums.sum(0), *grads


@kernel
def _activated_linear_backward(
    counter: Array,
    x: Array,
    scale: Array,
    shift: Array,
    slope: float,
    grad_x: Array,
    sums: Array,
    block: Array,
    grad_block: Array,
    shared: tuple,
) -> None:
    for part in claim(counter, len(sums)):
        end = len(x) * (part + 1) // len(sums)
        for first in range(len(x) * part // len(sums), end, BACKWARD_ROWS):
            rows = x[first : min(first + BACKWARD_ROWS, end)]
            activate_rows(rows, scale, shift, slope, block)
            backward_block(shared, part, first, block[: len(rows)], grad_block)
            activate_rows_backward(
                grad_block, rows, scale, shift, slope, grad_x[first:], sums[part]
            )


def edge_linear(
    a: Tensor,
    b: Tensor,
    ptr: Tensor,
    source: Tensor,
    slope: float,
    weight: Tensor,
    bias: Tensor,
    moments: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    require_graph(ptr, source, len(a), len(b))
    own = a, b, ptr, source, slope
    return launch_forward(_edge_linear, own, len(source), weight, bias, moments, blocks=1)


@helper
def _target_of(edge: int, ptr: Array) -> int:
    low, high = 0, len(ptr) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if ptr[middle] <= edge else (low, middle)
    return low


@helper
def _edge_values(
    a: Array, b: Array, ptr: Array, source: Array, slope: float, first: int, block: Array
) -> None:
    """Fill `block` with the leaky values of the edges from `first` on."""
    target = _target_of(first, ptr)
    for row in range(len(block)):
        while ptr[target + 1] <= first + row:
            target += 1
        own, other = a[target], b[np.uint64(source[first + row])]
        for column in range(0, len(own), lanes(a)):
            value = load(own, column) + load(other, column)
            store(block[row], column, leak(value, value, slope))


@kernel
def _edge_linear(
    counter: Array,
    a: Array,
    b: Array,
    ptr: Array,
    source: Array,
    slope: float,
    block: Array,
    shared: tuple,
) -> None:
    for task in claim(counter, blocks(len(source), BLOCK_ROWS)):
        values = block[: len(source) - task * BLOCK_ROWS]
        _edge_values(a, b, ptr, source, slope, task * BLOCK_ROWS, values)
        forward_block(shared, task, values)


def edge_linear_backward(
    grad: Tensor,
    a: Tensor,
    b: Tensor,
    ptr: Tensor,
    source: Tensor,
    slope: float,
    weight: Tensor,
    z: Tensor,
    terms: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    shared, parts = Backward(grad, weight, z, terms), Parts.of(ptr, source, len(a), b)
    # Each thread takes a fixed run of pieces, with about as many edges as the others have.
    ends = np.cumsum(np.diff(ptr.numpy()[parts.tasks[:, :2]]))
    firsts = ends.searchsorted(np.arange(shared.parts + 1) * len(source) // shared.parts, "right")
    grad_a = empty(a, *a.shape).zero_()
    arguments = a, b, ptr, source, slope, parts.tasks, firsts, grad_a, parts.grads.zero_()
    grads = shared.run(_edge_linear_backward, *arguments, blocks=2)
    return grad_a, parts.grad(), *grads


@kernel
def _edge_linear_backward(
    counter: Array,
    a: Array,
    b: Array,
    ptr: Array,
    source: Array,
    slope: float,
    pieces: Array,
    firsts: Array,
    grad_a: Array,
    grads_b: Array,
    block: Array,
    grad_block: Array,
    shared: tuple,
) -> None:
    for part in claim(counter, len(firsts) - 1):
        for piece in range(firsts[part], firsts[part + 1]):
            target, end, grad_b = pieces[piece, 0], ptr[pieces[piece, 1]], grads_b[pieces[piece, 4]]
            for first in range(ptr[target], end, BACKWARD_ROWS):
                values = block[: end - first]
                _edge_values(a, b, ptr, source, slope, first, values)
                backward_block(shared, part, first, values, grad_block)
                for row in range(len(values)):
                    while ptr[target + 1] <= first + row:
                        target += 1
                    other = np.uint64(source[first + row])
                    for column in range(0, a.shape[1], lanes(a)):
                        value = load(a[target], column) + load(b[other], column)
                        share = leak(value, load(grad_block[row], column), slope)
                        add_to(grad_a[target], column, share)
                        add_to(grad_b[other], column, share)

"""Operands in bfloat16, two to a 32-bit lane, which `multiply` takes at twice the rate.

The two are half the product's depth apart, so that making them moves nothing between lanes. Each
function's `room` is None for a product in full precision, which Numba decides when it compiles.
"""

from typing import Any

import torch
from numba import types
from numba.extending import overload
from torch import Tensor

from pcgraph.ops.numba_backend.launch import Array, helper
from pcgraph.ops.numba_backend.simd import filled, lanes, load, pair, store


def paired(right: Tensor) -> Tensor:
    """From `[depth, columns]` in bfloat16 to `[depth / 2, columns]`."""
    even = torch.nn.functional.pad(right, (0, 0, 0, len(right) % 2))
    return torch.stack(even.chunk(2), 2).view(torch.int32)[..., 0]


def operand(room: Any, x: Any) -> Any:
    """What to multiply, once `x` has been paired into `room`."""
    return x if room is None else room


@overload(operand, jit_options={"forceinline": True, "_nrt": False}, strict=False)
def _operand_by_type(room: Any, x: Any) -> Any:
    return (lambda room, x: x) if room == types.none else (lambda room, x: room)


@helper
def pair_columns(x: Array, room: Any) -> None:
    """For a product that sums over the columns of `x`. Any past its depth must be zero."""
    if room is not None:
        half = room.shape[1]
        for row in range(len(x)):
            for column in range(0, half, lanes(x)):
                store(room[row], column, pair(load(x[row], column), load(x[row], column + half)))


@helper
def pair_rows(x: Array, room: Any) -> int:
    """For a product that sums over the rows of `x`. Returns its depth."""
    depth = len(x)
    if room is not None:
        depth = (len(x) + 1) // 2
        for row in range(depth):
            for column in range(0, room.shape[1], lanes(x)):
                other = row + depth
                second = load(x[other], column) if other < len(x) else filled(x, 0)
                store(room[row], column, pair(load(x[row], column), second))
    return depth

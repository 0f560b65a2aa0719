"""Launching kernels, and reading and writing tiles of rows by channels."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcgraph.ops.precision import summing_dtype

# 64 channels are two cache lines of float32, and the tile is 16 values for each of 128 threads.
ROWS, CHANNELS = tl.constexpr(32), tl.constexpr(64)


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    """Run on the tensors' own device, whichever is current."""
    if 0 in grid:
        return
    ready = [a.contiguous() if isinstance(a, Tensor) else a for a in arguments]
    with torch.cuda.device(ready[0].get_device()):
        kernel[grid](*ready, **constants, enable_fp_fusion=True)


def power_of_two(number: int) -> int:
    """The least that is at least `number`."""
    return 1 << (number - 1).bit_length()


def tile_grid(rows: int, channels: int) -> tuple[int, int]:
    return -(-rows // ROWS.value), -(-channels // CHANNELS.value)


def sums_like(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=summing_dtype(like))


@triton.jit
def own_rows() -> tl.tensor:
    return tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)


@triton.jit
def own_columns() -> tl.tensor:
    return tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)


@triton.jit
def widened(values: tl.tensor) -> tl.tensor:
    if values.dtype.is_fp16() or values.dtype.is_bf16():
        values = values.to(tl.float32)
    return values


@triton.jit
def load_tile(
    matrix: tl.tensor, rows: tl.tensor, live: tl.tensor, channels: tl.tensor
) -> tl.tensor:
    """This program's channels of some rows, in float32 or better. Zero where not `live`."""
    columns = own_columns()[None, :]
    mask = live[:, None] & (columns < channels)
    return widened(tl.load(matrix + rows[:, None] * channels + columns, mask=mask, other=0))


@triton.jit
def store_tile(
    matrix: tl.tensor, rows: tl.tensor, live: tl.tensor, channels: tl.tensor, values: tl.tensor
) -> None:
    columns = own_columns()[None, :]
    mask = live[:, None] & (columns < channels)
    tl.store(matrix + rows[:, None] * channels + columns, values, mask=mask)


@triton.jit
def load_row(matrix: tl.tensor, row: tl.tensor, channels: tl.tensor) -> tl.tensor:
    """`[1, CHANNELS]`."""
    columns = own_columns()
    return widened(tl.load(matrix + row * channels + columns, mask=columns < channels, other=0))[
        None, :
    ]


@triton.jit
def store_row(matrix: tl.tensor, row: tl.tensor, channels: tl.tensor, values: tl.tensor) -> None:
    columns = own_columns()
    tl.store(matrix + row * channels + columns, values, mask=columns < channels)


@triton.jit
def store_pair(parts: tl.tensor, channels: tl.tensor, first: tl.tensor, second: tl.tensor) -> None:
    """This program's entry of a `[programs, 2, channels]` tensor."""
    part = tl.program_id(0).to(tl.int64)
    store_row(parts, 2 * part, channels, first)
    store_row(parts, 2 * part + 1, channels, second)


@triton.jit
def store_moments(
    counts: tl.tensor,
    parts: tl.tensor,
    channels: tl.tensor,
    sizes: tl.tensor,
    means: tl.tensor,
    squares: tl.tensor,
) -> None:
    """Merge the moments of a tile's rows, each of which stands for `sizes` values."""
    weights = sizes.to(means.dtype)[:, None]
    count = tl.sum(sizes, 0).to(means.dtype)
    mean = tl.sum(weights * means, 0) / tl.maximum(count, 1)
    deviations = means - mean[None, :]
    store_pair(parts, channels, mean, tl.sum(squares + weights * deviations * deviations, 0))
    tl.store(counts + tl.program_id(0), count, mask=tl.program_id(1) == 0)


@triton.jit
def leak(sign: tl.tensor, value: tl.tensor, SLOPE: tl.constexpr) -> tl.tensor:
    """`value` times leaky ReLU's derivative at `sign`."""
    return tl.where(sign > 0, value, value * SLOPE)


@triton.jit
def raised(best: tl.tensor, value: tl.tensor, live: tl.tensor) -> tl.tensor:
    """The larger of the two where `live`, and NaN if either is."""
    return tl.where(live[:, None] & ((value > best) | (value != value)), value, best)

"""Linear maps: torch's product, and a kernel for its moments."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcgraph.ops.triton_backend.tiles import (
    launch,
    load_row,
    load_tile,
    own_rows,
    store_moments,
    store_tile,
    sums_like,
    tile_grid,
)


def linear(x: Tensor, weight: Tensor, bias: Tensor, moments: bool) -> tuple[Tensor, Tensor, Tensor]:
    z = torch.addmm(bias, x, weight.T)
    grid = tile_grid(len(z) if moments else 0, z.size(1))
    counts, parts = sums_like(z, grid[0]), sums_like(z, grid[0], 2, z.size(1))
    launch(_moments, grid, z, counts, parts, *z.shape)
    return z, counts, parts


@triton.jit(do_not_specialize=["count"])
def _moments(
    z: tl.tensor, counts: tl.tensor, parts: tl.tensor, count: tl.tensor, channels: tl.tensor
) -> None:
    rows = own_rows()
    values = load_tile(z, rows, rows < count, channels)
    store_moments(
        counts, parts, channels, (rows < count).to(tl.int32), values, tl.zeros_like(values)
    )


def linear_backward(
    grad: Tensor, x: Tensor, weight: Tensor, z: Tensor, terms: Tensor, input_grad: bool
) -> tuple[Tensor, Tensor, Tensor]:
    if len(terms):
        given, grad = grad, z.new_empty(z.shape)
        launch(_add_moment_gradient, tile_grid(*z.shape), given, z, terms, grad, *z.shape)
    return grad @ weight if input_grad else x.new_empty(0, x.size(1)), grad.T @ x, grad.sum(0)


@triton.jit(do_not_specialize=["count"])
def _add_moment_gradient(
    grad: tl.tensor,
    z: tl.tensor,
    terms: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    channels: tl.tensor,
) -> None:
    rows = own_rows()
    live = rows < count
    deviation = load_tile(z, rows, live, channels) - load_row(terms, 0, channels)
    extra = load_row(terms, 1, channels) + load_row(terms, 2, channels) * deviation
    store_tile(out, rows, live, channels, load_tile(grad, rows, live, channels) + extra)

"""Thinning on a grid, whose cost is linear in the points."""

from typing import NamedTuple

import torch
from torch import Tensor

from pcgraph.errors import InputError
from pcgraph.ops.backends import choose, kernels
from pcgraph.ops.clouds import Clouds, require_finite
from pcgraph.ops.precision import widened
from pcgraph.ops.tracing import is_plain


class GridSample(NamedTuple):
    """`kept` is `[cells]` rows, `clouds` is theirs, and `cells` is `[points]` places in `kept`."""

    kept: Tensor
    clouds: Clouds
    cells: Tensor


def grid_sample(
    pos: Tensor, size: float, batch: Tensor | Clouds | None = None, *, backend: str | None = None
) -> GridSample:
    """Keep, of each occupied cube of a grid, the point that is nearest to its centre.

    Args:
        pos: `[points, 3]`. A corner of the grid is at the origin.
        size: The side of a cube.
        batch: `[points]`, each point's cloud, sorted.
        backend: The back end. By default, the best for the device.
    """
    clouds, pos = Clouds.of(pos, batch), widened(pos.detach())
    if pos.size(1) != 3 or not size > 0:
        raise InputError(
            f"Expected 3 coordinates and a size above 0, got {pos.size(1)} and {size}."
        )
    if not torch.compiler.is_compiling():
        require_finite(pos)
        if pos.size(0) == 0:
            return GridSample(clouds.batch, clouds, clouds.batch)
    if is_plain(pos) and choose(backend, pos) == "numba":
        kept, cells, counts = kernels("numba").grid_sample(pos, clouds.ptr, size)
        return GridSample(kept, Clouds.from_sizes(counts), cells)

    scaled = pos / size
    corners = scaled.floor()
    gaps = (scaled - corners - 0.5).square().sum(1)
    cells = clouds.batch
    for axis in range(3):  # numbered afresh for each axis, so that no extent can overflow a key
        steps = (corners[:, axis] - corners[:, axis].min()).long()
        keys, cells = torch.unique(cells * (steps.max() + 1) + steps, return_inverse=True)
    torch._check(keys.size(0) >= 1)
    least = torch.ones_like(keys, dtype=gaps.dtype).scatter_reduce(0, cells, gaps, "amin")
    rows = torch.arange(pos.size(0), device=pos.device)
    rows = torch.where(gaps == least[cells], rows, pos.size(0))
    kept = (torch.zeros_like(keys) + pos.size(0)).scatter_reduce(0, cells, rows, "amin")
    owners = None if clouds.count == 1 else clouds.batch[kept]
    return GridSample(kept, Clouds.of(pos[kept], owners, clouds.count), cells)

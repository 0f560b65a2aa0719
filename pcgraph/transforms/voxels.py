"""Clouds as occupancy grids."""

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from pcgraph.nn import Clouds
from pcgraph.ops.torch_backend.rows import segment_max
from pcgraph.transforms.batch import CloudBatch

# In cells. A box's faces and middle would else lie on cells' walls, where rounding picks the cell.
OFF_THE_WALLS = 0.01


def fitted_to_box(pos: Tensor, clouds: Clouds, side: float) -> tuple[Tensor, Tensor]:
    """`pos`, with each cloud's bounding box centred on the origin and `side` long at its longest.

    Also returns the `[clouds, 1]` factors by which they were scaled.
    """
    high, low = segment_max(pos, clouds.segments), -segment_max(-pos, clouds.segments)
    longest = (high - low).amax(1, keepdim=True)
    factors = side / torch.where(longest > 0, longest, 1)
    return (pos - ((high + low) / 2)[clouds.batch]) * factors[clouds.batch], factors


def voxelize(batch: CloudBatch, resolution: int, fill: float = 0.8) -> Tensor:
    """A cubic grid for each cloud, with 1 in the cells that hold a point.

    Args:
        batch: Clouds that were centred on their means. One that has been shifted since is shifted
            in its grid too, as far as the empty margin allows.
        resolution: The cells along a side.
        fill: The share of a side that the cloud's longest side takes.

    Returns:
        `[clouds, 1 + features, x, y, z]`. A cell's features are the mean of its points'.
    """
    clouds = batch.clouds
    pos, factors = fitted_to_box(batch.pos, clouds, fill * resolution - 1)
    shifts = batch.means() * factors
    margin = (1 - fill) * resolution / 2
    pos = pos + batch.per_point(shifts.clamp(-margin, margin) + (resolution / 2 + OFF_THE_WALLS))
    x, y, z = pos.clamp(0, resolution - 1).long().unbind(1)
    cells = ((clouds.batch * resolution + x) * resolution + y) * resolution + z
    values, size = torch.ones_like(pos[:, :1]), clouds.count * resolution**3
    if batch.features is None:  # which spares a pass over the grid
        grid = pos.new_zeros(size).scatter_(0, cells, values[:, 0])
    else:
        grid = scatter(torch.cat([values, batch.features], 1), cells, 0, size, "mean")
    return grid.view(clouds.count, resolution, resolution, resolution, -1).movedim(-1, 1)

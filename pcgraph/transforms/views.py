"""Clouds as depth images."""

import math

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from pcgraph.ops.torch_backend.rows import segment_max
from pcgraph.transforms.batch import CloudBatch
from pcgraph.transforms.voxels import OFF_THE_WALLS, fitted_to_box

# In radii, along each axis.
_MAX_SHIFT = 0.15


def ring_of_cameras(count: int, elevation: float, device: torch.device) -> Tensor:
    """`[count, 3, 3]`, evenly round the y axis and `elevation` degrees above the horizon.

    A camera's rows point down its image, to the image's right, and back at the camera.
    """
    heading = torch.arange(count, device=device) * (2 * math.pi / count)
    sin, cos, zero = heading.sin(), heading.cos(), torch.zeros_like(heading)
    level, up = torch.stack([sin, zero, cos], 1), torch.stack([zero, zero + 1, zero], 1)
    rise, run = math.sin(math.radians(elevation)), math.cos(math.radians(elevation))
    right = torch.stack([cos, zero, -sin], 1)
    return torch.stack([rise * level - run * up, right, run * level + rise * up], 1)


def render_depth(batch: CloudBatch, cameras: Tensor, resolution: int) -> Tensor:
    """Orthographic views in which each point covers one pixel, and hides those behind it.

    Args:
        batch: Each cloud is scaled to fill the views. As in `voxelize`, one whose mean is not
            the origin is shifted.
        cameras: `[views, 3, 3]`, as `ring_of_cameras` gives them.
        resolution: The pixels along a side.

    Returns:
        `[clouds, views, 1 + features, height, width]`. The first channel is 0 where nothing is
        seen, and else from about 0.2 at the back to 1 at the front. The rest are that point's.
    """
    clouds, views = batch.clouds, cameras.size(0)
    pos, factors = fitted_to_box(batch.pos, clouds, 1)
    radii = segment_max(pos.norm(dim=1, keepdim=True), clouds.segments).clamp(min=0.5)
    shifts = (batch.means() * factors / radii).clamp(-_MAX_SHIFT, _MAX_SHIFT)
    pos = pos / batch.per_point(radii) + batch.per_point(shifts)
    down, right, back = cameras.to(pos.dtype).permute(1, 2, 0)  # each [3, views]
    row, column = (
        (pos @ (axis * (resolution / 2)))
        .add_(resolution / 2 + OFF_THE_WALLS)
        .clamp_(0, resolution - 1)
        .floor_()
        for axis in (down, right)
    )
    corners = torch.arange(views, device=pos.device) * resolution**2
    pixels = column.add_(row, alpha=resolution).long().add_(corners)
    pixels = pixels.add_(clouds.batch[:, None] * (views * resolution**2)).flatten()
    nearness, size = (pos @ (0.4 * back)).add_(0.6).flatten(), clouds.count * views * resolution**2
    seen = pos.new_zeros(size).scatter_reduce(0, pixels, nearness, "amax")[:, None]
    if batch.features is not None:
        pixels = torch.where(nearness == seen[pixels, 0], pixels, size)  # the hidden go to a spare
        features = scatter(batch.features.repeat_interleave(views, 0), pixels, 0, size + 1, "mean")
        seen = torch.cat([seen, features[:size]], 1)
    return seen.view(clouds.count, views, resolution, resolution, -1).movedim(-1, 2)

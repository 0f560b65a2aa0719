"""Clouds as depth images."""

import math

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from pcgraph.ops.torch_backend.rows import segment_max
from pcgraph.transforms.batch import CloudBatch
from pcgraph.transforms.voxels import OFF_THE_WALLS, fitted_to_box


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
        batch: The clouds. Each is centred and scaled to fill the views.
        cameras: `[views, 3, 3]`, as `ring_of_cameras` gives them.
        resolution: The pixels along a side.

    Returns:
        `[clouds, views, 1 + features, height, width]`. The first channel is 0 where nothing is
        seen, and else from 0.2 at the back to 1 at the front. The others are the seen point's.
    """
    clouds, views = batch.clouds, cameras.size(0)
    pos, _ = fitted_to_box(batch.pos, clouds, 1)
    radii = segment_max(pos.norm(dim=1, keepdim=True), clouds.segments).clamp(min=0.5)
    pos = pos / batch.per_point(radii)
    down, right, nearness = (pos @ axis.T.to(pos.dtype) for axis in cameras.unbind(1))
    row, column = (
        (x * (resolution / 2) + (resolution / 2 + OFF_THE_WALLS)).clamp(0, resolution - 1).int()
        for x in (down, right)
    )
    images = clouds.batch[:, None] * views + torch.arange(views, device=pos.device)
    pixels = (images * resolution**2 + (row * resolution + column)).flatten()  # [points * views]
    nearness, size = (0.6 + 0.4 * nearness).flatten(), clouds.count * views * resolution**2
    seen = pos.new_zeros(size).scatter_reduce(0, pixels, nearness, "amax")[:, None]
    if batch.features is not None:
        pixels = torch.where(nearness == seen[pixels, 0], pixels, size)  # the hidden go to a spare
        features = scatter(batch.features.repeat_interleave(views, 0), pixels, 0, size + 1, "mean")
        seen = torch.cat([seen, features[:size]], 1)
    return seen.view(clouds.count, views, resolution, resolution, -1).movedim(-1, 2)

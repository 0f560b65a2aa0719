"""From a batch to a model's arguments. A model's entry in the registry chooses how."""

import torch
from torch import Tensor

from pcgraph.nn import Clouds
from pcgraph.transforms import CloudBatch
from pcgraph.transforms.views import render_depth, ring_of_cameras
from pcgraph.transforms.voxels import voxelize


def as_points(batch: CloudBatch) -> tuple[Tensor | Clouds | None, ...]:
    """`pos`, the clouds, `[points, features]` with any normals first, and any category."""
    category = [batch["category"]] if "category" in batch else []
    return batch.pos, batch.clouds, batch.features, *category


def with_z_up(batch: CloudBatch) -> tuple[Tensor | Clouds | None, ...]:
    """`as_points`, for weights that were trained elsewhere with z up."""
    return as_points(batch.transformed(batch.pos.new_tensor([[1, 0, 0], [0, 0, 1], [0, -1, 0]])))


def as_voxels(batch: CloudBatch, resolution: int = 30) -> tuple[Tensor]:
    """A grid of 0 and 1. The shape fills 24 of 30 cells."""
    return (voxelize(batch, resolution),)


def as_signed_voxels(batch: CloudBatch, resolution: int = 32) -> tuple[Tensor]:
    """VoxNet's grid of -1 and +1. The shape fills 24 of 32 cells."""
    return (voxelize(batch, resolution, fill=0.75).mul_(2).sub_(1),)


def as_ring(batch: CloudBatch, views: int = 12, resolution: int = 128) -> tuple[Tensor]:
    """Depth images from all round, and from 30 degrees above the horizon."""
    return (render_depth(batch, ring_of_cameras(views, 30, batch.pos.device), resolution),)


def as_loops(batch: CloudBatch, views: int = 24, resolution: int = 128) -> tuple[Tensor]:
    """Depth images from three loops in turn: round y, z and x."""
    ring = ring_of_cameras(views // 3, 0, batch.pos.device)
    return (render_depth(batch, torch.cat([ring.roll(n, 2) for n in range(3)]), resolution),)

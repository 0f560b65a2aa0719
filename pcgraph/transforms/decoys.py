"""Clouds that are no object at all, from which a run learns what it does not know."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from pcgraph.nn import Clouds
from pcgraph.ops.search import thin
from pcgraph.transforms.batch import CloudBatch

# Up to this many times a cloud's points are drawn, and thinned as a file's would be.
_MAX_SURPLUS = 6


def decoys(batch: CloudBatch) -> CloudBatch:
    """For each cloud, noise or a scene with its features, its radius and its number of points."""
    batch, surplus = batch.to(torch.device("cpu")), int(torch.randint(1, _MAX_SURPLUS + 1, ()))
    sizes, kinds = (surplus * batch.sizes).tolist(), (_noise, _sweep, _tile)
    pos = torch.cat([kinds[int(torch.randint(3, ()))](size) for size in sizes])
    thinned = batch.with_values(pos=pos[thin(pos, Clouds.from_sizes(sizes), batch.clouds)])
    turned = thinned.normalized().rotated(batch.uniform(0, 2 * math.pi))
    return turned.scaled(batch.radii().expand(-1, 3))


def _between(low: float, high: float, *shape: int) -> Tensor:
    """Spread evenly on a logarithmic scale."""
    return low * (high / low) ** torch.rand(shape)


def _noise(count: int) -> Tensor:
    """Gaussian, or even in a box or a ball."""
    gaussian = torch.randn(count, 3)
    ball = F.normalize(gaussian) * torch.rand(count, 1) ** (1 / 3)
    kinds = gaussian, torch.rand(count, 3), ball
    return kinds[int(torch.randint(3, ()))] * _between(1, 1.5, 3)


def _sweep(count: int) -> Tensor:
    """What a LiDAR in a street sees: ground out to the nearest obstacle in each direction."""
    sectors, turn = int(_between(8, 64)), torch.rand(count)
    heading = turn * (2 * math.pi if torch.rand(()) < 0.75 else _between(1, 3))
    reach = _between(float(_between(0.1, 0.6)), 1, sectors)[(turn * sectors).long() % sectors]
    street = _between(0.1, 1) / heading.sin().abs()
    reach = torch.where(torch.rand(count) < 0.95, reach.minimum(street), reach)
    distance = reach * torch.rand(count) ** _between(0.4, 1)
    x, z = distance * heading.cos(), distance * heading.sin()
    raised = torch.rand(count) < _between(0.2, 0.9) * (0.5 + distance / reach)
    y = raised * torch.rand(count) * _between(0.02, 0.15) + 0.02 * torch.randn(()) * (3 * x).sin()
    return torch.stack([x, y, z], 1)


def _tile(count: int) -> Tensor:
    """A square of sloping land, with buildings and trees that its edges cut through."""
    things, height = int(_between(3, 30)), _between(0.1, 2)
    place = (2 * torch.rand(count, 2) - 1) * _between(0.6, 1, 2)
    angle = 2 * math.pi * torch.rand(())
    turn = torch.stack([angle.cos(), angle.sin(), -angle.sin(), angle.cos()]).view(2, 2)
    # [points, things, 2], in units of each thing's half widths
    offsets = (
        (place[:, None] - 2 * torch.rand(things, 2) + 1) @ turn / _between(0.1, 0.9, things, 2)
    )
    is_tree = torch.rand(things) < torch.rand(())
    outward = torch.where(is_tree, offsets.norm(dim=2), offsets.abs().amax(2))
    tops = height * _between(0.3, 1, things) * (1 - _between(0.01, 0.6, things) * outward)
    top, which = torch.where(outward < 1, tops, 0).max(1)
    # A beam may end anywhere in a crown, or on a wall.
    spread = is_tree[which] | (outward.gather(1, which[:, None])[:, 0] > 0.8)
    y = top * torch.where(spread, (1.2 * torch.rand(count) - 0.2).clamp(min=0), 1)
    y += _between(0.003, 0.3) * (place @ torch.randn(2)).sin()
    return torch.stack([place[:, 0], y, place[:, 1]], 1)

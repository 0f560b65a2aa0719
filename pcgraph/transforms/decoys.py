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
    shapes = batch.normalized().pos.split(batch.sizes.tolist())
    sizes = (surplus * batch.sizes).tolist()
    pos = torch.cat([_scene(n, shapes) if torch.rand(()) < 0.7 else _noise(n) for n in sizes])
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


def _scene(count: int, shapes: tuple[Tensor, ...]) -> Tensor:
    """Shapes, blocks and blobs on sloping ground: a square tile, or what is around a scanner."""
    things, is_tile = int(_between(6, 60)), bool(torch.rand(()) < 0.5)

    def places(number: int) -> Tensor:
        if is_tile:
            return 2 * torch.rand(number, 3) - 1
        return F.normalize(torch.randn(number, 3) * level) * _between(0.05, 1, number, 1)

    level, height = torch.tensor([1.0, 0, 1]), _between(0.03, 0.8 if is_tile else 0.15)
    parts, each = [places(count) * level], count // things + 1
    for place in places(things) * level:
        shape = shapes[int(torch.randint(len(shapes), ()))]
        block = F.normalize(torch.randn(each, 3), p=math.inf)
        kinds = shape[torch.randint(len(shape), (each,))], block, 0.4 * torch.randn(each, 3)
        thing = kinds[int(torch.randint(3, ()))] * _between(0.02, 0.3, 3)
        thing[:, 1] = (thing[:, 1] - thing[:, 1].min()) * height / 0.3
        parts.append(thing + place)
    pos = torch.cat(parts)
    pos = pos[torch.randperm(len(pos))[:count]] * _between(0.5 if is_tile else 0.2, 1, 3) ** level
    pos[:, 1] += _between(0.003, 0.2) * (pos @ torch.randn(3)).sin() * (1 if is_tile else 0.2)
    return pos

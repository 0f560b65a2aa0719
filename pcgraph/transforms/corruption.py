"""The seven corruptions of ModelNet-C (Ren et al., 2022), at levels 1 to 5.

Counts are for 1,024 points and lengths for the unit sphere, and follow a cloud's own size.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from pcgraph.nn import Clouds
from pcgraph.transforms.batch import CloudBatch

LEVELS = range(1, 6)

Corruption = Callable[[CloudBatch, int], CloudBatch]
# One corrupted cloud: for each of its points, the row whose features it has, and its position.
Changed = tuple[Tensor, Tensor]


def _radius(pos: Tensor) -> Tensor:
    return pos.norm(dim=1).max()


def _scaled_count(pos: Tensor, count: int) -> int:
    return round(count * len(pos) / 1024)


def _clusters(count: int) -> list[int]:
    """`count` split at random among one to seven clusters."""
    return torch.bincount(torch.randint(int(torch.randint(1, 8, ())), (count,))).tolist()


def _with_points(pos: Tensor, added: Tensor) -> Changed:
    """Added points take the features of points drawn at random."""
    rows = torch.cat([torch.arange(len(pos)), torch.randint(len(pos), (len(added),))])
    return rows, torch.cat([pos, added])


def _jitter(pos: Tensor, level: int) -> Changed:
    return torch.arange(len(pos)), pos + 0.01 * level * _radius(pos) * torch.randn(len(pos), 3)


def _drop_global(pos: Tensor, level: int) -> Changed:
    rows = torch.randperm(len(pos))[: math.ceil(len(pos) * (1 - 0.125 * (level + 1)))]
    return rows, pos[rows]


def _drop_local(pos: Tensor, level: int) -> Changed:
    rows = torch.arange(len(pos))
    for size in _clusters(_scaled_count(pos, 100 * level)):
        centre = pos[rows[torch.randint(len(rows), ())]]
        rows = rows[(pos[rows] - centre).norm(dim=1).argsort()[size:]]
    return rows, pos[rows]


def _add_global(pos: Tensor, level: int) -> Changed:
    count = _scaled_count(pos, 10 * level)
    directions = torch.nn.functional.normalize(torch.randn(count, 3))
    return _with_points(pos, directions * torch.rand(count, 1) ** (1 / 3) * _radius(pos))


def _add_local(pos: Tensor, level: int) -> Changed:
    blobs, radius = [pos[:0]], _radius(pos)
    for size in _clusters(_scaled_count(pos, 100 * level)):
        sigma = radius * torch.empty(()).uniform_(0.075, 0.125)
        blobs.append(pos[torch.randint(len(pos), ())] + sigma * torch.randn(size, 3))
    return _with_points(pos, torch.cat(blobs))


def _cloud_by_cloud(change: Callable[[Tensor, int], Changed]) -> Corruption:
    def corrupt(batch: CloudBatch, level: int) -> CloudBatch:
        changed = [change(pos, level) for pos in batch.pos.split(batch.sizes.tolist())]
        rows, pos = (torch.cat(parts) for parts in zip(*changed, strict=True))
        clouds = Clouds.from_sizes([len(own_rows) for own_rows, _ in changed])
        return batch.select(rows + batch.clouds.ptr[clouds.batch], clouds).with_values(pos=pos)

    return corrupt


def _scale(batch: CloudBatch, level: int) -> CloudBatch:
    limit = 1.5 + 0.1 * level
    return batch.scaled(batch.uniform(1 / limit, limit, 3)).normalized().scaled(batch.radii())


def _rotate(batch: CloudBatch, level: int) -> CloudBatch:
    limit = math.radians(6 * level)
    for axis in range(3):
        batch = batch.rotated(batch.uniform(-limit, limit), axis)
    return batch


# Each takes centred clouds on the CPU and a level, and draws from torch's generator.
CORRUPTIONS: dict[str, Corruption] = {
    "scale": _scale,
    "jitter": _cloud_by_cloud(_jitter),
    "rotate": _rotate,
    "drop_global": _cloud_by_cloud(_drop_global),
    "drop_local": _cloud_by_cloud(_drop_local),
    "add_global": _cloud_by_cloud(_add_global),
    "add_local": _cloud_by_cloud(_add_local),
}

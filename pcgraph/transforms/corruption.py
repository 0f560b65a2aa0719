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


def _radius(cloud: Tensor) -> Tensor:
    return cloud[:, :3].norm(dim=1).max()


def _share(cloud: Tensor, count: int) -> int:
    return round(count * len(cloud) / 1024)


def _clusters(count: int) -> list[int]:
    """`count` split at random among one to seven clusters."""
    return torch.bincount(torch.randint(int(torch.randint(1, 8, ())), (count,))).tolist()


def _with_points(cloud: Tensor, pos: Tensor) -> Tensor:
    """Added points take the features of points drawn at random."""
    added = cloud[torch.randint(len(cloud), (len(pos),))]
    return torch.cat([cloud, torch.cat([pos, added[:, 3:]], 1)])


def _jitter(cloud: Tensor, level: int) -> Tensor:
    noise = 0.01 * level * _radius(cloud) * torch.randn(len(cloud), 3)
    return torch.cat([cloud[:, :3] + noise, cloud[:, 3:]], 1)


def _drop_global(cloud: Tensor, level: int) -> Tensor:
    kept = math.ceil(len(cloud) * (1 - 0.125 * (level + 1)))
    return cloud[torch.randperm(len(cloud))[:kept]]


def _drop_local(cloud: Tensor, level: int) -> Tensor:
    for size in _clusters(_share(cloud, 100 * level)):
        centre = cloud[torch.randint(len(cloud), ()), :3]
        cloud = cloud[(cloud[:, :3] - centre).norm(dim=1).argsort()[size:]]
    return cloud


def _add_global(cloud: Tensor, level: int) -> Tensor:
    count = _share(cloud, 10 * level)
    directions = torch.nn.functional.normalize(torch.randn(count, 3))
    return _with_points(cloud, directions * torch.rand(count, 1) ** (1 / 3) * _radius(cloud))


def _add_local(cloud: Tensor, level: int) -> Tensor:
    blobs, radius = [cloud[:0, :3]], _radius(cloud)
    for size in _clusters(_share(cloud, 100 * level)):
        sigma = radius * torch.empty(()).uniform_(0.075, 0.125)
        blobs.append(cloud[torch.randint(len(cloud), ()), :3] + sigma * torch.randn(size, 3))
    return _with_points(cloud, torch.cat(blobs))


def _one_by_one(change: Callable[[Tensor, int], Tensor]) -> Callable[[CloudBatch, int], CloudBatch]:
    def corrupt(points: CloudBatch, level: int) -> CloudBatch:
        clouds = [
            change(c, level) for c in points.values.split(points.clouds.segments.sizes.tolist())
        ]
        return CloudBatch(
            torch.cat(clouds), Clouds.from_sizes(list(map(len, clouds))), points.normals
        )

    return corrupt


def _scale(points: CloudBatch, level: int) -> CloudBatch:
    most = 1.5 + 0.1 * level
    radii = torch.stack(
        [_radius(c) for c in points.values.split(points.clouds.segments.sizes.tolist())]
    )
    points = points.scaled(points.uniform(1 / most, most, 3)).normalized()
    return points.with_pos(points.pos * points.each_point(radii[:, None]))


def _rotate(points: CloudBatch, level: int) -> CloudBatch:
    most = math.radians(6 * level)
    for axis in range(3):
        points = points.turned(points.uniform(-most, most), axis)
    return points


# Each takes centred clouds on the CPU and a level, and draws from torch's generator.
CORRUPTIONS: dict[str, Callable[[CloudBatch, int], CloudBatch]] = {
    "scale": _scale,
    "jitter": _one_by_one(_jitter),
    "rotate": _rotate,
    "drop_global": _one_by_one(_drop_global),
    "drop_local": _one_by_one(_drop_local),
    "add_global": _one_by_one(_add_global),
    "add_local": _one_by_one(_add_local),
}

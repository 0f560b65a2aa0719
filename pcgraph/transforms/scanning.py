"""Augmentations that make a whole shape look scanned.

They come before a cloud is thinned and normalised, as a sensor does. Each changes a share of the
clouds and leaves the others alone. Lengths follow a cloud's own radius.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from pcgraph.nn import Clouds
from pcgraph.ops.search import nearest
from pcgraph.ops.torch_backend.rows import segment_max, segment_sum
from pcgraph.transforms.batch import CloudBatch

# No cloud is cut down to fewer points than this, which would show no shape.
_MIN_POINTS = 32
# The side of `view`'s depth image.
_PIXELS = 64


def view(batch: CloudBatch, view_share: float = 0.5) -> CloudBatch:
    """Keep what a sensor sees from one side, from just below the horizon to 60° above it."""
    heading, elevation = batch.uniform(0, 2 * math.pi), 1.1 * batch.uniform(0, 1) ** 1.5 - 0.05
    seen = batch.normalized().rotated(heading).rotated(elevation, axis=0)  # from +z
    pixel = seen.per_point((_spacing(seen) * batch.uniform(0.6, 0.9)).clamp(min=2 / _PIXELS))
    column, row = (seen.pos[:, :2] / pixel[:, None] + _PIXELS / 2).long().clamp(0, _PIXELS - 1).T
    place, nearness = (batch.clouds.batch * _PIXELS + row) * _PIXELS + column, seen.pos[:, 2]
    image = nearness.new_full((batch.clouds.count * _PIXELS**2,), -1)
    image = image.scatter_reduce_(0, place, nearness, "amax").view(-1, _PIXELS, _PIXELS)
    # A closing fills the gaps between points, but moves no outline and no slanted surface.
    image = -_dilated(-_dilated(image))
    visible = nearness >= image.flatten()[place] - pixel * batch.uniform(0.7, 3, per="point")
    return _resurfaced(batch, visible, _spared(batch, visible, view_share))


def occlude(batch: CloudBatch, occlude_share: float = 0.2) -> CloudBatch:
    """Cut off up to 40% of the shape's extent, as something in front of it would."""
    along = _along(batch, batch.gaussian(3))
    low, high = -_largest(batch, -along), _largest(batch, along)
    visible = along <= batch.per_point(torch.lerp(high, low, batch.uniform(0, 0.4)))
    return batch.keep(visible | _spared(batch, visible, occlude_share))


def rings(batch: CloudBatch, rings_share: float = 0.25) -> CloudBatch:
    """Gather the points on 4 to 32 nearly level planes, as a spinning LiDAR's beams do."""
    up = batch.pos.new_tensor([0, 1, 0])
    normal = F.normalize(up + 0.08 * batch.gaussian(3))
    height = _along(batch, normal)
    extent = _largest(batch, height) + _largest(batch, -height)
    gap = batch.per_point(extent.clamp(min=1e-20) / 2 ** batch.uniform(2, 5))
    level = height / gap + batch.per_point(batch.uniform(0, 1))
    offset = level.round() - level
    hit = offset.abs() < 0.35
    spared = _spared(batch, hit, rings_share)
    shift = torch.where(spared, 0, offset * gap)[:, None] * batch.per_point(normal)
    return batch.with_values(pos=batch.pos + shift).keep(hit | spared)


def sparse(batch: CloudBatch, sparse_share: float = 0.15) -> CloudBatch:
    """Keep from a half to an eighth of the points, at random, as of something far away."""
    hit = batch.uniform(0, 1, per="point") < batch.per_point(2 ** batch.uniform(-3, -1))
    return batch.keep(hit | _spared(batch, hit, sparse_share))


def clutter(batch: CloudBatch, clutter_share: float = 0.1) -> CloudBatch:
    """Move up to a quarter of the points to the floor under the shape, or to a wall beside it."""
    sideways = F.normalize(batch.gaussian(3) * batch.pos.new_tensor([1, 0, 1]))
    outward = torch.where(batch.uniform(0, 1, 1) < 0.7, batch.pos.new_tensor([0, -1, 0]), sideways)
    low, high = (sign * segment_max(sign * batch.pos, batch.clouds.segments) for sign in (-1, 1))
    spread = batch.uniform(-0.15, 1.15, 3, per="point")
    scattered = batch.with_values(pos=batch.per_point(low).lerp(batch.per_point(high), spread))
    beyond = _along(scattered, outward) - batch.per_point(_largest(batch, _along(batch, outward)))
    flat = scattered.pos - beyond[:, None] * batch.per_point(outward)
    amount = batch.uniform(0, 0.25) * (batch.uniform(0, 1) < clutter_share)
    moved = batch.uniform(0, 1, 1, per="point") < batch.per_point(amount)[:, None]
    return batch.with_values(pos=torch.where(moved, flat, batch.pos))


def _dilated(images: Tensor) -> Tensor:
    """The maximum of each 3 x 3 pixels of `[clouds, rows, columns]`."""
    images = F.pad(images, (1, 1, 1, 1), value=-math.inf)
    images = images[:, :-2].maximum(images[:, 1:-1]).maximum(images[:, 2:])
    return images[..., :-2].maximum(images[..., 1:-1]).maximum(images[..., 2:])


def _resurfaced(batch: CloudBatch, visible: Tensor, spared: Tensor) -> CloudBatch:
    """Move each hidden point to between two visible neighbours, except where it is `spared`.

    A sensor has as many points for one side as for all. If hidden points were only dropped, a model
    would learn that a dense cloud is a whole one.
    """
    shown, hidden = ((mask & ~spared).nonzero()[:, 0] for mask in (visible, ~visible))
    which, beside, between = batch.uniform(0, 0.999, 3, per="point")[hidden].T
    sizes = torch.bincount(batch.clouds.batch[shown], minlength=batch.clouds.count)
    sides, cloud = Clouds.from_sizes(sizes, shown.device), batch.clouds.batch[hidden]
    neighbors = nearest(batch.pos[shown], sides, 5, loop=False).source.view(-1, 5)
    first = sides.ptr[cloud] + (which * sizes[cloud]).long()
    second = neighbors[first, (5 * beside).long()]
    rows, pos = torch.arange(len(visible), device=shown.device), batch.pos.clone()
    rows[hidden] = shown[first]
    pos[hidden] = pos[shown[first]].lerp(pos[shown[second]], between[:, None])
    return batch.select(rows, batch.clouds).with_values(pos=pos)


def _spared(batch: CloudBatch, kept: Tensor, share: float) -> Tensor:
    """`[points]`, true outside a random `share` of the clouds, and where too few are `kept`."""
    left = torch.bincount(batch.clouds.batch[kept], minlength=batch.clouds.count)
    return batch.per_point((batch.uniform(0, 1) >= share) | (left < _MIN_POINTS))


def _along(batch: CloudBatch, directions: Tensor) -> Tensor:
    """`[points]`, each one's product with its cloud's row of `[clouds, 3]`."""
    x, y, z = (batch.pos * batch.per_point(directions)).unbind(1)
    return x + y + z


def _largest(batch: CloudBatch, values: Tensor) -> Tensor:
    """From `[points]` to `[clouds]`."""
    return segment_max(values[:, None], batch.clouds.segments)[:, 0]


def _spacing(batch: CloudBatch) -> Tensor:
    """`[clouds]`, the mean distance from a few points to their four nearest neighbours."""
    probes = batch.first(32)
    graph = nearest(batch.pos, batch.clouds, 5, (probes.pos, probes.clouds))
    lengths = (batch.pos[graph.source] - probes.pos[graph.segments.index]).norm(dim=1, keepdim=True)
    sums = segment_sum(segment_sum(lengths, graph.segments), probes.clouds.segments)
    return probes.clouds.segments.mean_from_sum(sums)[:, 0] / 4

"""The augmentations, drawn for each cloud of a batch."""

import math
from collections.abc import Collection

import torch

from pcgraph.transforms.batch import CloudBatch


def augment(
    points: CloudBatch,
    names: Collection[str],
    jitter_clip: float,
    scale_limit: float,
    translate_limit: float,
) -> CloudBatch:
    """Apply those that are named, always in the order below."""
    if "rotate" in names:
        points = points.turned(points.uniform(0, 2 * math.pi))
    if "scale" in names:
        points = points.scaled(points.uniform(1 / scale_limit, scale_limit, 3))
    if "translate" in names:
        shifts = points.uniform(-translate_limit, translate_limit, 3)
        points = points.with_pos(points.pos + points.each_point(shifts))
    if "jitter" in names:
        noise = (0.01 * torch.randn_like(points.pos)).clamp(-jitter_clip, jitter_clip)
        points = points.with_pos(points.pos + noise)
    return points.shuffled() if "shuffle" in names else points

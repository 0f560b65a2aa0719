"""The built-in augmentations. Each draws afresh for every cloud of a batch."""

import math
from collections.abc import Callable

import torch.nn.functional as F

from pcgraph.config.registry import AUGMENTATIONS, SCANNING
from pcgraph.config.settings import Settings
from pcgraph.errors import InputError
from pcgraph.transforms.batch import CloudBatch

Transform = Callable[[CloudBatch], CloudBatch]


def rotate(batch: CloudBatch) -> CloudBatch:
    """Turn about the up axis, by any angle."""
    return batch.rotated(batch.uniform(0, 2 * math.pi))


def tilt(batch: CloudBatch, tilt_limit: float = 10.0) -> CloudBatch:
    """Lean by up to `tilt_limit` degrees. At 180, with `rotate`, any pose is as likely."""
    heading = batch.uniform(0, 2 * math.pi)
    lean = batch.uniform(math.cos(math.radians(tilt_limit)), 1).acos()
    return batch.rotated(heading).rotated(lean, axis=0).rotated(-heading)


def mirror(batch: CloudBatch) -> CloudBatch:
    """Reflect half of the clouds, from side to side along z."""
    signs = (batch.uniform(0, 2, 1) < 1) * 2.0 - 1
    return batch.scaled(F.pad(signs, (2, 0), value=1.0))


def scale(batch: CloudBatch, scale_limit: float) -> CloudBatch:
    """Stretch or shrink each axis by up to `scale_limit` times."""
    return batch.scaled(batch.uniform(1 / scale_limit, scale_limit, 3))


def translate(batch: CloudBatch, translate_limit: float) -> CloudBatch:
    """Shift along each axis by up to `translate_limit`."""
    return batch.translated(batch.uniform(-translate_limit, translate_limit, 3))


def jitter(batch: CloudBatch, jitter_clip: float) -> CloudBatch:
    """Move each point by Gaussian noise of sigma 0.01, cut off at `jitter_clip`."""
    noise = 0.01 * batch.gaussian(3, per="point")
    return batch.with_values(pos=batch.pos + noise.clamp(-jitter_clip, jitter_clip))


def noise(batch: CloudBatch, noise_limit: float = 0.02) -> CloudBatch:
    """Add Gaussian noise. A cloud's sigma is mostly small, and at most `noise_limit` radii."""
    sigma = batch.per_point(noise_limit * batch.radii() * batch.uniform(0, 1, 1) ** 3)
    return batch.with_values(pos=batch.pos + sigma * batch.gaussian(3, per="point"))


def shuffle(batch: CloudBatch) -> CloudBatch:
    """Reorder each cloud's points."""
    return batch.shuffled()


def build_augmentation(settings: Settings, scanning: bool = False) -> Transform:
    """Those that `settings.augment` names, as one function. They apply in the registry's order.

    With `scanning` it has those that come before a cloud is thinned, and without, the others.
    """
    steps = {
        name: settings.bind(entry.code, positional=1)
        for name, entry in AUGMENTATIONS.items()
        if name in (settings.augment or ()) and (name in SCANNING) == scanning
    }

    def augment(batch: CloudBatch) -> CloudBatch:
        for name, step in steps.items():
            count, batch = batch.clouds.count, step(batch)
            if not isinstance(batch, CloudBatch) or batch.clouds.count != count:
                raise InputError(
                    f"Expected the augmentation {name} to return a CloudBatch of the same clouds, "
                    "such as batch.with_values(pos=...)."
                )
        return batch

    return augment

"""A data set kept where the model is, and cut into batches there."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from pcgraph.config.settings import Settings
from pcgraph.datasets import CloudDataset
from pcgraph.training.build import build_preparation
from pcgraph.transforms.augmentation import augment
from pcgraph.transforms.batch import CloudBatch


def kept_on(points: CloudBatch, device: torch.device) -> CloudBatch:
    """On the device if it takes under a quarter of the free memory, and else on the host."""
    size = points.values.nbytes + points.clouds.batch.nbytes
    fits = device.type != "cuda" or size < torch.cuda.mem_get_info(device)[0] / 4
    return points.to(device) if fits else points


class Loader:
    """Shuffled, augmented batches. The clouds that do not fill a last batch wait for another
    epoch: a small batch upsets BatchNorm, and a new shape would be compiled again."""

    def __init__(self, dataset: CloudDataset, settings: Settings, device: torch.device) -> None:
        self.settings, self.device, self.preparation = settings, device, build_preparation(settings)
        points = (dataset.view if settings.sampling == "fixed" else dataset.points)(
            self.preparation
        )
        self.points, self.y = kept_on(points, device), dataset.y.to(device)
        self.batch_size = min(settings.batch_size, len(dataset))

    def __len__(self) -> int:
        return len(self.y) // self.batch_size

    def __iter__(self) -> Iterator[tuple[CloudBatch, Tensor]]:
        settings = self.settings
        assert settings.augment is not None and settings.jitter_clip is not None
        limits = settings.jitter_clip, settings.scale_limit, settings.translate_limit
        order = torch.randperm(len(self.y))[: len(self) * self.batch_size].view(len(self), -1)
        labels = self.y[order.to(self.device)]
        for chosen, copy, y in zip(order, order.to(self.points.values.device), labels, strict=True):
            points = self.points.take(chosen, on_device=copy).to(self.device)
            if settings.sampling != "fixed":
                points = self._drawn(points).normalized(self.preparation.normalize == "sphere")
            yield augment(points, settings.augment, *limits), y

    def _drawn(self, points: CloudBatch) -> CloudBatch:
        usual = self.preparation.points
        if self.settings.sampling == "resampled":
            return points.shuffled().first(usual)
        # Farthest points are as irregular as a random draw where there are none to spare, and
        # as even as test clouds where there are many.
        size, evenness = torch.rand(2, device="cpu").tolist()
        count = math.ceil(usual * (0.5 + 0.75 * size))
        candidates = round(count * (2 * usual / count) ** evenness)
        return points.shuffled().first(candidates).farthest(count, self.settings.backend)

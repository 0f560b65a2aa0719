"""A data set kept where the model is, and cut into batches there."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pcgraph.datasets import CloudDataset
from pcgraph.training.build import build_preparation
from pcgraph.training.settings import Settings
from pcgraph.transforms.augmentation import augment
from pcgraph.transforms.batches import Points


def kept_on(points: Points, device: torch.device) -> Points:
    """On the device if it takes under a quarter of the free memory, and else on the host."""
    size = points.values.nbytes + points.clouds.batch.nbytes
    fits = device.type != "cuda" or size < torch.cuda.mem_get_info(device)[0] / 4
    return points.to(device) if fits else points


class TrainingFeed:
    """Shuffled, augmented batches. The clouds that do not fill a last batch wait for another
    epoch: a small batch upsets BatchNorm, and a new shape would be compiled again."""

    def __init__(self, dataset: CloudDataset, settings: Settings, device: torch.device) -> None:
        self.settings, self.device, self.preparation = settings, device, build_preparation(settings)
        self.resampled = settings.sampling == "resampled"
        points = (dataset.points if self.resampled else dataset.view)(self.preparation)
        self.points, self.y = kept_on(points, device), dataset.y.to(device)
        self.batch_size = min(settings.batch_size, len(dataset))

    def __len__(self) -> int:
        return len(self.y) // self.batch_size

    def __iter__(self) -> Iterator[tuple[Points, Tensor]]:
        assert self.settings.augment is not None and self.settings.jitter_clip is not None
        order = torch.randperm(len(self.y))[: len(self) * self.batch_size].view(len(self), -1)
        labels = self.y[order.to(self.device)]
        for chosen, copy, y in zip(order, order.to(self.points.values.device), labels, strict=True):
            points = self.points.take(chosen, on_device=copy).to(self.device)
            if self.resampled:
                points = points.shuffled().first(self.preparation.points)
                points = points.normalized(self.preparation.normalize == "sphere")
            yield augment(points, self.settings.augment, self.settings.jitter_clip), y

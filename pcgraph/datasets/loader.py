"""Cut a data set into batches, on the model's device."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pcgraph.config.registry import SCANNING
from pcgraph.config.settings import Settings
from pcgraph.datasets.dataset import CloudDataset
from pcgraph.transforms.augmentation import build_augmentation
from pcgraph.transforms.batch import CloudBatch, Share


class DeviceClouds:
    """Serves a data set's clouds on a device. If they are few enough, they stay there.

    Args:
        dataset: The clouds.
        device: Where batches go.
        stored: Whether to serve all stored points, and not the normalised `view`.
    """

    def __init__(self, dataset: CloudDataset, device: torch.device, stored: bool = False) -> None:
        self.dataset, self.device = dataset, device
        self._read = dataset.read if stored else dataset.view
        self.sizes = torch.from_numpy(
            dataset.sizes if stored else dataset.sizes.clip(max=dataset.preparation.points)
        )

    @cached_property
    def _resident(self) -> CloudBatch | None:
        return self._read(np.arange(len(self.dataset))).to(self.device) if self._fits() else None

    def _fits(self) -> bool:
        """In a quarter of the GPU's free memory, and in 1 GiB of the host's on the way there."""
        if self.device.type != "cuda":
            return False
        size = int(self.sizes.sum()) * (4 * (3 + self.dataset.width) + 8)  # values and `batch`
        return size < min(torch.cuda.mem_get_info(self.device)[0] / 4, 1 << 30)

    def __getitem__(self, chosen: Tensor) -> CloudBatch:
        """The clouds at the places `chosen`, a CPU tensor."""
        if self._resident is not None:
            return self._resident.take(chosen)
        return self._read(chosen).to(self.device)


class Loader:
    """Shuffled, augmented training batches.

    Clouds that do not fill a last batch wait for another epoch: a small batch upsets BatchNorm,
    and a new shape would be compiled again.

    Args:
        dataset: The training clouds.
        settings: Complete settings.
        device: Where batches go.
        rank: This process's number. It reads only its share of each batch.
        world_size: The number of processes.
    """

    def __init__(
        self,
        dataset: CloudDataset,
        settings: Settings,
        device: torch.device,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self.dataset, self.settings, self.device = dataset, settings, device
        self.scans = bool(SCANNING.keys() & set(settings.augment or ()))
        self.scan, self.augment = (build_augmentation(settings, stage) for stage in (True, False))
        self.batch_size = size = min(settings.batch_size, self._examples())
        self.own = slice(size * rank // world_size, size * (rank + 1) // world_size)

    def __len__(self) -> int:
        return self._examples() // self.batch_size

    def _examples(self) -> int:
        return len(self.dataset)

    @cached_property
    def clouds(self) -> DeviceClouds:
        return DeviceClouds(self.dataset, self.device, stored=self.settings.sampling != "fixed")

    def __iter__(self) -> Iterator[CloudBatch]:
        order = self._order()[: len(self) * self.batch_size].view(len(self), -1)
        for step in range(len(self)):
            batch = self.clouds[order[step, self.own]]
            if batch.clouds.count < self.batch_size:
                batch = replace(batch, share=Share(self.clouds.sizes[order[step]], self.own))
            if self.scans or self.settings.sampling != "fixed":
                batch = self.dataset.preparation.normalized(self._resampled(self.scan(batch)))
            yield self.augment(batch)

    def _order(self) -> Tensor:
        if self.settings.balance != "draw":
            return torch.randperm(len(self.dataset))
        y = self.dataset.y
        return torch.multinomial(1 / torch.bincount(y)[y].double(), len(y), replacement=True)

    def _resampled(self, batch: CloudBatch) -> CloudBatch:
        points = self.dataset.preparation.points
        if self.settings.sampling == "fixed":
            return batch
        if self.settings.sampling == "resampled":
            return batch.shuffled().first(points)
        # Farthest points among few candidates are as uneven as a random draw. Among many they are
        # as even as a test cloud's. So the number of candidates sets the evenness.
        size, evenness = torch.rand(2, device="cpu").tolist()
        count = math.ceil(points * (0.5 + 0.75 * size))
        if self.device.type == "cuda":  # few sizes, so that each has a CUDA graph to replay
            count = math.ceil(points * round(16 * count / points) / 16)
        candidates = round(count * (2 * points / count) ** evenness)
        return batch.shuffled().first(candidates).farthest(count, self.settings.backend)

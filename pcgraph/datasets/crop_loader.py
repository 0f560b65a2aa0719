"""Training batches of crops from scenes."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pcgraph.config.settings import Settings
from pcgraph.datasets.loader import Loader
from pcgraph.datasets.point_dataset import PointDataset
from pcgraph.transforms.batch import CloudBatch, Share
from pcgraph.transforms.scenes import centred, crop

# A crop's centre is chosen among this many random points of a scene.
_CANDIDATES = 256


def rarity(dataset: PointDataset) -> Tensor:
    """`[classes + 1]` weights, one over the root of a class's share. They are 1 on average over the
    points, and the last, for those that are ignored, is 0."""
    counts = dataset.class_counts()
    weights = counts.clamp(min=1e-4 * counts.sum()).rsqrt()
    return torch.cat([weights * counts.sum() / (weights * counts).sum(), torch.zeros(1)])


class CropLoader(Loader):
    """An epoch's crops have as many points as the scenes. The arguments are `Loader`'s."""

    dataset: PointDataset

    def __init__(
        self,
        dataset: PointDataset,
        settings: Settings,
        device: torch.device,
        rank: int,
        world_size: int,
    ) -> None:
        super().__init__(dataset, settings, device, rank, world_size)
        self.weights = rarity(dataset)
        if settings.balance != "draw":
            self.weights = self.weights.sign()

    def _examples(self) -> int:
        crops = math.ceil(self.dataset.sizes.sum() / self.dataset.preparation.points)
        return max(crops, self.settings.batch_size)

    def __iter__(self) -> Iterator[CloudBatch]:
        size, sizes = self.batch_size, torch.from_numpy(self.dataset.sizes).double()
        for _ in range(len(self)):
            # Every process draws for the whole batch, so their number changes no crop.
            scenes = torch.multinomial(sizes, size, replacement=True)[self.own]
            draws = torch.rand(size, 2, _CANDIDATES, dtype=torch.float64)[self.own]
            shifts = torch.rand(size, 3)[self.own]
            crops = list(map(self._crop, scenes.tolist(), draws, shifts))
            batch = self.dataset.packed(crops, scenes).to(self.device)
            share = Share(torch.full((size,), self.dataset.preparation.points), self.own)
            yield self.augment(self.scan(replace(batch, share=share)))

    def _crop(self, place: int, draws: Tensor, shift: Tensor) -> np.ndarray:
        scene, preparation = self.dataset.cloud(place), self.dataset.preparation
        candidates = scene[(draws[0] * len(scene)).long().numpy()]
        weights = self.weights[self.dataset.scheme.classes_of(candidates[:, -1])]
        centre = candidates[int((weights / -draws[1].log()).argmax())]  # in proportion to weight
        return centred(crop(scene, centre, preparation.grid, preparation.points, shift))

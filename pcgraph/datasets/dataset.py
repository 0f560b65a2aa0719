"""Labelled clouds held in one tensor."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, Dataset

from pcgraph.nn import Clouds
from pcgraph.transforms import Preparation
from pcgraph.transforms.batch import CloudBatch


class CloudDataset(Dataset):
    """A PyG dataset of `Data(pos, y)`, with `x` where there are features.

    Attributes:
        values: `[points, 3 + features]`, one cloud after another.
        sizes: Each cloud's number of points.
        y: Each cloud's class.
        classes: The class names.
        names: Where each cloud came from.
    """

    def __init__(
        self,
        values: Tensor,
        sizes: Tensor,
        y: Tensor,
        classes: Sequence[str],
        names: Sequence[str],
        transform: Callable | None = None,
    ) -> None:
        super().__init__(transform=transform)
        self.values, self.sizes, self.y = values, sizes, y
        self.classes, self.names = list(classes), list(names)
        self._starts = (sizes.cumsum(0) - sizes).tolist()

    @staticmethod
    def of(
        clouds: Sequence[np.ndarray], y: Sequence[int], classes: Sequence[str], names: Sequence[str]
    ) -> CloudDataset:
        values = torch.from_numpy(np.concatenate(clouds)) if len(clouds) else torch.empty(0, 3)
        sizes = torch.tensor([len(cloud) for cloud in clouds], dtype=torch.int64)
        return CloudDataset(values, sizes, torch.tensor(y, dtype=torch.int64), classes, names)

    @property
    def num_classes(self) -> int:
        return len(self.classes)

    def len(self) -> int:
        return len(self.sizes)

    def cloud(self, index: int) -> Tensor:
        return self.values[self._starts[index] : self._starts[index] + int(self.sizes[index])]

    def get(self, index: int) -> Data:
        values = self.cloud(index).clone()
        x = values[:, 3:] if values.size(1) > 3 else None
        return Data(pos=values[:, :3].contiguous(), x=x, y=self.y[index : index + 1])

    def points(self, preparation: Preparation) -> CloudBatch:
        return CloudBatch(
            self.values, Clouds.from_sizes(self.sizes), "normals" in preparation.features
        )

    def view(self, preparation: Preparation) -> CloudBatch:
        """The fixed points of each cloud, normalised, as a model is scored on them."""
        return (
            self.points(preparation)
            .first(preparation.points)
            .normalized(preparation.normalize == "sphere")
        )

    @cached_property
    def hashes(self) -> list[str]:
        """Equal for identical clouds."""
        clouds = np.split(self.values.numpy(), self._starts[1:]) if self._starts else []
        return [hashlib.sha256(cloud.tobytes()).hexdigest()[:16] for cloud in clouds]

    def without(self, hashes: Collection[str]) -> CloudDataset:
        return (
            self.subset(torch.tensor([key not in hashes for key in self.hashes], dtype=torch.bool))
            if hashes
            else self
        )

    def subset(self, kept: Tensor) -> CloudDataset:
        """The clouds of a mask, in their order."""
        if kept.all():
            return self
        names = [name for name, wanted in zip(self.names, kept.tolist(), strict=True) if wanted]
        values = torch.from_numpy(
            self.values.numpy().compress(kept.numpy().repeat(self.sizes), axis=0)
        )
        return CloudDataset(values, self.sizes[kept], self.y[kept], self.classes, names)

    def relabelled(self, classes: Sequence[str]) -> CloudDataset:
        """With classes matched by name. Clouds of other classes are left out."""
        numbers = torch.tensor([classes.index(c) if c in classes else -1 for c in self.classes])
        kept = self.subset(numbers[self.y] >= 0)
        return CloudDataset(kept.values, kept.sizes, numbers[kept.y], classes, kept.names)


def share_of(count: int, share: float) -> int:
    """At least one, but never all."""
    return min(max(1, round(share * count)), count - 1)


def stratified_mask(y: Tensor, share: float, seed: int) -> Tensor:
    """A random `share` of each class."""
    mask, generator = torch.zeros_like(y, dtype=torch.bool), torch.Generator().manual_seed(seed)
    for label in y.unique() if share else ():
        members = (y == label).nonzero()[:, 0]
        count = share_of(len(members), share)
        mask[members[torch.randperm(len(members), generator=generator)[:count]]] = True
    return mask


def identical_shapes(first: CloudDataset, second: CloudDataset) -> list[tuple[str, str]]:
    """The names of each cloud of `second` that is also in `first`, and of its twin there."""
    names = dict(zip(first.hashes, first.names, strict=True))
    return [
        (name, names[key])
        for name, key in zip(second.names, second.hashes, strict=True)
        if key in names
    ]

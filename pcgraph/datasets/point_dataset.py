"""Clouds with a label for each point."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcgraph.datasets.dataset import Catalog, CloudDataset
from pcgraph.datasets.scheme import Scheme
from pcgraph.transforms import CloudBatch, Field, Preparation
from pcgraph.transforms.point_preparation import PointPreparation
from pcgraph.transforms.scenes import centred, crop

_POINTS_COUNTED = 100_000_000


class PointDataset(CloudDataset):
    """A stored cloud has all its points, with their codes in the last column. The dataset's own `y`
    is each cloud's category, or 0, and a batch's is each point's class."""

    preparation: PointPreparation

    @property
    def scheme(self) -> Scheme:
        assert self.catalog.scheme is not None
        return self.catalog.scheme

    @property
    def width(self) -> int:
        return super().width - 1

    def cloud(self, place: int) -> np.ndarray:
        """`[points, 3 + features + 1]`, not copied from the store."""
        return self.catalog.store.view(int(self.numbers[place]))

    def class_counts(self) -> Tensor:
        """`[classes]` points, in clouds from all over the set if it is very large."""
        counts = np.zeros(1 + len(self.classes), np.int64)
        for place in range(0, len(self), 1 + int(self.sizes.sum()) // _POINTS_COUNTED):
            counts += np.bincount(
                1 + self.scheme.classes_of(self.cloud(place)[:, -1]), minlength=len(counts)
            )
        return torch.from_numpy(counts[1:])

    def packed(self, clouds: Sequence[np.ndarray], chosen: Any) -> CloudBatch:
        """A batch of some rows of each of the clouds at the places `chosen`."""
        batch = self.preparation.pack([cloud[:, :-1] for cloud in clouds])
        y = self.scheme.classes_of(np.concatenate([cloud[:, -1] for cloud in clouds]))
        fields = batch.fields | {"y": Field(torch.from_numpy(y))}
        if self.catalog.categories:
            fields["category"] = Field(self.y[np.asarray(chosen)], per="cloud")
        return replace(batch, fields=fields)

    def read(self, chosen: Any, limit: int | None = None) -> CloudBatch:
        """With a `limit`, a scene gives a crop from its middle."""
        clouds = [self.cloud(place) for place in np.asarray(chosen).tolist()]
        if limit and (grid := self.preparation.grid):
            clouds = [centred(crop(c, c[len(c) // 2], grid, limit, torch.zeros(3))) for c in clouds]
        return self.packed([cloud[:limit] for cloud in clouds], chosen)

    def with_scheme(self, scheme: Scheme) -> PointDataset:
        catalog = replace(self.catalog, classes=scheme.classes, scheme=scheme)
        return PointDataset(catalog, self.preparation, self.numbers, self.transform)


def dataset_of(
    catalog: Catalog, preparation: Preparation, numbers: np.ndarray | None = None
) -> CloudDataset:
    """Of the kind that suits the catalog's labels."""
    return (CloudDataset if catalog.scheme is None else PointDataset)(catalog, preparation, numbers)

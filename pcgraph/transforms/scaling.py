"""Bring features of any unit to the same range, by the training data's statistics."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor

from pcgraph.transforms.batch import CloudBatch


class FeatureScaling:
    """Subtracts `mean` from each column of the field `x`, and divides by `std`.

    A value that is missing becomes the mean.
    """

    def __init__(self, mean: list[float], std: list[float]) -> None:
        self.mean, self.std = mean, std
        self._tensors = torch.tensor([mean, std])

    @staticmethod
    def fit(batches: Iterable[CloudBatch]) -> FeatureScaling:
        """From all the points of `batches`. A column that never varies is only centred."""
        parts = []  # for each batch: the count, the mean and the sum of squared deviations
        for batch in batches:
            if "x" not in batch:
                return FeatureScaling([], [])
            x = _finite_or_nan(batch["x"].double())
            mean = x.nanmean(0).nan_to_num()
            parts.append(torch.stack([x.isfinite().sum(0), mean, (x - mean).square().nansum(0)]))
        counts, means, squares = torch.stack(parts).unbind(1)  # each [batches, features]
        total = counts.sum(0).clamp(min=1)
        mean = (counts * means).sum(0) / total
        std = ((squares + counts * (means - mean).square()).sum(0) / total).sqrt()
        return FeatureScaling(mean.tolist(), torch.where(std > 1e-7 * mean.abs(), std, 1).tolist())

    def __call__(self, batch: CloudBatch) -> CloudBatch:
        if "x" not in batch:
            return batch
        if self._tensors.device != batch.pos.device:
            self._tensors = self._tensors.to(batch.pos.device)
        scaled = (batch["x"] - self._tensors[0]) / self._tensors[1]
        return batch.with_values(x=torch.where(scaled.isfinite(), scaled, 0))


def _finite_or_nan(x: Tensor) -> Tensor:
    return torch.where(x.isfinite(), x, torch.nan)

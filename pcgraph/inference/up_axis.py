"""Find which way is up, for a run that has seen none of its user's data."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pcgraph.datasets import CloudDataset
from pcgraph.datasets.store import Store
from pcgraph.models.base import Outputs
from pcgraph.models.network import Network
from pcgraph.runs.confidence import Confidence
from pcgraph.transforms import CloudBatch, Preparation
from pcgraph.transforms.preparation import turned

# The axes that are tried, each with its log odds beforehand. Hardly any file has x up.
AXES = {"y": 0.0, "z": 0.0, "x": -4.0}


@dataclass(frozen=True)
class UpFinder:
    """Tries each axis on clouds that were prepared as if y were up."""

    network: Network
    confidence: Confidence

    def best(self, outputs: Iterable[Outputs]) -> Tensor:
        """`[clouds]` places in `AXES`, from the outputs with each of them taken to be up."""
        pairs = zip(outputs, AXES.values(), strict=True)
        return torch.stack([self.confidence.uprightness(o) + odds for o, odds in pairs]).argmax(0)

    def axes(self, batch: CloudBatch) -> list[str]:
        """Each cloud's up axis."""
        best = self.best(self.network(turned(batch, axis)) for axis in AXES)
        return [list(AXES)[place] for place in best.tolist()]

    def upright(self, clouds: CloudDataset) -> tuple[CloudDataset, list[str]]:
        """The same clouds, each turned by its own up axis, and those axes."""
        axes = [axis for chosen in clouds.chunks() for axis in self.axes(clouds.view(chosen))]
        by_number = dict(zip(clouds.numbers.tolist(), axes, strict=True))
        store = _TurnedStore(clouds.catalog.store, clouds.preparation, by_number)
        catalog = replace(clouds.catalog, store=store)
        return CloudDataset(catalog, clouds.preparation, clouds.numbers), axes


class _TurnedStore(Store):
    def __init__(self, store: Store, preparation: Preparation, axes: dict[int, str]) -> None:
        super().__init__(store.values, store.index)
        self.store, self.preparation, self.axes = store, preparation, axes

    def read(self, numbers: Iterable[int], limit: int | None = None) -> list[np.ndarray]:
        pairs = zip(self.store.read(numbers, limit), numbers, strict=True)
        return [self.preparation.turned(values, self.axes[number]) for values, number in pairs]

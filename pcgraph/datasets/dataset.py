"""Labelled clouds of a store, as a PyG dataset and as batches."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, Dataset

from pcgraph.datasets.scheme import Scheme
from pcgraph.datasets.store import Store
from pcgraph.transforms import CloudBatch, Field, Preparation

TRAIN, VAL, TEST = range(3)
SPLITS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
}

# Fixed, not the run's batch size, so that `eval` repeats a run's figures to the last digit.
POINTS_PER_BATCH = 1 << 15


@dataclass(frozen=True)
class Catalog:
    """What a source knows of its clouds. Each sequence has an item for each cloud of `store`.

    Attributes:
        store: The prepared clouds.
        names: Where each came from.
        labels: Each one's place in `classes`, or -1 for a cloud that is left out.
        classes: The class names.
        axes: The up axis that each file suffix was read with. `""` stands for arrays.
        splits: `TRAIN`, `VAL` or `TEST`, if the data has a split of its own.
        groups: Equal numbers for clouds that our own splits must keep together.
        grouped_by: What made the groups, in a few words.
        scheme: Set if each point has a label. `labels` are then places in `categories`, or 0.
        categories: For parts, the kinds of shape.
    """

    store: Store
    names: Sequence[str]
    labels: np.ndarray
    classes: list[str]
    axes: dict[str, str]
    splits: np.ndarray | None = None
    groups: np.ndarray | None = None
    grouped_by: str = "the data's own groups"
    scheme: Scheme | None = None
    categories: Sequence[str] = ()

    def with_classes(self, classes: Sequence[str]) -> Catalog:
        """With classes matched by name. Clouds of other classes are left out."""
        places = {name: place for place, name in enumerate(classes)}
        renumbered = np.array([*(places.get(name, -1) for name in self.classes), -1])
        return replace(self, labels=renumbered[self.labels], classes=list(classes))


class Provenance:
    """Where a `CloudDataset`'s `Data` came from, for when it is passed back to `train`."""

    def __init__(self, catalog: Catalog, number: int) -> None:
        self.name, self.axes = catalog.names[number], catalog.axes
        self.origin = int(catalog.store.index["origin"][number])
        self.classes = catalog.classes
        self.group = None if catalog.groups is None else int(catalog.groups[number])

    @staticmethod
    def of(data: Any) -> Provenance | None:
        """None for any other `Data`."""
        return getattr(data, "_provenance", None)


class CloudDataset(Dataset):
    """A PyG dataset of `Data(pos, y)`, with `x` where there are features.

    Slicing and shuffling give another `CloudDataset`, and copy no points.

    Args:
        catalog: The clouds and their labels.
        preparation: How a model sees them. A stored cloud may have more points, to draw from.
        numbers: Which of the catalog's clouds, in order. By default, all that have a label.
        transform: PyG's.
    """

    def __init__(
        self,
        catalog: Catalog,
        preparation: Preparation,
        numbers: np.ndarray | None = None,
        transform: Callable | None = None,
    ) -> None:
        super().__init__(transform=transform)
        self.catalog, self.preparation = catalog, preparation
        self.numbers = np.flatnonzero(catalog.labels >= 0) if numbers is None else numbers

    @property
    def classes(self) -> list[str]:
        return self.catalog.classes

    @property
    def num_classes(self) -> int:
        return len(self.classes)

    @property
    def y(self) -> Tensor:
        """`[clouds]`, each cloud's place in `classes`."""
        return torch.from_numpy(self.catalog.labels[self.numbers])

    @property
    def names(self) -> list[str]:
        """Where each cloud came from."""
        return [self.catalog.names[number] for number in self.numbers.tolist()]

    @property
    def sizes(self) -> np.ndarray:
        """`[clouds]`, each cloud's number of stored points."""
        return self.catalog.store.index["size"][self.numbers]

    @property
    def largest_offered(self) -> int:
        """The number of points that the largest cloud would have, had none been cleaned away."""
        return int(self.catalog.store.index["offered"][self.numbers].max(initial=0))

    @property
    def hashes(self) -> np.ndarray:
        """`[clouds]`, equal for clouds that are identical once prepared."""
        return self.catalog.store.index["hash"][self.numbers]

    @property
    def origins(self) -> np.ndarray:
        """`[clouds]`, equal for identical sources, however they were prepared."""
        return self.catalog.store.index["origin"][self.numbers]

    @property
    def radii(self) -> np.ndarray:
        """`[clouds]`, each one's radius in its source's units. A published set's are all 1."""
        return self.catalog.store.index["radius"][self.numbers]

    @property
    def width(self) -> int:
        """The number of feature columns."""
        return int(self.catalog.store.index["width"][self.numbers[0]]) - 3

    def class_counts(self) -> Tensor:
        """`[classes]` clouds."""
        return torch.bincount(self.y, minlength=len(self.classes))

    def len(self) -> int:
        return len(self.numbers)

    def get(self, index: int) -> Data:
        batch = self.view([index])
        data = Data(pos=batch.pos, x=batch.features, y=batch["y"])
        data._provenance = Provenance(self.catalog, int(self.numbers[index]))  # not a PyG key
        return data

    def index_select(self, idx: Any) -> CloudDataset:
        return self.subset(np.array(super().index_select(idx).indices(), np.int64))

    def subset(self, chosen: np.ndarray) -> CloudDataset:
        """The clouds that a `[clouds]` mask, or an array of places, chooses."""
        subset = copy.copy(self)
        subset.numbers = self.numbers[chosen]
        return subset

    def with_classes(self, classes: Sequence[str]) -> CloudDataset:
        """With classes matched by name. Clouds of other classes are left out."""
        catalog = self.catalog.with_classes(classes)
        numbers = self.numbers[catalog.labels[self.numbers] >= 0]
        return CloudDataset(catalog, self.preparation, numbers, self.transform)

    def without(self, hashes: np.ndarray, grouped: bool = False) -> CloudDataset:
        """Without the clouds whose hash or origin is among `hashes`.

        With `grouped`, also without their copies and their groups, unless the data has a split.
        """
        catalog, index = self.catalog, self.catalog.store.index
        seen = np.isin(index["hash"], hashes) | np.isin(index["origin"], hashes)
        if grouped and catalog.splits is None and seen.any():
            for link in (catalog.store.copies, catalog.groups):
                seen = seen if link is None else np.isin(link, link[seen])
        return self.subset(~seen[self.numbers])

    def read(self, chosen: Any, limit: int | None = None) -> CloudBatch:
        """The first `limit` stored points of the clouds at the places `chosen`, with their `y`."""
        numbers = self.numbers[np.asarray(chosen)]
        batch = self.preparation.pack(self.catalog.store.read(numbers, limit))
        y = Field(torch.from_numpy(self.catalog.labels[numbers]), per="cloud")
        return replace(batch, fields=batch.fields | {"y": y})

    def view(self, chosen: Any) -> CloudBatch:
        """The clouds at the places `chosen` as a model is scored on them, normalised."""
        return self.preparation.normalized(self.read(chosen, self.preparation.points))

    def chunks(self, points: int = POINTS_PER_BATCH) -> Iterator[Tensor]:
        """The places of consecutive clouds whose `view` has up to about this many `points`."""
        largest = min(int(self.sizes.max(initial=1)), self.preparation.points)
        step = max(1, points // largest)
        return (torch.arange(n, min(n + step, len(self))) for n in range(0, len(self), step))

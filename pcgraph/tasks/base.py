"""What the loop, studies, `eval` and `predict` ask of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
import torch_geometric.nn as pyg
from torch import Tensor

from pcgraph.config.registry import TASKS, imported
from pcgraph.config.settings import Settings
from pcgraph.datasets import CloudDataset
from pcgraph.datasets.loader import DeviceClouds, Loader
from pcgraph.models.base import Outputs
from pcgraph.models.network import Network
from pcgraph.reporting.intervals import Interval, interval_text
from pcgraph.reporting.tables import Table
from pcgraph.transforms import CloudBatch

Summary = dict[str, Any]


class PairedTest(NamedTuple):
    """One run against another on the same clouds. It does better on `wins` of them."""

    difference: float
    interval: Interval
    p: float
    wins: int
    losses: int


class Task(ABC):
    """A task, for one run's settings and classes.

    Scoring has two steps, so that it adds up over batches and processes. `outcomes` gives a row of
    numbers for each cloud, and `summary` gives the scores of any set of such rows.

    Attributes:
        score: The key of the main score in a summary.
        scores: The keys of all scores that are printed, the main one first, with their names.
    """

    score: ClassVar[str]
    scores: ClassVar[dict[str, str]]

    def __init__(self, settings: Settings, classes: Sequence[str]) -> None:
        self.settings, self.classes = settings, list(classes)

    @classmethod
    def variant(cls, settings: Settings) -> type["Task"]:
        """The subclass for these settings, if they change the scores."""
        return cls

    @property
    def criterion(self) -> str:
        """The key of the score that chooses the best epoch."""
        return self.score

    # Training.

    @abstractmethod
    def check(self, dataset: CloudDataset) -> None:
        """Raise an `InputError` if the task cannot be learnt from `dataset`."""

    @abstractmethod
    def loss(self, dataset: CloudDataset, device: torch.device) -> Callable[..., Tensor]:
        """For training on `dataset`: from a batch's logits and its `y` to their mean loss."""

    def inherit_head(
        self, model: torch.nn.Module, weights: dict[str, Tensor], classes: Sequence[str]
    ) -> dict[str, Tensor]:
        """`weights`, which are for other `classes`, with a head that fits `model`.

        The last layer, and any side heads, keep their rows for the classes of the same name.
        """
        own, weights = model.state_dict(), dict(weights)
        linear = [
            name
            for name, part in model.named_modules(remove_duplicate=False)
            if isinstance(part, torch.nn.Linear | pyg.Linear)
        ]
        head = [n for n in linear if n.partition(".")[0] == "head" or not hasattr(model, "head")]
        layers = head[-1:] + [name for name in linear if name.startswith("side_heads.")]
        for key in (f"{name}.{kind}" for name in layers for kind in ("weight", "bias")):
            if key not in own or key not in weights or len(own[key]) != len(self.classes):
                continue
            if weights[key].shape[1:] == own[key].shape[1:]:
                rows = dict(zip(classes, weights[key], strict=False))
                pairs = zip(self.classes, own[key].cpu(), strict=True)
                weights[key] = torch.stack([rows.get(name, row) for name, row in pairs])
        return weights

    def loader(
        self, dataset: CloudDataset, device: torch.device, rank: int, world_size: int
    ) -> Loader:
        """This process's training batches."""
        return Loader(dataset, self.settings, device, rank, world_size)

    # Scoring.

    @abstractmethod
    def outcomes(self, logits: Tensor, batch: CloudBatch) -> Tensor:
        """`[clouds, any]` float32, on the batch's device and without waiting for it."""

    def scored(self, network: Network, clouds: DeviceClouds, chosen: Tensor) -> Tensor:
        """The outcomes of the clouds at the places `chosen`, as a test scores them."""
        batch = clouds[chosen]
        return self.outcomes(network(batch).logits, batch)

    @abstractmethod
    def summary(self, outcomes: Tensor) -> Summary:
        """`scores`, `loss`, `clouds` and whatever else belongs in `metrics.json`."""

    @staticmethod
    @abstractmethod
    def interval(summary: Summary, score: str) -> Interval:
        """A score's 95% interval over the clouds."""

    @abstractmethod
    def paired_test(self, first: Tensor, second: Tensor) -> PairedTest:
        """Compare two runs' outcomes on the same clouds: the second's score less the first's."""

    @abstractmethod
    def truths(self, outcomes: Tensor) -> list[Any]:
        """For each cloud, a value that is equal in all runs that have the same right answer."""

    @abstractmethod
    def mistakes(self, outcomes: Tensor) -> Tensor:
        """The places of the clouds that are wrong, the worst first."""

    # Showing.

    @abstractmethod
    def decode(self, outputs: Outputs) -> list[Any]:
        """What `predict` returns for each cloud."""

    @abstractmethod
    def predictions_table(self, names: Sequence[str], outcomes: Tensor) -> Table:
        """Headings, and a row for each cloud."""

    @abstractmethod
    def caption(self, outcome: Tensor) -> str:
        """One cloud's outcome, in a few words."""

    @abstractmethod
    def breakdown_table(self, summary: Summary) -> Table:
        """Headings, and a row for each class."""

    @staticmethod
    @abstractmethod
    def confusions_table(summaries: Sequence[Summary]) -> Table:
        """Headings, and a row for each of the commonest mistakes of several runs."""

    @abstractmethod
    def plot(self, summary: Summary, title: str, folder: Path) -> None:
        """Draw the task's own pictures of a test into a run's folder."""

    def headline(self, summary: Summary, subject: str = "Test") -> list[str]:
        """A line for each of `scores`, with its interval."""
        lines = [
            f"{name} {summary[key]:.2%} (95% interval {interval_text(self.interval(summary, key))})"
            for key, name in self.scores.items()
        ]
        first = f"{subject} {lines[0]} on {summary['clouds']:,} clouds{selection_note(summary)}"
        return [first, *(line[0].upper() + line[1:] for line in lines[1:])]


def selection_note(summary: Summary) -> str:
    """What must follow a test score wherever it is shown."""
    return " (chosen on the test set)" if summary.get("chosen_on_test") else ""


def task_class(settings: Settings) -> type[Task]:
    """The task that `settings` name."""
    return imported(TASKS[settings.task].code).variant(settings)

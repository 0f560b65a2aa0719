"""One class for each cloud."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from pcgraph.config.registry import LOSSES
from pcgraph.datasets import CloudDataset
from pcgraph.errors import InputError, listing
from pcgraph.models.base import Outputs
from pcgraph.reporting.intervals import Interval, Z, interval_text, mean_interval, wilson_interval
from pcgraph.reporting.tables import Table
from pcgraph.tasks.base import PairedTest, Summary, Task
from pcgraph.transforms import CloudBatch

# The columns of an outcome. The loss is plain cross-entropy, whatever training used.
_LABEL, _PREDICTION, _PROBABILITY, _LOSS = range(4)


@dataclass(frozen=True)
class Prediction:
    """One cloud's class.

    Attributes:
        probabilities: Of every class, the most likely first.
        embedding: `[width]`, the pooled features that the head saw.
        up: The axis that was taken to be up.
        known: False if the cloud is like nothing in training, so that `label` means little. None if
            the run cannot tell, as it has not finished or is from pcgraph 0.2.
    """

    probabilities: dict[str, float]
    embedding: np.ndarray
    up: str = "y"
    known: bool | None = None

    @property
    def label(self) -> str:
        """The most likely class."""
        return next(iter(self.probabilities))

    @property
    def probability(self) -> float:
        """That of `label`."""
        return self.probabilities[self.label]

    def __repr__(self) -> str:
        unknown = ", known=False" * (self.known is False)
        return f"Prediction(label={self.label!r}, probability={self.probability:.3f}{unknown})"


class Classification(Task):
    """Logits are `[clouds, classes]`, and `y` is `[clouds]`."""

    score = "accuracy"
    scores: ClassVar = {"accuracy": "accuracy", "mean_class_accuracy": "mean class accuracy"}

    @property
    def criterion(self) -> str:
        """Choosing by plain accuracy would undo the help that rare classes were given."""
        return self.score if self.settings.balance == "none" else "mean_class_accuracy"

    def check(self, dataset: CloudDataset) -> None:
        if len(dataset.y.unique()) < 2:
            raise InputError("Training needs clouds of at least two classes.")
        if self.settings.balance == "weigh":
            self.loss(dataset, torch.device("cpu"))(
                torch.zeros(2, len(self.classes)), dataset.y[:2]
            )

    def loss(self, dataset: CloudDataset, device: torch.device) -> Callable[..., Tensor]:
        name = str(self.settings.loss)
        losses = self.settings.bind(LOSSES[name].code, positional=2)
        if self.settings.balance != "weigh":
            return lambda logits, y: losses(logits, y).mean()
        # Every class gets the same total weight, and the mean weight of a cloud stays 1.
        counts = dataset.class_counts()
        weights = (len(dataset) / (counts.clamp(min=1) * counts.count_nonzero())).to(device)

        def weighted(logits: Tensor, y: Tensor) -> Tensor:
            if (each := losses(logits, y)).shape != y.shape:
                raise InputError(f"--balance weigh needs {name} to return a loss for each cloud.")
            return (each * weights[y]).mean()

        return weighted

    def outcomes(self, logits: Tensor, batch: CloudBatch) -> Tensor:
        log_probabilities, y = logits.float().log_softmax(1), batch["y"]
        surest, prediction = log_probabilities.max(1)
        loss = -log_probabilities.gather(1, y[:, None])[:, 0]
        return torch.stack([y.float(), prediction.float(), surest.exp(), loss], 1)

    def summary(self, outcomes: Tensor) -> Summary:
        """Every score comes from one confusion matrix, `[true class, predicted class]`."""
        count = len(self.classes)
        pairs = outcomes[:, _LABEL].long() * count + outcomes[:, _PREDICTION].long()
        confusion = torch.bincount(pairs, minlength=count**2).view(count, count)
        counts = zip(confusion.diag().tolist(), confusion.sum(1).tolist(), strict=True)
        by_class = [right / total if total else None for right, total in counts]
        tested = [share for share in by_class if share is not None]
        summary = {
            "accuracy": int(confusion.trace()) / len(outcomes),
            "mean_class_accuracy": sum(tested) / len(tested),
            "loss": outcomes[:, _LOSS].double().mean().item(),
            "calibration_error": _calibration_error(outcomes),
            "clouds": len(outcomes),
            "class_accuracy": dict(zip(self.classes, by_class, strict=True)),
            "confusion": confusion.tolist(),
        }
        return summary | {f"{s}_interval": list(self.interval(summary, s)) for s in self.scores}

    @staticmethod
    def interval(summary: Summary, score: str) -> Interval:
        if score == "accuracy":
            return wilson_interval(summary["accuracy"], summary["clouds"])
        _, shares, counts = zip(*_tested_classes(summary), strict=True)
        return mean_interval(shares, counts)

    def paired_test(self, first: Tensor, second: Tensor) -> PairedTest:
        """McNemar's exact test, with the interval of Agresti and Min (2005)."""
        from scipy.stats import binomtest

        before, after, count = _is_right(first), _is_right(second), len(first)
        wins, losses = int((after & ~before).sum()), int((before & ~after).sum())
        centre = (wins - losses) / (count + 2)
        margin = Z * math.sqrt(wins + losses + 1 - (wins - losses) * centre) / (count + 2)
        interval = max(-1.0, centre - margin), min(1.0, centre + margin)
        p = float(binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0
        return PairedTest((wins - losses) / count, interval, p, wins, losses)

    def truths(self, outcomes: Tensor) -> list[str]:
        return [self.classes[label] for label in outcomes[:, _LABEL].long().tolist()]

    def mistakes(self, outcomes: Tensor) -> Tensor:
        """The surest come first: those are the likeliest to be wrong labels."""
        order = outcomes[:, _PROBABILITY].argsort(descending=True, stable=True)
        return order[~_is_right(outcomes)[order]]

    def decode(self, outputs: Outputs) -> list[Prediction]:
        shares, order = outputs.logits.softmax(1).sort(descending=True, stable=True)
        rows = zip(order.tolist(), shares.tolist(), outputs.embedding.cpu().numpy(), strict=True)
        return [
            Prediction({self.classes[n]: p for n, p in zip(numbers, ps, strict=True)}, embedding)
            for numbers, ps, embedding in rows
        ]

    def predictions_table(self, names: Sequence[str], outcomes: Tensor) -> Table:
        table: Table = [["file", "label", "prediction", "probability"]]
        for name, (label, prediction, probability, _) in zip(names, outcomes.tolist(), strict=True):
            classes = self.classes[int(label)], self.classes[int(prediction)]
            table.append([name, *classes, round(probability, 4)])
        return table

    def caption(self, outcome: Tensor) -> str:
        label, prediction = (self.classes[int(outcome[n])] for n in (_LABEL, _PREDICTION))
        return f"{label}, taken for {prediction} {outcome[_PROBABILITY]:.0%}"

    def breakdown_table(self, summary: Summary) -> Table:
        table: Table = [["class", "clouds", "accuracy", "95% interval"]]
        for name, share, count in _tested_classes(summary):
            table.append(
                [name, count, f"{share:.1%}", interval_text(wilson_interval(share, count))]
            )
        return table

    @staticmethod
    def confusions_table(summaries: Sequence[Summary]) -> Table:
        mistakes: Counter[tuple[str, str]] = Counter()
        totals: Counter[str] = Counter()
        for summary in summaries:
            classes = list(summary["class_accuracy"])
            for true, counts in zip(classes, summary["confusion"], strict=True):
                totals[true] += sum(counts)
                pairs = zip(classes, counts, strict=True)
                mistakes.update({(true, taken): n for taken, n in pairs if n and taken != true})
        shares = sorted(
            ((n / totals[pair[0]], *pair) for pair, n in mistakes.items()), reverse=True
        )
        table: Table = [["class", "taken for", "share of the class"]]
        return table + [[true, taken, f"{share:.1%}"] for share, true, taken in shares[:10]]

    def plot(self, summary: Summary, title: str, folder: Path) -> None:
        from pcgraph.reporting.plots import plot_confusion

        plot_confusion(self.classes, summary["confusion"], title, folder / "confusion.png")

    def headline(self, summary: Summary, subject: str = "Test") -> list[str]:
        lines = super().headline(summary, subject)
        if untested := [name for name, share in summary["class_accuracy"].items() if share is None]:
            lines.append(f"Not tested, for want of clouds: {listing(untested)}")
        return lines


def _is_right(outcomes: Tensor) -> Tensor:
    return outcomes[:, _LABEL] == outcomes[:, _PREDICTION]


def _calibration_error(outcomes: Tensor, bins: int = 15) -> float:
    """The expected calibration error (Guo et al., 2017): how far probability is from accuracy."""
    probability = outcomes[:, _PROBABILITY].double().nan_to_num()
    places = (probability * bins).long().clamp(max=bins - 1)
    gaps = torch.bincount(places, probability - _is_right(outcomes).double())
    return gaps.abs().sum().item() / len(outcomes)


def _tested_classes(summary: Summary) -> list[tuple[str, float, int]]:
    """The name, the accuracy and the number of clouds of each class that has any."""
    rows = zip(summary["class_accuracy"].items(), summary["confusion"], strict=True)
    return [(name, share, sum(row)) for (name, share), row in rows if share is not None]

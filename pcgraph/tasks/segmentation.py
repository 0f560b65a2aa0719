"""A class for each point."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from pcgraph.config.registry import LOSSES
from pcgraph.datasets.crop_loader import CropLoader, rarity
from pcgraph.datasets.loader import DeviceClouds, Loader
from pcgraph.datasets.scheme import IGNORED
from pcgraph.errors import InputError, listing
from pcgraph.models.base import Outputs
from pcgraph.models.network import Network
from pcgraph.reporting.intervals import Interval, interval_text
from pcgraph.reporting.tables import Table
from pcgraph.tasks.base import PairedTest, Summary, Task, selection_note
from pcgraph.tasks.labelling import Labeller
from pcgraph.transforms import CloudBatch
from pcgraph.transforms.point_preparation import preparation_for

# An outcome has these two columns, and then three counts for each class: see `_counts`.
_CATEGORY, _LOSS = range(2)
# Intervals come from resampling the clouds, which says nothing if they are very few.
_RESAMPLES, _MIN_CLOUDS = 400, 5


@dataclass(frozen=True)
class PointLabels:
    """A prediction for each point of the input, in its order.

    Attributes:
        labels: `[points]`, in the training data's codes. -1 for a point with no finite position.
        confidence: `[points]`, each label's probability.
        classes: The name of each code that the run can give.
    """

    labels: np.ndarray
    confidence: np.ndarray
    classes: dict[int, str]

    @property
    def counts(self) -> dict[str, int]:
        """The number of points of each class that has any, the commonest first."""
        counts = {name: int((self.labels == code).sum()) for code, name in self.classes.items()}
        return dict(sorted(((k, n) for k, n in counts.items() if n), key=lambda pair: -pair[1]))

    def __repr__(self) -> str:
        return f"PointLabels({self.counts})"


class Segmentation(Task):
    """Logits are `[points, classes]`, and `y` is `[points]`. Scores are over all raw points."""

    score = "miou"
    scores: ClassVar = {"miou": "mIoU", "accuracy": "accuracy"}

    @classmethod
    def variant(cls, settings: Any) -> type[Task]:
        return PartSegmentation if settings.categories else cls

    def check(self, dataset: Any) -> None:
        if dataset.class_counts().count_nonzero() < 2:
            raise InputError(
                "Training needs points of at least two classes. See --target and --classes."
            )

    def loader(self, dataset: Any, device: torch.device, rank: int, world_size: int) -> Loader:
        kind = CropLoader if self.settings.grid else Loader
        return kind(dataset, self.settings, device, rank, world_size)

    def loss(self, dataset: Any, device: torch.device) -> Callable[..., Tensor]:
        name = str(self.settings.loss)
        losses, weights = self.settings.bind(LOSSES[name].code, positional=2), rarity(dataset)
        weights = (weights if self.settings.balance == "weigh" else weights.sign()).to(device)

        def weighted(logits: Tensor, y: Tensor) -> Tensor:
            if (each := losses(logits, y.clamp(min=0))).shape == y.shape:
                return (each * weights[y]).mean()
            return losses(logits[y != IGNORED], y[y != IGNORED]).nan_to_num()  # it takes the mean

        return weighted

    def allowed(self, logits: Tensor, batch: CloudBatch) -> Tensor:
        """The logits, without those of classes that a point cannot have."""
        return logits

    def labeller(
        self, network: Network, logits: Callable[[CloudBatch], Tensor] | None = None
    ) -> Labeller:
        """`logits` may stand in for the network's own, as voting does."""
        preparation: Any = preparation_for(self.settings)
        run = logits or (lambda batch: network(batch).logits)
        is_local = getattr(network.model, "is_local", False)
        return Labeller(lambda batch: self.allowed(run(batch), batch), preparation, is_local)

    def outcomes(self, logits: Tensor, batch: CloudBatch) -> Tensor:
        logits, y, count = self.allowed(logits.float(), batch), batch["y"], len(self.classes)
        losses = logits.logsumexp(1) - logits.gather(1, y.clamp(min=0)[:, None])[:, 0]
        prediction, scored = logits.argmax(1), (y != IGNORED).float()
        rows = logits.new_zeros(batch.clouds.count, 2 + 3 * count)
        starts, y = batch.clouds.batch * rows.size(1), y.clamp(min=0)
        places = torch.stack(
            [torch.full_like(y, _LOSS), 2 + y, 2 + count + y, 2 + 2 * count + prediction]
        )
        amounts = torch.stack([losses.clamp(max=100), prediction == y, scored, scored]) * scored
        rows.view(-1).index_add_(0, (starts + places).flatten(), amounts.flatten())
        if "category" in batch:
            rows[:, _CATEGORY] = batch["category"]
        return rows

    def scored(self, network: Network, clouds: DeviceClouds, chosen: Tensor) -> Tensor:
        return self.scored_by(self.labeller(network), clouds.dataset, chosen).to(network.device)

    def scored_by(self, labeller: Labeller, dataset: Any, chosen: Tensor) -> Tensor:
        """The outcomes over all the raw points of the clouds at the places `chosen`."""
        stored, rows = [dataset.cloud(place) for place in chosen.tolist()], []
        categories = dataset.y[chosen]
        found = labeller(
            [c[:, :-1] for c in stored], categories if self.settings.categories else None
        )
        for cloud, labelled, category in zip(stored, found, categories.tolist(), strict=True):
            y = torch.from_numpy(dataset.scheme.classes_of(cloud[:, -1]))
            seen, prediction, y = (v[y != IGNORED] for v in (labelled.rows, labelled.best()[1], y))
            loss = -labelled.probabilities[seen, y].float().clamp(min=1e-7).log().sum()
            counts = (
                v.bincount(minlength=len(self.classes)) for v in (y[y == prediction], y, prediction)
            )
            rows.append(torch.cat([torch.tensor([category, loss]), *counts]))
        return torch.stack(rows)

    def _counts(self, outcomes: Tensor) -> Tensor:
        """`[3, ..., classes]`: the points that are right, are of a class, and are given it."""
        return outcomes[..., 2:].double().unflatten(-1, (3, -1)).movedim(-2, 0)

    def _ious(self, outcomes: Tensor) -> Tensor:
        """NaN for a class that has no points in truth."""
        right, true, given = self._counts(outcomes)
        return torch.where(true > 0, right / (true + given - right), torch.nan)

    def _scores(self, outcomes: Tensor, weights: Tensor) -> dict[str, Tensor]:
        """For each row of `[samples, clouds]` weights."""
        totals = weights @ outcomes.double()
        right, true, _ = self._counts(totals).sum(-1)
        return {"miou": self._ious(totals).nanmean(-1), "accuracy": right / true}

    def _resampled(self, outcomes: Tensor) -> dict[str, Tensor]:
        generator, count = torch.Generator().manual_seed(0), len(outcomes)
        picks = torch.randint(count, (_RESAMPLES, count), generator=generator)
        weights = torch.zeros(picks.shape).scatter_add_(1, picks, torch.ones(picks.shape))
        return self._scores(outcomes, weights.double())

    def summary(self, outcomes: Tensor) -> Summary:
        totals, names = outcomes.double().sum(0), self.classes
        points = self._counts(totals)[1].long()
        found = self._scores(outcomes, torch.ones(1, len(outcomes), dtype=torch.float64))
        ious = [None if iou != iou else iou for iou in self._ious(totals).tolist()]
        summary = {name: value.nan_to_num().item() for name, value in found.items()} | {
            "loss": (totals[_LOSS] / points.sum().clamp(min=1)).item(),
            "clouds": len(outcomes),
            "points": int(points.sum()),
            "class_iou": dict(zip(names, ious, strict=True)),
            "class_points": dict(zip(names, points.tolist(), strict=True)),
        }
        if len(outcomes) < _MIN_CLOUDS:
            return summary
        return summary | {
            f"{name}_interval": _middle(v) for name, v in self._resampled(outcomes).items()
        }

    @staticmethod
    def interval(summary: Summary, score: str) -> Interval:
        low, high = summary.get(f"{score}_interval", (0.0, 1.0))
        return low, high

    def _each(self, outcomes: Tensor) -> Tensor:
        """`[clouds]`, each one's own score."""
        return self._ious(outcomes).nanmean(1).nan_to_num(1)

    def paired_test(self, first: Tensor, second: Tensor) -> PairedTest:
        """A paired bootstrap over the clouds."""
        changes = self._each(second) - self._each(first)
        wins, losses = int((changes > 0).sum()), int((changes < 0).sum())
        difference = self.summary(second)[self.score] - self.summary(first)[self.score]
        if len(first) < _MIN_CLOUDS:
            return PairedTest(difference, (-1.0, 1.0), 1.0, wins, losses)
        gaps = self._resampled(second)[self.score] - self._resampled(first)[self.score]
        rarer = min(int((gaps <= 0).sum()), int((gaps >= 0).sum()))
        low, high = _middle(gaps)
        return PairedTest(
            difference, (low, high), min(1.0, 2 * (rarer + 1) / (_RESAMPLES + 1)), wins, losses
        )

    def truths(self, outcomes: Tensor) -> list[Any]:
        rows = self._counts(outcomes)[1].tolist()
        return [{name: n for name, n in zip(self.classes, row, strict=True) if n} for row in rows]

    def mistakes(self, outcomes: Tensor) -> Tensor:
        scores, order = self._each(outcomes).sort(stable=True)
        return order[scores < 1]

    def decode(self, outputs: Outputs) -> list[Any]:
        return [outputs.logits.argmax(1).cpu()]

    def predictions_table(self, names: Sequence[str], outcomes: Tensor) -> Table:
        right, true, _ = self._counts(outcomes).sum(-1)
        columns = (
            true.long(),
            (right / true.clamp(min=1)).round(decimals=4),
            self._each(outcomes).round(decimals=4),
        )
        rows = zip(names, *(column.tolist() for column in columns), strict=True)
        return [["file", "points", "accuracy", "miou"], *map(list, rows)]

    def caption(self, outcome: Tensor) -> str:
        return f"mIoU {self._each(outcome[None]).item():.1%}"

    def breakdown_table(self, summary: Summary) -> Table:
        ious = summary["class_iou"].items()
        rows = [
            [n, f"{summary['class_points'][n]:,}", f"{iou:.1%}"]
            for n, iou in ious
            if iou is not None
        ]
        return [["class", "points", "IoU"], *map(list, rows)]

    @staticmethod
    def confusions_table(summaries: Sequence[Summary]) -> Table:
        """The classes of least IoU."""
        ious: dict[str, list[float]] = {}
        for summary in summaries:
            for name, iou in summary["class_iou"].items():
                if iou is not None:
                    ious.setdefault(name, []).append(iou)
        worst = sorted((np.mean(values), name) for name, values in ious.items())[:10]
        table: Table = [["class", "IoU"]]
        return table + [[name, f"{iou:.1%}"] for iou, name in worst]

    def plot(self, summary: Summary, title: str, folder: Path) -> None:
        from pcgraph.reporting.plots import plot_shares

        ious = {name: iou for name, iou in summary["class_iou"].items() if iou is not None}
        plot_shares(ious, "IoU", title, folder / "iou.png")

    def headline(self, summary: Summary, subject: str = "Test") -> list[str]:
        lines = []
        for key, name in self.scores.items():
            interval = summary.get(f"{key}_interval")
            known = f" (95% interval {interval_text(interval)})" if interval else ""
            lines.append(f"{subject} {name} {summary[key]:.2%}{known}")
        clouds = "one cloud" if summary["clouds"] == 1 else f"{summary['clouds']:,} clouds"
        lines[0] += f" on {summary['points']:,} points of {clouds}"
        lines[0] += selection_note(summary)
        if untested := [name for name, iou in summary["class_iou"].items() if iou is None]:
            lines.append(f"Not tested, for want of points: {listing(untested)}")
        return lines


class PartSegmentation(Segmentation):
    """Each cloud's category is given, and its points can only be parts of that."""

    score = "instance_miou"
    scores: ClassVar = {
        "instance_miou": "instance mIoU",
        "class_miou": "class mIoU",
        "accuracy": "accuracy",
    }

    @cached_property
    def parts(self) -> Tensor:
        """`[categories, classes]`, true for a category's own."""
        owners = [name.split("/")[0] for name in self.classes]
        return torch.tensor(
            [[owner == name for owner in owners] for name in self.settings.categories or ()]
        )

    def allowed(self, logits: Tensor, batch: CloudBatch) -> Tensor:
        if self.parts.device != logits.device:
            self.parts = self.parts.to(logits.device)
        own = self.parts[batch.per_point(batch["category"]).to(logits.device)]
        return logits.masked_fill(~own, -torch.inf)

    def _each(self, outcomes: Tensor) -> Tensor:
        """A part that is absent from both truth and prediction scores 1."""
        (right, true, given), own = (
            self._counts(outcomes),
            self.parts.cpu()[outcomes[:, _CATEGORY].long()],
        )
        return ((right / (true + given - right)).nan_to_num(1) * own).sum(1) / own.sum(1)

    def _by_category(self, outcomes: Tensor, weights: Tensor) -> Tensor:
        members = (outcomes[:, _CATEGORY, None] == torch.arange(len(self.parts))).double()
        return weights @ (members * self._each(outcomes)[:, None]) / (weights @ members)

    def _scores(self, outcomes: Tensor, weights: Tensor) -> dict[str, Tensor]:
        return {
            "instance_miou": weights @ self._each(outcomes) / weights.sum(1),
            "class_miou": self._by_category(outcomes, weights).nanmean(1),
        } | super()._scores(outcomes, weights)

    def summary(self, outcomes: Tensor) -> Summary:
        scores = self._by_category(outcomes, torch.ones(1, len(outcomes), dtype=torch.float64))[0]
        pairs = zip(self.settings.categories or (), scores.tolist(), strict=True)
        return super().summary(outcomes) | {"category_miou": {k: v for k, v in pairs if v == v}}

    def breakdown_table(self, summary: Summary) -> Table:
        return [
            ["category", "mIoU"],
            *([k, f"{v:.1%}"] for k, v in summary["category_miou"].items()),
        ]


def _middle(samples: Tensor) -> list[float]:
    """The ends of the middle 95%."""
    return samples.nanquantile(samples.new_tensor([0.025, 0.975])).nan_to_num().tolist()

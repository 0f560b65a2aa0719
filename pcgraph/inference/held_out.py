"""The clouds that a trained run can fairly be scored on: its own test set, or other data."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcgraph.config.data_names import absolute, is_path
from pcgraph.datasets import CloudDataset, find_source
from pcgraph.datasets.dataset import TEST
from pcgraph.datasets.loader import DeviceClouds
from pcgraph.datasets.point_dataset import PointDataset
from pcgraph.datasets.splits import own_split
from pcgraph.errors import InputError, listing
from pcgraph.inference.loading import predictor_for
from pcgraph.inference.predictor import Predictor
from pcgraph.progress import SILENT, Progress
from pcgraph.training.data import RunData, request_for, seen_by, source_for
from pcgraph.training.evaluation import evaluate


@dataclass(frozen=True)
class OtherData:
    """Data that a run was not given, with the settings of the same names. Empty means its own."""

    data: str | None = None
    labels: str | None = None
    columns: str | None = None
    up: str | None = None
    skip_bad: bool = False


@dataclass(frozen=True)
class HeldOut:
    """Test clouds, each with a model that has not seen it.

    There is one part, or for a cross-validation one for each fold.
    """

    predictor: Predictor
    parts: list[tuple[Predictor, CloudDataset]]

    def __len__(self) -> int:
        return sum(len(clouds) for _, clouds in self.parts)

    @property
    def names(self) -> list[str]:
        return [name for _, clouds in self.parts for name in clouds.names]

    @property
    def origins(self) -> np.ndarray:
        return np.concatenate([clouds.origins for _, clouds in self.parts])

    def part_of(self, place: int) -> tuple[Predictor, CloudDataset]:
        """Only the cloud at this `place` of `names`, with its model."""
        for predictor, clouds in self.parts:
            if place < len(clouds):
                return predictor, clouds.subset(np.array([place]))
            place -= len(clouds)
        raise IndexError(place)

    def outcomes(self) -> Tensor:
        """The task's row for each cloud, in the order of `names`."""
        return torch.cat(
            [evaluate(p.network, p.task, DeviceClouds(c, p.device)) for p, c in self.parts]
        )

    def summary(self, outcomes: Tensor) -> dict[str, Any]:
        """The scores of `outcomes`, as `metrics.json` has them."""
        chosen_on_test = self.predictor.settings.select == "best-test"
        return self.predictor.task.summary(outcomes) | {"chosen_on_test": chosen_on_test}


def load_held_out(
    predictor: Predictor, other: OtherData | None = None, progress: Progress = SILENT
) -> HeldOut:
    """The run's own test set, or that of `other` data.

    Other data's classes are matched by name, and clouds that the run was trained on are left out.
    """
    other = other or OtherData()
    if other.data or other.labels:
        return HeldOut(predictor, [(predictor, _other_test_set(predictor, other, progress))])
    if other.up or other.columns:
        raise InputError("--up and --columns describe the files of --data. The run knows its own.")

    run, settings = predictor.run, predictor.settings
    if run.record.imported:
        raise InputError(f"{run.path} was imported, so it has no test set. Pass --data.")
    if is_path(settings.data) and not Path(settings.data).exists():
        raise InputError(f"The run's data, {settings.data}, is not here. Pass it as --data.")
    source = source_for(settings, progress)
    reading = settings.replace(skip_bad=other.skip_bad or settings.skip_bad)
    data = RunData.read(source, settings, request_for(reading, progress))

    def with_its_test_set(predictor: Predictor) -> tuple[Predictor, CloudDataset]:
        if (splits := data.split_as(predictor.run)) is None:
            raise InputError(
                "The data has changed since training. To score what is new to the run, "
                f"pass --data {settings.data}"
                + f" --labels {settings.labels}"
                * bool(settings.labels)
            )
        return predictor, splits.test

    parts = [with_its_test_set(predictor)]
    if len(parts[0][1]) == 0:  # it was trained on everything, and its folds are its test
        folds = [predictor_for(path, str(predictor.device)) for path in run.fold_paths]
        parts = list(map(with_its_test_set, folds))
    return HeldOut(predictor, parts)


def _read_other_data(predictor: Predictor, other: OtherData, progress: Progress) -> RunData:
    """All of `other`, prepared as the run's own data was."""
    data = other.data or absolute(f"{other.labels}/..")
    settings = predictor.settings.replace(outliers=predictor.preparation.outliers)
    request = replace(
        request_for(settings, progress),
        classes=None,
        ignore=None,
        up=other.up,
        columns=predictor.columns(other.columns),
        skip_bad=other.skip_bad or predictor.settings.skip_bad,
        file_axis=predictor.run.up_axis,
    )
    found = RunData.read(
        find_source(data, other.labels, progress, settings.task), settings, request
    )
    if len(found.clouds) and found.clouds.width != predictor.run.record.features:
        raise InputError(
            f"{data} has {found.clouds.width} feature columns, but the run was trained on "
            f"{predictor.run.record.features}."
        )
    return found


def _with_runs_classes(clouds: CloudDataset, predictor: Predictor) -> CloudDataset:
    """Clouds' classes are matched by name, and points' by their codes."""
    if not isinstance(clouds, PointDataset):
        return clouds.with_classes(predictor.classes)
    known = clouds.with_scheme(predictor.scheme)
    return known if len(known) and known.class_counts().any() else known.subset(np.arange(0))


def _other_test_set(predictor: Predictor, other: OtherData, progress: Progress) -> CloudDataset:
    data = _read_other_data(predictor, other, progress)
    is_test = own_split(data.clouds, TEST)
    test = data.clouds.subset(is_test) if is_test.any() else data.clouds
    known = _with_runs_classes(test, predictor)
    if left_out := len(test) - len(known):
        progress.note(f"Left out {left_out:,} clouds of classes that the run does not know.")
    fresh = known.without(seen_by(predictor.run, data), predictor.settings.grouped)
    if left_out := len(known) - len(fresh):
        progress.note(
            f"Left out of the test: {left_out:,} clouds that were trained on, or their groups."
        )
    if len(fresh) == 0:
        raise InputError(
            f"{other.data or other.labels} has no new test cloud of the run's classes: "
            f"{listing(predictor.classes, 40)}."
        )
    if predictor.up_finder and not (other.up or data.source.up):
        fresh, axes = predictor.up_finder.upright(fresh)
        counts = (f"{axis} in {count:,}" for axis, count in Counter(axes).most_common())
        progress.note(f"Found the up axis to be {', '.join(counts)} clouds. --up sets it.")
    return fresh

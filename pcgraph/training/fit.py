"""A run from start to finish: make its folder, train, test, and write the results."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcgraph import files
from pcgraph.config.checks import check_together
from pcgraph.config.settings import Settings
from pcgraph.datasets import CloudDataset
from pcgraph.datasets.loader import DeviceClouds
from pcgraph.datasets.point_dataset import dataset_of
from pcgraph.datasets.sources.base import Source
from pcgraph.datasets.sources.pyg import PyGData, PyGSource
from pcgraph.datasets.splits import Splits
from pcgraph.errors import InputError
from pcgraph.models.network import Network
from pcgraph.progress import SILENT, Progress
from pcgraph.reporting.tables import csv_text
from pcgraph.runs import folder, tensor_files
from pcgraph.runs.folder import CHECKPOINT, CONFIDENCE, METRICS, PREDICTIONS, RECORD, WEIGHTS, Run
from pcgraph.runs.outcomes import read_outcomes, write_outcomes
from pcgraph.runs.weights import network_for, start_from
from pcgraph.tasks import Task, task_class
from pcgraph.training.calibration import calibrate
from pcgraph.training.data import (
    NOTHING_SEEN,
    RunData,
    check_points,
    describe,
    request_for,
    seen_by,
    source_for,
)
from pcgraph.training.defaults import resolve
from pcgraph.training.devices import choose_device
from pcgraph.training.distributed import World, joined
from pcgraph.training.evaluation import evaluate
from pcgraph.training.logger import Logger
from pcgraph.training.phases import Phases
from pcgraph.training.recording import new_record


def train(
    settings: Settings,
    out: str | Path | None = None,
    progress: Progress = SILENT,
    *,
    data: PyGData | None = None,
) -> Run:
    """Train a new run, and score it on the test set.

    Args:
        settings: Whatever they leave open follows the recipe.
        out: A new or empty folder. By default, `runs/<model>-<number>`.
        progress: Hears what is going on. By default nothing is shown.
        data: In place of `settings.data`, a PyG dataset or a list of `Data`, or a dict of them for
            `"train"`, `"val"` and `"test"`. Each has `pos` (`[points, 3]`), `y` (one class, as a
            number or a name, or a number for each point), and perhaps `x` (`[points, features]`),
            `face` and `group`.

    Returns:
        The finished run. Its `metrics` has the scores.
    """
    complete, source = resolve(settings, progress, data)
    check_together(complete)
    return start(complete, source, out, progress, fewer_points=settings.points is None)


def start(
    settings: Settings,
    source: Source,
    out: str | Path | None,
    progress: Progress = SILENT,
    fewer_points: bool = False,
) -> Run:
    """`train`, for settings that are complete and checked.

    With `fewer_points`, `settings.points` is only a default, and is lowered to suit small clouds.
    """
    with joined(choose_device(settings.device, settings.backend)) as (world, device):
        path = world.broadcast(folder.unused_path(settings.model) if out is None else Path(out))
        if world.is_main:
            folder.require_unused(path)
        data = RunData.read(source, settings, request_for(settings, progress))
        if isinstance(source, PyGSource):
            settings = settings.replace(data=source.name)
        if fewer_points:
            data, settings = data.with_fewer_points(settings)
            check_together(settings)
        settings = settings.replace(epochs=settings.epochs or data.usual_epochs)
        return _Fit(data, world, device, progress).begin(settings, path)


def resume(
    path: str | Path,
    progress: Progress = SILENT,
    device: str | None = None,
    *,
    data: PyGData | None = None,
) -> Run:
    """Go on from the last finished epoch.

    Args:
        path: The run's folder.
        progress: Hears what is going on. By default nothing is shown.
        device: Where to train. By default, the run's own setting.
        data: The clouds that `train` was given. They are needed only if the cache has lost them.

    Returns:
        The finished run. One that had finished already is returned as it is.
    """
    run = Run(path)
    if run.finished and data is None:
        return run
    settings = run.settings
    with joined(choose_device(device or settings.device, settings.backend)) as (world, chosen):
        source = source_for(settings, progress) if data is None else PyGSource(data, settings.task)
        read = RunData.read(source, settings, request_for(settings, progress))
        return _Fit(read, world, chosen, progress).go_on(run)


@dataclass(frozen=True)
class _Fit:
    """Runs on one data set: a single run, or the folds of a cross-validation and its last run."""

    data: RunData
    world: World
    device: torch.device
    progress: Progress

    def begin(self, settings: Settings, path: Path) -> Run:
        """All that can be wrong is found before the folder is made."""
        seen = NOTHING_SEEN
        if settings.init is not None:
            seen = seen_by(Run(settings.init), self.data)
        task = task_class(settings)(settings, self.data.clouds.classes)
        task.check(self.data.clouds)
        splits = self.data.split(settings, seen)
        self._check(task, splits)
        for fold in range(1, 1 + (0 if settings.fold else settings.folds or 0)):
            self._check(task, self.data.split(settings.replace(fold=fold), seen))
        check_points(settings, self.data.clouds)
        record = new_record(settings, self.data, splits, seen)
        network = network_for(settings, record)
        if settings.init is not None:
            start_from(Run(settings.init), network.model, task)
        if not (settings.fold and (path.parent / RECORD).exists()):  # its parent has said it all
            describe(self.data, splits, settings, self.progress)
        with self._holding(path):
            if self.world.is_main:
                folder.require_unused(path)
                folder.write_json(path / RECORD, record.model_dump())
            return self._finish(Run(self.world.broadcast(path)), splits, network, task)

    def go_on(self, run: Run) -> Run:
        settings, task = run.settings, task_class(run.settings)(run.settings, run.record.classes)
        if (splits := self.data.split_as(run)) is None:
            raise InputError(f"The data is not what {run.path} began with, from {settings.data}.")
        if run.finished:
            return run
        with self._holding(run.path):
            describe(self.data, splits, settings, self.progress)
            if self.device.type == "cpu" and torch.get_num_threads() != run.record.threads:
                self.progress.note(
                    f"The run began on {run.record.threads} threads: rounding will now differ."
                )
            network = network_for(settings, run.record)
            if settings.init and (settings.refit or not (run.path / CHECKPOINT).exists()):
                start_from(Run(settings.init), network.model, task)
            # Another process may have finished it while this one read the data.
            return run if run.finished else self._finish(run, splits, network, task)

    def _holding(self, path: Path) -> AbstractContextManager[None]:
        return folder.locked(path) if self.world.is_main else nullcontext()

    def _check(self, task: Task, splits: Splits) -> None:
        task.check(splits.fit)
        if task.loader(splits.fit, self.device, 0, 1).batch_size < self.world.size:
            raise InputError(f"A batch needs a cloud for each of the {self.world.size} processes.")

    def _finish(self, run: Run, splits: Splits, network: Network, task: Task) -> Run:
        if self.world.is_main:
            run.write_settings()
        folds = [self._fold(run, task, fold) for fold in range(1, len(run.fold_paths) + 1)]
        logger = Logger(run, task, self.progress, self.world.is_main)
        network.model.to(self.device)
        checkpoint = Phases(run, network, task, self.world, logger).finish(splits)

        if run.is_calibrated:
            confidence = calibrate(network, run.settings, splits, run.finds_up_axis)
            network = replace(network, temperature=float(confidence.temperature))
            if self.world.is_main:
                tensor_files.save(run.path / CONFIDENCE, confidence.state_dict())

        metrics: dict[str, Any] = dict(checkpoint.chosen)
        if folds:
            test, outcomes = _pooled(folds)
            by_fold = [task.summary(found)[task.score] for _, found in folds]
            metrics["cross_validation"] = task.summary(outcomes) | {"folds": by_fold}
        if len(splits.test):
            test = splits.test
            outcomes = evaluate(network, task, DeviceClouds(test, self.device), self.world)
        metrics |= {
            "test": task.summary(outcomes) | {"chosen_on_test": run.settings.select == "best-test"},
            "parameters": sum(parameter.numel() for parameter in network.model.parameters()),
            "train_seconds": sum(row["seconds"] for row in checkpoint.history),
        }
        if self.world.is_main:
            tensor_files.save(run.path / WEIGHTS, checkpoint.best)
            write_outcomes(run, test.origins, outcomes)
            table = task.predictions_table(test.names, outcomes)
            files.write(run.path / PREDICTIONS, csv_text(table))
            logger.end(checkpoint.history, metrics)
            folder.write_json(run.path / METRICS, metrics)
            (run.path / CHECKPOINT).unlink()
        return Run(self.world.broadcast(run.path))

    def _fold(self, parent: Run, task: Task, fold: int) -> tuple[CloudDataset, Tensor]:
        """Train one fold, or what is left of it. Returns its test clouds and their outcomes."""
        path = parent.fold_paths[fold - 1]
        if self.world.broadcast((path / RECORD).exists()):
            run = self.go_on(Run(path))
        else:
            run = self.begin(parent.settings.replace(fold=fold), path)
        self.progress.note(task.headline(run.metrics["test"], f"Fold {fold}:")[0])
        splits = self.data.split_as(run)
        if splits is None:
            raise InputError(f"{path} is not a fold of this data.")
        return splits.test, read_outcomes(run)[1]


def _pooled(folds: list[tuple[CloudDataset, Tensor]]) -> tuple[CloudDataset, Tensor]:
    """The folds' test clouds and outcomes together, fold by fold."""
    tests = [test for test, _ in folds]
    numbers = np.concatenate([test.numbers for test in tests])
    pooled = dataset_of(tests[0].catalog, tests[0].preparation, numbers)
    return pooled, torch.cat([outcomes for _, outcomes in folds])

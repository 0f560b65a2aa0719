"""A run from start to finish: train, choose an epoch, perhaps refit, and score the test set."""

from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from pcgraph.config.settings import Settings
from pcgraph.datasets import CloudDataset
from pcgraph.errors import InputError, NonFiniteError
from pcgraph.models import PointClassifier
from pcgraph.progress import SILENT, Progress
from pcgraph.runs import folder as run_folder
from pcgraph.runs import tensor_files
from pcgraph.runs.checkpoint import State
from pcgraph.runs.folder import CHECKPOINT, METRICS, RECORD, WEIGHTS, Record, Run
from pcgraph.training.build import build_model, build_preparation
from pcgraph.training.data import RunData, describe, fingerprint, load_splits, prepare_data, seen_by
from pcgraph.training.defaults import resolve
from pcgraph.training.devices import choose_device
from pcgraph.training.distributed import World, joined
from pcgraph.training.evaluation import score
from pcgraph.training.fine_tuning import start_from
from pcgraph.training.loader import Loader, kept_on
from pcgraph.training.logger import Logger
from pcgraph.training.loop import Trainer


def train(settings: Settings, out: str | Path | None = None, progress: Progress = SILENT) -> Run:
    """Train a new run in the folder `out`, by default `runs/<model>-<number>`."""
    settings = resolve(settings, progress)
    with joined(choose_device(settings.device, settings.backend)) as (world, device):
        path = world.broadcast(run_folder.unused_path(settings.model) if out is None else Path(out))
        if world.is_main:
            run_folder.require_unused(path)
        inherited: set[str] = set()
        if settings.init is not None:
            inherited = seen_by(
                Run(settings.init), settings, lambda s: load_splits(s, progress).test
            )
        data = prepare_data(settings, progress, inherited)
        if min(settings.batch_size, len(data.fit)) < world.size:
            raise InputError(f"A batch needs a cloud for each of the {world.size} processes.")
        if settings.init is not None:  # weights that do not fit must leave no folder
            _new_model(settings, data.fit.classes)
        describe(data, settings, progress)
        with run_folder.locked(path) if world.is_main else nullcontext():
            if world.is_main:
                run_folder.require_unused(path)
                run_folder.write_json(
                    path / RECORD, _record(settings, data, inherited).model_dump()
                )
            return _Fit(Run(world.broadcast(path)), data, device, world, progress).finish()


def resume(path: str | Path, progress: Progress = SILENT, device: str | None = None) -> Run:
    """Go on from the last finished epoch. A finished run is returned as it is."""
    run = Run(path)
    if run.finished:
        return run
    chosen = choose_device(device or run.settings.device, run.settings.backend)
    with (
        joined(chosen) as (world, chosen),
        run_folder.locked(run.path) if world.is_main else nullcontext(),
    ):
        data = prepare_data(run.settings, progress, set(run.record.inherited.split()))
        if fingerprint(data.splits) != run.record.fingerprint:
            raise InputError(f"The data in {run.settings.data} is not what {run.path} began with.")
        describe(data, run.settings, progress)
        if chosen.type == "cpu" and torch.get_num_threads() != run.record.threads:
            progress.note(
                f"The run began on {run.record.threads} threads: rounding will now differ."
            )
        return run if run.finished else _Fit(run, data, chosen, world, progress).finish()


def _record(settings: Settings, data: RunData, inherited: set[str]) -> Record:
    packages = "pcgraph", "torch", "torch-geometric", "numba", "numpy"
    return Record(
        settings=settings.given(),
        classes=data.fit.classes,
        axes=data.splits.axes,
        fingerprint=fingerprint(data.splits),
        versions={name: version(name) for name in packages},
        threads=torch.get_num_threads(),
        trained_on=" ".join(data.splits.train.hashes),
        inherited=" ".join(sorted(inherited)),
    )


def _new_model(settings: Settings, classes: list[str], initial: bool = True) -> PointClassifier:
    torch.manual_seed(settings.seed)
    model = build_model(settings, len(classes))
    if initial and settings.init is not None:
        start_from(Run(settings.init), model, classes)
    return model


class _Fit:
    def __init__(
        self, run: Run, data: RunData, device: torch.device, world: World, progress: Progress
    ) -> None:
        self.run, self.data, self.progress = run, data, progress
        self.device, self.world = device, world
        self.settings, self.classes = run.settings, run.record.classes
        self.preparation = build_preparation(run.settings)
        checkpoint = run.path / CHECKPOINT
        self.state = State.load(checkpoint) if checkpoint.exists() else State()
        self.logger = Logger(run, progress, world.is_main)

    def finish(self) -> Run:
        settings, state = self.settings, self.state
        watched = {} if self.data.val is None else {"val": self.data.val}
        if settings.select == "best-test":
            watched["test"] = self.data.splits.test
        assert settings.epochs is not None
        self.logger.begin(len(state.history))
        self._phase("train", self.data.fit, settings.epochs, watched)
        if settings.refit:
            self.progress.note(f"Refitting on all training data for {state.chosen['epoch']} epochs")
            self._phase("refit", self.data.splits.train, state.chosen["epoch"], {})

        model, test = _new_model(settings, self.classes, initial=False), self.data.splits.test
        model.load_state_dict(state.best)
        scores = score(model.to(self.device), test.view(self.preparation), test.y, self.world)
        metrics = state.chosen | {
            "test": scores.summary(self.classes)
            | {"chosen_on_test": settings.select == "best-test"},
            "parameters": sum(parameter.numel() for parameter in model.parameters()),
            "train_seconds": sum(row["seconds"] for row in state.history),
        }
        if self.world.is_main:
            tensor_files.save(self.run.path / WEIGHTS, state.best)
            self.logger.end(state.history, metrics)
            run_folder.write_json(self.run.path / METRICS, metrics)
            (self.run.path / CHECKPOINT).unlink()
        return self.world.broadcast(self.run)

    def _phase(
        self, phase: str, dataset: CloudDataset, epochs: int, watched: dict[str, CloudDataset]
    ) -> None:
        settings, state, done = self.settings, self.state, self.state.epochs_done(phase)
        if done == epochs:
            return
        model = _new_model(settings, self.classes, initial=done == 0).to(self.device)
        trainer = Trainer(model, Loader(dataset, settings, self.device), self.world)
        if done:
            state.restore(model, trainer.optimizer)
        views = {
            name: kept_on(part.view(self.preparation), self.device)
            for name, part in watched.items()
        }

        for epoch in range(done + 1, epochs + 1):
            try:
                row = {"phase": phase, "epoch": epoch} | trainer.epoch(epoch, epochs, self.progress)
                scores = {
                    name: score(model, views[name], watched[name].y, self.world) for name in watched
                }
            except NonFiniteError as error:
                kept = " The last good checkpoint is kept." if state.history else ""
                raise NonFiniteError(
                    f"Training diverged in epoch {epoch}: {error} Try a lower --lr.{kept}"
                ) from error
            for name, found in scores.items():
                row |= {f"{name}_accuracy": found.accuracy, f"{name}_loss": found.loss}
            if phase == "refit" or self._is_best(row):
                state.best = {
                    key: t.detach().to("cpu", copy=True) for key, t in model.state_dict().items()
                }
                if phase == "train":
                    val = {"val": scores["val"].summary(self.classes)} if "val" in scores else {}
                    state.chosen = {"epoch": epoch} | val
            state.history.append(row)
            if self.world.is_main:
                state.capture(model, trainer.optimizer)
                state.save(self.run.path / CHECKPOINT)
                self.logger.epoch(state.history, epochs)

    def _is_best(self, row: dict[str, Any]) -> bool:
        """By accuracy, and among equals by loss."""
        if self.settings.select == "final":
            return True
        split = self.settings.select.removeprefix("best-")
        ranks = [(r[f"{split}_accuracy"], -r[f"{split}_loss"]) for r in (*self.state.history, row)]
        return ranks[-1] == max(ranks)

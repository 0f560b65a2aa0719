"""A run from start to finish: train, choose an epoch, perhaps refit, and score the test set."""

from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from pcgraph import tensor_files
from pcgraph.datasets import CloudDataset
from pcgraph.errors import InputError, NonFiniteError
from pcgraph.models import PointClassifier
from pcgraph.progress import SILENT, Progress
from pcgraph.training import run_folder
from pcgraph.training.build import build_model, build_preparation
from pcgraph.training.checkpoint import State
from pcgraph.training.data import RunData, describe, fingerprint, load_splits, prepare_data, seen_by
from pcgraph.training.devices import choose_device
from pcgraph.training.feed import TrainingFeed, kept_on
from pcgraph.training.fine_tuning import start_from
from pcgraph.training.journal import Journal
from pcgraph.training.loop import Trainer
from pcgraph.training.resolving import resolve
from pcgraph.training.run_folder import CHECKPOINT, METRICS, RECORD, WEIGHTS, Record, Run
from pcgraph.training.scoring import score
from pcgraph.training.settings import Settings
from pcgraph.training.team import Team, joined


def train(settings: Settings, out: str | Path | None = None, progress: Progress = SILENT) -> Run:
    """Train a new run in the folder `out`, by default `runs/<model>-<number>`."""
    settings = resolve(settings, progress)
    with joined(choose_device(settings.device, settings.backend)) as (team, device):
        path = team.from_leader(
            run_folder.unused_path(settings.model) if out is None else Path(out)
        )
        if team.leads:
            run_folder.require_unused(path)
        inherited: set[str] = set()
        if settings.init is not None:
            inherited = seen_by(
                Run(settings.init), settings, lambda s: load_splits(s, progress).test
            )
        data = prepare_data(settings, progress, inherited)
        if min(settings.batch_size, len(data.fit)) < team.size:
            raise InputError(f"A batch needs a cloud for each of the {team.size} processes.")
        if settings.init is not None:  # weights that do not fit must leave no folder
            _new_model(settings, data.fit.classes)
        describe(data, settings, progress)
        with run_folder.locked(path) if team.leads else nullcontext():
            if team.leads:
                run_folder.require_unused(path)
                run_folder.write_json(
                    path / RECORD, _record(settings, data, inherited).model_dump()
                )
            return _Fit(Run(team.from_leader(path)), data, device, team, progress).finish()


def resume(path: str | Path, progress: Progress = SILENT, device: str | None = None) -> Run:
    """Go on from the last finished epoch. A finished run is returned as it is."""
    run = Run(path)
    if run.finished:
        return run
    chosen = choose_device(device or run.settings.device, run.settings.backend)
    with (
        joined(chosen) as (team, chosen),
        run_folder.locked(run.path) if team.leads else nullcontext(),
    ):
        data = prepare_data(run.settings, progress, set(run.record.inherited.split()))
        if fingerprint(data.splits) != run.record.fingerprint:
            raise InputError(f"The data in {run.settings.data} is not what {run.path} began with.")
        describe(data, run.settings, progress)
        if chosen.type == "cpu" and torch.get_num_threads() != run.record.threads:
            progress.note(
                f"The run began on {run.record.threads} threads: rounding will now differ."
            )
        return run if run.finished else _Fit(run, data, chosen, team, progress).finish()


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
        self, run: Run, data: RunData, device: torch.device, team: Team, progress: Progress
    ) -> None:
        self.run, self.data, self.progress = run, data, progress
        self.device, self.team = device, team
        self.settings, self.classes = run.settings, run.record.classes
        self.preparation = build_preparation(run.settings)
        checkpoint = run.path / CHECKPOINT
        self.state = State.load(checkpoint) if checkpoint.exists() else State()
        self.journal = Journal(run, progress, team.leads)

    def finish(self) -> Run:
        settings, state = self.settings, self.state
        watched = {} if self.data.val is None else {"val": self.data.val}
        if settings.select == "best-test":
            watched["test"] = self.data.splits.test
        assert settings.epochs is not None
        self.journal.begin(len(state.history))
        self._phase("train", self.data.fit, settings.epochs, watched)
        if settings.refit:
            self.progress.note(f"Refitting on all training data for {state.chosen['epoch']} epochs")
            self._phase("refit", self.data.splits.train, state.chosen["epoch"], {})

        model, test = _new_model(settings, self.classes, initial=False), self.data.splits.test
        model.load_state_dict(state.best)
        scores = score(model.to(self.device), test.view(self.preparation), test.y, self.team)
        metrics = state.chosen | {
            "test": scores.summary(self.classes)
            | {"chosen_on_test": settings.select == "best-test"},
            "parameters": sum(parameter.numel() for parameter in model.parameters()),
            "train_seconds": sum(row["seconds"] for row in state.history),
        }
        if self.team.leads:
            tensor_files.save(self.run.path / WEIGHTS, state.best)
            self.journal.end(state.history, metrics)
            run_folder.write_json(self.run.path / METRICS, metrics)
            (self.run.path / CHECKPOINT).unlink()
        return self.team.from_leader(self.run)

    def _phase(
        self, phase: str, dataset: CloudDataset, epochs: int, watched: dict[str, CloudDataset]
    ) -> None:
        settings, state, done = self.settings, self.state, self.state.epochs_done(phase)
        if done == epochs:
            return
        model = _new_model(settings, self.classes, initial=done == 0).to(self.device)
        trainer = Trainer(model, TrainingFeed(dataset, settings, self.device), self.team)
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
                    name: score(model, views[name], watched[name].y, self.team) for name in watched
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
            if self.team.leads:
                state.capture(model, trainer.optimizer)
                state.save(self.run.path / CHECKPOINT)
                self.journal.epoch(state.history, epochs)

    def _is_best(self, row: dict[str, Any]) -> bool:
        """By accuracy, and among equals by loss."""
        if self.settings.select == "final":
            return True
        split = self.settings.select.removeprefix("best-")
        ranks = [(r[f"{split}_accuracy"], -r[f"{split}_loss"]) for r in (*self.state.history, row)]
        return ranks[-1] == max(ranks)

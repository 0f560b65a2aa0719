"""A run's epochs: train, keep the best, perhaps refit, and save a checkpoint after each."""

import time
from collections.abc import Iterator
from itertools import count
from typing import Any

from pcgraph.datasets import CloudDataset
from pcgraph.datasets.loader import DeviceClouds
from pcgraph.datasets.splits import Splits
from pcgraph.errors import NonFiniteError
from pcgraph.models.network import Network
from pcgraph.runs.checkpoint import Checkpoint
from pcgraph.runs.folder import CHECKPOINT, Run
from pcgraph.runs.weights import load_weights
from pcgraph.tasks import Task
from pcgraph.training.devices import seeded
from pcgraph.training.distributed import World
from pcgraph.training.evaluation import evaluate
from pcgraph.training.logger import Logger
from pcgraph.training.loop import Trainer


class Phases:
    """Takes a run from its checkpoint, or from `network`'s first weights, to its chosen ones."""

    def __init__(
        self, run: Run, network: Network, task: Task, world: World, logger: Logger
    ) -> None:
        self.run, self.network, self.task = run, network, task
        self.world, self.logger, self.settings = world, logger, run.settings
        path = run.path / CHECKPOINT
        self.checkpoint = Checkpoint.load(path) if path.exists() else Checkpoint()
        self.pretraining_seconds = 0.0

    def finish(self, splits: Splits) -> Checkpoint:
        """Run the epochs that are left. The network ends with the chosen weights."""
        settings, checkpoint = self.settings, self.checkpoint
        watched = {} if splits.val is None else {"val": splits.val}
        if settings.select == "best-test":
            watched["test"] = splits.test
        if settings.init is None and (settings.refit or not checkpoint.history):
            self._pretrain(splits.fit)
        first_weights = self._weights() if settings.refit else {}
        assert settings.epochs is not None
        self.logger.begin(len(checkpoint.history))
        self._phase("train", splits.fit, settings.epochs, watched)
        if settings.refit:
            epochs = checkpoint.chosen["epoch"]
            self.logger.progress.note(f"Refitting on all training data for {epochs} epochs")
            load_weights(self.network.model, first_weights, self.run)
            self._phase("refit", splits.train, epochs, {})
        load_weights(self.network.model, checkpoint.best, self.run)
        return checkpoint

    def _pretrain(self, dataset: CloudDataset) -> None:
        """Every process does all of it. There is no checkpoint until the first epoch after it."""
        network, passes, started = self.network, count(1), time.perf_counter()

        def batches() -> Iterator[tuple[Any, ...]]:
            loader, detail = self.task.loader(dataset, network.device, 0, 1), f"pass {next(passes)}"
            for done, batch in enumerate(loader, 1):
                yield network.inputs(batch)
                self.logger.progress.advance("Pretraining", done, len(loader), detail)

        with seeded(self.settings.seed, network.device):
            network.model.pretrain(batches)
        self.pretraining_seconds = time.perf_counter() - started

    def _weights(self) -> dict[str, Any]:
        weights = self.network.model.state_dict()
        return {key: tensor.detach().to("cpu", copy=True) for key, tensor in weights.items()}

    def _phase(
        self, phase: str, dataset: CloudDataset, epochs: int, watched: dict[str, CloudDataset]
    ) -> None:
        checkpoint, done = self.checkpoint, self.checkpoint.epochs_done(phase)
        if done == epochs:
            return
        if done:
            load_weights(self.network.model, checkpoint.weights, self.run)
        trainer = Trainer(self.network, self.task, dataset, self.world)
        if done:
            checkpoint.restore(trainer.optimizer)
        clouds = {name: DeviceClouds(part, self.network.device) for name, part in watched.items()}

        for epoch in range(done + 1, epochs + 1):
            row, summaries = self._epoch(trainer, epoch, epochs, clouds)
            # A refit replaces the tuned weights only when it ends: half of one is worse than none.
            if self._is_best(row) if phase == "train" else epoch == epochs:
                checkpoint.best = self._weights()
                if phase == "train":
                    val = {"val": summaries["val"]} if "val" in summaries else {}
                    checkpoint.chosen = {"epoch": epoch} | val
            row["seconds"] += 0 if checkpoint.history else self.pretraining_seconds
            checkpoint.history.append({"phase": phase, "epoch": epoch} | row)
            if self.world.is_main:
                checkpoint.capture(self.network.model, trainer.optimizer)
                checkpoint.save(self.run.path / CHECKPOINT)
                self.logger.epoch(checkpoint.history, epochs)

    def _epoch(
        self, trainer: Trainer, epoch: int, epochs: int, watched: dict[str, DeviceClouds]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Train and score. Returns the row of the history, and each watched split's summary."""
        try:
            row = trainer.epoch(epoch, epochs, self.logger.progress)
            summaries = {
                name: self.task.summary(evaluate(self.network, self.task, clouds, self.world))
                for name, clouds in watched.items()
            }
        except NonFiniteError as error:
            kept = " The last good checkpoint is kept." if self.checkpoint.history else ""
            raise NonFiniteError(
                f"Training diverged in epoch {epoch}: {error} Try a lower --lr.{kept}"
            ) from error
        for name, summary in summaries.items():
            keys = self.task.score, "loss", self.task.criterion
            row |= {f"{name}_{key}": summary[key] for key in keys}
        return row, summaries

    def _is_best(self, row: dict[str, Any]) -> bool:
        """By the task's criterion, and among equals by loss."""
        if self.settings.select == "final":
            return True
        split = self.settings.select.removeprefix("best-")
        ranks = [
            (other[f"{split}_{self.task.criterion}"], -other[f"{split}_loss"])
            for other in (*self.checkpoint.history, row)
        ]
        return ranks[-1] == max(ranks)

"""One epoch of training."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcgraph.config.registry import LOSSES, MODELS
from pcgraph.config.settings import Settings
from pcgraph.datasets import CloudDataset
from pcgraph.errors import NonFiniteError
from pcgraph.models import PointClassifier
from pcgraph.models.network import Network
from pcgraph.progress import Progress
from pcgraph.tasks import Task
from pcgraph.training.distributed import SINGLE_PROCESS, World
from pcgraph.training.optimizers import build_optimizer, learning_rate
from pcgraph.training.replay import Replay
from pcgraph.transforms import CloudBatch

# Looking at the loss waits for the device, so it is done only this often.
_STEPS_BETWEEN_CHECKS = 50


class _Objective(torch.nn.Module):
    """The part of a step that is compiled and distributed."""

    def __init__(self, model: PointClassifier, loss: Callable[..., Tensor]) -> None:
        super().__init__()
        self.model, self.loss = model, loss

    def forward(self, inputs: tuple[Any, ...], y: Tensor) -> tuple[Tensor, Tensor]:
        logits, loss = self.model.forward_with_loss(inputs, lambda z: self.loss(z.float(), y))
        return loss, logits.detach()


class Trainer:
    """Trains `network`, which is on its device already, on `dataset`."""

    def __init__(
        self, network: Network, task: Task, dataset: CloudDataset, world: World = SINGLE_PROCESS
    ) -> None:
        self.network, self.task, self.world = network, task, world
        self.settings: Settings = task.settings
        model, device = network.model, network.device
        self.loader = task.loader(dataset, device, world.rank, world.size)
        self.optimizer = build_optimizer(self.settings, model)
        objective = _Objective(model, task.loss(dataset, device))
        self.objective: Any = world.parallel(objective, self.loader.own, self.loader.batch_size)
        if self.settings.compile:
            self.objective = torch.compile(self.objective)
        # A user's own model or loss may draw or count in Python, which a graph would freeze.
        built_in = self.settings.model in MODELS.built_in and self.settings.loss in LOSSES.built_in
        replays = device.type == "cuda" and world.size == 1 and built_in and not self.settings.grid
        self.replay = Replay(model.parameters()) if replays else None
        # A constant, such as an attention mask, may be infinite on purpose.
        self._constants = self._not_finite()

    def step(self, batch: CloudBatch) -> tuple[Tensor, Tensor]:
        """Learn from this process's share of a batch. Returns its summed loss and its logits."""

        def on_values(*values: Tensor) -> tuple[Tensor, Tensor]:
            return self._both_ways(
                batch.with_values(**dict(zip(batch.fields, values, strict=True)))
            )

        if self.replay is not None and batch.clouds.equal:
            loss, logits = self.replay(on_values, [batch[name] for name in batch.fields])
        else:
            loss, logits = self._both_ways(batch)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss, logits

    def _both_ways(self, batch: CloudBatch) -> tuple[Tensor, Tensor]:
        inputs, count = self.network.inputs(batch), batch.clouds.count
        with torch.autocast(
            batch.pos.device.type, torch.bfloat16, self.settings.precision == "bf16"
        ):
            loss, logits = self.objective(inputs, batch["y"])
        # Gradients are averaged over processes, whose shares of the batch may differ by one.
        (loss * (count * self.world.size / self.loader.batch_size)).backward()
        return loss.detach() * count, logits

    def epoch(self, epoch: int, epochs: int, progress: Progress) -> dict[str, float]:
        """Train for the epoch, counted from 1, and return its row of the history."""
        # A seed for each epoch lets a resumed run draw what an unbroken one would.
        seed = np.random.SeedSequence([self.settings.seed, epoch]).generate_state(1)[0]
        torch.manual_seed(int(seed))
        lr = learning_rate(self.settings, epoch, epochs)
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        self.network.model.train().begin_epoch((epoch - 1) / epochs)

        steps, size = len(self.loader), self.loader.batch_size
        total, outcomes = torch.zeros((), device=self.network.device), torch.empty(0)
        started = time.perf_counter()
        for done, batch in enumerate(self.loader, 1):
            loss, logits = self.step(batch)
            total += loss
            found = self.task.outcomes(logits, batch)  # [own clouds, width]
            if done == 1:
                outcomes = found.new_zeros(steps, size, found.size(1))
            outcomes[done - 1, self.loader.own] = found
            if (done % _STEPS_BETWEEN_CHECKS == 0 or done == steps) and not total.isfinite():
                raise NonFiniteError("The loss is NaN or infinite.")
            rate = done * size / (time.perf_counter() - started)
            detail = f"epoch {epoch}/{epochs}, {rate:,.0f} clouds/s"
            progress.advance("Training", (epoch - 1) * steps + done, epochs * steps, detail)

        if diverged := self._not_finite() - self._constants:
            raise NonFiniteError(f"{min(diverged)} is NaN or infinite.")
        seconds, score = time.perf_counter() - started, self.task.score
        summary = self.task.summary(self.world.sum(outcomes).flatten(0, 1).cpu())
        return {
            "lr": lr,
            "train_loss": (self.world.sum(total) / (steps * size)).item(),
            f"train_{score}": summary[score],
            "seconds": seconds,
            "clouds_per_second": steps * size / seconds,
        }

    def _not_finite(self) -> set[str]:
        """The names of the model's tensors that hold NaN or infinity."""
        tensors = self.network.model.state_dict()
        tensors = {k: t for k, t in tensors.items() if not torch.nn.parameter.is_lazy(t)}
        finite = torch.stack([t.isfinite().all() for t in tensors.values()]).tolist()
        return {name for name, is_finite in zip(tensors, finite, strict=True) if not is_finite}

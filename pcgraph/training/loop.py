"""One epoch of training."""

import time
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pcgraph.errors import NonFiniteError
from pcgraph.models import PointClassifier
from pcgraph.nn import Clouds
from pcgraph.progress import Progress
from pcgraph.training.build import build_optimizer, label_smoothing, learning_rate
from pcgraph.training.distributed import World
from pcgraph.training.loader import Loader
from pcgraph.transforms.batch import CloudBatch

# Looking at the loss waits for the device, so it is done only this often.
_STEPS_BETWEEN_CHECKS = 50


class _Objective(torch.nn.Module):
    """The part of a step that is compiled and distributed."""

    def __init__(self, model: PointClassifier, smoothing: float) -> None:
        super().__init__()
        self.model, self.smoothing = model, smoothing

    def forward(
        self, pos: Tensor, clouds: Clouds, x: Tensor | None, y: Tensor
    ) -> tuple[Tensor, Tensor]:
        logits, penalty = self.model.forward_with_penalty(pos, clouds, x)  # [clouds, classes], []
        loss = F.cross_entropy(logits.float(), y, label_smoothing=self.smoothing) + penalty
        return loss, (logits.argmax(1) == y).sum()


class Trainer:
    def __init__(self, model: PointClassifier, loader: Loader, world: World) -> None:
        self.model, self.loader, self.world, self.settings = model, loader, world, loader.settings
        self.optimizer = build_optimizer(self.settings, model)
        objective = _Objective(model, label_smoothing(self.settings, model.num_classes))
        self.objective: Any = world.spread(objective, loader.batch_size)
        if self.settings.compile:
            # CUDA graphs replay one set of sizes.
            same_sizes = loader.points.clouds.equal and self.settings.sampling != "varied"
            replay = loader.device.type == "cuda" and same_sizes
            self.objective = torch.compile(
                self.objective, mode="reduce-overhead" if replay else None
            )

    def step(self, points: CloudBatch, y: Tensor) -> Tensor:
        """Returns this process's summed loss and its count of right answers."""
        if self.world.size > 1:
            rows = self.world.share(len(y))
            points, y = points.take(torch.arange(len(y))[rows]), y[rows]
        with torch.autocast(y.device.type, torch.bfloat16, self.settings.precision == "bf16"):
            loss, right = self.objective(*points.inputs, y)
        # Gradients are averaged over processes, whose shares of the batch may differ by one.
        (loss * (len(y) * self.world.size / self.loader.batch_size)).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return torch.stack([loss.detach() * len(y), right])

    def epoch(self, epoch: int, epochs: int, progress: Progress) -> dict[str, float]:
        """Train for the epoch, counted from 1, and return its row of the history."""
        # A seed for each epoch lets a resumed run draw what an unbroken one would.
        torch.manual_seed(
            int(np.random.SeedSequence([self.settings.seed, epoch]).generate_state(1)[0])
        )
        lr = learning_rate(self.settings, epoch, epochs)
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        self.model.train()

        totals, steps = torch.zeros(2, device=self.loader.device), len(self.loader)
        started = time.perf_counter()
        for done, (points, y) in enumerate(self.loader, 1):
            totals += self.step(points, y)
            if (done % _STEPS_BETWEEN_CHECKS == 0 or done == steps) and not totals.isfinite().all():
                raise NonFiniteError("The loss is NaN or infinite.")
            rate = done * self.loader.batch_size / (time.perf_counter() - started)
            detail = f"epoch {epoch}/{epochs}, {rate:,.0f} clouds/s"
            progress.advance("Training", (epoch - 1) * steps + done, epochs * steps, detail)

        if not torch.stack([t.isfinite().all() for t in self.model.state_dict().values()]).all():
            raise NonFiniteError("A weight is NaN or infinite.")
        clouds, seconds = steps * self.loader.batch_size, time.perf_counter() - started
        loss, accuracy = (self.world.sum(totals) / clouds).tolist()
        row = {"lr": lr, "train_loss": loss, "train_accuracy": accuracy}
        return row | {"seconds": seconds, "clouds_per_second": clouds / seconds}

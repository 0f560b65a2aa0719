"""All that training needs to go on from the end of an epoch."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pcgraph.runs import tensor_files


@dataclass
class Checkpoint:
    """Training's state after an epoch. It needs no random state: each epoch is seeded afresh.

    Attributes:
        history: A row an epoch, of the phase `"train"` and then `"refit"`.
        chosen: The epoch of the `"train"` phase that is best so far, and its scores.
        best: That epoch's weights, until a refit ends and replaces them.
        latest: The model and the optimiser after the last row of `history`.
    """

    history: list[dict[str, Any]] = field(default_factory=list)
    chosen: dict[str, Any] = field(default_factory=dict)
    best: dict[str, Tensor] = field(default_factory=dict)
    latest: dict[str, Tensor] = field(default_factory=dict)

    @property
    def weights(self) -> dict[str, Tensor]:
        """The model's after the last epoch."""
        return _under("model", self.latest)

    def epochs_done(self, phase: str) -> int:
        """Of the phase `"train"` or `"refit"`."""
        return sum(row["phase"] == phase for row in self.history)

    def capture(self, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
        """Make the model's and the optimiser's present state the `latest`."""
        self.latest = _prefixed("model", model.state_dict())
        for number, slots in optimizer.state_dict()["state"].items():
            self.latest |= _prefixed(f"optimizer/{number}", slots)

    def restore(self, optimizer: torch.optim.Optimizer) -> None:
        """Give the optimiser its saved state. The model's is `weights`."""
        saved = optimizer.state_dict()
        for key, tensor in _under("optimizer", self.latest).items():
            number, slot = key.split("/")
            saved["state"].setdefault(int(number), {})[slot] = tensor
        optimizer.load_state_dict(saved)

    def save(self, path: Path) -> None:
        notes = {"history": self.history, "chosen": self.chosen}
        tensor_files.save(path, self.latest | _prefixed("best", self.best), notes)

    @staticmethod
    def load(path: Path) -> "Checkpoint":
        tensors, notes = tensor_files.load(path)
        latest = {key: tensor for key, tensor in tensors.items() if not key.startswith("best/")}
        return Checkpoint(notes["history"], notes["chosen"], _under("best", tensors), latest)


def _prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{key}": tensor for key, tensor in tensors.items()}


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    start = f"{prefix}/"
    return {key.removeprefix(start): t for key, t in tensors.items() if key.startswith(start)}

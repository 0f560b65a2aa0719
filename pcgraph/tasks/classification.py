"""Every score, from one confusion matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Scores:
    """`confusion[true, predicted]` counts clouds. `loss` is the mean cross-entropy."""

    confusion: Tensor
    loss: float

    @staticmethod
    def of(log_probabilities: Tensor, y: Tensor) -> "Scores":
        classes = log_probabilities.size(1)
        pairs = y * classes + log_probabilities.argmax(1)
        confusion = torch.bincount(pairs, minlength=classes**2).view(classes, classes)
        return Scores(confusion, torch.nn.functional.nll_loss(log_probabilities, y).item())

    @property
    def accuracy(self) -> float:
        return int(self.confusion.trace()) / int(self.confusion.sum())

    @property
    def class_accuracy(self) -> list[float | None]:
        """None for a class with no clouds."""
        counts = zip(self.confusion.diag().tolist(), self.confusion.sum(1).tolist(), strict=True)
        return [right / total if total else None for right, total in counts]

    @property
    def mean_class_accuracy(self) -> float:
        present = [accuracy for accuracy in self.class_accuracy if accuracy is not None]
        return sum(present) / len(present)

    def summary(self, classes: Sequence[str]) -> dict[str, Any]:
        return {
            "accuracy": self.accuracy,
            "mean_class_accuracy": self.mean_class_accuracy,
            "loss": self.loss,
            "clouds": int(self.confusion.sum()),
            "class_accuracy": dict(zip(classes, self.class_accuracy, strict=True)),
            "confusion": self.confusion.tolist(),
        }


def selection_note(chosen_on_test: bool) -> str:
    """What must follow a test score wherever it is shown."""
    return " (chosen on the test set)" if chosen_on_test else ""

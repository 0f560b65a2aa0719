"""What every model has in common: how it is called."""

import torch
from torch import Tensor
from torch_geometric.data import Data

from pcgraph.errors import InputError
from pcgraph.nn import Clouds


class PointClassifier(torch.nn.Module):
    """Called as `model(pos, batch, x)` or `model(data)`, it returns `[clouds, classes]` logits.

    `pos` is `[points, 3]`, `batch` is `[points]` or a `Clouds`, and `x` is `[points, features]`.
    A subclass sets `head` and defines `encode`.
    """

    head: torch.nn.Module

    def __init__(self, num_classes: int, features: int = 0) -> None:
        super().__init__()
        self.num_classes, self.features = num_classes, features

    def encode(self, points: Tensor, clouds: Clouds) -> tuple[Tensor, Tensor]:
        """From `[points, 3 + features]`: each cloud's embedding, and a term for the loss."""
        raise NotImplementedError

    def forward(
        self, pos: Tensor | Data, batch: Tensor | Clouds | None = None, x: Tensor | None = None
    ) -> Tensor:
        return self.forward_head(self.forward_features(pos, batch, x))

    def forward_features(
        self, pos: Tensor | Data, batch: Tensor | Clouds | None = None, x: Tensor | None = None
    ) -> Tensor:
        return self.encode(*self._inputs(pos, batch, x))[0]

    def forward_head(self, embedding: Tensor) -> Tensor:
        return self.head(embedding)

    def forward_with_penalty(
        self, pos: Tensor | Data, batch: Tensor | Clouds | None = None, x: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The logits, and the term to add to the loss, which is zero for most models."""
        embedding, penalty = self.encode(*self._inputs(pos, batch, x))
        return self.forward_head(embedding), penalty

    def _inputs(
        self, pos: Tensor | Data, batch: Tensor | Clouds | None, x: Tensor | None
    ) -> tuple[Tensor, Clouds]:
        count = None
        if not isinstance(pos, Tensor):
            count = getattr(pos, "num_graphs", None)
            pos, batch, x = pos.pos, pos.batch, pos.x
        clouds = Clouds.of(pos, batch, count)
        if self.training and torch.compiler.is_compiling():
            torch._check(clouds.count >= 2)  # the head's BatchNorm asks, and the tracer cannot know
        given = 0 if x is None else x.size(-1)
        if pos.size(1) != 3 or given != self.features:
            raise InputError(
                f"Expected 3 coordinates and {self.features} features a point, got {pos.size(1)} "
                f"and {given}. The model's 'features' argument sets the width of 'x'."
            )
        return pos if x is None else torch.cat([pos, x.to(pos.dtype)], 1), clouds

"""What every model has in common: how it is called."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from pcgraph.errors import InputError
from pcgraph.nn import Clouds

# From a batch's logits to their mean loss.
Loss = Callable[[Tensor], Tensor]
# Each call goes through the training data, and gives the model's arguments for each batch.
Batches = Callable[[], Iterable[tuple[Any, ...]]]


class Level(NamedTuple):
    """A backbone's features after a layer: `x` is `[points, channels]`, `pos` is `[points, 3]`."""

    x: Tensor
    pos: Tensor
    clouds: Clouds


class Outputs(NamedTuple):
    """`logits` is `[clouds, classes]`, `embedding` is `[clouds, width]` and `penalty` is `[]`."""

    logits: Tensor
    embedding: Tensor
    penalty: Tensor


class PointClassifier(torch.nn.Module):
    """Called as `model(pos, batch, x)` or `model(data)`, it returns `[clouds, classes]` logits.

    A subclass sets `head` and defines `encode`, or sets `pool` too and defines `encode_levels`.
    It may also override `forward`, which every command goes through.

    Args:
        num_classes: The number of logits.
        features: The width of `x`.

    Shapes:
        `pos` is `[points, 3]`, `batch` is `[points]` or a `Clouds`, and `x` is
        `[points, features]`. A PyG `Data` or `Batch` may stand for all three.
    """

    task = "classify"
    head: torch.nn.Module
    pool: Any
    # Each layer that samples keeps one point in this many. Export needs to know.
    strides: Sequence[int] = ()
    # While `forward_outputs` runs, this collects what `encode` returns.
    _encoded: list[tuple[Tensor, Tensor]] | None = None

    def __init__(self, num_classes: int, features: int = 0) -> None:
        super().__init__()
        self.num_classes, self.features = num_classes, features

    def encode_levels(self, points: Tensor, clouds: Clouds) -> list[Level]:
        """From `[points, 3 + features]`: each layer's output, and last what `pool` takes."""
        return []

    def encode(self, points: Tensor, clouds: Clouds) -> tuple[Tensor, Tensor]:
        """From `[points, 3 + features]`: the `[clouds, width]` embedding, and a penalty `[]`."""
        if not (levels := self.encode_levels(points, clouds)):
            raise NotImplementedError(f"{type(self).__name__} must define 'encode'.")
        return self.pool(levels[-1].x, levels[-1].clouds), points.new_zeros(())

    def forward(
        self, pos: Tensor | Data, batch: Tensor | Clouds | None = None, x: Tensor | None = None
    ) -> Tensor:
        return self.forward_head(self.forward_features(pos, batch, x))

    def forward_features(
        self, pos: Tensor | Data, batch: Tensor | Clouds | None = None, x: Tensor | None = None
    ) -> Tensor:
        """Each cloud's embedding, `[clouds, width]`, from `forward`'s arguments."""
        return self._recorded(*self.encode(*self._inputs(pos, batch, x)))

    def _recorded(self, embedding: Tensor, penalty: Tensor) -> Tensor:
        if self._encoded is not None:
            self._encoded.append((embedding, penalty))
        return embedding

    def forward_intermediates(
        self, pos: Tensor | Data, batch: Tensor | Clouds | None = None, x: Tensor | None = None
    ) -> list[Level]:
        """The backbone's levels, from `forward`'s arguments. The last is what is pooled."""
        return self.encode_levels(*self._inputs(pos, batch, x))

    def forward_head(self, embedding: Tensor) -> Tensor:
        """From `[clouds, width]` embeddings to `[clouds, classes]` logits."""
        return self.head(embedding)

    def forward_with_penalty(self, *inputs: Any, **named: Any) -> tuple[Tensor, Tensor]:
        """`forward`'s logits, and the term to add to the loss, which is zero for most models."""
        logits, _, penalty = self.forward_outputs(*inputs, **named)
        return logits, penalty

    def forward_with_loss(self, inputs: tuple[Any, ...], loss: Loss) -> tuple[Tensor, Tensor]:
        """`forward`'s logits, and what training minimises.

        A model with more classifiers than `head` overrides this to apply `loss` to them too. It
        keeps them in `side_heads`, so that fine-tuning can fit them to other classes.
        """
        logits, penalty = self.forward_with_penalty(*inputs)
        return logits, loss(logits) + penalty

    def pretrain(self, batches: Batches) -> None:
        """Is called before the first epoch of a run that has no `init`, to set first weights."""

    def begin_epoch(self, done: float) -> None:
        """Is called before each epoch, with the share of the epochs that are done."""

    def forward_outputs(self, *inputs: Any, **named: Any) -> Outputs:
        """`forward`'s logits, with the embedding and the penalty that it computed on the way.

        If an overriding `forward` never calls `forward_features`, the logits are the embedding.
        """
        encoded: list[tuple[Tensor, Tensor]] = []
        self._encoded = encoded
        try:
            logits = self(*inputs, **named)
        finally:
            self._encoded = None
        if not encoded:
            return Outputs(logits, logits, logits.new_zeros(()))
        penalties = [penalty for _, penalty in encoded]
        return Outputs(logits, encoded[0][0], sum(penalties[1:], penalties[0]))

    def _inputs(
        self, pos: Tensor | Data, batch: Tensor | Clouds | None, x: Tensor | None
    ) -> tuple[Tensor, Clouds]:
        count = None
        if not isinstance(pos, Tensor):
            count = getattr(pos, "num_graphs", None)
            pos, batch, x = pos.pos, pos.batch, pos.x
        clouds = Clouds.of(pos, batch, count)
        if self.training and self.task == "classify" and torch.compiler.is_compiling():
            torch._check(clouds.count >= 2)  # the head's BatchNorm asks, and the tracer cannot know
        given = 0 if x is None else x.size(-1)
        if pos.size(1) != 3 or given != self.features:
            raise InputError(
                f"Expected 3 coordinates and {self.features} features a point, got {pos.size(1)} "
                f"and {given}. The model's 'features' argument sets the width of 'x'."
            )
        return pos if x is None else torch.cat([pos, x.to(pos.dtype)], 1), clouds

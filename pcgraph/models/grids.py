"""What the models that take voxels or views have in common."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from pcgraph.errors import InputError
from pcgraph.models.base import PointClassifier


class GridClassifier(PointClassifier):
    """Called as `model(grids)`, it returns `[clouds, classes]` logits.

    A subclass defines `encode_grids`, and sets `head`. The embedding is the input of the head's
    last layer.

    Args:
        num_classes: The number of logits.
        features: The channels of the input, less one.
        shape: That of one cloud's input.
    """

    head: nn.Sequential

    def __init__(self, num_classes: int, features: int, shape: tuple[int, ...]) -> None:
        super().__init__(num_classes, features)
        self.shape = shape

    def encode_grids(self, grids: Tensor) -> Tensor:
        """From `[clouds, *shape]` to `[clouds, width]` for the head."""
        raise NotImplementedError(f"{type(self).__name__} must define 'encode_grids'.")

    def forward(self, grids: Tensor) -> Tensor:  # type: ignore[override]
        return self.forward_head(self.forward_features(grids))

    def forward_features(self, grids: Tensor) -> Tensor:  # type: ignore[override]
        if not isinstance(grids, Tensor) or grids.shape[1:] != self.shape:
            given = list(grids.shape) if isinstance(grids, Tensor) else type(grids).__name__
            raise InputError(
                f"Expected a tensor of shape [clouds, {', '.join(map(str, self.shape))}], got "
                f"{given}. The functions of pcgraph.models.inputs make one from a CloudBatch."
            )
        embedding = self.head[:-1](self.encode_grids(grids))
        return self._recorded(embedding, embedding.new_zeros(()))

    def forward_head(self, embedding: Tensor) -> Tensor:
        return self.head[-1](embedding)


def channels_last(grids: Tensor) -> Tensor:
    """The layout in which a CPU's convolutions run up to three times as fast."""
    layout = torch.channels_last if grids.dim() == 4 else torch.channels_last_3d
    return grids if torch.compiler.is_compiling() else grids.to(memory_format=layout)


def cells_after(resolution: int, windows: Iterable[tuple[int, int]]) -> int:
    """The cells that are left of a cubic grid by unpadded windows, each a size and a stride."""
    side, needed, step = resolution, 1, 1
    for size, stride in windows:
        side, needed, step = (side - size) // stride + 1, needed + (size - 1) * step, step * stride
    if resolution < needed:
        raise InputError(f"Expected a 'resolution' of at least {needed}, got {resolution}.")
    return side**3

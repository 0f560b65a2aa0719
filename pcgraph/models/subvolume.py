"""The volumetric CNN with subvolume supervision (Qi et al., 2016)."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from pcgraph.models.base import Loss
from pcgraph.models.blocks import Blocks, exactly
from pcgraph.models.grids import GridClassifier, cells_after, channels_last

_WINDOWS = (6, 2), (5, 2), (3, 2)


class Subvolume(GridClassifier):
    """Three networks in a network, on `[clouds, 1 + features, x, y, z]` of 0 and 1.

    Each cell of the last grid sees a part of the shape, and is trained to classify it alone. At the
    published resolution there are eight, so that nine losses are summed. Only the head predicts.

    Args:
        num_classes: The number of logits.
        resolution: The cells along a side of the grid.
        widths: Those of the three stages.
        head: The classifier's hidden widths. They have no BatchNorm.
        act: The activation, by name or as a module.
        negative_slope: The slope of `"leaky_relu"`.
        dropout: In the head. The stages have 0.4 times as much.
        batch_norm: Whether the stages have it.
        features: The channels of the grid, less one.
    """

    def __init__(
        self,
        num_classes: int,
        resolution: int = 30,
        *,
        widths: Sequence[int] = (48, 160, 512),
        head: Sequence[int] = (2048, 2048),
        act: str | nn.Module = "relu",
        negative_slope: float = 0.2,
        dropout: float = 0.5,
        batch_norm: bool = True,
        features: int = 0,
    ) -> None:
        super().__init__(num_classes, features, (1 + features, *[resolution] * 3))
        blocks, channels = Blocks(act, negative_slope, batch_norm), 1 + features
        self.stages = nn.Sequential()
        for width, window in zip(exactly(3, widths), _WINDOWS, strict=True):
            stage = nn.Sequential(
                blocks.conv3d(channels, width, *window),
                blocks.conv3d(width, width, size=1),
                blocks.conv3d(width, width, size=1),
                nn.Dropout(0.4 * dropout),
            )
            self.stages.append(stage)
            channels = width
        cells = cells_after(resolution, _WINDOWS)
        self.side_heads = nn.ModuleList(nn.Linear(channels, num_classes) for _ in range(cells))
        dense = Blocks(act, negative_slope, batch_norm=False)
        self.head = dense.head([cells * channels, *head], num_classes, dropout)

    def encode_grids(self, grids: Tensor) -> Tensor:
        return self.stages(channels_last(grids)).flatten(1)

    def forward_with_loss(self, inputs: tuple[Any, ...], loss: Loss) -> tuple[Tensor, Tensor]:
        x = self.encode_grids(*inputs)
        logits, cells = self.head(x), x.unflatten(1, (-1, len(self.side_heads))).unbind(2)
        sides = (loss(head(cell)) for head, cell in zip(self.side_heads, cells, strict=True))
        return logits, sum(sides, loss(logits))

"""After 3D2SeqViews (Han et al., 2019), from the paper's description."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pcgraph.models.base import Batches, Loss
from pcgraph.models.blocks import Blocks
from pcgraph.models.grids import GridClassifier
from pcgraph.models.view_encoders import SmallEncoder, TimmEncoder

# Each step merges a view with the two that are this far from it: 13 views in the end.
_REACHES = 1, 2, 3


class SeqViews(GridClassifier):
    """A ring of views, weighed by attention and merged, so that the first does not matter.

    It takes `[clouds, views, 1 + features, height, width]`.

    Args:
        num_classes: The number of logits.
        views: Their number.
        resolution: The pixels along a side of each.
        encoder: The name of a timm model, in place of `widths` and `depths`. `pretrain` loads its
            weights.
        widths: Those of the small encoder's levels.
        depths: The residual convolutions of each of the first levels. Later ones have three.
        act: The activation, by name or as a module.
        negative_slope: The slope of `"leaky_relu"`.
        dropout: Before the logits.
        features: The channels of a view, less one.
    """

    def __init__(
        self,
        num_classes: int,
        views: int = 12,
        resolution: int = 128,
        *,
        encoder: str | None = None,
        widths: Sequence[int] = (16, 32, 64, 128),
        depths: Sequence[int] = (),
        act: str | nn.Module = "relu",
        negative_slope: float = 0.2,
        dropout: float = 0.3,
        features: int = 0,
    ) -> None:
        super().__init__(num_classes, features, (views, 1 + features, resolution, resolution))
        blocks = Blocks(act, negative_slope, batch_norm=True)
        self.encoder = (
            TimmEncoder(str(encoder), 1 + features, resolution)
            if encoder not in (None, "none")
            else SmallEncoder(blocks, 1 + features, resolution, widths, depths)
        )
        width = self.encoder.width
        self.merges = nn.ModuleList(blocks.layer(3 * width, width, bias=False) for _ in _REACHES)
        self.side_heads = nn.ModuleDict(
            {name: nn.Linear(width, num_classes) for name in ("single_view", "attention")}
        )
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, num_classes))
        self.single_view_weight = nn.Parameter(torch.zeros(()))

    def encode_grids(self, grids: Tensor) -> Tensor:
        return self._merged(self.encoder(grids))

    def _merged(self, x: Tensor) -> Tensor:
        """From `[clouds, views, width]`. Each class shares out its attention among the views."""
        attention = self.side_heads["attention"](x).softmax(1).mean(2, keepdim=True)
        x = x * attention * x.size(1)
        for merge, reach in zip(self.merges, _REACHES, strict=True):
            neighbours = torch.cat([x.roll(reach, 1), x, x.roll(-reach, 1)], 2)
            x = x + merge(neighbours.flatten(0, 1)).view_as(x)
        return x.amax(1)

    def forward_head(self, embedding: Tensor) -> Tensor:
        as_a_view = self.side_heads["single_view"](embedding)
        return self.head[-1](embedding) + self.single_view_weight * as_a_view

    def forward_with_loss(self, inputs: tuple[Any, ...], loss: Loss) -> tuple[Tensor, Tensor]:
        x = self.encoder(*inputs)
        logits = self.forward_head(self.head[:-1](self._merged(x)))
        singles = self.side_heads["single_view"](x).unbind(1)
        return logits, loss(logits) + torch.stack([loss(view) for view in singles]).mean()

    def pretrain(self, batches: Batches) -> None:
        self.encoder.load_pretrained()

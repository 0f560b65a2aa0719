"""What PointNet++ and RS-CNN have in common: all but the convolution and its sizes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pcgraph.models.base import Level, PointClassifier
from pcgraph.models.blocks import Blocks, aggregation, layer_widths, per_layer
from pcgraph.nn import Clouds, PointNetConv, RSConv, SetAbstraction, SharedMLP


class Ball(NamedTuple):
    """The published sizes of one level."""

    width: int
    stride: int
    radius: float
    k: int


class Hierarchy(PointClassifier):
    """Levels of ever fewer centres, whose last is widened, pooled and classified.

    Args:
        num_classes: The number of logits.
        k: The limit on a centre's neighbours. By default, each level's published number.
        layers: Levels (2). A third and later ones are like the second, with twice the radius each.
        widths: One width a level, in place of `layers`.
        strides: Each level keeps one point in this many.
        radii: The size of each level's balls. The published ones are for the unit sphere.
        embedding: The width that is pooled.
        head: The classifier's hidden widths.
        act: The activation, by name or as a module.
        negative_slope: The slope of `"leaky_relu"`.
        dropout: After each of the head's hidden layers.
        batch_norm: Whether hidden layers have it.
        pool: PyG aggregations over a cloud.
        features: The width of `x`.
        backend: The back end. By default, the best for the device.
    """

    published: tuple[Ball, Ball]
    default_layers = 2

    def __init__(
        self,
        num_classes: int,
        k: int | None = None,
        layers: int | None = None,
        *,
        widths: Sequence[int] | None = None,
        strides: Sequence[int] = (),
        radii: Sequence[float] = (),
        embedding: int = 1024,
        head: Sequence[int] = (512, 256),
        act: str | nn.Module = "relu",
        negative_slope: float = 0.2,
        dropout: float = 0.5,
        batch_norm: bool = True,
        pool: Any = "max",
        features: int = 0,
        backend: str | None = None,
    ) -> None:
        super().__init__(num_classes, features)
        blocks, (first, later) = Blocks(act, negative_slope, batch_norm), self.published
        widths = layer_widths(
            layers, widths, self.default_layers, lambda n: [first.width, *[later.width] * (n - 1)]
        )
        usual = [first] + [
            later._replace(radius=later.radius * 2**depth) for depth in range(len(widths) - 1)
        ]
        self.strides = per_layer("strides", strides, [level.stride for level in usual])
        radii = per_layer("radii", radii, [level.radius for level in usual])

        self.levels, channels = nn.ModuleList(), features
        for width, stride, radius, level in zip(widths, self.strides, radii, usual, strict=True):
            conv = self._conv(blocks, channels + 3, width, not self.levels, backend)
            self.levels.append(SetAbstraction(conv, stride, radius, k or level.k))
            channels = width

        reduce, pooled = aggregation(pool, embedding)
        widen = blocks.mlp([channels + 3, *self._before_embedding(embedding), embedding])
        self.pool = SharedMLP(widen, reduce, backend=backend)
        self.head = blocks.head([pooled, *head], num_classes, dropout)

    def _conv(
        self, blocks: Blocks, inputs: int, width: int, first: bool, backend: str | None
    ) -> PointNetConv | RSConv:
        """A level's convolution. `inputs` counts the three coordinates of the offset."""
        raise NotImplementedError

    def _before_embedding(self, embedding: int) -> list[int]:
        """The hidden widths of the network that is pooled."""
        return []

    def encode_levels(self, points: Tensor, clouds: Clouds) -> list[Level]:
        pos, x, levels = points[:, :3], points[:, 3:] if self.features else None, []
        for abstraction in self.levels:
            x, pos, clouds = abstraction(x, pos, clouds)
            assert x is not None
            levels.append(Level(x, pos, clouds))
        return [*levels, Level(torch.cat([levels[-1].x, pos], 1), pos, clouds)]

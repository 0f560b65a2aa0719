"""DGCNN (Wang et al., 2019)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pcgraph.models.base import Level, PointClassifier
from pcgraph.models.blocks import Blocks, aggregation, layer_widths, per_layer
from pcgraph.nn import Clouds, DynamicEdgeConv, SharedMLP, downsample


def _published_widths(layers: int) -> list[int]:
    return [min(512, max(64, 32 << depth)) for depth in range(layers)]


class DGCNN(PointClassifier):
    """EdgeConv layers, whose outputs are concatenated, widened, pooled and classified.

    Args:
        num_classes: The number of logits.
        k: Neighbours per point, itself included.
        layers: EdgeConv layers (4), of widths 64, 64, 128, 256 and then 512.
        widths: Each layer's width, in place of `layers`.
        depths: The number of linear maps on the edges of each of the first layers. Others have one.
        strides: Each of the first layers computes only one point in this many, chosen by farthest
            points, from neighbours among all.
        embedding: The width that is pooled.
        head: The classifier's hidden widths.
        act: The activation, by name or as a module.
        negative_slope: The slope of `"leaky_relu"`.
        dropout: After each of the head's hidden layers.
        batch_norm: Whether hidden layers have it.
        aggr: PyG aggregations over a point's neighbours.
        pool: PyG aggregations over a cloud.
        dynamic: Whether each layer finds neighbours in its own input, not once by position.
        edge_features: Whether a layer sees `[x_i, x_j - x_i]`, not the neighbour `x_j` alone.
        skip: Whether every layer's output is pooled, not only the last's.
        features: The width of `x`. The first graph is built from positions alone.
        backend: The back end. By default, the best for the device.
    """

    default_layers = 4

    def __init__(
        self,
        num_classes: int,
        k: int = 20,
        layers: int | None = None,
        *,
        widths: Sequence[int] | None = None,
        depths: Sequence[int] = (),
        strides: Sequence[int] = (),
        embedding: int = 1024,
        head: Sequence[int] = (512, 256),
        act: str | nn.Module = "leaky_relu",
        negative_slope: float = 0.2,
        dropout: float = 0.5,
        batch_norm: bool = True,
        aggr: Any = "max",
        pool: Any = ("max", "mean"),
        dynamic: bool = True,
        edge_features: bool = True,
        skip: bool = True,
        features: int = 0,
        backend: str | None = None,
    ) -> None:
        super().__init__(num_classes, features)
        self.dynamic, self.skip, self.backend = dynamic, skip, backend
        blocks = Blocks(act, negative_slope, batch_norm)
        widths = layer_widths(layers, widths, self.default_layers, _published_widths)
        self.strides = per_layer("strides", strides, [1] * len(widths))

        self.convs = nn.ModuleList()
        channels, joined = 3 + features, 0
        for width, depth in zip(
            widths, per_layer("depths", depths, [1] * len(widths)), strict=True
        ):
            edge_layer = blocks.layer(
                2 * channels if edge_features else channels, width, bias=False
            )
            edge_layer.extend(blocks.mlp([width] * depth, bias=False))
            reduce, channels = aggregation(aggr, width)
            columns = None if self.convs else slice(0, 3)
            self.convs.append(
                DynamicEdgeConv(
                    edge_layer,
                    k,
                    reduce,
                    columns=columns,
                    edge_features=edge_features,
                    backend=backend,
                )
            )
            joined = joined + channels if skip else channels

        reduce, pooled = aggregation(pool, embedding)
        self.pool = SharedMLP(blocks.layer(joined, embedding, bias=False), reduce, backend=backend)
        self.head = blocks.head([pooled, *head], num_classes, dropout, first_bias=False)

    def encode_levels(self, points: Tensor, clouds: Clouds) -> list[Level]:
        first: Any = self.convs[0]
        pos, graph, levels = points[:, :3], None, []
        outputs = [points]  # the input and each layer's output, at the points that are left
        for conv, stride in zip(self.convs, self.strides, strict=True):
            source, source_pos, of_source = outputs[-1], pos, clouds
            if stride > 1:
                kept, clouds = downsample(pos, stride, clouds, backend=self.backend)
                pos, outputs = pos[kept], [x.index_select(0, kept) for x in outputs]
            if not self.dynamic and (graph is None or stride > 1):
                graph = first.neighbors((source_pos, pos), (of_source, clouds))
            outputs.append(conv((source, outputs[-1]), (of_source, clouds), graph))
            levels.append(Level(outputs[-1], pos, clouds))
            graph = graph if stride == 1 else None
        pooled = torch.cat(outputs[1:], 1) if self.skip else outputs[-1]
        return [*levels, Level(pooled, pos, clouds)]

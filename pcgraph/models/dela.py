"""DeLA (Chen et al., 2023), for classes and for labels of points."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pcgraph.models.base import Level, PointClassifier
from pcgraph.models.blocks import Blocks, aggregation, norm_at, per_layer
from pcgraph.models.dela_stages import Backbone
from pcgraph.models.segmenter import PointSegmenter
from pcgraph.nn import Clouds, SharedMLP, knn_interpolate
from pcgraph.ops.torch_backend.rows import segment_max


def _with_height(points: Tensor, clouds: Clouds) -> Tensor:
    """The features, and the height above the cloud's lowest point at a tenth of offsets' scale."""
    height = points[:, 1:2] + segment_max(-points[:, 1:2], clouds.segments)[clouds.batch]
    return torch.cat([points[:, 3:], height / 10], 1)


class DeLA(PointClassifier):
    """Stages of ever fewer points, each with one graph. The last is widened, pooled and classified.

    Args:
        num_classes: The number of logits.
        k: Neighbours per point, itself included.
        widths: Each stage's width.
        depths: The propagations of each of the first stages. Later ones have four.
        strides: Each of the first stages keeps one point in this many (1, and then 4).
        code_width: The width of the position code.
        embedding: The width that is pooled.
        head: The classifier's hidden widths.
        act: The activation, by name or as a module.
        negative_slope: The slope of `"leaky_relu"`.
        dropout: Before the logits.
        drop_path: The chance that a cloud skips the last residual step. It rises from 0.
        side_loss: The first weight of a loss for telling neighbours' offsets from their features.
            `begin_epoch` lowers it, in the end to 0.003 times as much.
        pool: PyG aggregations over a cloud.
        features: The width of `x`.
        backend: The back end. By default, the best for the device.
    """

    def __init__(
        self,
        num_classes: int,
        k: int = 20,
        *,
        widths: Sequence[int] = (96, 192, 384),
        depths: Sequence[int] = (),
        strides: Sequence[int] = (),
        code_width: int = 48,
        embedding: int = 2048,
        head: Sequence[int] = (512, 256),
        act: str | nn.Module = "gelu",
        negative_slope: float = 0.2,
        dropout: float = 0.5,
        drop_path: float = 0.15,
        side_loss: float = 1 / 3,
        pool: str | Sequence[str] = "max",
        features: int = 0,
        backend: str | None = None,
    ) -> None:
        super().__init__(num_classes, features)
        blocks, inputs = Blocks(act, negative_slope, batch_norm=True), features + 1
        self.strides = per_layer("strides", strides, [1, *[4] * (len(widths) - 1)])
        self.backbone = Backbone(
            blocks,
            inputs,
            k,
            widths,
            depths,
            self.strides,
            code_width,
            drop_path,
            side_loss,
            backend,
        )
        reduce, pooled = aggregation(pool, embedding)
        self.norm = nn.BatchNorm1d(widths[-1])
        widen = nn.Sequential(nn.Linear(widths[-1], embedding), blocks.activation())
        self.pool = SharedMLP(widen, reduce, backend=backend)
        self.head = blocks.mlp([pooled, *head], bias=False)
        self.head.extend([nn.Dropout(dropout), nn.Linear([pooled, *head][-1], num_classes)])

    def begin_epoch(self, done: float) -> None:
        self.backbone.begin_epoch(done)

    def _levels(self, points: Tensor, clouds: Clouds) -> tuple[list[Level], Tensor]:
        levels, loss = self.backbone(_with_height(points, clouds), points[:, :3], clouds)
        return [*levels, levels[-1]._replace(x=self.norm(levels[-1].x))], loss

    def encode_levels(self, points: Tensor, clouds: Clouds) -> list[Level]:
        return self._levels(points, clouds)[0]

    def encode(self, points: Tensor, clouds: Clouds) -> tuple[Tensor, Tensor]:
        (*_, last), loss = self._levels(points, clouds)
        return self.pool(last.x, last.clouds), loss


class DeLASegmenter(PointSegmenter):
    """Each stage's features are brought to one width, copied to the nearest points and summed.

    The arguments are `DeLA`'s and `PointSegmenter`'s, but for these.

    Args:
        embedding: The width that is summed.
        grid: For scenes, the side of the cells that the input was thinned on. Stages are then
            coarser grids, and only offsets and `x` are seen.
    """

    def __init__(
        self,
        num_classes: int,
        k: int = 20,
        *,
        widths: Sequence[int] = (96, 192, 320, 512),
        depths: Sequence[int] = (),
        strides: Sequence[int] = (),
        code_width: int = 48,
        embedding: int = 320,
        act: str | nn.Module = "gelu",
        negative_slope: float = 0.2,
        drop_path: float = 0.15,
        side_loss: float = 1 / 3,
        features: int = 0,
        categories: int = 0,
        grid: float = 0,
        backend: str | None = None,
    ) -> None:
        super().__init__(num_classes, features, categories)
        blocks, inputs = Blocks(act, negative_slope, batch_norm=True), features + (not grid)
        strides = per_layer("strides", strides, [1, 4, *[3] * len(widths)][: len(widths)])
        self.strides, self.is_local, self.backend = [] if grid else strides, bool(grid), backend
        self.backbone = Backbone(
            blocks,
            inputs,
            k,
            widths,
            depths,
            strides,
            code_width,
            drop_path,
            side_loss,
            backend,
            grid,
        )
        self.narrows = nn.ModuleList(
            nn.Sequential(
                norm_at(width, (widths[0] / width) ** 0.5),
                SharedMLP(nn.Linear(width, embedding, bias=False), backend=backend),
            )
            for width in widths
        )
        self.of_category = nn.Linear(categories, embedding, bias=False) if categories else None
        last = SharedMLP(nn.Linear(embedding, num_classes), backend=backend)
        self.head = blocks.norm_and_activation(embedding).append(last)

    def begin_epoch(self, done: float) -> None:
        self.backbone.begin_epoch(done)

    def encode_points(self, points: Tensor, clouds: Clouds, code: Tensor) -> tuple[Tensor, Tensor]:
        pos, given = points[:, :3], points[:, 3:] if self.is_local else _with_height(points, clouds)
        levels, loss = self.backbone(given, pos, clouds)
        parts = (
            [] if self.of_category is None else [F.embedding(clouds.batch, self.of_category(code))]
        )
        for depth, (level, narrow) in enumerate(zip(levels, self.narrows, strict=True)):
            x = narrow(level.x)
            if depth or self.backbone.strides[0] > 1:
                x = knn_interpolate(
                    x, level.pos, pos, level.clouds, clouds, 1, backend=self.backend
                )
            parts.append(x)
        return sum(parts[1:], parts[0]), loss

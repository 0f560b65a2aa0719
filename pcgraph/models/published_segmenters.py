"""DGCNN, PointNet and PointNet++ for labelling points. Each holds its classifier as a backbone.

The arguments are those of the classifiers and of `PointSegmenter`.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from pcgraph.models.blocks import Blocks
from pcgraph.models.dgcnn import DGCNN
from pcgraph.models.pointnet import PointNet, aligned
from pcgraph.models.pointnet2 import PointNet2
from pcgraph.models.segmenter import PointSegmenter, WithContext, point_head
from pcgraph.nn import Clouds, DynamicEdgeConv, SharedMLP, knn_interpolate

# In a scene, this many cells stand for the radius of the unit sphere.
_CELLS_PER_UNIT = 25


class _EdgeTNet(nn.Module):
    """DGCNN's alignment of the positions, which starts as the identity."""

    def __init__(self, k: int, blocks: Blocks, backend: str | None) -> None:
        super().__init__()
        self.conv = DynamicEdgeConv(blocks.mlp([6, 64, 128], bias=False), k, backend=backend)
        self.pool = SharedMLP(blocks.layer(128, 1024, bias=False), "max", backend=backend)
        self.head = blocks.mlp([1024, 512, 256], bias=False).append(last := nn.Linear(256, 9))
        nn.init.zeros_(last.weight)
        nn.init.eye_(last.bias.view(3, 3))

    def forward(self, pos: Tensor, clouds: Clouds) -> Tensor:
        matrices = self.head(self.pool(self.conv(pos, clouds), clouds)).view(-1, 3, 3)
        return aligned(pos, matrices, clouds).to(pos.dtype)


class DGCNNSegmenter(PointSegmenter):
    """Every EdgeConv but the last has two layers. Each point then sees all of their outputs, and
    the cloud's pooled embedding. `columns` are the inputs that the first graph is built from."""

    def __init__(
        self,
        num_classes: int,
        k: int = 40,
        *,
        widths: Sequence[int] = (64, 64, 64),
        embedding: int = 1024,
        head: Sequence[int] = (256, 256, 128),
        act: str | nn.Module = "leaky_relu",
        negative_slope: float = 0.2,
        dropout: float = 0.5,
        batch_norm: bool = True,
        tnets: bool = True,
        dynamic: bool = True,
        columns: slice | None = None,
        features: int = 0,
        categories: int = 0,
        backend: str | None = None,
    ) -> None:
        super().__init__(num_classes, features, categories)
        blocks, head = Blocks(act, negative_slope, batch_norm), head or widths[-1:]
        self.tnet = _EdgeTNet(k, blocks, backend) if tnets else None
        self.backbone = DGCNN(
            1,
            k,
            widths=widths,
            depths=[2] * (len(widths) - 1),
            embedding=embedding,
            pool="max",
            dynamic=dynamic,
            features=features,
            backend=backend,
            **vars(blocks),
        )
        del self.backbone.head
        if columns is not None:
            self.backbone.convs[0].columns = columns  # type: ignore[assignment]
        self.category = blocks.layer(categories, 64, bias=False) if categories else None
        context = embedding + 64 * bool(categories)
        self.join = WithContext(blocks, context, sum(widths), head[0], backend)
        # As published: after the first two of three hidden layers, or the second of two.
        dropped = range(2) if len(head) > 2 else [len(head) - 1]
        rates = [dropout * (depth in dropped) for depth in range(len(head))]
        self.head = point_head(blocks, head, num_classes, rates, backend, bias=False)

    def encode_points(self, points: Tensor, clouds: Clouds, code: Tensor) -> tuple[Tensor, Tensor]:
        if self.tnet is not None:
            points = torch.cat([self.tnet(points[:, :3], clouds), points[:, 3:]], 1)
        x = self.backbone.encode_levels(points, clouds)[-1].x
        context = self.backbone.pool(x, clouds)
        if self.category is not None:
            context = torch.cat([context, self.category(code)], 1)
        return self.join(context, x, clouds), points.new_zeros(())


def dgcnn_for_s3dis(
    num_classes: int, k: int = 20, features: int = 6, backend: str | None = None
) -> DGCNNSegmenter:
    """The authors' network for rooms. Its first graph is by the last three inputs, `place`."""
    columns = slice(features, features + 3)
    return DGCNNSegmenter(
        num_classes,
        k,
        head=(512, 256),
        tnets=False,
        columns=columns,
        features=features,
        backend=backend,
    )


class PointNetSegmenter(PointSegmenter):
    """Each layer's features, from the aligned ones on, are joined to the pooled embedding."""

    def __init__(
        self,
        num_classes: int,
        *,
        widths: Sequence[int] = (64, 64, 64, 128),
        embedding: int = 1024,
        head: Sequence[int] = (256, 256, 128),
        act: str | nn.Module = "relu",
        negative_slope: float = 0.2,
        dropout: float = 0.2,
        batch_norm: bool = True,
        tnets: bool = True,
        features: int = 0,
        categories: int = 0,
        backend: str | None = None,
    ) -> None:
        super().__init__(num_classes, features, categories)
        blocks, head = Blocks(act, negative_slope, batch_norm), head or widths[-1:]
        self.backbone = PointNet(
            1,
            widths=widths,
            embedding=embedding,
            tnets=tnets,
            features=features,
            backend=backend,
            **vars(blocks),
        )
        *layers, widen = self.backbone.pool.nn
        del self.backbone.head, self.backbone.pool
        self.layers = nn.ModuleList(SharedMLP(layer, backend=backend) for layer in layers)
        self.pool = SharedMLP(widen, "max", backend=backend)
        each_layer = sum([*widths[:2][-1:], *widths[2:]])
        self.join = WithContext(blocks, embedding + categories, each_layer, head[0], backend)
        rates = [*[dropout] * (len(head) - 1), 0]
        self.head = point_head(blocks, head, num_classes, rates, backend)

    def encode_points(self, points: Tensor, clouds: Clouds, code: Tensor) -> tuple[Tensor, Tensor]:
        x, penalty = self.backbone.aligned_features(points, clouds)
        outputs = [x]
        for layer in self.layers:
            outputs.append(layer(outputs[-1]))
        pooled = self.pool(outputs[-1], clouds)
        return self.join(torch.cat([pooled, code], 1), torch.cat(outputs, 1), clouds), penalty


class PointNet2Segmenter(PointSegmenter):
    """Goes back up level by level, by interpolation from the three nearest coarser points.

    With a `grid`, the default radii are 5, 10, 20... of its cells.
    """

    def __init__(
        self,
        num_classes: int,
        k: int | None = None,
        *,
        widths: Sequence[int] = (128, 256),
        strides: Sequence[int] = (4, 4),
        radii: Sequence[float] = (),
        embedding: int = 1024,
        head: Sequence[int] = (128,),
        act: str | nn.Module = "relu",
        negative_slope: float = 0.2,
        dropout: float = 0.5,
        batch_norm: bool = True,
        features: int = 0,
        categories: int = 0,
        grid: float = 0,
        backend: str | None = None,
    ) -> None:
        super().__init__(num_classes, features, categories)
        blocks, self.backend = Blocks(act, negative_slope, batch_norm), backend
        if grid and not radii:
            radii = [0.2 * _CELLS_PER_UNIT * grid * 2**depth for depth in range(len(widths))]
        self.backbone = PointNet2(
            1,
            k,
            widths=widths,
            strides=strides[: len(widths)],
            radii=radii,
            embedding=embedding,
            features=features,
            backend=backend,
            **vars(blocks),
        )
        del self.backbone.head
        self.strides, first, last = self.backbone.strides, widths[0], widths[-1]
        self.join = WithContext(blocks, embedding, last, last, backend)
        networks = [blocks.mlp([last, last])]
        networks += [
            blocks.mlp([coarse + fine, coarse, fine]) for coarse, fine in pairwise(widths[::-1])
        ]
        networks += [blocks.mlp([first + 3 + features + categories, first, first, first, *head])]
        self.ups = nn.ModuleList(SharedMLP(network, backend=backend) for network in networks)
        self.head = point_head(blocks, [first, *head][-1:], num_classes, [dropout], backend)

    def encode_points(self, points: Tensor, clouds: Clouds, code: Tensor) -> tuple[Tensor, Tensor]:
        *levels, pooled = self.backbone.encode_levels(points, clouds)
        top, pos, of_pos = levels.pop()
        x = self.ups[0](self.join(self.backbone.pool(pooled.x, of_pos), top, of_pos))
        given = torch.cat([points, code[clouds.batch]], 1), points[:, :3], clouds
        for up, (skip, finer, of_finer) in zip(self.ups[1:], [*levels[::-1], given], strict=True):
            x = knn_interpolate(x, pos, finer, of_pos, of_finer, backend=self.backend)
            x, pos, of_pos = up(torch.cat([x, skip], 1)), finer, of_finer
        return x, points.new_zeros(())

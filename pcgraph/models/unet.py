"""A light U-Net for labelling points, in the manner of PointNeXt (Qian et al., 2022)."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from pcgraph.models.blocks import Blocks, norm_at, per_layer
from pcgraph.models.segmenter import PointSegmenter, WithContext, point_head
from pcgraph.nn import Clouds, PointNetConv, SharedMLP, downsample, grid_sample, knn_interpolate
from pcgraph.ops.graph import Graph
from pcgraph.ops.search import nearest

# Each level's points are this much farther apart. On a surface that leaves about a quarter.
_GROWTH, _STRIDE = 2.2, 4
# About the gap between 1,024 points on a shape in the unit sphere.
_OBJECT_SPACING = 0.05


def _conv(blocks: Blocks, inputs: int, outputs: int, backend: str | None) -> PointNetConv:
    """With one layer on the edges, it stores none."""
    network = blocks.layer(3 + inputs, outputs, bias=False)
    return PointNetConv(network, add_self_loops=False, backend=backend)


class _Residual(nn.Module):
    """A convolution, and then two layers on the points."""

    def __init__(self, blocks: Blocks, width: int, backend: str | None) -> None:
        super().__init__()
        self.conv = _conv(blocks, width, width, backend)
        network = blocks.mlp([width, 2 * width], bias=False).append(
            nn.Linear(2 * width, width, bias=False)
        )
        if blocks.batch_norm:
            network.append(norm_at(width, 0.3))
        self.mlp = SharedMLP(network, backend=backend)

    def forward(self, x: Tensor, pos: Tensor, graph: Graph) -> Tensor:
        return x + self.mlp(self.conv(x, pos, graph))


class UNet(PointSegmenter):
    """Levels of ever fewer points, each with one graph, and the way back up with skips.

    Args:
        num_classes: The number of logits.
        k: Neighbours per point.
        widths: Each level's width.
        depths: Each of the first levels' number of residual blocks. Later levels have one.
        head: The hidden widths before the logits.
        act: The activation, by name or as a module.
        negative_slope: The slope of `"leaky_relu"`.
        dropout: Before the logits.
        batch_norm: Whether hidden layers have it.
        features: The width of `x`.
        categories: As in `PointSegmenter`.
        grid: For scenes, the side of the cells that the input was thinned on. Levels are then
            coarser grids, and only offsets are seen. At 0, for objects, levels are farthest
            points, and positions and the whole shape are seen too.
        backend: The back end. By default, the best for the device.
    """

    def __init__(
        self,
        num_classes: int,
        k: int = 12,
        *,
        widths: Sequence[int] = (32, 64, 96, 128),
        depths: Sequence[int] = (),
        head: Sequence[int] = (),
        act: str | nn.Module = "relu",
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        batch_norm: bool = True,
        features: int = 0,
        categories: int = 0,
        grid: float = 0,
        backend: str | None = None,
    ) -> None:
        super().__init__(num_classes, features, categories)
        self.k, self.grid, self.backend, self.is_local = k, grid, backend, bool(grid)
        self.strides = [] if grid else [_STRIDE] * (len(widths) - 1)
        blocks, first, last = Blocks(act, negative_slope, batch_norm), widths[0], widths[-1]

        def shared(*widths: int) -> SharedMLP:
            return SharedMLP(blocks.mlp(widths, bias=False), backend=backend)

        inputs = features + 3 * (not grid)
        self.stem = _conv(blocks, inputs, first, backend)
        self.own = SharedMLP(nn.Linear(inputs, first), backend=backend) if inputs else None
        self.downs = nn.ModuleList(_conv(blocks, a, b, backend) for a, b in pairwise(widths))
        self.levels = nn.ModuleList(
            nn.ModuleList(_Residual(blocks, width, backend) for _ in range(depth))
            for width, depth in zip(
                widths, per_layer("depths", depths, [1] * len(widths)), strict=True
            )
        )
        self.pool = None if grid else SharedMLP(blocks.layer(last, last), "max", backend=backend)
        self.join = None if grid else WithContext(blocks, last + categories, last, last, backend)
        self.narrows = nn.ModuleList(shared(coarse, fine) for fine, coarse in pairwise(widths))
        self.ups = nn.ModuleList(shared(2 * width, width) for width in widths[:-1])
        self.head = point_head(
            blocks, [first, *head], num_classes, [*[0] * len(head), dropout], backend
        )

    def encode_points(self, points: Tensor, clouds: Clouds, code: Tensor) -> tuple[Tensor, Tensor]:
        # In units of the level's spacing, so that offsets are near 1 at any scale.
        pos = points[:, :3] / (self.grid or _OBJECT_SPACING)
        given = points[:, 3:] if self.grid else points
        graph = nearest(pos, clouds, self.k, backend=self.backend)
        x = self.stem(None if self.own is None else given, pos, graph)
        x = x if self.own is None else x + self.own(given)

        skips = []
        for level, down in zip(self.levels, [*self.downs, None], strict=True):
            for block in level:  # type: ignore[attr-defined]
                x = block(x, pos, graph)
            if down is None:
                break
            kept, fewer, cells = self._thinned(pos, clouds)
            skips.append((x, pos, clouds, cells))
            x = down(x, (pos, pos[kept]), graph.into(kept))
            pos, clouds = pos[kept] / _GROWTH, fewer
            graph = nearest(pos, clouds, self.k, backend=self.backend)

        if self.pool is not None and self.join is not None:
            x = x + self.join(torch.cat([self.pool(x, clouds), code], 1), x, clouds)
        for depth in reversed(range(len(skips))):
            (skip, finer, of_finer, cells), x = skips.pop(), self.narrows[depth](x)
            if cells is None:
                x = knn_interpolate(x, pos * _GROWTH, finer, clouds, of_finer, backend=self.backend)
            else:
                x = x.index_select(0, cells)
            x, pos, clouds = self.ups[depth](torch.cat([skip, x], 1)), finer, of_finer
        return x, points.new_zeros(())

    def _thinned(self, pos: Tensor, clouds: Clouds) -> tuple[Tensor, Clouds, Tensor | None]:
        if self.grid:
            return grid_sample(pos, _GROWTH, clouds, backend=self.backend)
        return *downsample(pos, _STRIDE, clouds, backend=self.backend), None

"""Edge-conditioned convolutions (Simonovsky and Komodakis, 2017)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch_geometric.utils import scatter

from pcgraph.models.base import Level, PointClassifier
from pcgraph.models.blocks import Blocks, per_layer
from pcgraph.nn import Clouds, NNConv, nearest, radius, voxel_grid
from pcgraph.ops.torch_backend.rows import segment_max
from pcgraph.transforms.voxels import OFF_THE_WALLS, fitted_to_box

# Each level's voxels, in those of the first.
_VOXELS = 1.0, 2.5, 7.5


def _global_max(x: Tensor, clouds: Clouds) -> Tensor:
    return segment_max(x, clouds.segments)


class ECC(PointClassifier):
    """Three levels of voxels' centroids. A small network makes each edge's matrix from its offset.

    Args:
        num_classes: The number of logits.
        resolution: The first level's voxels along a cloud's longest side.
        widths: Those of the convolutions. The first two levels have two each.
        reach: The radius of each of the first levels' balls, in its own voxels (2, 3, 3).
        filter_widths: The hidden widths of the networks that make the matrices.
        head: The classifier's hidden widths.
        act: The activation, by name or as a module.
        negative_slope: The slope of `"leaky_relu"`.
        dropout: After each of the head's hidden layers.
        batch_norm: Whether the convolutions and the head have it.
        features: The width of `x`.
        backend: The back end. By default, the best for the device.
    """

    def __init__(
        self,
        num_classes: int,
        resolution: int = 32,
        *,
        widths: Sequence[int] = (24, 48, 48, 48, 96),
        reach: Sequence[float] = (),
        filter_widths: Sequence[int] = (16, 32),
        head: Sequence[int] = (64,),
        act: str | nn.Module = "relu",
        negative_slope: float = 0.2,
        dropout: float = 0.2,
        batch_norm: bool = True,
        features: int = 0,
        backend: str | None = None,
    ) -> None:
        super().__init__(num_classes, features)
        self.resolution, self.backend = resolution, backend
        self.reach = per_layer("reach", reach, [2.0, 3.0, 3.0])
        blocks, channels = Blocks(act, negative_slope, batch_norm), 1 + features
        self.convs, self.finishes = nn.ModuleList(), nn.ModuleList()
        for width in widths:
            filters = Blocks(act, negative_slope, batch_norm=False).mlp([6, *filter_widths])
            filters.append(nn.Linear(filter_widths[-1], channels * width, bias=False))
            self.convs.append(
                NNConv(channels, width, filters, "mean", False, False, backend=backend)
            )
            for linear in (part for part in filters.modules() if isinstance(part, nn.Linear)):
                # He's scale. With torch's own, a matrix hardly depends on its edge at first.
                nn.init.normal_(linear.weight, std=(2 / linear.in_features) ** 0.5)
            self.finishes.append(blocks.norm_and_activation(width))
            channels = width
        self.pool = _global_max
        self.head = blocks.head([channels, *head], num_classes, dropout)

    def encode_levels(self, points: Tensor, clouds: Clouds) -> list[Level]:
        pos, _ = fitted_to_box(points[:, :3], clouds, self.resolution)
        # Each point's place in the cloud's own coordinates rides along, for the levels.
        places = torch.cat([pos, points[:, :3]], 1)
        x, levels = torch.cat([torch.ones_like(pos[:, :1]), points[:, 3:]], 1), []
        for depth, (conv, finish) in enumerate(zip(self.convs, self.finishes, strict=True)):
            if depth in (0, 2, 4):
                x, places, clouds = self._coarsened(x, places, clouds, depth // 2)
                edges = self._edges(places[:, :3] / _VOXELS[depth // 2], clouds, depth // 2)
            x = finish(conv(x, *edges))
            levels.append(Level(x, places[:, 3:], clouds))
        return [*levels, levels[-1]]

    def _coarsened(
        self, x: Tensor, places: Tensor, clouds: Clouds, level: int
    ) -> tuple[Tensor, Tensor, Clouds]:
        """The centroids of the level's voxels, each with the maximum of its nearest points."""
        pos, corner = places[:, :3], self.resolution / 2 + OFF_THE_WALLS
        voxels = voxel_grid(pos, _VOXELS[level], clouds.batch, -corner, corner + 1)
        occupied, cells = voxels.unique(return_inverse=True)
        count = occupied.size(0)
        torch._check(count >= 1)
        torch._check(count < 1 << 31)  # or the tracer's bound on the edges overflows in ONNX
        centroids = scatter(places, cells, 0, count, "mean")
        coarse = Clouds.of(centroids, occupied.scatter(0, cells, clouds.batch), clouds.count)
        if level == 0:
            return scatter(x, cells, 0, count, "mean"), centroids, coarse
        closest = nearest(pos, centroids[:, :3], clouds, coarse, backend=self.backend)
        return scatter(x, closest, 0, count, "max"), centroids, coarse

    def _edges(self, pos: Tensor, clouds: Clouds, level: int) -> tuple[Tensor, Tensor]:
        """`[2, edges]`, and each edge's offset, length, azimuth and polar angle."""
        reach = self.reach[level]
        # A voxel has one centroid, so no ball holds more. A lower limit would keep only one side.
        limit = math.ceil(4 / 3 * math.pi * (reach + 3**0.5) ** 3)
        edge_index = radius(pos, pos, reach, clouds, clouds, limit, backend=self.backend).flip(0)
        offsets = pos.index_select(0, edge_index[0]) - pos.index_select(0, edge_index[1])
        (x, y, z), length = offsets.unbind(1), offsets.norm(dim=1)
        # Offsets along an axis are common, and their angles must not hang on the rounding.
        azimuth, polar = torch.atan2(z + 1e-4, x + 1e-4), (y / (length + 1e-3)).acos()
        return edge_index, torch.stack([x, y, z, length, azimuth, polar], 1)

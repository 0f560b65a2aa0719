"""PointNet++ and RS-CNN in stock PyG. They load pcgraph's `state_dict`.

`graphs` is a module with `fps` and `radius`, such as torch-cluster.
"""

from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch_geometric.typing import OptTensor

from pcgraph_bench.peers import holding, layer, relu_head, relu_layers


class _Level(nn.Module):
    def __init__(self, conv: nn.Module, ratio: float, radius: float) -> None:
        super().__init__()
        self.conv, self.ratio, self.radius = conv, ratio, radius


class _Hierarchy(nn.Module):
    def __init__(
        self, levels: list[_Level], widen: nn.Module, classes: int, k: int, graphs: Any
    ) -> None:
        super().__init__()
        self.levels: Any = nn.ModuleList(levels)
        self.pool, self.head = holding(widen), relu_head(classes, 0.5)
        self.k, self.graphs = k, graphs

    def forward(self, clouds: Tensor) -> Tensor:
        """From `[clouds, points, 3]`."""
        x: Any = None
        pos = clouds.flatten(0, 1)
        batch = torch.arange(len(pos), device=pos.device) // clouds.size(1)
        for level in self.levels:
            kept = self.graphs.fps(pos, batch, level.ratio, False)
            edges = self.graphs.radius(pos, pos[kept], level.radius, batch, batch[kept], self.k)
            x = level.conv((x, None), (pos, pos[kept]), edges.flip(0))
            pos, batch = pos[kept], batch[kept]
        wide = self.pool["nn"](torch.cat([x, pos], 1))
        return self.head(pyg.global_max_pool(wide, batch, len(clouds)))


def pyg_pointnet2(classes: int, k: int, graphs: Any) -> nn.Module:
    first, second = (
        pyg.PointNetConv(relu_layers(*widths), add_self_loops=False)
        for widths in ((3, 64, 64, 128), (131, 128, 128, 256))
    )
    levels = [_Level(first, 0.5, 0.2), _Level(second, 0.25, 0.4)]
    return _Hierarchy(levels, relu_layers(259, 256, 512, 1024), classes, k, graphs)


class _RSConv(pyg.MessagePassing):
    def __init__(self, hidden: int, channels: int, width: int, raised: bool) -> None:
        super().__init__(aggr="max")
        self.relation_nn = holding(
            nn.Sequential(layer(10, hidden, True, 0), nn.Linear(hidden, channels))
        )
        self.global_nn = holding(layer(channels, width, True, 0))
        self.feature_nn = holding(layer(3, channels, True, 0) if raised else nn.Identity())
        self.local_nn = nn.Sequential(nn.BatchNorm1d(channels), nn.ReLU(inplace=True))

    def forward(self, x: Any, pos: Any, edge_index: Tensor) -> Tensor:
        return self.global_nn["nn"](self.propagate(edge_index, x=x, pos=pos))

    def message(self, x_j: OptTensor, pos_i: Tensor, pos_j: Tensor) -> Tensor:
        offset = pos_j - pos_i
        relation = torch.cat([offset.norm(dim=1, keepdim=True), pos_i, pos_j, offset], 1)
        features = self.feature_nn["nn"](offset if x_j is None else torch.cat([offset, x_j], 1))
        return self.local_nn(self.relation_nn["nn"](relation) * features)


def pyg_rscnn(classes: int, k: int, graphs: Any) -> nn.Module:
    levels = [
        _Level(_RSConv(64, 16, 128, raised=True), 0.5, 0.23),
        _Level(_RSConv(128, 131, 512, raised=False), 0.25, 0.32),
    ]
    return _Hierarchy(levels, relu_layers(515, 1024), classes, k, graphs)

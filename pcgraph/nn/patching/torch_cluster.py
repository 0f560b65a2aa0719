"""Stands in for torch-cluster, which PyG 2.7 and many scripts import."""

import torch
from torch import Tensor

from pcgraph.nn.clustering import graclus, nearest, voxel_grid
from pcgraph.nn.graphs import fps, knn, knn_graph, radius, radius_graph

__all__ = [
    "fps",
    "graclus_cluster",
    "grid_cluster",
    "knn",
    "knn_graph",
    "nearest",
    "radius",
    "radius_graph",
]


def grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    return voxel_grid(pos, size, None, start, end)


def graclus_cluster(
    row: Tensor, col: Tensor, weight: Tensor | None = None, num_nodes: int | None = None
) -> Tensor:
    return graclus(torch.stack([row, col]), weight, num_nodes)

"""Layers and graph builders for any PyG project."""

from pcgraph.nn.edge_conv import DynamicEdgeConv, EdgeConv
from pcgraph.nn.graphs import fps, knn, knn_graph, radius, radius_graph
from pcgraph.nn.shared_mlp import SharedMLP
from pcgraph.nn.swap import accelerate
from pcgraph.ops.clouds import Clouds

__all__ = [
    "Clouds",
    "DynamicEdgeConv",
    "EdgeConv",
    "SharedMLP",
    "accelerate",
    "fps",
    "knn",
    "knn_graph",
    "radius",
    "radius_graph",
]

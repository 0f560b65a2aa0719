"""Layers and graph builders for any PyG project."""

from pcgraph.nn.edge_conv import DynamicEdgeConv, EdgeConv
from pcgraph.nn.graphs import downsample, fps, knn, knn_graph, radius, radius_graph
from pcgraph.nn.point_conv import PointNetConv
from pcgraph.nn.rs_conv import RSConv
from pcgraph.nn.set_abstraction import SetAbstraction
from pcgraph.nn.shared_mlp import SharedMLP
from pcgraph.nn.swap import accelerate
from pcgraph.ops.clouds import Clouds

__all__ = [
    "Clouds",
    "DynamicEdgeConv",
    "EdgeConv",
    "PointNetConv",
    "RSConv",
    "SetAbstraction",
    "SharedMLP",
    "accelerate",
    "downsample",
    "fps",
    "knn",
    "knn_graph",
    "radius",
    "radius_graph",
]

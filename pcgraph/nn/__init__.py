"""Layers and graph builders for any PyG project."""

from pcgraph.nn.clustering import graclus, nearest, voxel_grid
from pcgraph.nn.edge_conv import DynamicEdgeConv, EdgeConv
from pcgraph.nn.graphs import downsample, fps, knn, knn_graph, radius, radius_graph
from pcgraph.nn.gravnet_conv import GravNetConv
from pcgraph.nn.interpolate import knn_interpolate
from pcgraph.nn.nn_conv import NNConv
from pcgraph.nn.patching.layers import accelerate
from pcgraph.nn.point_conv import PointNetConv
from pcgraph.nn.rs_conv import RSConv
from pcgraph.nn.set_abstraction import SetAbstraction
from pcgraph.nn.shared_mlp import SharedMLP
from pcgraph.ops.clouds import Clouds
from pcgraph.ops.grid import grid_sample

__all__ = [
    "Clouds",
    "DynamicEdgeConv",
    "EdgeConv",
    "GravNetConv",
    "NNConv",
    "PointNetConv",
    "RSConv",
    "SetAbstraction",
    "SharedMLP",
    "accelerate",
    "downsample",
    "fps",
    "graclus",
    "grid_sample",
    "knn",
    "knn_graph",
    "knn_interpolate",
    "nearest",
    "radius",
    "radius_graph",
    "voxel_grid",
]

"""Sampling, normalising, augmenting and corrupting clouds."""

from pcgraph.transforms.knn_graph import KNNGraph
from pcgraph.transforms.preparation import Preparation

__all__ = ["KNNGraph", "Preparation"]

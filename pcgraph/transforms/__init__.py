"""Preparing, augmenting and corrupting clouds."""

from pcgraph.transforms.batch import CloudBatch, Field
from pcgraph.transforms.knn_graph import KNNGraph
from pcgraph.transforms.preparation import Preparation

__all__ = ["CloudBatch", "Field", "KNNGraph", "Preparation"]

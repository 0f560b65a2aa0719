"""Point-cloud classifiers, made only of the public layers."""

from collections.abc import Callable

from pcgraph.models.base import PointClassifier
from pcgraph.models.dgcnn import DGCNN
from pcgraph.models.pointnet import PointNet

MODELS: dict[str, Callable[..., PointClassifier]] = {"dgcnn": DGCNN, "pointnet": PointNet}

__all__ = ["DGCNN", "MODELS", "PointClassifier", "PointNet"]

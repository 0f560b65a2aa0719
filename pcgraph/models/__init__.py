"""Point-cloud classifiers, made only of the public layers."""

from pcgraph.models.base import PointClassifier
from pcgraph.models.dgcnn import DGCNN
from pcgraph.models.pointnet import PointNet

MODELS: dict[str, type[PointClassifier]] = {"dgcnn": DGCNN, "pointnet": PointNet}

__all__ = ["DGCNN", "MODELS", "PointClassifier", "PointNet"]

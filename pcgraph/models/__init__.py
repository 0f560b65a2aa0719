"""Point-cloud classifiers, made only of the public layers."""

from pcgraph.config.plugins import register_model as register
from pcgraph.models.base import Level, PointClassifier
from pcgraph.models.dgcnn import DGCNN
from pcgraph.models.pointnet import PointNet
from pcgraph.models.pointnet2 import PointNet2
from pcgraph.models.rscnn import RSCNN

__all__ = ["DGCNN", "RSCNN", "Level", "PointClassifier", "PointNet", "PointNet2", "register"]

"""Point-cloud classifiers and segmenters, made only of the public layers."""

from pcgraph.config.plugins import register_model as register
from pcgraph.models.base import Level, PointClassifier
from pcgraph.models.dgcnn import DGCNN
from pcgraph.models.pointnet import PointNet
from pcgraph.models.pointnet2 import PointNet2
from pcgraph.models.published_segmenters import (
    DGCNNSegmenter,
    PointNet2Segmenter,
    PointNetSegmenter,
)
from pcgraph.models.rscnn import RSCNN
from pcgraph.models.segmenter import PointSegmenter
from pcgraph.models.unet import UNet

__all__ = [
    "DGCNN",
    "RSCNN",
    "DGCNNSegmenter",
    "Level",
    "PointClassifier",
    "PointNet",
    "PointNet2",
    "PointNet2Segmenter",
    "PointNetSegmenter",
    "PointSegmenter",
    "UNet",
    "register",
]

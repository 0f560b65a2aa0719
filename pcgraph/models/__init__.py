"""Point-cloud classifiers and segmenters."""

from pcgraph.config.plugins import register_model as register
from pcgraph.models.base import Level, PointClassifier
from pcgraph.models.dela import DeLA, DeLASegmenter
from pcgraph.models.dgcnn import DGCNN
from pcgraph.models.ecc import ECC
from pcgraph.models.mlvcnn import MLVCNN
from pcgraph.models.pointnet import PointNet
from pcgraph.models.pointnet2 import PointNet2
from pcgraph.models.published_segmenters import (
    DGCNNSegmenter,
    PointNet2Segmenter,
    PointNetSegmenter,
)
from pcgraph.models.rscnn import RSCNN
from pcgraph.models.segmenter import PointSegmenter
from pcgraph.models.seqviews import SeqViews
from pcgraph.models.shapenets import ShapeNets
from pcgraph.models.subvolume import Subvolume
from pcgraph.models.unet import UNet
from pcgraph.models.voxnet import VoxNet

__all__ = [
    "DGCNN",
    "ECC",
    "MLVCNN",
    "RSCNN",
    "DGCNNSegmenter",
    "DeLA",
    "DeLASegmenter",
    "Level",
    "PointClassifier",
    "PointNet",
    "PointNet2",
    "PointNet2Segmenter",
    "PointNetSegmenter",
    "PointSegmenter",
    "SeqViews",
    "ShapeNets",
    "Subvolume",
    "UNet",
    "VoxNet",
    "register",
]

"""A user's file of registrations, for `--plugin`."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import nn

import pcgraph
from pcgraph.models import PointClassifier


def as_grid(batch, resolution: int = 4):
    cells = ((batch.pos + 1) / 2 * resolution).long().clamp(0, resolution - 1)
    grid = batch.pos.new_zeros(batch.clouds.count, 1, *[resolution] * 3)
    grid[batch.clouds.batch, 0, cells[:, 0], cells[:, 1], cells[:, 2]] = 1
    return (grid,)


class Voxels(PointClassifier):
    def __init__(self, num_classes, channels=4, ending: Literal["max", "mean"] = "max", flip=False):
        super().__init__(num_classes)
        self.ending, self.flip = ending, flip
        self.conv = nn.Sequential(nn.Conv3d(1, channels, 2), nn.BatchNorm3d(channels), nn.Tanh())
        self.image, self.sequence = nn.BatchNorm2d(channels), nn.BatchNorm1d(channels)
        self.head = nn.Linear(channels, num_classes)

    def forward(self, grid):
        x = self.sequence(self.image(self.conv(grid).mean(4)).tanh().mean(3))
        return self.head(x.amax(2) if self.ending == "max" else x.mean(2))


def focal(logits, y, gamma: float = 2.0):
    loss = F.cross_entropy(logits, y, reduction="none")
    return (1 - torch.exp(-loss)) ** gamma * loss


def thin_out(batch, kept_share=0.5):
    return batch.keep(batch.uniform(0, 1, per="point") < kept_share)


pcgraph.register_model("voxels", Voxels, input=as_grid)
pcgraph.register_loss("focal", focal)
pcgraph.register_augmentation("thin_out", thin_out)

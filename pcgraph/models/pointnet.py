"""PointNet (Qi et al., 2017)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pcgraph.models.base import Level, PointClassifier
from pcgraph.models.blocks import Blocks, aggregation, layer_widths
from pcgraph.nn import Clouds, SharedMLP

# The paper's 0.001, which it applies to half the sum over a batch of 32.
_PENALTY_WEIGHT = 0.016


class TNet(nn.Module):
    """Predicts a square matrix for each cloud, starting from the identity."""

    def __init__(self, channels: int, blocks: Blocks, backend: str | None) -> None:
        super().__init__()
        self.pool = SharedMLP(blocks.mlp([channels, 64, 128, 1024]), "max", backend=backend)
        self.head = blocks.head([1024, 512, 256], channels * channels, dropout=0.0)
        for parameter in self.head[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor, clouds: Clouds) -> tuple[Tensor, Tensor]:
        """`x` times its cloud's matrix, and the `[clouds, channels, channels]` matrices."""
        channels = x.size(1)
        offsets = self.head(self.pool(x, clouds)).view(-1, channels, channels)
        matrices = offsets + torch.eye(channels, device=x.device, dtype=offsets.dtype)
        return aligned(x, matrices, clouds), matrices


def aligned(x: Tensor, matrices: Tensor, clouds: Clouds) -> Tensor:
    """Each row of `x` times its cloud's matrix, of `[clouds, channels, channels]`."""
    channels = x.size(1)
    if clouds.equal:
        return (x.reshape(clouds.count, -1, channels) @ matrices).flatten(0, 1)
    rows = torch.arange(x.size(0), device=x.device) - clouds.ptr[clouds.batch]
    rows = rows + clouds.batch * clouds.largest
    padded = x.new_zeros(clouds.count * clouds.largest, channels).index_copy(0, rows, x)
    product = padded.view(clouds.count, clouds.largest, channels) @ matrices
    return product.flatten(0, 1).index_select(0, rows)


class PointNet(PointClassifier):
    """A shared MLP on each point, pooled and classified, with two learnt alignments.

    Args:
        num_classes: The number of logits.
        layers: Shared layers before the embedding (4): of width 64, and the last of 128.
        widths: Each layer's width, in place of `layers`.
        embedding: The width that is pooled.
        head: The classifier's hidden widths.
        act: The activation, by name or as a module.
        negative_slope: The slope of `"leaky_relu"`.
        dropout: After each of the head's hidden layers.
        batch_norm: Whether hidden layers have it.
        pool: PyG aggregations over a cloud.
        tnets: Whether T-Nets align the positions, and the features after the second layer. Train
            with `forward_with_penalty`, which keeps the second one's matrix near a rotation.
        features: The width of `x`.
        backend: The back end. By default, the best for the device.
    """

    default_layers = 4

    def __init__(
        self,
        num_classes: int,
        layers: int | None = None,
        *,
        widths: Sequence[int] | None = None,
        embedding: int = 1024,
        head: Sequence[int] = (512, 256),
        act: str | nn.Module = "relu",
        negative_slope: float = 0.2,
        dropout: float = 0.3,
        batch_norm: bool = True,
        pool: Any = "max",
        tnets: bool = True,
        features: int = 0,
        backend: str | None = None,
    ) -> None:
        super().__init__(num_classes, features)
        blocks = Blocks(act, negative_slope, batch_norm)
        widths = layer_widths(layers, widths, self.default_layers, lambda n: [64] * (n - 1) + [128])
        early, late = [3 + features, *widths[:2]], [*widths[2:], embedding]

        self.input_tnet = TNet(3, blocks, backend) if tnets else None
        self.mlp = SharedMLP(blocks.mlp(early), backend=backend)
        self.feature_tnet = TNet(early[-1], blocks, backend) if tnets else None
        reduce, pooled = aggregation(pool, embedding)
        self.pool = SharedMLP(blocks.mlp([early[-1], *late]), reduce, backend=backend)
        self.head = blocks.head([pooled, *head], num_classes, dropout)

    def encode(self, points: Tensor, clouds: Clouds) -> tuple[Tensor, Tensor]:
        x, penalty = self.aligned_features(points, clouds)
        return self.pool(x, clouds), penalty

    def encode_levels(self, points: Tensor, clouds: Clouds) -> list[Level]:
        return [Level(self.aligned_features(points, clouds)[0], points[:, :3], clouds)]

    def aligned_features(self, points: Tensor, clouds: Clouds) -> tuple[Tensor, Tensor]:
        """What is pooled, and the penalty on the second T-Net's matrices."""
        if self.input_tnet is None or self.feature_tnet is None:
            return self.mlp(points), points.new_zeros(())
        pos, _ = self.input_tnet(points[:, :3], clouds)
        x, matrices = self.feature_tnet(self.mlp(torch.cat([pos, points[:, 3:]], 1)), clouds)
        error = matrices @ matrices.transpose(1, 2) - torch.eye(x.size(1), device=x.device)
        return x, _PENALTY_WEIGHT * error.square().sum((1, 2)).mean()

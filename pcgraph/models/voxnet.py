"""VoxNet (Maturana and Scherer, 2015)."""

from collections.abc import Sequence

from torch import Tensor, nn

from pcgraph.models.blocks import Blocks, exactly
from pcgraph.models.grids import GridClassifier, cells_after, channels_last


class VoxNet(GridClassifier):
    """Two convolutions and a max pooling, on `[clouds, 1 + features, x, y, z]` of -1 and +1.

    Args:
        num_classes: The number of logits.
        resolution: The cells along a side of the grid.
        widths: Those of the two convolutions.
        head: The classifier's hidden widths. Their activation is ReLU.
        act: The convolutions' activation, by name or as a module.
        negative_slope: The slope of `"leaky_relu"`.
        dropout: In the head. The convolutions have a half and three quarters of it.
        batch_norm: Whether hidden layers have it.
        features: The channels of the grid, less one.
    """

    def __init__(
        self,
        num_classes: int,
        resolution: int = 32,
        *,
        widths: Sequence[int] = (32, 32),
        head: Sequence[int] = (128,),
        act: str | nn.Module = "leaky_relu",
        negative_slope: float = 0.1,
        dropout: float = 0.4,
        batch_norm: bool = False,
        features: int = 0,
    ) -> None:
        super().__init__(num_classes, features, (1 + features, *[resolution] * 3))
        blocks, (first, second) = Blocks(act, negative_slope, batch_norm), exactly(2, widths)
        self.convs = nn.Sequential(
            blocks.conv3d(1 + features, first, size=5, stride=2),
            nn.Dropout(0.5 * dropout),
            blocks.conv3d(first, second, size=3),
            nn.MaxPool3d(2),
            nn.Dropout(0.75 * dropout),
        )
        inputs = second * cells_after(resolution, [(5, 2), (3, 1), (2, 2)])
        self.head = Blocks("relu", 0, batch_norm).head([inputs, *head], num_classes, dropout)

    def encode_grids(self, grids: Tensor) -> Tensor:
        return self.convs(channels_last(grids)).flatten(1)

"""RS-CNN with single-scale neighbourhoods (Liu et al., 2019)."""

from torch import nn

from pcgraph.models.blocks import Blocks, fraction_of
from pcgraph.models.hierarchy import Ball, Hierarchy
from pcgraph.nn import RSConv

# The first level raises its offsets to this many channels, so that there are some to weigh.
_RAISED = 16


class RSCNN(Hierarchy):
    """Each neighbour is weighed by where it lies in the ball.

    The arguments are `Hierarchy`'s, and the shapes are `PointClassifier`'s.
    """

    published = Ball(128, stride=2, radius=0.23, k=48), Ball(512, stride=4, radius=0.32, k=64)

    def _conv(
        self, blocks: Blocks, inputs: int, width: int, first: bool, backend: str | None
    ) -> RSConv:
        hidden, channels = (
            (fraction_of(width, 2), _RAISED) if first else (fraction_of(width, 4), inputs)
        )
        return RSConv(
            relation_nn=nn.Sequential(blocks.layer(10, hidden), nn.Linear(hidden, channels)),
            local_nn=blocks.norm_and_activation(channels),
            global_nn=blocks.layer(channels, width),
            feature_nn=blocks.layer(inputs, channels) if first else None,
            backend=backend,
        )

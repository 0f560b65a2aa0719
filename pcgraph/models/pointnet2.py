"""PointNet++ with single-scale grouping (Qi et al., 2017)."""

from pcgraph.models.blocks import Blocks, fraction_of
from pcgraph.models.hierarchy import Ball, Hierarchy
from pcgraph.nn import PointNetConv


class PointNet2(Hierarchy):
    """A three-layer PointNet in each ball, and one over the last centres.

    The arguments are `Hierarchy`'s, and the shapes are `PointClassifier`'s.
    """

    published = Ball(128, stride=2, radius=0.2, k=32), Ball(256, stride=4, radius=0.4, k=64)

    def _conv(
        self, blocks: Blocks, inputs: int, width: int, first: bool, backend: str | None
    ) -> PointNetConv:
        network = blocks.mlp([inputs, fraction_of(width, 2), fraction_of(width, 2), width])
        return PointNetConv(network, add_self_loops=False, backend=backend)

    def _before_embedding(self, embedding: int) -> list[int]:
        return [fraction_of(embedding, 4), fraction_of(embedding, 2)]

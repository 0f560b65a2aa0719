"""PointNet++ with single-scale grouping (Qi et al., 2017)."""

from pcgraph.models.blocks import Blocks, share
from pcgraph.models.hierarchy import Hierarchy, Level
from pcgraph.nn import PointNetConv


class PointNet2(Hierarchy):
    """A three-layer PointNet in each ball, and one over the last centres. See `Hierarchy`."""

    published = Level(128, stride=2, radius=0.2, k=32), Level(256, stride=4, radius=0.4, k=64)

    def _conv(
        self, blocks: Blocks, inputs: int, width: int, first: bool, backend: str | None
    ) -> PointNetConv:
        network = blocks.mlp([inputs, share(width, 2), share(width, 2), width])
        return PointNetConv(network, add_self_loops=False, backend=backend)

    def _before_embedding(self, embedding: int) -> list[int]:
        return [share(embedding, 4), share(embedding, 2)]

"""One level of a hierarchy: fewer points, each of which stands for a ball of the level before."""

import torch
from torch import Tensor

from pcgraph.errors import InputError
from pcgraph.nn.fused_conv import FusedConv
from pcgraph.nn.graphs import Batch, downsample
from pcgraph.nn.stages import read_reductions
from pcgraph.ops.clouds import Clouds
from pcgraph.ops.search import within
from pcgraph.ops.tracing import is_exported


class SetAbstraction(torch.nn.Module):
    """Choose centres by farthest points, link each to the points in its ball, and convolve.

    Args:
        conv: A `PointNetConv` without self loops, or an `RSConv`.
        stride: One point in this many becomes a centre.
        radius: The size of a ball.
        k: The limit on a ball's points. Those of lowest index are kept, as in `radius`.

    Shapes:
        `x` is `[points, channels]` or None, `pos` is `[points, 3]`, and `batch` is `[points]` or a
        `Clouds`. The result is the centres' `x`, `pos` and `Clouds`.
    """

    def __init__(self, conv: FusedConv, stride: int, radius: float, k: int) -> None:
        super().__init__()
        if getattr(conv, "add_self_loops", False):
            raise InputError(
                "Expected add_self_loops=False. Loops would link centres to other clouds' points."
            )
        self.conv, self.stride, self.radius, self.k = conv, stride, radius, k

    def forward(
        self, x: Tensor | None, pos: Tensor, batch: Batch = None
    ) -> tuple[Tensor, Tensor, Clouds]:
        clouds, backend = Clouds.of(pos, batch), self.conv.backend
        kept, of_centres = downsample(pos, self.stride, clouds, backend=backend)
        centres = pos.index_select(0, kept)
        # Repeated edges change no maximum, and spare an exporter sizes that depend on the data.
        maximum = read_reductions(self.conv.aggr_module) == ["max"]
        repeat = maximum and not self.training and is_exported()
        queries = centres, of_centres
        graph = within(pos, clouds, self.radius, self.k, queries, backend=backend, repeat=repeat)
        if torch.compiler.is_compiling() and not repeat:
            torch._check(graph.segments.rows >= 2)  # BatchNorm asks, and the tracer cannot know
        return self.conv(x, (pos, centres), graph), centres, of_centres

    def extra_repr(self) -> str:
        return f"stride={self.stride}, radius={self.radius}, k={self.k}"

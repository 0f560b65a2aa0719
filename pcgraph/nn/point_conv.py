"""PointNet++'s convolution, with PyG's signature and `state_dict` keys."""

from collections.abc import Callable
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.utils import add_self_loops, remove_self_loops

from pcgraph.nn.fused_conv import FusedConv, Points, as_pair
from pcgraph.nn.stages import Stage, can_fuse, read_stages
from pcgraph.ops.backends import check_backend
from pcgraph.ops.graph import Graph
from pcgraph.ops.precision import widened


class PointNetConv(FusedConv, pyg.PointNetConv):
    r"""The convolution of Qi et al., "PointNet++".

    .. math::
        x'_i = \gamma(\mathrm{aggr}_{j \in N(i)} \; h([x_j, p_j - p_i]))

    The first linear map of `h` runs on the points, not on the edges.

    Args:
        local_nn: `h`, from `[edges, in_channels + 3]`.
        global_nn: `gamma`, applied to each target's result.
        add_self_loops: Whether to link source `i` to target `i`. As in PyG it is on, which is
            only right where the targets are the sources.
        backend: The back end. By default, the best for the device.
        **kwargs: For `MessagePassing`, such as `aggr` (max).

    Shapes:
        `x` is `[points, in_channels]` or None, and `pos` is `[points, 3]`. Each may be a pair
        (sources, targets). `edge_index` is `[2, edges]`. The result is `[targets, out_channels]`.
    """

    def __init__(
        self,
        local_nn: Callable | None = None,
        global_nn: Callable | None = None,
        add_self_loops: bool = True,
        *,
        backend: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(local_nn, global_nn, add_self_loops, **kwargs)
        self.backend = check_backend(backend)

    def _stages(self) -> list[Stage] | str:
        return self._alteration(PointNetConv) or read_stages(self.local_nn)

    def forward(self, x: Any, pos: Points, edge_index: Tensor | Graph) -> Tensor:
        x, (source, target) = as_pair(x)[0], as_pair(pos)
        if self.add_self_loops:
            edges = (
                edge_index.edge_index(self.flow) if isinstance(edge_index, Graph) else edge_index
            )
            loops = min(source.size(0), target.size(0))
            edge_index = add_self_loops(remove_self_loops(edges)[0], num_nodes=loops)[0]
        stages, out = self._stages(), None
        if not isinstance(stages, str) and can_fuse(stages, source, target, *[x] * (x is not None)):
            out = self._on_the_points(stages, x, source, target, edge_index)
        if out is None:
            out = self._pass_plainly(edge_index, x=(x, None), pos=(source, target))
        return out if self.global_nn is None else self.global_nn(out)

    def _on_the_points(
        self, stages: list[Stage], x: Any, source: Tensor, target: Tensor, edges: Tensor | Graph
    ) -> Tensor | None:
        """None if the edges' own offsets are needed."""
        if (graph := self._graph(edges, source, target)) is None:
            return None
        # `W p_j - W p_i` loses the digits that the two positions share.
        origin = target[:1].detach().nan_to_num(0, 0, 0)
        source, target = source - origin, target - origin
        if (
            target.is_cpu
            and not torch.compiler.is_compiling()
            and _is_spread(source, target, graph)
        ):
            return None
        weight: Any = stages[0].weight
        stages[0].weight = torch.cat([-weight[:, -target.size(1) :], weight], 1)
        return self._convolve(
            stages, source if x is None else torch.cat([x, source], 1), target, graph
        )


@torch.no_grad()
def _is_spread(source: Tensor, target: Tensor, graph: Graph) -> bool:
    """Whether the points reach so far beyond an edge's length that rounding would show."""
    # A large prime: an even step could meet only the self loops of a k-NN graph.
    sample = torch.arange(256, device="cpu") * 1_000_003 % graph.segments.rows
    ends = torch.searchsorted(graph.segments.ptr, sample, right=True) - 1
    length = (source[graph.source[sample]] - target[ends]).abs().mean()
    return bool(target.abs().max() * torch.finfo(widened(length).dtype).eps > 3e-4 * length)

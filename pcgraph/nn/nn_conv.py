"""The edge-conditioned convolution, with PyG's signature and `state_dict` keys."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor

from pcgraph.nn.fused_conv import FusedConv, as_pair
from pcgraph.nn.stages import Path, read_reductions, split_last_linear
from pcgraph.ops import reductions as ops
from pcgraph.ops.backends import check_backend, choose_for
from pcgraph.ops.graph import Graph
from pcgraph.ops.precision import result_dtype, without_autocast, working_dtype


class NNConv(FusedConv, pyg.NNConv):
    r"""The convolution of Simonovsky and Komodakis (ECC), and of Gilmer et al.

    .. math::
        x'_i = W x_i + b + \mathrm{aggr}_{j \in N(i)} \; x_j \, \mathrm{nn}(e_{ij})

    If `nn` ends in a linear map from `h`, an edge's matrix is `sum_m h_m W_m`. So each point sums
    the outer products of `h` and `x_j`, and that map is applied once a point, not once an edge.

    Args:
        in_channels: The width of `x`, or a pair of them (sources, targets).
        out_channels: The width of the result.
        nn: Maps `[edges, features]` to `[edges, in_channels * out_channels]`.
        aggr: Any of PyG's aggregations. Only the sum and the mean avoid a matrix for each edge.
        root_weight: Whether there is a `W`.
        bias: Whether there is a `b`.
        backend: The back end. By default, the best for the device.
        **kwargs: For `MessagePassing`.

    Shapes:
        `x` is `[points, in_channels]` or a pair, `edge_index` is `[2, edges]` and `edge_attr` is
        `[edges, features]`. The result is `[targets, out_channels]`.
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        nn: Callable,
        aggr: Any = "add",
        root_weight: bool = True,
        bias: bool = True,
        *,
        backend: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(in_channels, out_channels, nn, aggr, root_weight, bias, **kwargs)
        self.backend = check_backend(backend)

    def path(self) -> Path:
        if isinstance(reason := self._alteration(NNConv) or split_last_linear(self.nn), str):
            return Path("plain", reason)
        if read_reductions(self.aggr_module) not in (["sum"], ["mean"]):
            return Path("plain", "the aggregation is neither the sum nor the mean")
        return Path("lifted", "the last linear map of 'nn' runs on the points")

    def forward(
        self, x: Any, edge_index: Tensor, edge_attr: Tensor | None = None, size: Any = None
    ) -> Tensor:
        source, target = as_pair(x)
        rows = source.size(0) if size is None else size[1]
        ends = source, source.new_empty(rows, 0) if target is None else target
        usual = self.flow == "source_to_target" and source.dim() == 2 and edge_attr is not None
        fits = size is None or tuple(size) == (source.size(0), ends[1].size(0))
        graph = None
        if usual and fits and self.path().name != "plain" and not torch.compiler.is_compiling():
            graph = self._graph(edge_index, *ends)
        if graph is None:
            return pyg.NNConv.forward(self, x, edge_index, edge_attr, size)

        out = self._messages(source, graph, edge_attr)
        if target is not None and self.root_weight:
            out = out + self.lin(target)
        return out if self.bias is None else out + self.bias

    def _messages(self, x: Tensor, graph: Graph, edge_attr: Any) -> Tensor:
        parts = split_last_linear(self.nn)
        assert not isinstance(parts, str)
        steps, last = parts
        for step in steps:
            edge_attr = step(edge_attr)
        hidden, weight = edge_attr.reshape(graph.segments.rows, -1), last.weight
        if graph.order is not None:
            hidden = hidden.index_select(0, graph.order)
        if last.bias is not None:
            hidden, weight = (
                F.pad(hidden, (0, 1), value=1),
                torch.cat([weight, last.bias[:, None]], 1),
            )
        # From [in * out, hidden] to [out, hidden * in].
        weight = weight.view(x.size(1), self.out_channels, -1).permute(1, 2, 0).flatten(1)
        backend, dtype = choose_for("linear", self.backend, x), result_dtype(x)
        working = working_dtype(x, backend)
        with without_autocast(x):
            out = ops.outer_linear(hidden.to(working), x.to(working), weight, graph, backend)
        is_mean = read_reductions(self.aggr_module) == ["mean"]
        return (graph.segments.mean_from_sum(out) if is_mean else out).to(dtype)

"""RS-CNN's convolution."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn.inits import reset
from torch_geometric.typing import OptTensor

from pcgraph.errors import InputError
from pcgraph.nn.fused_conv import FusedConv, Points, as_pair
from pcgraph.nn.shared_mlp import SharedMLP
from pcgraph.nn.stages import Stage, read_stages
from pcgraph.ops.backends import check_backend, choose_for
from pcgraph.ops.graph import Graph
from pcgraph.ops.precision import result_dtype, widened, working_dtype
from pcgraph.ops.reductions import edge_values
from pcgraph.ops.rows import Stored
from pcgraph.ops.tracing import is_transformed


class RSConv(FusedConv):
    r"""The convolution of Liu et al., "Relation-Shape Convolutional Neural Network".

    .. math::
        w_{ij} = m([\|p_j - p_i\|, p_i, p_j, p_j - p_i]), \quad
        x'_i = \gamma(\mathrm{aggr}_{j \in N(i)} \; h(w_{ij} \odot f([p_j - p_i, x_j])))

    Args:
        relation_nn: `m`, from each edge's ten numbers to one weight a channel.
        local_nn: `h`, such as a BatchNorm and an activation.
        global_nn: `gamma`, which raises the width of each target's result.
        feature_nn: `f`, for a first layer whose points have too few channels to weigh.
        aggr: Any of PyG's aggregations: a name, a list or a module.
        backend: The back end. By default, the best for the device.
        **kwargs: For `MessagePassing`.

    Shapes:
        `x` is `[points, in_channels]` or None, and `pos` is `[points, 3]`. Each may be a pair
        (sources, targets). `edge_index` is `[2, edges]`. The result is `[targets, out_channels]`.
    """

    def __init__(
        self,
        relation_nn: Callable,
        local_nn: Callable | None = None,
        global_nn: Callable | None = None,
        feature_nn: Callable | None = None,
        aggr: Any = "max",
        *,
        backend: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(aggr=aggr, **kwargs)
        self.backend = check_backend(backend)
        self.relation_nn, self.global_nn, self.feature_nn = (
            torch.nn.Identity() if network is None else SharedMLP(network, backend=backend)
            for network in (relation_nn, global_nn, feature_nn)
        )
        self.local_nn = torch.nn.Identity() if local_nn is None else local_nn
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for network in (self.relation_nn, self.local_nn, self.global_nn, self.feature_nn):
            reset(network)

    def _stages(self) -> list[Stage] | str:
        return self._alteration(RSConv) or read_stages(self.local_nn, linear_first=False)

    def _weighted(self, features: Tensor, pos_i: Tensor, pos_j: Tensor) -> Tensor:
        offset = pos_j - pos_i
        relation = torch.cat([offset.norm(dim=1, keepdim=True), pos_i, pos_j, offset], 1)
        return self.relation_nn(relation) * self.feature_nn(features)

    def message(self, x_j: OptTensor, pos_i: Tensor, pos_j: Tensor) -> Tensor:
        features = pos_j - pos_i if x_j is None else torch.cat([pos_j - pos_i, x_j], 1)
        return self.local_nn(self._weighted(features, pos_i, pos_j))

    def forward(self, x: Any, pos: Points, edge_index: Tensor | Graph) -> Tensor:
        x, (source, target), stages = as_pair(x)[0], as_pair(pos), self._stages()
        _check(x, source, target)
        if (
            isinstance(stages, str)
            or is_transformed()
            or (graph := self._graph(edge_index, source, target)) is None
        ):
            return self.global_nn(self._pass_plainly(edge_index, x=(x, None), pos=(source, target)))
        backend = choose_for("linear", self.backend, source)
        pos_i, pos_j = (
            target.index_select(0, graph.segments.index),
            source.index_select(0, graph.source),
        )
        if x is None:
            features = pos_j - pos_i
        else:  # [-p_i, 0] + [p_j, x_j], gathered in one pass
            ends = F.pad(-target, (0, x.size(1))), torch.cat([source, x], 1)
            features = edge_values(widened(ends[0]), widened(ends[1]), graph, 1.0, backend).to(
                ends[1].dtype
            )
        edges = self._weighted(features, pos_i, pos_j)
        working = working_dtype(edges, backend)
        out = self._reduce_edges(stages, Stored(edges.to(working)), graph, result_dtype(edges))
        return self.global_nn(out)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(relation_nn={self.relation_nn}, global_nn={self.global_nn})"


def _check(x: Tensor | None, source: Tensor, target: Tensor) -> None:
    if source.shape[1:] != target.shape[1:] or source.dtype != target.dtype:
        raise InputError(
            f"Expected targets like the sources, {source.dtype} of shape {list(source.shape)}, "
            f"got {target.dtype} of shape {list(target.shape)}."
        )
    if x is not None and (x.dtype == torch.float64) != (source.dtype == torch.float64):
        raise InputError(f"Expected 'x' and 'pos' of one type, got {x.dtype} and {source.dtype}.")

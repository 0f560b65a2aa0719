"""EdgeConv and DynamicEdgeConv, with PyG's signatures and `state_dict` keys."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.inits import reset

from pcgraph.errors import InputError
from pcgraph.nn.fused_conv import FusedConv, Points, as_pair
from pcgraph.nn.graphs import Batch
from pcgraph.nn.stages import Stage, can_fuse, read_stages
from pcgraph.ops.backends import check_backend
from pcgraph.ops.clouds import Clouds
from pcgraph.ops.graph import Graph
from pcgraph.ops.search import nearest


class _EdgeConvBase(FusedConv):
    edge_features: bool = True

    def __init__(self, nn: Callable, aggr: Any, backend: str | None, **kwargs: Any) -> None:
        super().__init__(aggr=aggr, **kwargs)
        self.nn = nn
        self.backend = check_backend(backend)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        reset(self.nn)

    def message(self, x_i: Tensor, x_j: Tensor) -> Tensor:
        return self.nn(torch.cat([x_i, x_j - x_i], dim=-1) if self.edge_features else x_j)

    def _stages(self) -> list[Stage] | str:
        return self._alteration(_EdgeConvBase) or read_stages(self.nn)

    def _pass_messages(self, source: Tensor, target: Tensor, edges: Tensor | Graph) -> Tensor:
        stages = self._stages()
        if (
            isinstance(stages, str)
            or not can_fuse(stages, source, target)
            or (graph := self._graph(edges, source, target)) is None
        ):
            return self._pass_plainly(edges, x=(source, target))
        stages[0].weight = self._for_both_ends(stages[0].weight, target.size(1))
        return self._convolve(stages, source, target, graph)

    def _for_both_ends(self, weight: Any, channels: int) -> Tensor:
        """The same map of `[x_i, x_j]`, for `Wc x_i + Wd (x_j - x_i) = (Wc - Wd) x_i + Wd x_j`."""
        if not self.edge_features:
            return torch.cat([torch.zeros_like(weight), weight], 1)
        if weight.size(1) != 2 * channels:
            raise RuntimeError(
                f"Expected 'nn' to take 2 x {channels} channels, for [x_i, x_j - x_i], "
                f"but it takes {weight.size(1)}."
            )
        centre, difference = weight.chunk(2, 1)
        return torch.cat([centre - difference, difference], 1)


class EdgeConv(_EdgeConvBase):
    r"""The edge convolution of Wang et al., "Dynamic Graph CNN for Learning on Point Clouds".

    .. math::
        x'_i = \mathrm{aggr}_{j \in N(i)} \; \mathrm{nn}([x_i, x_j - x_i])

    Where `nn` is a linear map, a BatchNorm and an activation, and `aggr` is max, min, mean or sum,
    nothing is stored for each edge. `path()` says whether that is so.

    Args:
        nn: Maps `[edges, 2 * in_channels]` to `[edges, out_channels]`.
        aggr: Any of PyG's aggregations: a name, a list or a module.
        backend: The back end. By default, the best for the device.
        **kwargs: For `MessagePassing`.

    Shapes:
        `x` is `[points, in_channels]`, or a pair of them (sources, targets), and `edge_index` is
        `[2, edges]`. The result is `[targets, out_channels]`.
    """

    def __init__(
        self, nn: Callable, aggr: Any = "max", *, backend: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(nn, aggr, backend, **kwargs)

    def forward(self, x: Points, edge_index: Tensor) -> Tensor:
        return self._pass_messages(*as_pair(x), edge_index)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(nn={self.nn})"


class DynamicEdgeConv(_EdgeConvBase):
    r"""`EdgeConv` over each point's `k` nearest neighbours in the layer's own input.

    Args:
        nn: Maps `[edges, 2 * in_channels]` to `[edges, out_channels]`.
        k: The number of neighbours. A point of a smaller cloud gets as many as there are.
        aggr: Any of PyG's aggregations: a name, a list or a module.
        num_workers: Unused: the search runs on `torch.get_num_threads()` threads.
        loop: Whether a point is one of its own `k` neighbours.
        cosine: Whether to search by cosine distance.
        columns: The channels that the search uses. By default, all.
        edge_features: False gives `nn` the neighbour `x_j` alone, `[edges, in_channels]`.
        backend: The back end. By default, the best for the device.
        **kwargs: For `MessagePassing`.

    Shapes:
        `x` is `[points, in_channels]` and `batch` is `[points]` or a `Clouds`. Each may be a pair
        (sources, targets). The result is `[targets, out_channels]`.
    """

    loop: bool = True
    cosine: bool = False
    columns: slice | list[int] | None = None

    def __init__(
        self,
        nn: Callable,
        k: int,
        aggr: Any = "max",
        num_workers: int = 1,
        *,
        loop: bool = True,
        cosine: bool = False,
        columns: slice | Sequence[int] | None = None,
        edge_features: bool = True,
        backend: str | None = None,
        **kwargs: Any,
    ) -> None:
        if k < 1:
            raise InputError(f"Expected 'k' to be at least 1, got {k}.")
        super().__init__(nn, aggr, backend, flow="source_to_target", **kwargs)
        self.k, self.num_workers, self.loop, self.cosine = k, num_workers, loop, cosine
        self.edge_features = edge_features
        self.columns = list(columns) if isinstance(columns, Sequence) else columns

    def neighbors(self, x: Points, batch: Batch | tuple[Batch, Batch] = None) -> Graph:
        """The graph that `forward` would build from the same `x` and `batch`.

        Pass it as `graph` to use it in several layers. `edge_index()` gives it as `[2, edges]`.
        """
        (source, target), (of_source, of_target) = as_pair(x), as_pair(batch)
        clouds, queries = Clouds.of(source, of_source), None
        if source is not target or of_source is not of_target:
            if not self.loop:
                raise InputError("loop=False needs one set of points, got sources and targets.")
            queries = self._searched(target), Clouds.of(target, of_target)
        points = self._searched(source)
        return nearest(points, clouds, self.k, queries, self.loop, self.cosine, self.backend)

    def _searched(self, x: Tensor) -> Tensor:
        if isinstance(self.columns, list):  # indexing by a list would copy it to the device
            return torch.stack([x[:, column] for column in self.columns], 1)
        return x if self.columns is None else x[:, self.columns]

    def forward(
        self, x: Points, batch: Batch | tuple[Batch, Batch] = None, graph: Graph | None = None
    ) -> Tensor:
        source, target = as_pair(x)
        graph = self.neighbors(x, batch) if graph is None else graph
        has_edges = self._graph(graph, source, target) is not None
        out = self._pass_messages(source, target, graph)
        if source.is_cpu and (self.backend in (None, "numba") or not torch.compiler.is_compiling()):
            return out
        # This search could not stop to refuse NaN or infinity, which would spoil the graph unseen.
        return out + (source.detach().abs().max() * 0).to(out.dtype) if has_edges else out

    def __repr__(self) -> str:
        return f"{type(self).__name__}(nn={self.nn}, k={self.k})"

"""EdgeConv and DynamicEdgeConv, with PyG's signatures and `state_dict` keys."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.inits import reset

from pcgraph.errors import InputError
from pcgraph.nn.edge_stages import needs_blocks, reduce_stage, stage_on_edges
from pcgraph.nn.row_stages import pool_stages, run_stages
from pcgraph.nn.stages import Path, Stage, alteration, can_fuse, read_reductions, read_stages
from pcgraph.ops.backends import check_backend, choose_for_reductions
from pcgraph.ops.clouds import Clouds
from pcgraph.ops.graph import Graph
from pcgraph.ops.precision import result_dtype, without_autocast, working_dtype
from pcgraph.ops.search import nearest

Points = Tensor | tuple[Tensor, Tensor]
Batch = Tensor | Clouds | None

_STEPS = ("propagate", "message", "aggregate", "update", "message_and_aggregate")


class _EdgeConvBase(MessagePassing):
    # Defaults live on the class, so that `accelerate` can turn one of PyG's layers into ours.
    backend: str | None = None
    edge_features: bool = True

    def __init__(self, nn: Callable, aggr: Any, backend: str | None, **kwargs: Any) -> None:
        super().__init__(aggr=aggr, **kwargs)
        self.nn = nn
        self.backend = check_backend(backend)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        reset(self.nn)

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """PyG would replace `propagate` with generated code, which hides a user's override."""

    def message(self, x_i: Tensor, x_j: Tensor) -> Tensor:
        return self.nn(torch.cat([x_i, x_j - x_i], dim=-1) if self.edge_features else x_j)

    def path(self) -> Path:
        """Which path the layer takes in its present mode, and why."""
        stages = self._stages()
        if isinstance(stages, str):
            return Path("plain", stages)
        if read_reductions(self.aggr_module) is None:
            return Path("lifted", f"{type(self.aggr_module).__name__} needs every edge's value")
        if len(stages) > 1:
            return Path("lifted", "'nn' goes on after its first linear map, norm and activation")
        return Path("fused", "'nn' is a linear map with at most a BatchNorm and an activation")

    def _stages(self) -> list[Stage] | str:
        """`nn`'s stages, or why the layer must pass messages as PyG does."""
        for step in _STEPS:
            if (
                getattr(type(self), step) is not getattr(_EdgeConvBase, step)
                or step in self.__dict__
            ):
                return f"'{step}' is overridden"
        for step in ("propagate", "message", "aggregate"):
            if getattr(self, f"_{step}_forward_hooks") or getattr(
                self, f"_{step}_forward_pre_hooks"
            ):
                return f"'{step}' has a hook"
        if self.explain or self.decomposed_layers > 1 or self.node_dim not in (-2, 0):
            return "'explain', 'decomposed_layers' or 'node_dim' is set"
        if not type(self.aggr_module).__module__.startswith("torch_geometric."):
            return f"{type(self.aggr_module).__name__} is not one of PyG's aggregations"
        return alteration(self.aggr_module) or read_stages(self.nn)

    def _convolve(
        self, stages: list[Stage], source: Tensor, target: Tensor, graph: Graph
    ) -> Tensor:
        backend, dtype = choose_for_reductions(self.backend, target), result_dtype(target)
        working = working_dtype(target, backend)
        # The first stage keeps its input's precision: rounding would lose x_j - x_i.
        exact = working if backend == "numba" else target.dtype
        source, target = source.to(exact), target.to(exact)
        reductions, first, rest = read_reductions(self.aggr_module), stages[0], stages[1:]
        if not self.edge_features and first.weight is not None:
            first.weight = first.weight.repeat(1, 2)  # W x_j = W x_i + W (x_j - x_i)
        with without_autocast(target):
            # A compiler cannot trace a loop over blocks, but fuses the edges away itself.
            if (
                reductions
                and not rest
                and not (torch.compiler.is_compiling() and needs_blocks(first, reductions))
            ):
                return reduce_stage(first, source, target, graph, reductions, backend).to(dtype)
            edges = stage_on_edges(first, source, target, graph, backend).to(working)
            if reductions:
                return pool_stages(rest or [Stage()], edges, graph.runs, reductions, backend).to(
                    dtype
                )
            edges = run_stages(rest, edges, backend).to(dtype)
        return self.aggregate(edges, graph.runs.index, dim_size=target.size(0))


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
        source, target = (x, x) if isinstance(x, Tensor) else x
        j, i = (0, 1) if self.flow == "source_to_target" else (1, 0)
        stages = self._stages()
        if (
            isinstance(stages, str)
            or not _lists_edges(edge_index)
            or not can_fuse(stages, source, target)
        ):
            # `propagate` wants the pair in the order of `edge_index`'s rows.
            return self.propagate(edge_index, x=(target, source) if j else (source, target))
        ends = edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index
        graph = Graph.from_edges(ends[j], ends[i], source.size(0), target.size(0))
        return self._convolve(stages, source, target, graph)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(nn={self.nn})"


def _lists_edges(edge_index: Any) -> bool:
    """Sparse matrices, graphs with no edges, and mistakes are left to PyG."""
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        return False
    if edge_index.dim() != 2 or edge_index.size(0) != 2 or edge_index.is_floating_point():
        return False
    return torch.compiler.is_compiling() or edge_index.size(1) > 0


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
        """The graph that `forward` would build. Pass it as `graph` to use it in several layers."""
        source, target = (x, x) if isinstance(x, Tensor) else x
        of_source, of_target = batch if isinstance(batch, (tuple, list)) else (batch, batch)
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
        source, target = (x, x) if isinstance(x, Tensor) else x
        if graph is None:
            graph = self.neighbors(x, batch)
        elif graph.runs.count != target.size(0) or graph.sources != source.size(0):
            raise InputError(
                f"Expected a graph from {source.size(0)} points to {target.size(0)}, "
                f"got one from {graph.sources} to {graph.runs.count}."
            )
        stages = self._stages()
        has_edges = torch.compiler.is_compiling() or graph.runs.rows > 0
        if isinstance(stages, str) or not has_edges or not can_fuse(stages, source, target):
            out = self.propagate(graph.edge_index(), x=(source, target))
        else:
            out = self._convolve(stages, source, target, graph)
        if source.is_cpu and (self.backend in (None, "numba") or not torch.compiler.is_compiling()):
            return out
        # This search could not stop to refuse NaN or infinity, which would spoil the graph unseen.
        return out + (source.detach().abs().max() * 0).to(out.dtype) if has_edges else out

    def __repr__(self) -> str:
        return f"{type(self).__name__}(nn={self.nn}, k={self.k})"

"""What the layers that pass messages on the kernels have in common."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing

from pcgraph.errors import InputError
from pcgraph.nn.edge_stages import needs_blocks, reduce_stage, stage_on_edges
from pcgraph.nn.row_stages import pool_stages, run_stages
from pcgraph.nn.stages import Path, Stage, alteration, read_reductions
from pcgraph.ops.backends import choose_for
from pcgraph.ops.graph import Graph
from pcgraph.ops.precision import result_dtype, without_autocast, working_dtype

Points = Tensor | tuple[Tensor, Tensor]

STEPS = ("propagate", "message", "aggregate", "update", "message_and_aggregate")


class FusedConv(MessagePassing):
    """A `MessagePassing` layer that runs on the kernels whenever that gives PyG's result."""

    # Defaults live on the class, so that `accelerate` can turn one of PyG's layers into ours.
    backend: str | None = None
    # Not the generated one that a PyG parent class gains once it has been used.
    propagate = MessagePassing.propagate

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """PyG would replace `propagate` with generated code, which hides a user's override."""

    def _stages(self) -> list[Stage] | str:
        """The stages of the network on the edges, or why messages must pass as in PyG."""
        raise NotImplementedError

    def path(self) -> Path:
        """Which path the layer takes in its present mode, and why."""
        stages = self._stages()
        if isinstance(stages, str):
            return Path("plain", stages)
        if read_reductions(self.aggr_module) is None:
            return Path("lifted", f"{type(self.aggr_module).__name__} needs every edge's value")
        if stages[0].weight is None:
            return Path("lifted", "each edge has weights of its own")
        if len(stages) > 1:
            return Path("lifted", "'nn' goes on after its first linear map, norm and activation")
        return Path("fused", "'nn' is a linear map with at most a BatchNorm and an activation")

    def _alteration(self, kind: type) -> str | None:
        """Why this layer may pass messages in another way than its class `kind` does."""
        for step in STEPS:
            if getattr(type(self), step) is not getattr(kind, step) or step in self.__dict__:
                return f"'{step}' is overridden"
        for step in ("propagate", "message", "aggregate"):
            if any(getattr(self, f"_{step}_{hooks}_hooks") for hooks in ("forward", "forward_pre")):
                return f"'{step}' has a hook"
        if self.explain or self.decomposed_layers > 1 or self.node_dim not in (-2, 0):
            return "'explain', 'decomposed_layers' or 'node_dim' is set"
        if not type(self.aggr_module).__module__.startswith("torch_geometric."):
            return f"{type(self.aggr_module).__name__} is not one of PyG's aggregations"
        return alteration(self.aggr_module)

    def _graph(self, edges: Tensor | Graph, source: Tensor, target: Tensor) -> Graph | None:
        """None for sparse matrices, graphs with no edges, and mistakes, which are left to PyG."""
        sizes, traced = (source.size(0), target.size(0)), torch.compiler.is_compiling()
        if isinstance(edges, Graph):
            if edges.sources != sizes[0] or edges.segments.count != sizes[1]:
                raise InputError(
                    f"Expected a graph from {sizes[0]} points to {sizes[1]}, "
                    f"got one from {edges.sources} to {edges.segments.count}."
                )
            return edges if traced or edges.segments.rows > 0 else None
        if not isinstance(edges, Tensor) or edges.layout != torch.strided:
            return None
        if edges.dim() != 2 or edges.size(0) != 2 or edges.is_floating_point():
            return None
        if not traced and edges.size(1) == 0:
            return None
        ends = edges.as_tensor() if isinstance(edges, EdgeIndex) else edges
        j, i = (0, 1) if self.flow == "source_to_target" else (1, 0)
        return Graph.from_edges(ends[j], ends[i], *sizes)

    def _pass_plainly(self, edges: Tensor | Graph, **pairs: tuple[Any, Any]) -> Tensor:
        """`propagate`, which wants each (sources, targets) pair in the order of the edges' rows."""
        order = 1 if self.flow == "source_to_target" else -1
        edge_index = edges.edge_index(self.flow) if isinstance(edges, Graph) else edges
        return self.propagate(edge_index, **{name: pair[::order] for name, pair in pairs.items()})

    def _convolve(
        self, stages: list[Stage], source: Tensor, target: Tensor, graph: Graph
    ) -> Tensor:
        """The first stage's weight is for `[target_i, source_j]`."""
        backend, dtype = choose_for("linear", self.backend, target), result_dtype(target)
        # The first stage keeps its input's precision: rounding would lose x_j - x_i.
        exact = working_dtype(target, backend) if backend == "numba" else target.dtype
        working, source, target = working_dtype(target, backend), source.to(exact), target.to(exact)
        reductions, first, rest = read_reductions(self.aggr_module), stages[0], stages[1:]
        with without_autocast(target):
            # A compiler cannot trace a loop over blocks, but fuses the edges away itself.
            if (
                reductions
                and not rest
                and not (torch.compiler.is_compiling() and needs_blocks(first, reductions))
            ):
                return reduce_stage(first, source, target, graph, reductions, backend).to(dtype)
            edges = stage_on_edges(first, source, target, graph, backend).to(working)
        return self._reduce_edges(rest, edges, graph, dtype)

    def _reduce_edges(
        self, stages: list[Stage], edges: Tensor, graph: Graph, dtype: torch.dtype
    ) -> Tensor:
        """Run the stages on `[edges, channels]`, and aggregate."""
        backend = choose_for("linear", self.backend, edges)
        with without_autocast(edges):
            if reductions := read_reductions(self.aggr_module):
                pooled = pool_stages(
                    stages or [Stage()], edges, graph.segments, reductions, backend
                )
                return pooled.to(dtype)
            edges = run_stages(stages, edges, backend).to(dtype)
        return self.aggregate(edges, graph.segments.index, dim_size=graph.segments.count)


def as_pair(x: Any) -> tuple[Any, Any]:
    """Sources and targets."""
    return (x[0], x[1]) if isinstance(x, (tuple, list)) else (x, x)

"""What the layers that pass messages on the kernels have in common."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing

from pcgraph.errors import InputError
from pcgraph.nn.batch_norm import needs_moments
from pcgraph.nn.edge_stages import needs_blocks, normalized_terms, reduce_stage, stage_on_edges
from pcgraph.nn.row_stages import pool_stages, run_stages
from pcgraph.nn.stages import Path, Stage, alteration, read_reductions, round_weights
from pcgraph.ops.backends import choose_for
from pcgraph.ops.graph import Graph
from pcgraph.ops.precision import result_dtype, without_autocast, working_dtype
from pcgraph.ops.rows import Rows

Points = Tensor | tuple[Tensor, Tensor]

STEPS = ("propagate", "message", "aggregate", "update", "message_and_aggregate")
# A thread's share of a tile of edges: small enough to stay in cache, and to repay Python's time.
_TILE_VALUES = 1 << 20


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
        return plan(self._stages(), self.aggr_module)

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
            if plan(stages, self.aggr_module).name == "fused":
                assert reductions is not None
                return reduce_stage(first, source, target, graph, reductions, backend).to(dtype)
            a, b = normalized_terms(first, source, target, graph, backend)
        round_weights(rest, dtype)

        def reduced(a: Tensor, graph: Graph) -> Tensor:
            with without_autocast(target):
                edges = stage_on_edges(first, a, b, graph, backend, working)
            return self._reduce_edges(rest, edges, graph, dtype)

        if not (reductions and _can_tile(rest, a)):
            return reduced(a, graph)
        widest = max([a.size(1), *(len(s.weight) for s in rest if s.weight is not None)])
        tiles = graph.tiles(_TILE_VALUES * torch.get_num_threads() // widest)
        return torch.cat([reduced(a[rows], tile) for rows, tile in tiles])

    def _reduce_edges(
        self, stages: list[Stage], edges: Rows, graph: Graph, dtype: torch.dtype
    ) -> Tensor:
        """Run the stages on `[edges, channels]`, and aggregate."""
        backend, segments = choose_for("linear", self.backend, edges.x), graph.segments
        with without_autocast(edges.x):
            if reductions := read_reductions(self.aggr_module):
                pooled = pool_stages(stages or [Stage()], edges, segments, reductions, backend)
                return pooled.to(dtype)
            values = run_stages(stages, edges, backend).values(backend).to(dtype)
        return self.aggregate(values, segments.index, dim_size=segments.count)


def plan(stages: list[Stage] | str, aggregation: Any) -> Path:
    """The path for a network's stages, or for the reason why it has none."""
    if isinstance(stages, str):
        return Path("plain", stages)
    if (reductions := read_reductions(aggregation)) is None:
        return Path("lifted", f"{type(aggregation).__name__} needs every edge's value")
    if stages[0].weight is None:
        return Path("lifted", "each edge has weights of its own")
    if len(stages) > 1 or not stages[0].activation.elementwise:
        return Path("lifted", "'nn' goes on after its first linear map, BatchNorm and activation")
    if torch.compiler.is_compiling() and needs_blocks(stages[0], reductions):
        return Path("lifted", "a compiler cannot trace a loop over blocks, but fuses edges itself")
    return Path("fused", "'nn' is a linear map with at most a BatchNorm and an activation")


def _can_tile(stages: list[Stage], a: Tensor) -> bool:
    """Not if gradients or BatchNorm's statistics need all edges. Nor on a GPU, which would wait."""
    if torch.is_grad_enabled() or torch.compiler.is_compiling() or not a.is_cpu:
        return False
    return not any(needs_moments(stage.norm) for stage in stages)


def as_pair(x: Any) -> tuple[Any, Any]:
    """Sources and targets."""
    return (x[0], x[1]) if isinstance(x, (tuple, list)) else (x, x)

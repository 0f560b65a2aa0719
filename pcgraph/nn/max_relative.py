"""The largest difference between a point's neighbours and itself."""

from torch import Tensor

from pcgraph.ops import reductions as ops
from pcgraph.ops.backends import choose_for
from pcgraph.ops.graph import Graph
from pcgraph.ops.precision import without_autocast, working_dtype


def max_relative(
    source: Tensor, target: Tensor, graph: Graph, backend: str | None = None
) -> Tensor:
    """`[targets, channels]`, the maximum of `source[j] - target[i]` over the edges into `i`."""
    backend = choose_for("edge_max", backend, source)
    working = working_dtype(source, backend)
    with without_autocast(source):
        peak, _ = ops.edge_max(-target.to(working), source.to(working), graph, False, backend)
    return peak.to(source.dtype)

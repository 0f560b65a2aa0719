"""Reductions of `a[i] + b[j]` over neighbours, on `embedding_bag`, a fused gather and reduce.

Traced code gets the plain form instead: a compiler fuses it, and an exporter knows its operators.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pcgraph.ops.graph import Graph
from pcgraph.ops.moments import Moments
from pcgraph.ops.precision import widened
from pcgraph.ops.torch_backend.blockwise import blockwise_sum
from pcgraph.ops.torch_backend.rows import leaky, moments_of, segment_max, segment_sum

_MPS_HAS_BAGS = torch.__version__ >= "2.10"


def _plain_form(a: Tensor) -> bool:
    return torch.compiler.is_compiling() or (a.is_mps and not _MPS_HAS_BAGS)


def edge_values(a: Tensor, b: Tensor, graph: Graph) -> Tensor:
    others, width = b.index_select(0, graph.source), graph.segments.width
    if width is None:
        return a.index_select(0, graph.segments.index) + others
    return (a[:, None] + others.view(a.size(0), width, a.size(1))).flatten(0, 1)


def edge_max(a: Tensor, b: Tensor, graph: Graph) -> Tensor:
    if _plain_form(a):
        return graph.segments.zero_where_empty(
            a + segment_max(b.index_select(0, graph.source), graph.segments)
        )
    # Gathering the winners, unlike the bag's own gradient, can be differentiated twice.
    starts, values = graph.segments.ptr[:-1], b.detach().contiguous()
    winner = torch.embedding_bag(values, graph.source, starts, mode=2)[3]
    # The bag's maximum passes over NaN, so a second, narrow bag carries it.
    lost = values.amax(1, keepdim=True).isnan().to(b.dtype)
    tainted = F.embedding_bag(graph.source, lost, starts, mode="sum") > 0
    own = a + torch.where(tainted, torch.nan, 0).to(a.dtype)
    return graph.segments.zero_where_empty(own + b.gather(0, winner.clamp(min=0)))


def edge_sum(a: Tensor, b: Tensor, graph: Graph, slope: float) -> Tensor:
    if _plain_form(a):
        return segment_sum(leaky(edge_values(a, b, graph), slope), graph.segments)
    if slope == 1:
        return graph.segments.sizes[:, None] * a + _NeighborSum.apply(b, graph)
    return blockwise_sum(a, b, graph, partial(leaky, slope=slope), ())


def edge_moments(a: Tensor, b: Tensor, graph: Graph) -> Moments:
    if _plain_form(a):
        return moments_of(edge_values(a, b, graph))
    edges, degree = graph.segments.rows, graph.segments.sizes[:, None]
    uses = degree.new_zeros(len(b)).index_add(0, graph.source, torch.ones_like(graph.source))[
        :, None
    ]
    a, b = widened(a), widened(b)
    mean_a, mean_b = (degree * a).sum(0) / edges, (uses * b).sum(0) / edges
    a, b = a - mean_a, b - mean_b
    squares = (a * (degree * a + 2 * _NeighborSum.apply(b, graph))).sum(0) + (uses * b * b).sum(0)
    return Moments(mean_a + mean_b, (squares / edges).clamp(min=0))


class _NeighborSum(torch.autograd.Function):
    """Its gradient is itself on the reversed graph, so it has every derivative."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, graph: Graph) -> Tensor:
        ctx.graph = graph
        return F.embedding_bag(
            graph.source, values.contiguous(), graph.segments.ptr[:-1], mode="sum"
        )

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        segments, source = ctx.graph.segments, ctx.graph.source
        reversed_graph = Graph.from_edges(segments.index, source, segments.count, ctx.graph.sources)
        return _NeighborSum.apply(grad, reversed_graph), None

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


def edge_values(a: Tensor, b: Tensor, graph: Graph) -> Tensor:
    others, width = b.index_select(0, graph.source), graph.segments.width
    if width is None:
        return a.index_select(0, graph.segments.index) + others
    return (a[:, None] + others.view(a.size(0), width, a.size(1))).flatten(0, 1)


def edge_max(a: Tensor, b: Tensor, graph: Graph) -> Tensor:
    if torch.compiler.is_compiling():
        return graph.segments.zero_where_empty(
            a + segment_max(b.index_select(0, graph.source), graph.segments)
        )
    # Gathering the winners, unlike the bag's own gradient, can be differentiated twice.
    # The bag's maximum would pass over NaN, so it is given infinity there.
    values = b.detach().nan_to_num(torch.inf).contiguous()
    winner = torch.embedding_bag(values, graph.source, graph.segments.ptr[:-1], mode=2)[3]
    if graph.segments.width is None:
        winner = winner.clamp(min=0)
    return graph.segments.zero_where_empty(a + b.gather(0, winner))


def edge_sum(a: Tensor, b: Tensor, graph: Graph, slope: float) -> Tensor:
    if torch.compiler.is_compiling():
        return segment_sum(leaky(edge_values(a, b, graph), slope), graph.segments)
    if slope == 1:
        return graph.segments.sizes[:, None] * a + _NeighborSum.apply(b, graph)
    return blockwise_sum(a, b, graph, partial(leaky, slope=slope), ())


def edge_moments(a: Tensor, b: Tensor, graph: Graph) -> Moments:
    if torch.compiler.is_compiling():
        return moments_of(edge_values(a, b, graph))
    return Moments(*_EdgeMoments.apply(widened(a), widened(b), graph, graph.reversed()))


def _deviations(a: Tensor, b: Tensor, graph: Graph, back: Graph) -> tuple[Tensor, ...]:
    """The edges' mean, `a` and `b` about theirs, each one's share of the edges as a column, and
    each one's edges' deviations, summed and divided by the number of all edges."""
    edges = graph.segments.rows
    of_a, of_b = ((g.segments.sizes.to(a.dtype) / edges)[:, None] for g in (graph, back))
    mean_a, mean_b = (of_a * a).sum(0), (of_b * b).sum(0)
    a, b = a - mean_a, b - mean_b
    at_a = torch.add(of_a * a, _NeighborSum.apply(b, graph), alpha=1 / edges)
    at_b = torch.add(of_b * b, _NeighborSum.apply(a, back), alpha=1 / edges)
    return mean_a + mean_b, a, b, of_a, of_b, at_a, at_b


class _EdgeMoments(torch.autograd.Function):
    """Autograd's own gradient would take four times the operations."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, *graphs: Graph) -> tuple[Tensor, Tensor]:
        mean, centred_a, centred_b, *kept = _deviations(a, b, *graphs)
        ctx.graphs = graphs
        ctx.save_for_backward(a, b, *kept)
        return mean, ((centred_a * kept[2]).sum(0) + (centred_b * kept[3]).sum(0)).clamp(min=0)

    @staticmethod
    def backward(ctx: Any, grad_mean: Tensor, grad_variance: Tensor) -> Any:
        a, b, *kept = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative is coming
            kept = list(_deviations(a, b, *ctx.graphs)[3:])
        ends = zip(kept[:2], kept[2:], strict=True)
        grads = (torch.addcmul(of * grad_mean, at, grad_variance, value=2) for of, at in ends)
        return *grads, None, None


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
        return _NeighborSum.apply(grad, ctx.graph.reversed()), None

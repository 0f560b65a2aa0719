"""Reductions of any elementwise function of `a[i] + b[j]`, a block of edges at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from pcgraph.ops.graph import Graph
from pcgraph.ops.precision import widened

Function = Callable[[Tensor], Tensor]

# A CPU wants a block to stay in cache, and a GPU wants few launches.
BLOCK_VALUES = {"cpu": 1 << 19, "gpu": 1 << 24}


def _blocks(a: Tensor, b: Tensor, graph: Graph) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Each block's targets, sources and values."""
    size = max(1, BLOCK_VALUES["cpu" if a.is_cpu else "gpu"] // a.size(1))
    for target, source in zip(
        graph.segments.index.split(size), graph.source.split(size), strict=True
    ):
        yield target, source, a.index_select(0, target).add_(b.index_select(0, source))


def _add_rows(out: Tensor, index: Tensor, values: Tensor) -> None:
    # On the CPU `scatter_add_` with an expanded index is several times as fast as `index_add_`.
    out.scatter_add_(0, index[:, None].expand_as(values), values.to(out.dtype))


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, a: Tensor, b: Tensor, graph: Graph, function: Function, *parameters: Tensor
    ) -> Tensor:
        ctx.graph, ctx.function, ctx.parameters = graph, function, parameters
        ctx.save_for_backward(a, b)
        out = widened(torch.zeros_like(a))
        for target, _, z in _blocks(a, b, graph):
            _add_rows(out, target, function(z))
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        a, b = ctx.saved_tensors
        sums = [widened(torch.zeros_like(tensor)) for tensor in (a, b, *ctx.parameters)]
        again = torch.is_grad_enabled()  # a second derivative is coming
        for target, source, z in _blocks(a, b, ctx.graph):
            with torch.enable_grad():
                y = ctx.function(z.requires_grad_())
            grad_y = grad.index_select(0, target).to(y.dtype)
            grad_z, *rest = torch.autograd.grad(y, (z, *ctx.parameters), grad_y, create_graph=again)
            _add_rows(sums[0], target, grad_z)
            _add_rows(sums[1], source, grad_z)
            for total, part in zip(sums[2:], rest, strict=True):
                total += part
        return sums[0], sums[1], None, None, *sums[2:]


def blockwise_sum(
    a: Tensor, b: Tensor, graph: Graph, function: Function, parameters: Sequence[Tensor]
) -> Tensor:
    """Each point's sum of `function`, which may depend on `parameters`, over its edges."""
    return _Sum.apply(a, b, graph, function, *(p for p in parameters if p.requires_grad))


def blockwise_min(a: Tensor, b: Tensor, graph: Graph, function: Function) -> Tensor:
    """Each point's minimum of `function` over its edges."""
    with torch.no_grad():
        lowest, winner = torch.full_like(a, torch.inf), torch.zeros_like(a, dtype=torch.int64)
        for number, (target, source, z) in enumerate(_blocks(a, b, graph)):
            y, index = function(z).to(a.dtype), target[:, None].expand_as(z)
            lowest.scatter_reduce_(0, index, y, "amin")
            wins = (y == lowest.index_select(0, target)) | y.isnan()
            # The offset lets a later block's winner replace an earlier one.
            winner.scatter_reduce_(0, index, wins * (source[:, None] + number * len(b)), "amax")
    return graph.segments.zero_where_empty(function(a + b.gather(0, winner % len(b))))

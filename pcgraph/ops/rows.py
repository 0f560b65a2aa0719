"""The input of a linear map. It need not be stored if it is only an activation of what is."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from pcgraph.ops import custom_ops, reductions
from pcgraph.ops.backends import PRIMITIVES
from pcgraph.ops.graph import Graph
from pcgraph.ops.moments import Moments

Mapped = tuple[Tensor, Moments | None]


class Stored(NamedTuple):
    """`x` is `[rows, channels]`."""

    x: Tensor

    def values(self, backend: str) -> Tensor:
        return self.x

    def linear(self, weight: Tensor, bias: Tensor | None, moments: bool, backend: str) -> Mapped:
        """As `reductions.linear`."""
        return reductions.linear(self.x, weight, bias, moments, backend)


class Activated(NamedTuple):
    """Leaky of `x * scale + shift`."""

    x: Tensor
    scale: Tensor
    shift: Tensor
    slope: float

    def values(self, backend: str) -> Tensor:
        return reductions.activate(self.x, self.scale, self.shift, self.slope, backend)

    def linear(self, weight: Tensor, bias: Tensor | None, moments: bool, backend: str) -> Mapped:
        if "activated_linear" not in PRIMITIVES[backend]:
            return reductions.linear(self.values(backend), weight, bias, moments, backend)
        operands = reductions.weight_and_bias(self.x, weight, bias, backend)
        inputs = self.x, self.scale, self.shift, self.slope
        z, *found = custom_ops.activated_linear(backend, *inputs, *operands, moments)
        return z, Moments(*found) if moments else None


class OnEdges(NamedTuple):
    """Leaky of `x[i] + others[j]`, for each edge to `i` from `j`."""

    x: Tensor
    others: Tensor
    graph: Graph
    slope: float

    def values(self, backend: str) -> Tensor:
        return reductions.edge_values(self.x, self.others, self.graph, self.slope, backend)

    def linear(self, weight: Tensor, bias: Tensor | None, moments: bool, backend: str) -> Mapped:
        operands = reductions.weight_and_bias(self.x, weight, bias, backend)
        inputs = self.x, self.others, self.graph.segments.ptr, self.graph.source, self.slope
        z, *found = custom_ops.edge_linear(backend, *inputs, *operands, moments)
        return z, Moments(*found) if moments else None


Rows = Stored | Activated | OnEdges

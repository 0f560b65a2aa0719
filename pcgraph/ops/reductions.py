"""The differentiable primitives that the layers are made of.

`backend` is one that `choose_for_reductions` returned. An edge's value is `a[i] + b[j]`, for a
point `i` and its neighbour `j`. "Leaky" is `y` where it is positive and `slope * y` elsewhere, so
that a slope of 0 is ReLU and 1 changes nothing. A reduction over nothing gives zero.
"""

import torch
from torch import Tensor

from pcgraph.ops import custom_ops
from pcgraph.ops.graph import Graph
from pcgraph.ops.moments import Moments
from pcgraph.ops.precision import widened
from pcgraph.ops.segments import Segments
from pcgraph.ops.torch_backend import edges, rows


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, moments: bool, backend: str
) -> tuple[Tensor, Moments | None]:
    """`x @ weight.T + bias`, and its moments over the rows if they are asked for."""
    x, weight = _operands(x, weight)
    bias = weight.new_zeros(weight.size(0)) if bias is None else bias.to(x.dtype)
    if backend == "torch":
        return rows.linear(x, weight, bias, moments)
    z, mean, variance = custom_ops.linear(backend, x, weight, bias, moments)
    return z, Moments(mean, variance) if moments else None


def row_moments(x: Tensor, backend: str) -> Moments:
    if backend != "numba":
        return rows.moments_of(x)
    mean, covariance = custom_ops.covariance(backend, x)
    return Moments(mean, covariance.diagonal())


def linear_max(
    x: Tensor, weight: Tensor, segments: Segments, moments: bool, backend: str
) -> tuple[Tensor, Moments | None]:
    """Each segment's maximum of `x @ weight.T`, and that product's moments if asked for."""
    x, weight = _operands(x, weight)
    if backend == "torch":
        z, found = rows.linear(x, weight, None, moments)
        return rows.segment_max(z, segments), found
    if backend == "triton":  # a GPU's own product is too good to give up
        z, found = linear(x, weight, None, moments, backend)
        ones = widened(z.new_ones(z.size(1)))
        return pool(z, ones, 0 * ones, 1.0, segments, False, backend)[0], found
    peak = custom_ops.linear_max(backend, x, weight, segments.ptr)[0]
    if not moments:
        return peak, None
    # The product is never stored: its moments follow from those of its input.
    mean, covariance = custom_ops.covariance(backend, x)
    weight = weight.to(mean.dtype)
    return peak, Moments(weight @ mean, ((weight @ covariance) * weight).sum(1).clamp(min=0))


def _operands(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    if x.size(1) != weight.size(1):
        raise RuntimeError(f"Expected {weight.size(1)} channels a point, got {x.size(1)}.")
    return x, weight.to(x.dtype)


def activate(z: Tensor, scale: Tensor, shift: Tensor, slope: float, backend: str) -> Tensor:
    """Leaky of `z * scale + shift`."""
    if backend == "torch":
        return rows.activate(z, scale, shift, slope)
    return custom_ops.activate(backend, z, scale, shift, slope)


def pool(
    z: Tensor,
    scale: Tensor,
    shift: Tensor,
    slope: float,
    segments: Segments,
    summed: bool,
    backend: str,
) -> tuple[Tensor, Tensor | None]:
    """Each segment's maximum of `activate`, and its sum if that is asked for."""
    if backend == "torch":
        y = rows.activate(z, scale, shift, slope)
        return rows.segment_max(y, segments), rows.segment_sum(y, segments) if summed else None
    peak, total = custom_ops.pool(backend, z, scale, shift, slope, segments.ptr)
    return peak, total if summed else None


def edge_max(
    a: Tensor, b: Tensor, graph: Graph, moments: bool, backend: str
) -> tuple[Tensor, Moments | None]:
    """Each point's largest edge value, and the moments over all edges if they are asked for."""
    if backend == "torch":
        return edges.edge_max(a, b, graph), edges.edge_moments(a, b, graph) if moments else None
    peak, mean, variance = custom_ops.edge_max(
        backend, a, b, graph.segments.ptr, graph.source, moments
    )
    return peak, Moments(mean, variance) if moments else None


def max_with_moments(x: Tensor, segments: Segments, backend: str) -> tuple[Tensor, Moments | None]:
    """Each segment's maximum, and the moments over all rows, in one pass each way."""
    if backend != "numba":
        return rows.segment_max(x, segments), rows.moments_of(x)
    own_rows = Graph(segments, torch.arange(x.size(0), device=x.device), x.size(0))
    return edge_max(x.new_zeros(segments.count, x.size(1)), x, own_rows, True, backend)


def edge_moments(a: Tensor, b: Tensor, graph: Graph, backend: str) -> Moments | None:
    if backend == "torch":
        return edges.edge_moments(a, b, graph)
    return edge_max(a, b, graph, True, backend)[1]


def edge_sum(a: Tensor, b: Tensor, graph: Graph, slope: float, backend: str) -> Tensor:
    """Each point's sum of leaky edge values."""
    if backend == "torch":
        return edges.edge_sum(a, b, graph, slope)
    return custom_ops.edge_activate(backend, a, b, graph.segments.ptr, graph.source, slope, True)


def edge_values(a: Tensor, b: Tensor, graph: Graph, slope: float, backend: str) -> Tensor:
    """`[edges, channels]`, the leaky edge values themselves."""
    if backend == "torch":
        return rows.leaky(edges.edge_values(a, b, graph), slope)
    return custom_ops.edge_activate(backend, a, b, graph.segments.ptr, graph.source, slope, False)

"""The differentiable primitives that the layers are made of, and what every back end must give.

Shapes:
    `x` and `z` are `[rows, channels]`, `weight` is `[outputs, channels]`, and `bias`, `scale` and
    `shift` are `[channels]`. `a` is `[targets, channels]` and `b` is `[sources, channels]`. A
    reduction has a row for each segment or target, which is zero if it is over nothing.

Values:
    An edge's value is `a[i] + b[j]`, for a point `i` and its neighbour `j`. "Leaky" is `y` where
    it is positive and `slope * y` elsewhere, so that a slope of 0 is ReLU and 1 changes nothing.
    `Moments` are each channel's mean and biased variance.

Types:
    Results have the type of `x`, `z` or `a`. Sums and moments are taken in float32 or better.
    `backend` is one that `choose_for` returned.

Ties and NaN:
    Where several rows hold a maximum, one takes its gradient, though in `torch` pooling they share
    it. A NaN reaches every result that it is part of, maxima included.
"""

import torch
from torch import Tensor

from pcgraph.ops import custom_ops
from pcgraph.ops.backends import PRIMITIVES, settled
from pcgraph.ops.graph import Graph
from pcgraph.ops.moments import Moments
from pcgraph.ops.precision import summing_dtype, widened
from pcgraph.ops.segments import Segments
from pcgraph.ops.torch_backend import edges, rows
from pcgraph.ops.tracing import is_transformed


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, moments: bool, backend: str
) -> tuple[Tensor, Moments | None]:
    """`x @ weight.T + bias`, and its moments over the rows if they are asked for."""
    backend = settled("linear", backend, x)
    # Triton's part is only the moments.
    if backend == "torch" or (backend == "triton" and not moments):
        _check_channels(x, weight)
        return rows.linear(
            x, weight.to(x.dtype), bias if bias is None else bias.to(x.dtype), moments
        )
    weight, bias = weight_and_bias(x, weight, bias, backend)
    z, mean, variance = custom_ops.linear(backend, x, weight, bias, moments)
    return z, Moments(mean, variance) if moments else None


def row_moments(x: Tensor, backend: str) -> Moments:
    if "covariance" not in PRIMITIVES[backend]:
        return rows.moments_of(x)
    mean, covariance = custom_ops.covariance(backend, x)
    return Moments(mean, covariance.diagonal())


def linear_max(
    x: Tensor, weight: Tensor, segments: Segments, moments: bool, backend: str
) -> tuple[Tensor, Moments | None]:
    """Each segment's maximum of `x @ weight.T`, and that product's moments if asked for."""
    if "linear_max" not in PRIMITIVES[backend]:
        z, found = linear(x, weight, None, moments, backend)
        if backend == "torch":
            return rows.segment_max(z, segments), found
        ones = widened(z.new_ones(z.size(1)))
        return pool(z, ones, 0 * ones, 1.0, segments, False, backend)[0], found
    weight, _ = weight_and_bias(x, weight.to(x.dtype), None, backend)
    peak = custom_ops.linear_max(backend, x, weight, segments.ptr)[0]
    if not moments:
        return peak, None
    # The product is never stored: its moments follow from those of its input.
    mean, covariance = custom_ops.covariance(backend, x)
    weight = weight.to(mean.dtype)
    return peak, Moments(weight @ mean, ((weight @ covariance) * weight).sum(1).clamp(min=0))


def weight_and_bias(
    x: Tensor, weight: Tensor, bias: Tensor | None, backend: str
) -> tuple[Tensor, Tensor]:
    """Checked against `x`, and in its type. No bias gives zeros.

    A weight stays in bfloat16 for the CPU's kernels, which may then round `x` as they multiply.
    """
    _check_channels(x, weight)
    if (backend, x.dtype, weight.dtype) != ("numba", torch.float32, torch.bfloat16):
        weight = weight.to(x.dtype)
    return weight, x.new_zeros(weight.size(0)) if bias is None else bias.to(x.dtype)


def _check_channels(x: Tensor, weight: Tensor) -> None:
    if x.size(1) != weight.size(1):
        raise RuntimeError(f"Expected {weight.size(1)} channels a point, got {x.size(1)}.")


def activate(z: Tensor, scale: Tensor, shift: Tensor, slope: float, backend: str) -> Tensor:
    """Leaky of `z * scale + shift`."""
    if (backend := settled("activate", backend, z)) == "torch":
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
    if (backend := settled("pool", backend, z)) == "torch":
        y = rows.activate(z, scale, shift, slope)
        return rows.segment_max(y, segments), rows.segment_sum(y, segments) if summed else None
    peak, total = custom_ops.pool(backend, z, scale, shift, slope, segments.ptr)
    return peak, total if summed else None


def edge_max(
    a: Tensor, b: Tensor, graph: Graph, moments: bool, backend: str
) -> tuple[Tensor, Moments | None]:
    """Each point's largest edge value, and the moments over all edges if they are asked for."""
    if (backend := settled("edge_max", backend, a)) == "torch":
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
    if settled("edge_max", backend, a) == "torch":
        return edges.edge_moments(a, b, graph)
    return edge_max(a, b, graph, True, backend)[1]


def edge_sum(a: Tensor, b: Tensor, graph: Graph, slope: float, backend: str) -> Tensor:
    """Each point's sum of leaky edge values."""
    if (backend := settled("edge_activate", backend, a)) == "torch":
        return edges.edge_sum(a, b, graph, slope)
    return custom_ops.edge_activate(backend, a, b, graph.segments.ptr, graph.source, slope, True)


def edge_values(a: Tensor, b: Tensor, graph: Graph, slope: float, backend: str) -> Tensor:
    """`[edges, channels]`, the leaky edge values themselves."""
    if (backend := settled("edge_activate", backend, a)) == "torch":
        return rows.leaky(edges.edge_values(a, b, graph), slope)
    return custom_ops.edge_activate(backend, a, b, graph.segments.ptr, graph.source, slope, False)


def squared_lengths(x: Tensor, y: Tensor, graph: Graph, backend: str) -> Tensor:
    """`[edges]`, from each point of `y` to its neighbours in `x`, in float32 or better."""
    dtype = summing_dtype(x if y.dtype != torch.float64 else y)
    x, y = x.to(dtype), y.to(dtype)
    if backend == "torch" or is_transformed():
        return edges.edge_values(-y, x, graph).square().sum(1)
    return custom_ops.squared_lengths(backend, x, y, graph.segments.ptr, graph.source)


def weighted_gather(
    x: Tensor, weight: Tensor, graph: Graph, peak: bool, backend: str
) -> tuple[Tensor | None, Tensor]:
    """Each point's maximum, if it is asked for, and sum of `weight[edge] * x[j]`."""
    weight = weight.to(x.dtype)
    if backend == "torch" or is_transformed():
        values = x.index_select(0, graph.source) * weight[:, None]
        highest = rows.segment_max(values, graph.segments) if peak else None
        return highest, rows.segment_sum(values, graph.segments)
    highest, summed = custom_ops.weighted_gather(
        backend, x, weight, graph.segments.ptr, graph.source
    )
    return highest if peak else None, summed


def outer_linear(hidden: Tensor, x: Tensor, weight: Tensor, graph: Graph, backend: str) -> Tensor:
    """A linear map of each point's summed outer products of `hidden[edge]` and `x[j]`.

    Each point's edges are cut into bundles of one size, so that the sums are one batched product.

    Args:
        hidden: `[edges, m]`.
        x: `[sources, n]`.
        weight: `[outputs, m * n]`.
        graph: With at least one edge.
        backend: That of the linear map.
    """
    segments, source = graph.segments, graph.source
    size = -(-segments.rows // int(segments.sizes.count_nonzero()))
    counts = -(-segments.sizes // size)
    owner = torch.repeat_interleave(counts)
    if len(owner) * size > segments.rows:  # short bundles are filled with zeros
        shifts = size * (counts.cumsum(0) - counts) - segments.ptr[:-1]
        slots = torch.arange(segments.rows, device=x.device) + shifts[segments.index]
        hidden = hidden.new_zeros(len(owner) * size, hidden.size(1)).index_copy(0, slots, hidden)
        spare = source[segments.ptr[owner]].repeat_interleave(size)  # any of its own neighbours
        source = spare.index_copy(0, slots, source)
    others = x.index_select(0, source).view(len(owner), size, -1)
    outer = hidden.reshape(len(owner), size, -1).mT @ others
    out = linear(outer.flatten(1), weight, None, False, backend)[0]
    return out.new_zeros(segments.count, out.size(1)).index_add(0, owner, out)

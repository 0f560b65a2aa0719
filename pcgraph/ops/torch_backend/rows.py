"""Linear maps, activations and reductions over segments of rows."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pcgraph.ops.moments import Moments
from pcgraph.ops.precision import widened
from pcgraph.ops.segments import Segments


def moments_of(z: Tensor) -> Moments:
    variance, mean = torch.var_mean(widened(z), dim=0, correction=0)
    return Moments(mean, variance)


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, moments: bool
) -> tuple[Tensor, Moments | None]:
    z = F.linear(x, weight, bias)
    return z, moments_of(z) if moments else None


def leaky(y: Tensor, slope: float) -> Tensor:
    return y if slope == 1 else F.relu(y) if slope == 0 else F.leaky_relu(y, slope)


def activate(z: Tensor, scale: Tensor, shift: Tensor, slope: float) -> Tensor:
    return leaky(torch.addcmul(shift, z, scale).to(z.dtype), slope)


def segment_max(values: Tensor, segments: Segments) -> Tensor:
    if segments.width is not None:
        return values.reshape(segments.count, segments.width, values.size(1)).amax(1)
    lowest = values.new_full((segments.count, values.size(1)), -torch.inf)
    index = segments.index[:, None].expand_as(values)
    return segments.zero_where_empty(lowest.scatter_reduce(0, index, values, "amax"))


def segment_sum(values: Tensor, segments: Segments) -> Tensor:
    values = widened(values)
    if segments.width is not None:
        return values.reshape(segments.count, segments.width, values.size(1)).sum(1)
    return values.new_zeros(segments.count, values.size(1)).index_add(0, segments.index, values)

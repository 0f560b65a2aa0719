"""Linear maps, activations and reductions over runs of rows."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pcgraph.ops.moments import Moments
from pcgraph.ops.precision import widened
from pcgraph.ops.runs import Runs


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


def run_max(values: Tensor, runs: Runs) -> Tensor:
    if runs.width is not None:
        return values.reshape(runs.count, runs.width, values.size(1)).amax(1)
    lowest = values.new_full((runs.count, values.size(1)), -torch.inf)
    index = runs.index[:, None].expand_as(values)
    return runs.zero_where_empty(lowest.scatter_reduce(0, index, values, "amax"))


def run_sum(values: Tensor, runs: Runs) -> Tensor:
    values = widened(values)
    if runs.width is not None:
        return values.reshape(runs.count, runs.width, values.size(1)).sum(1)
    return values.new_zeros(runs.count, values.size(1)).index_add(0, runs.index, values)

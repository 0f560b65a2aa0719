"""Stages over rows, be they points or edges, and the pooling that follows them."""

import torch
from torch import Tensor

from pcgraph.nn.batch_norm import needs_moments, scale_and_shift, scale_signs
from pcgraph.nn.stages import Reduction, Stage
from pcgraph.ops import reductions as ops
from pcgraph.ops.moments import Moments
from pcgraph.ops.segments import Segments


def _before_activation(stage: Stage, x: Tensor, backend: str) -> tuple[Tensor, Tensor, Tensor]:
    """`z`, `scale` and `shift`, such that the stage's activation takes `z * scale + shift`."""
    wanted = needs_moments(stage.norm)
    if stage.weight is None:
        z, moments = x, ops.row_moments(x, backend) if wanted else None
    else:
        z, moments = ops.linear(x, stage.weight, stage.bias, wanted, backend)
    return z, *scale_and_shift(stage.norm, moments, z.size(0), z)


def activated(stage: Stage, z: Tensor, scale: Tensor, shift: Tensor, backend: str) -> Tensor:
    """The stage's activation of `z * scale + shift`, `[rows, channels]`."""
    slope = stage.activation.kernel_slope
    return stage.activation.finish(ops.activate(z, scale, shift, slope, backend))


def run_stages(stages: list[Stage], x: Tensor, backend: str) -> Tensor:
    """Apply the stages to `[rows, channels]`."""
    for stage in stages:
        z, scale, shift = _before_activation(stage, x, backend)
        only_linear = stage.norm is None and stage.activation.function is None
        x = z if only_linear else activated(stage, z, scale, shift, backend)
    return x


def activated_extreme(
    stage: Stage, peak: Tensor, moments: Moments | None, signs: Tensor, count: int, backend: str
) -> Tensor:
    """Finish a stage from the maximum and the moments of `signs * z`, over `count` rows."""
    if moments is not None:
        moments = Moments(moments.mean * signs, moments.variance)
    scale, shift = scale_and_shift(stage.norm, moments, count, peak)
    return activated(stage, peak, scale * signs, shift, backend)


def extreme_signs(stage: Stage, reductions: list[Reduction], x: Tensor) -> Tensor | None:
    """Where one maximum is all that is needed: the signs that put each channel in its order.

    BatchNorm and a rising activation keep a channel's order, or reverse it if the scale is
    negative. So they need only be applied to the largest, or the smallest, value.
    """
    if not stage.activation.rising or reductions not in (["max"], ["min"]):
        return None
    signs = scale_signs(stage.norm, x.T if stage.weight is None else stage.weight)
    return signs if reductions == ["max"] else -signs


def pool_stages(
    stages: list[Stage], x: Tensor, segments: Segments, reductions: list[Reduction], backend: str
) -> Tensor:
    """Apply the stages and concatenate the reductions of each segment of rows."""
    x, stage = run_stages(stages[:-1], x, backend), stages[-1]
    signs = extreme_signs(stage, reductions, x)
    wanted = needs_moments(stage.norm)
    if signs is not None and stage.weight is None and wanted:
        peak, moments = ops.max_with_moments(x * signs, segments, backend)
        out = activated_extreme(stage, peak, moments, signs, x.size(0), backend)
        return segments.zero_where_empty(out)
    # With moments, skipping the product costs the input's covariance, which pays if it is narrower.
    if signs is not None and stage.weight is not None and not (wanted and x.size(1) > len(signs)):
        peak, moments = ops.linear_max(x, stage.weight * signs[:, None], segments, wanted, backend)
        if stage.bias is not None:
            bias = stage.bias * signs
            peak, moments = peak + bias, moments and Moments(moments.mean + bias, moments.variance)
        out = activated_extreme(stage, peak, moments, signs, x.size(0), backend)
        return segments.zero_where_empty(out)

    z, scale, shift = _before_activation(stage, x, backend)
    slope = stage.activation.slope
    if slope is None or "min" in reductions:
        z, slope = activated(stage, z, scale, shift, backend), 1.0
        scale, shift = torch.ones_like(scale), torch.zeros_like(shift)
    summed = "sum" in reductions or "mean" in reductions
    peak, total = ops.pool(z, scale, shift, slope, segments, summed, backend)
    found = {"max": peak.clone()}  # the backward pass reads it, and the caller may write to it
    if total is not None:
        found["sum"], found["mean"] = total, segments.mean_from_sum(total)
    if "min" in reductions:
        found["min"] = -ops.pool(z, -scale, shift, slope, segments, False, backend)[0]
    return side_by_side([found[name] for name in reductions])


def side_by_side(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)

"""Stages over rows, be they points or edges, and the pooling that follows them."""

import torch
from torch import Tensor

from pcgraph.nn.batch_norm import needs_moments, scale_and_shift, scale_signs
from pcgraph.nn.stages import Reduction, Stage
from pcgraph.ops import reductions as ops
from pcgraph.ops.backends import PRIMITIVES
from pcgraph.ops.moments import Moments
from pcgraph.ops.rows import Activated, Rows, Stored
from pcgraph.ops.segments import Segments


def _before_activation(stage: Stage, rows: Rows, backend: str) -> tuple[Tensor, Tensor, Tensor]:
    """`z`, `scale` and `shift`, such that the stage's activation takes `z * scale + shift`."""
    wanted = needs_moments(stage.norm)
    if stage.weight is None:
        z = rows.values(backend)
        moments = ops.row_moments(z, backend) if wanted else None
    else:
        z, moments = rows.linear(stage.weight, stage.bias, wanted, backend)
    return z, *scale_and_shift(stage.norm, moments, z.size(0), z)


def _activated(stage: Stage, z: Tensor, scale: Tensor, shift: Tensor, backend: str) -> Rows:
    """The stage's activation of `z * scale + shift`, where those are its norm's."""
    activation = stage.activation
    if stage.norm is None and activation.kernel_slope == 1:
        return Stored(activation.finish(z))
    rows = Activated(z, scale, shift, activation.kernel_slope)
    return Stored(activation(rows.values(backend))) if activation.slope is None else rows


def run_stages(stages: list[Stage], rows: Rows, backend: str) -> Rows:
    """Apply the stages to `[rows, channels]`."""
    for stage in stages:
        rows = _activated(stage, *_before_activation(stage, rows, backend), backend)
    return rows


def activated_extreme(
    stage: Stage, peak: Tensor, moments: Moments | None, signs: Tensor, count: int, backend: str
) -> Tensor:
    """Finish a stage from the maximum and the moments of `signs * z`, over `count` rows."""
    if moments is not None:
        moments = Moments(moments.mean * signs, moments.variance)
    scale, shift = scale_and_shift(stage.norm, moments, count, peak)
    slope = stage.activation.kernel_slope
    return stage.activation.finish(ops.activate(peak, scale * signs, shift, slope, backend))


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
    stages: list[Stage], rows: Rows, segments: Segments, reductions: list[Reduction], backend: str
) -> Tensor:
    """Apply the stages and concatenate the reductions of each segment of rows."""
    rows, stage = run_stages(stages[:-1], rows, backend), stages[-1]
    signs = extreme_signs(stage, reductions, rows.x)
    wanted = needs_moments(stage.norm)
    if signs is not None and stage.weight is None and wanted:
        peak, moments = ops.max_with_moments(rows.values(backend) * signs, segments, backend)
        out = activated_extreme(stage, peak, moments, signs, segments.rows, backend)
        return segments.zero_where_empty(out)
    if signs is not None and stage.weight is not None and _stores_input(stage, rows, backend):
        weight = stage.weight * signs[:, None]
        peak, moments = ops.linear_max(rows.values(backend), weight, segments, wanted, backend)
        if stage.bias is not None:
            bias = stage.bias * signs
            peak, moments = peak + bias, moments and Moments(moments.mean + bias, moments.variance)
        out = activated_extreme(stage, peak, moments, signs, segments.rows, backend)
        return segments.zero_where_empty(out)

    z, scale, shift = _before_activation(stage, rows, backend)
    slope = stage.activation.slope
    if slope is None or "min" in reductions:
        z, slope = _activated(stage, z, scale, shift, backend).values(backend), 1.0
        scale, shift = torch.ones_like(scale), torch.zeros_like(shift)
    summed = "sum" in reductions or "mean" in reductions
    peak, total = ops.pool(z, scale, shift, slope, segments, summed, backend)
    found = {"max": peak.clone()}  # the backward pass reads it, and the caller may write to it
    if total is not None:
        found["sum"], found["mean"] = total, segments.mean_from_sum(total)
    if "min" in reductions:
        found["min"] = -ops.pool(z, -scale, shift, slope, segments, False, backend)[0]
    return side_by_side([found[name] for name in reductions])


def _stores_input(stage: Stage, rows: Rows, backend: str) -> bool:
    """Whether a maximum is best taken from the input of the stage's map, without its output.

    With moments that costs the input's covariance, so the input must be the narrower by far.
    """
    assert stage.weight is not None
    outputs, inputs = stage.weight.shape
    is_free = isinstance(rows, Stored) or "activated_linear" not in PRIMITIVES[backend]
    if needs_moments(stage.norm):
        return outputs >= inputs if is_free else outputs > 2 * inputs
    return is_free or outputs > inputs


def side_by_side(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)

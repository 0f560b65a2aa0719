"""BatchNorm as a scale and a shift, from moments that a primitive has taken."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from pcgraph.ops.moments import Moments, merge
from pcgraph.ops.precision import summing_dtype
from pcgraph.ops.torch_backend.rows import moments_of

Norm = nn.BatchNorm1d | nn.SyncBatchNorm


class SharedBatchNorm(nn.BatchNorm1d):
    """BatchNorm over all processes, for input of shape `[batch, channels, ...]`.

    Unlike `SyncBatchNorm`, it runs on the CPU too.
    """

    process_group = None

    def forward(self, input: Tensor) -> Tensor:
        channels_last = input.movedim(1, -1)
        rows = channels_last.flatten(0, -2)
        moments = moments_of(rows) if needs_moments(self) else None
        scale, shift = scale_and_shift(self, moments, rows.size(0), rows)
        normalized = torch.addcmul(shift, channels_last, scale).to(input.dtype)
        return normalized.movedim(-1, 1).contiguous()


NORMS = (nn.BatchNorm1d, nn.SyncBatchNorm, SharedBatchNorm)


def needs_moments(norm: Norm | None) -> bool:
    """Whether `norm` uses the batch's own statistics, and not its running ones."""
    return norm is not None and (norm.training or norm.running_mean is None)


def scale_signs(norm: Norm | None, like: Tensor) -> Tensor:
    """-1 for each channel whose order the norm reverses, and 1 for the others.

    It is a constant: `abs(scale)` would give a scale that starts at zero no gradient.
    """
    ones = like.new_ones(like.size(0))
    return ones if norm is None or norm.weight is None else ones.masked_fill_(norm.weight < 0, -1)


def scale_and_shift(
    norm: Norm | None, moments: Moments | None, count: int, z: Tensor
) -> tuple[Tensor, Tensor]:
    """What `norm` would do to `count` rows like `z`'s. Updates its running statistics."""
    dtype = summing_dtype(z)
    if norm is None:
        return z.new_ones(z.size(1), dtype=dtype), z.new_zeros(z.size(1), dtype=dtype)
    if norm.num_features != z.size(1):
        raise RuntimeError(f"Expected {norm.num_features} channels for {norm}, got {z.size(1)}.")
    if moments is None:
        assert norm.running_mean is not None and norm.running_var is not None
        moments = Moments(norm.running_mean.to(dtype), norm.running_var.to(dtype))
    elif norm.training and hasattr(norm, "process_group") and dist.is_initialized():
        moments, total = _over_processes(moments, count, norm.process_group)
        _track(norm, moments, total)
    elif not torch.compiler.is_compiling() and count == 1:
        raise ValueError("Expected more than 1 value per channel for BatchNorm's statistics.")
    elif norm.training:
        _track(norm, moments, count)
    scale = torch.rsqrt(moments.variance + norm.eps)
    if norm.weight is not None:
        scale = scale * norm.weight.to(dtype)
    if norm.bias is None:
        return scale, -moments.mean * scale
    return scale, norm.bias.to(dtype) - moments.mean * scale


def _over_processes(moments: Moments, count: int, group: Any) -> tuple[Moments, Tensor]:
    own = torch.stack(
        [moments.mean, moments.variance * count, torch.full_like(moments.mean, count)]
    )
    slots = torch.arange(dist.get_world_size(group), device=own.device) == dist.get_rank(group)
    parts = _SumOverProcesses.apply(slots[:, None, None] * own, group)
    counts = parts[:, 2, 0].detach()
    return merge(counts, parts[:, :2]), counts.sum()


class _SumOverProcesses(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, group: Any) -> Tensor:
        ctx.group, total = group, values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _SumOverProcesses.apply(grad, ctx.group), None


def _track(norm: Norm, moments: Moments, count: int | Tensor) -> None:
    if not norm.track_running_stats:
        return
    assert norm.running_mean is not None and norm.running_var is not None
    assert norm.num_batches_tracked is not None
    dtype = norm.running_mean.dtype
    mean, variance = moments.mean.detach(), moments.variance.detach()
    norm.num_batches_tracked.add_(1)
    rate = 1 / norm.num_batches_tracked.to(dtype) if norm.momentum is None else norm.momentum
    norm.running_mean.lerp_(mean.to(dtype), rate)
    norm.running_var.lerp_((variance * (count / (count - 1))).to(dtype), rate)

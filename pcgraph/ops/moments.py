"""Means and variances from those of parts, and the gradient that they send back."""

from typing import NamedTuple

import torch
from torch import Tensor


class Moments(NamedTuple):
    """Each channel's mean and biased variance."""

    mean: Tensor
    variance: Tensor


def merge(counts: Tensor, parts: Tensor) -> Moments:
    """`parts` is `[parts, 2, channels]`: means, and sums of squared deviations from them."""
    total = counts.sum().clamp(min=1)
    shares, (means, squares) = (counts / total)[:, None], parts.unbind(1)
    mean = (shares * means).sum(0)
    return Moments(mean, squares.sum(0) / total + (shares * (means - mean).square()).sum(0))


def gradient_terms(mean: Tensor, grad_mean: Tensor, grad_variance: Tensor, count: int) -> Tensor:
    """`[mean, p, r]`: through the moments, a value z gets the gradient `p + r (z - mean)`."""
    return torch.stack([mean, grad_mean / count, 2 * grad_variance / count])

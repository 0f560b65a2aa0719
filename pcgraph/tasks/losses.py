"""The built-in losses: from `[rows, classes]` logits and `[rows]` classes to `[rows]` losses."""

import torch.nn.functional as F
from torch import Tensor


def cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    return F.cross_entropy(logits, y, reduction="none")


def smooth_cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    """DGCNN's: the target has 0.8 on the true class, and the rest spread over the others."""
    classes = logits.size(1)
    smoothing = 0.2 * classes / (classes - 1)  # torch spreads it over the true class too
    return F.cross_entropy(logits, y, reduction="none", label_smoothing=smoothing)

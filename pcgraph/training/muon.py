"""The Muon optimiser (Jordan et al., 2024).

torch's own works in bfloat16, which most CPUs only emulate.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pcgraph.nn.edge_stages import SMALL_PRODUCT
from pcgraph.ops import reductions

_MOMENTUM = 0.95
# Five steps of this odd polynomial take every singular value to about 1.
_STEPS, _POLYNOMIAL = 5, (3.4445, -4.775, 2.0315)
# AdamW's updates have about this root mean square. Matching it lets one rate serve both.
_UPDATE_SIZE = 0.2
_HEADS = {"head", "side_heads", "offset_heads"}


def orthogonalized(matrix: Tensor) -> Tensor:
    """With the same singular vectors, and singular values near 1."""
    if matrix.size(0) > matrix.size(1):
        return orthogonalized(matrix.T).T
    linear, cubic, quintic = _POLYNOMIAL
    x = matrix.contiguous() / matrix.norm().clamp(min=1e-7)
    for _ in range(_STEPS):
        gram = _product(x, x.T, x[:, :1], 0, 1)
        x = _product(_product(gram, gram, gram, cubic, quintic), x, x, linear, 1)
    return x


def _product(left: Tensor, right: Tensor, plus: Tensor, beta: float, alpha: float) -> Tensor:
    """`addmm`. On some CPUs pcgraph's own product is twice as fast as torch's."""
    if not left.is_cpu or left.numel() * right.size(1) < SMALL_PRODUCT:
        return torch.addmm(plus, left, right, beta=beta, alpha=alpha)
    product = reductions.linear(left, right.T, None, False, "numba")[0]
    return product.mul_(alpha).add_(plus, alpha=beta) if beta else product


class Muon(torch.optim.AdamW):
    """Orthogonalised momentum for the encoder's matrices, and AdamW for everything else.

    A convolution's kernel counts as a matrix with a row for each output channel. The matrices of
    a `head` are left to AdamW: they are large, and orthogonalising them costs more than it gains.

    Args:
        model: Its parameters are optimised.
        lr: One rate for both kinds of update.
        weight_decay: Decoupled, as in AdamW.
    """

    def __init__(self, model: torch.nn.Module, lr: float, weight_decay: float) -> None:
        super().__init__(model.parameters(), lr, weight_decay=weight_decay, fused=True)
        self.matrices = [
            parameter
            for name, parameter in model.named_parameters()
            if parameter.dim() >= 2 and _HEADS.isdisjoint(name.split("."))
        ]

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters. `closure` computes the gradients first, and returns the loss."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        (group,) = self.param_groups
        for matrix in self.matrices:
            if matrix.grad is None:
                continue
            state = self.state[matrix]
            if "momentum" not in state:  # AdamW wants a 'step' in every state that it loads
                state.update(momentum=torch.zeros_like(matrix), step=torch.zeros(()))
            momentum = state["momentum"].lerp_(matrix.grad, 1 - _MOMENTUM)
            update = orthogonalized(matrix.grad.lerp(momentum, _MOMENTUM).flatten(1))
            rate = group["lr"] * _UPDATE_SIZE * max(update.shape) ** 0.5
            matrix.mul_(1 - group["lr"] * group["weight_decay"]).sub_(
                update.reshape(matrix.shape), alpha=rate
            )
            matrix.grad = None  # so that AdamW passes over it
        super().step()
        return loss

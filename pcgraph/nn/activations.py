"""What the fused paths know about each activation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor, nn


@dataclass(frozen=True)
class Activation:
    """An elementwise function that never falls, or falls and then rises. Or else a LayerNorm.

    Attributes:
        function: The user's own module or function.
        slope: The kernels apply leaky ReLU themselves, so this is its slope if it is one.
        rising: Whether it never falls, so that it keeps the order of its inputs.
        weight: PReLU's. `functional_call` puts the module's own back before the backward pass.
        elementwise: False for a LayerNorm, which must be given whole rows.
    """

    function: Callable[[Tensor], Tensor] | None = None
    slope: float | None = 1.0
    rising: bool = True
    weight: Tensor | None = None
    elementwise: bool = True

    @property
    def kernel_slope(self) -> float:
        return 1.0 if self.slope is None else self.slope

    @property
    def parameters(self) -> list[Tensor]:
        return [] if self.weight is None else [self.weight]

    def __call__(self, y: Tensor) -> Tensor:
        if self.weight is not None:
            return F.prelu(y, self.weight.to(y.dtype))
        if self.function is None:
            return y
        # A primitive may have kept `y` for its backward pass.
        return self.function(y.clone() if getattr(self.function, "inplace", False) else y)

    def finish(self, y: Tensor) -> Tensor:
        """Apply what a kernel given `kernel_slope` has left undone."""
        return self(y) if self.slope is None else y


_RISING_MODULES = (nn.Hardsigmoid, nn.Hardtanh, nn.ReLU6, nn.SELU, nn.Sigmoid, nn.Softsign, nn.Tanh)
_DIPPING_MODULES = (nn.GELU, nn.Hardswish, nn.Mish, nn.SiLU)
_RISING_FUNCTIONS = (F.elu, F.selu, F.softplus, torch.sigmoid, torch.tanh)
_DIPPING_FUNCTIONS = (F.gelu, F.mish, F.silu)


def _layer_norm(norm: Any, y: Tensor) -> Tensor:
    """In the precision of `y`, which may be higher than the module's."""
    weight, bias = (None if t is None else t.to(y.dtype) for t in (norm.weight, norm.bias))
    shape = norm.normalized_shape if type(norm) is nn.LayerNorm else (norm.in_channels,)
    return F.layer_norm(y, shape, weight, bias, norm.eps)


def read_activation(step: Any) -> Activation | None:
    """None for anything not known to be such a function. A subclass may be anything."""
    kind = type(step)
    if kind is nn.ReLU or step is F.relu or step is torch.relu:
        return Activation(step, 0.0, True)
    if kind is nn.LeakyReLU:
        return Activation(step, float(step.negative_slope), step.negative_slope >= 0)
    if (kind is nn.LayerNorm and len(step.normalized_shape) == 1) or (
        kind is pyg.LayerNorm and step.mode == "node"
    ):
        return Activation(partial(_layer_norm, step), None, False, elementwise=False)
    if kind is nn.PReLU:
        return Activation(step, None, False, step.weight)
    if kind is nn.ELU or kind is nn.CELU:
        return Activation(step, None, True) if step.alpha > 0 else None
    if kind is nn.Softplus:  # a low threshold makes it jump down
        return Activation(step, None, True) if step.beta > 0 and step.threshold >= 20 else None
    if kind in _RISING_MODULES or any(step is function for function in _RISING_FUNCTIONS):
        return Activation(step, None, True)
    if kind in _DIPPING_MODULES or any(step is function for function in _DIPPING_FUNCTIONS):
        return Activation(step, None, False)
    return None

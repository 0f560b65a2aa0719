"""Ways of running a function that the kernels cannot follow."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import Parameter


def is_transformed() -> bool:
    """Under `torch.func`, forward-mode derivatives or `torch.jit.trace`. The kernels would give
    them no tangents, or a trace that holds for one input only."""
    return not torch.compiler.is_compiling() and _is_transformed()


def _is_transformed() -> bool:
    return (
        torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._is_tracing()
    )


def is_plain(x: Tensor) -> bool:
    """Whether NumPy may stand in for torch on `x`. Its calls take a fifth of the time."""
    return (
        type(x) is Tensor and x.is_cpu and not (torch.compiler.is_compiling() or _is_transformed())
    )


def is_watched(arguments: tuple[Any, ...]) -> bool:
    """Whether a tracer, a profiler or a tensor's subclass must hear of a call."""
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() or _is_transformed():
        return True
    for value in arguments:
        if isinstance(value, Tensor) and (type(value) not in (Tensor, Parameter) or value.is_meta):
            return True
    return torch.autograd._profiler_enabled()


def is_differentiated(arguments: tuple[Any, ...]) -> bool:
    """Whether autograd must record a call."""
    return torch.is_grad_enabled() and any(getattr(a, "requires_grad", False) for a in arguments)


def is_exported() -> bool:
    """Under `torch.export` without Dynamo."""
    return not torch.compiler.is_dynamo_compiling() and torch.compiler.is_exporting()

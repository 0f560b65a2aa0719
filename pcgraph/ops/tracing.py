"""Ways of running a function that the kernels cannot follow."""

import torch
from torch.autograd import forward_ad


def is_transformed() -> bool:
    """Under `torch.func`, forward-mode derivatives or `torch.jit.trace`. The kernels would give
    them no tangents, or a trace that holds for one input only."""
    if torch.compiler.is_compiling():
        return False
    return (
        torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch.jit.is_tracing()
    )


def is_exported() -> bool:
    """Under `torch.export` without Dynamo, which in torch 2.7 takes any compiling for exporting."""
    return not torch.compiler.is_dynamo_compiling() and torch.compiler.is_exporting()

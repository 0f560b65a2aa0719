"""Which precision a layer works in, under autocast or not."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor


def under_autocast(x: Tensor) -> bool:
    return not x.is_meta and torch.is_autocast_enabled(x.device.type)


def without_autocast(x: Tensor) -> AbstractContextManager:
    """For code that chooses each precision itself."""
    return torch.autocast(x.device.type, enabled=False) if under_autocast(x) else nullcontext()


def result_dtype(x: Tensor) -> torch.dtype:
    """What a stock linear layer would return for `x`."""
    lowered = x.dtype != torch.float64 and under_autocast(x)
    return torch.get_autocast_dtype(x.device.type) if lowered else x.dtype


def summing_dtype(x: Tensor) -> torch.dtype:
    """float32 or better."""
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def widened(x: Tensor) -> Tensor:
    return x.to(summing_dtype(x))


def working_dtype(x: Tensor, backend: str) -> torch.dtype:
    """What the linear maps take and give. The CPU kernels store no half precision."""
    return summing_dtype(x) if backend == "numba" else result_dtype(x)

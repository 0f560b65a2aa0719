"""Which back end runs a primitive."""

import importlib
import os
from typing import Any

from torch import Tensor

from pcgraph.errors import InputError

BACKENDS = ("numba", "torch", "triton", "torch_cluster")
_INSTALL = {
    "triton": "pip install triton",
    "torch_cluster": "pip install --no-build-isolation torch-cluster (or conda's pytorch_cluster)",
}


def check_backend(backend: str | None) -> str | None:
    if backend is not None and backend not in BACKENDS:
        raise InputError(f"Expected 'backend' to be one of {', '.join(BACKENDS)}, got {backend!r}.")
    return backend


def choose(backend: str | None, x: Tensor) -> str:
    """The back end that was named, or the best for the device."""
    if check_backend(backend) is None:
        return "numba" if x.is_cpu else "torch"
    if backend == "numba" and not x.is_cpu:
        raise InputError(f"The numba back end runs on the CPU, got a tensor on {x.device}.")
    if backend == "triton" and not x.is_cuda and os.environ.get("TRITON_INTERPRET") != "1":
        raise InputError(f"The triton back end runs on CUDA, got a tensor on {x.device}.")
    assert backend is not None
    return backend


def choose_for_reductions(backend: str | None, x: Tensor) -> str:
    """torch-cluster only builds graphs."""
    return choose(None if backend == "torch_cluster" else backend, x)


def kernels(backend: str) -> Any:
    """A back end's module, imported at first use."""
    try:
        return importlib.import_module(f"pcgraph.ops.{backend}_backend")
    except ModuleNotFoundError as error:
        if error.name not in _INSTALL:
            raise
        raise InputError(f"The {backend} back end needs: {_INSTALL[error.name]}") from error

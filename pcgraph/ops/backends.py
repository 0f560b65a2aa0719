"""Which back end runs a primitive."""

import importlib
import os
from functools import cache
from typing import Any

from torch import Tensor

from pcgraph.errors import InputError

_GRAPHS = {"search", "farthest_points"}
_STAGES = {"linear", "activate", "pool", "edge_max", "edge_activate"}
# Products whose input or output stays in a CPU's cache. A GPU's own product is too good to give up.
_UNSTORED = {"activated_linear", "edge_linear", "linear_max"}

# The primitives that each back end has kernels for. `search.py` and `reductions.py` say what each
# must do, and `torch_backend` has them all in stock operators.
PRIMITIVES: dict[str, set[str]] = {
    "numba": _GRAPHS | _STAGES | _UNSTORED | {"covariance", "weighted_gather", "squared_lengths"},
    "torch": set(),
    "triton": _GRAPHS | _STAGES,
    "torch_cluster": _GRAPHS,
}
BACKENDS = tuple(PRIMITIVES)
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


def choose_for(primitive: str, backend: str | None, x: Tensor) -> str:
    """The back end that computes `primitive`, which is torch wherever the chosen one lacks it."""
    if backend == "torch_cluster" and primitive not in PRIMITIVES[backend]:
        backend = None  # it only builds graphs, and leaves the rest to the device's best
    chosen = choose(backend, x)
    return chosen if primitive in PRIMITIVES[chosen] else "torch"


@cache
def kernels(backend: str) -> Any:
    """A back end's module, imported at first use."""
    try:
        return importlib.import_module(f"pcgraph.ops.{backend}_backend")
    except ModuleNotFoundError as error:
        if error.name not in _INSTALL:
            raise
        raise InputError(f"The {backend} back end needs: {_INSTALL[error.name]}") from error

"""Which back end runs a primitive."""

import importlib
import os
from functools import cache
from typing import Any

import torch
from torch import Tensor

from pcgraph.errors import InputError
from pcgraph.ops.self_check.verdicts import proven_kernels
from pcgraph.ops.tracing import is_exported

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
# The default on CUDA: each Triton kernel that the card has proved, and torch for the rest.
CHECKED = "checked"
PRIMITIVES[CHECKED] = PRIMITIVES["triton"]
CHECKED_PRIMITIVES = tuple(sorted(PRIMITIVES["triton"]))
_INSTALL = {
    "triton": "pip install triton",
    "torch_cluster": "pip install --no-build-isolation torch-cluster (or conda's pytorch_cluster)",
}


def check_backend(backend: str | None) -> str | None:
    if backend is not None and backend not in BACKENDS:
        raise InputError(f"Expected 'backend' to be one of {', '.join(BACKENDS)}, got {backend!r}.")
    return backend


def check_runs_on(backend: str | None, device: torch.device) -> None:
    if check_backend(backend) == "numba" and device.type != "cpu":
        raise InputError(f"The numba back end runs on the CPU, got a tensor on {device}.")
    if backend == "triton" and device.type != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
        raise InputError(f"The triton back end runs on CUDA, got a tensor on {device}.")


def choose(backend: str | None, x: Tensor) -> str:
    """The back end that was named, or the best for the device."""
    if backend is not None:
        check_runs_on(backend, x.device)
        return backend
    if x.is_cpu:
        return "numba"
    # An exported program may run on another card.
    return CHECKED if x.is_cuda and not is_exported() and _proven(x.device) else "torch"


def settled(primitive: str, backend: str, x: Tensor) -> str:
    """The back end that has the code, which is `backend` itself unless that is `CHECKED`."""
    if backend != CHECKED:
        return backend
    return "triton" if primitive in _proven(x.device) else "torch"


@torch.compiler.assume_constant_result
def _proven(device: torch.device) -> tuple[str, ...]:
    return proven_kernels(device, "triton", CHECKED_PRIMITIVES)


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

"""Point-cloud classification on PyTorch Geometric, with fast exact k-NN and EdgeConv."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pcgraph.nn import accelerate

__all__ = ["accelerate"]

# Resolved at first use, so that importing pcgraph, as `pcgraph --help` does, does not load torch.
_HOMES = {"accelerate": "pcgraph.nn"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name in ("datasets", "models", "nn", "transforms"):
        return import_module(f"pcgraph.{name}")
    raise AttributeError(f"module 'pcgraph' has no attribute {name!r}")

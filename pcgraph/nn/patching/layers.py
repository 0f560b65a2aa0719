"""Send the calls of PyG's layers, and of their subclasses, down pcgraph's paths."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, wraps
from types import FunctionType
from typing import Any

import torch
import torch_geometric.nn as pyg

from pcgraph.nn.edge_conv import DynamicEdgeConv, EdgeConv
from pcgraph.nn.fused_conv import STEPS, FusedConv
from pcgraph.nn.gravnet_conv import GravNetConv
from pcgraph.nn.nn_conv import NNConv
from pcgraph.nn.point_conv import PointNetConv
from pcgraph.nn.stages import Path
from pcgraph.ops.backends import check_backend

_OURS: dict[type, type[FusedConv]] = {
    pyg.EdgeConv: EdgeConv,
    pyg.DynamicEdgeConv: DynamicEdgeConv,
    pyg.PointNetConv: PointNetConv,
    pyg.GravNetConv: GravNetConv,
    pyg.NNConv: NNConv,
}
# Our layers' own options. A user's subclass may mean something else by these names.
_OPTIONS = {"backend", "loop", "cosine", "columns", "edge_features"}
_MARK = "_pcgraph"
_every_layer = False


@dataclass(frozen=True)
class _Mark:
    """On a subclass's layer that `accelerate` has met. It still works in another process."""

    backend: str | None

    def __post_init__(self) -> None:
        redirect()

    def __reduce__(self) -> Any:
        return _Mark, (self.backend,)


def accelerate[Model: torch.nn.Module](model: Model, *, backend: str | None = None) -> Model:
    """Put a model's PyG layers on pcgraph's paths, in place.

    That is `EdgeConv`, `DynamicEdgeConv`, `PointNetConv`, `GravNetConv` and `NNConv`, and their
    subclasses that leave the messages alone. Each layer stays the same object, with its parameters,
    hooks and mode, so optimisers and checkpoints keep working.

    Args:
        model: Any module, or one such layer.
        backend: The back end. By default, the best for the device.

    Returns:
        `model` itself.
    """
    check_backend(backend)
    for module in model.modules():
        if ours := _OURS.get(type(module)):
            module.__class__ = ours
            vars(module)["backend"] = backend
        elif isinstance(module, tuple(_OURS)) and not isinstance(module, FusedConv):
            vars(module)[_MARK] = _Mark(backend)
    return model


def redirect(every_layer: bool = False) -> None:
    """Have PyG's `forward` methods call ours, for marked layers or for all."""
    global _every_layer
    _every_layer |= every_layer
    for theirs in _OURS:
        _redirect(theirs)


@cache
def _redirect(theirs: Any) -> None:
    original, as_ours, is_compiling = theirs.forward, _as_ours, torch.compiler.is_compiling

    def forward(self: Any, *arguments: Any, **named: Any) -> Any:
        if is_compiling() or isinstance(layer := as_ours(self, theirs), str):
            return original(self, *arguments, **named)
        return layer.forward(*arguments, **named)

    def path(self: Any) -> Path:
        """Which of pcgraph's paths the layer takes in its present mode, and why."""
        layer = as_ours(self, theirs)
        return Path("plain", layer) if isinstance(layer, str) else layer.path()

    theirs.forward, theirs.path = _disguised(forward, original), path


def _disguised(function: Any, original: Any) -> Callable[..., Any]:
    """TorchScript compiles the source of `original`, and looks up its names in our globals."""
    copy = FunctionType(function.__code__, original.__globals__, closure=function.__closure__)
    return wraps(original)(copy)


def _as_ours(layer: Any, theirs: type) -> FusedConv | str:
    """One of our layers with the same parameters and hooks, or why it would not be the same."""
    mark = vars(layer).get(_MARK)
    if isinstance(layer, FusedConv) or not (mark or _every_layer):
        return "it has not been accelerated"
    if step := _overridden(type(layer), theirs):
        return f"'{step}' is overridden"
    ours: Any = object.__new__(_OURS[theirs])
    vars(ours).update({name: v for name, v in vars(layer).items() if name not in _OPTIONS})
    vars(ours)["backend"] = mark and mark.backend
    return ours


def _overridden(subclass: type, theirs: type) -> str | None:
    """A method or a property of message passing that the subclass has changed."""
    for parent in subclass.__mro__:
        if parent not in theirs.__mro__:
            for name in vars(parent).keys() & {*STEPS, "nn", "local_nn", "global_nn", "k"}:
                # PyG writes a `propagate` for each class, in a module that it names so.
                if not getattr(vars(parent)[name], "__module__", "").endswith("_propagate"):
                    return name
    return None

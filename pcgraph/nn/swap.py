"""Turn the PyG layers of an existing model into pcgraph's."""

from typing import TypeVar

import torch
import torch_geometric.nn as pyg

from pcgraph.nn.edge_conv import DynamicEdgeConv, EdgeConv
from pcgraph.ops.backends import check_backend

Model = TypeVar("Model", bound=torch.nn.Module)

_REPLACEMENTS = {pyg.EdgeConv: EdgeConv, pyg.DynamicEdgeConv: DynamicEdgeConv}


def accelerate(model: Model, *, backend: str | None = None) -> Model:
    """Swap each of PyG's `EdgeConv` and `DynamicEdgeConv` layers in place.

    Each layer stays the same object, with its parameters, hooks and mode, so optimisers and
    checkpoints keep working. Subclasses of those layers are left as they are.

    Args:
        model: Any module, or one such layer.
        backend: The back end. By default, the best for the device.

    Returns:
        `model` itself.
    """
    check_backend(backend)
    for module in model.modules():
        if replacement := _REPLACEMENTS.get(type(module)):
            module.__class__ = replacement
            module.backend = backend  # type: ignore[assignment]
    return model

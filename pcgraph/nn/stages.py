"""Read a user's network and aggregation as steps that are known to be safe to fuse."""

from typing import Any, Literal, NamedTuple

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from pcgraph.nn.activations import Activation, read_activation
from pcgraph.nn.batch_norm import NORMS, Norm
from pcgraph.ops.precision import under_autocast
from pcgraph.ops.tracing import is_transformed

Reduction = Literal["max", "min", "sum", "mean"]


class Path(NamedTuple):
    """How a layer computes, and why.

    `"fused"` stores nothing for each edge or, in `SharedMLP`, runs all on the kernels. `"lifted"`
    moves the first linear map onto the points and runs the rest on the edges. `"plain"` calls the
    user's modules as PyG would.
    """

    name: Literal["fused", "lifted", "plain"]
    reason: str


class Stage:
    """A linear map, a BatchNorm and an activation, in that order. Any may be missing."""

    def __init__(self, weight: Tensor | None = None, bias: Tensor | None = None) -> None:
        self.weight, self.bias = weight, bias
        self.norm: Norm | None = None
        self.activation = Activation()


def alteration(module: nn.Module) -> str | None:
    """Why calling this module may not be the same as its class's `forward`."""
    if (
        len(module._forward_hooks)
        or len(module._forward_pre_hooks)
        or len(module._backward_hooks)
        or len(module._backward_pre_hooks)
        or len(torch_module._global_forward_hooks)
        or len(torch_module._global_forward_pre_hooks)
        or len(torch_module._global_backward_hooks)
        or len(torch_module._global_backward_pre_hooks)
    ):
        return f"{type(module).__name__} has a hook"
    if "forward" in module.__dict__:
        return f"{type(module).__name__} has its own 'forward'"
    return None


def _flatten(step: Any, steps: list[Any]) -> str | None:
    """Append the steps that do something, in order. Returns why that is not possible."""
    if isinstance(step, nn.Module) and (reason := alteration(step)):
        return reason
    kind, parts = type(step), []
    if kind is nn.Sequential:
        parts = list(step)
    elif kind is pyg.MLP:
        if step.training and any(rate > 0 for rate in step.dropout):
            return "dropout is active"
        for depth, norm in enumerate(step.norms):
            linear = step.lins[depth]
            parts += [linear, step.act, norm] if step.act_first else [linear, norm, step.act]
        if step.plain_last:
            parts.append(step.lins[-1])
    elif kind is pyg.BatchNorm and not step.allow_single_element:
        parts = [step.module]
    elif kind is nn.Dropout:
        if step.training and step.p > 0:
            return "dropout is active"
    elif kind is not nn.Identity and step is not None:
        steps.append(step)
    for part in parts:
        if reason := _flatten(part, steps):
            return reason
    return None


def read_stages(network: Any, linear_first: bool = True) -> list[Stage] | str:
    """The network's stages, or why it cannot be fused."""
    steps: list[Any] = []
    if reason := _flatten(network, steps):
        return reason
    stages: list[Stage] = [] if linear_first else [Stage()]
    for step in steps:
        if type(step) is nn.Linear or type(step) is pyg.Linear:
            # Tracing replaces every weight with a tensor of its own kind.
            if not torch.compiler.is_compiling() and type(step.weight) not in (
                nn.Parameter,
                Tensor,
            ):
                return f"a weight is a {type(step.weight).__name__}"
            stages.append(Stage(step.weight, step.bias))
            continue
        activation = read_activation(step)
        if activation is None and type(step) not in NORMS:
            return f"{type(step).__name__} is not a module that is known to be safe to fuse"
        if not stages:
            break
        last = stages[-1]
        if last.activation.function is not None or (activation is None and last.norm is not None):
            stages.append(Stage())
        if activation is None:
            stages[-1].norm = step
        else:
            stages[-1].activation = activation
    return stages or "the network does not begin with a linear map"


def round_weights(stages: list[Stage], dtype: torch.dtype) -> None:
    """As autocast would, where the result has this `dtype`."""
    for stage in stages:
        if stage.weight is not None and dtype == torch.bfloat16:
            stage.weight = stage.weight.to(dtype)


def split_last_linear(network: Any) -> tuple[list[Any], Any] | str:
    """The steps before the network's last, which is a linear map, and that. Or why it has none."""
    steps: list[Any] = []
    if type(network) is nn.Sequential and len(network) and not alteration(network):
        *steps, network = network  # these are only called, so they may be anything
    if reason := _flatten(network, steps):
        return reason
    if not steps or type(last := steps.pop()) not in (nn.Linear, pyg.Linear) or alteration(last):
        return "the network does not end in a linear map"
    is_plain = type(last.weight) in (nn.Parameter, Tensor)
    return (steps, last) if is_plain else f"a weight is a {type(last.weight).__name__}"


_REDUCTIONS: dict[type, Reduction] = {
    pyg.aggr.MaxAggregation: "max",
    pyg.aggr.MinAggregation: "min",
    pyg.aggr.SumAggregation: "sum",
    pyg.aggr.MeanAggregation: "mean",
}


def read_reductions(aggregation: Any) -> list[Reduction] | None:
    """The reductions that the aggregation concatenates, or None if it does something else."""
    parts = [aggregation]
    if type(aggregation) is pyg.aggr.MultiAggregation and aggregation.mode == "cat":
        parts = list(aggregation.aggrs)
    if any(type(part) not in _REDUCTIONS or alteration(part) for part in parts):
        return None
    return None if alteration(aggregation) else [_REDUCTIONS[type(part)] for part in parts]


def can_fuse(stages: list[Stage], *inputs: Tensor) -> bool:
    """Whether these are matrices that the first linear map takes. The plain path has the errors."""
    weight = stages[0].weight
    assert weight is not None
    if is_transformed():
        return False
    for x in inputs:
        if not isinstance(x, Tensor) or x.dim() != 2 or x.device != weight.device:
            return False
        if x.dtype != weight.dtype and not under_autocast(x):
            return False
    return True

"""The pieces that the models are built from."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from torch import nn
from torch_geometric.nn.aggr import MultiAggregation
from torch_geometric.nn.resolver import activation_resolver, aggregation_resolver

from pcgraph.errors import InputError

UsualWidths = Callable[[int], list[int]]


@dataclass(frozen=True)
class Blocks:
    """Makes a model's hidden layers: a linear map, BatchNorm and the activation."""

    act: str | nn.Module
    negative_slope: float
    batch_norm: bool

    def layer(self, inputs: int, outputs: int, bias: bool = True) -> nn.Sequential:
        """`bias` is the published choice. Without BatchNorm's shift there always is one."""
        linear = nn.Linear(inputs, outputs, bias or not self.batch_norm)
        return nn.Sequential(linear, *self.norm_and_activation(outputs))

    def conv3d(self, inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
        """Like `layer`, with an unpadded convolution."""
        norm = nn.BatchNorm3d(outputs) if self.batch_norm else nn.Identity()
        return nn.Sequential(nn.Conv3d(inputs, outputs, size, stride), norm, self.activation())

    def activation(self) -> nn.Module:
        activation = copy.deepcopy(activation_resolver(self.act))
        if isinstance(self.act, str) and isinstance(activation, nn.LeakyReLU):
            activation.negative_slope = self.negative_slope
        return activation

    def norm_and_activation(self, channels: int) -> nn.Sequential:
        norm = nn.BatchNorm1d(channels) if self.batch_norm else nn.Identity()
        return nn.Sequential(norm, self.activation())

    def mlp(self, widths: Sequence[int], bias: bool = True) -> nn.Sequential:
        """A `layer` from each width to the next."""
        return nn.Sequential(*(self.layer(*pair, bias) for pair in pairwise(widths)))

    def head(
        self, widths: Sequence[int], outputs: int, dropout: float, first_bias: bool = True
    ) -> nn.Sequential:
        """Hidden layers, each with dropout, and then a plain linear map."""
        head = nn.Sequential()
        for pair in pairwise(widths):
            head.extend([self.layer(*pair, bias=first_bias or len(head) > 0), nn.Dropout(dropout)])
        return head.append(nn.Linear(widths[-1], outputs))


def norm_at(channels: int, scale: float) -> nn.BatchNorm1d:
    """A BatchNorm whose scale starts at `scale`, so that a new residual step changes little."""
    norm = nn.BatchNorm1d(channels)
    nn.init.constant_(norm.weight, scale)
    return norm


def aggregation(aggr: Any, channels: int) -> tuple[nn.Module, int]:
    """A layer's own copy of one of PyG's aggregations, and the width of its output."""
    if isinstance(aggr, list | tuple):
        aggr = aggr[0] if len(aggr) == 1 else list(aggr)
    module = copy.deepcopy(aggregation_resolver(aggr))
    if isinstance(module, MultiAggregation):
        return module, module.get_out_channels(channels)
    return module, getattr(module, "out_channels", channels)


def layer_widths(
    layers: int | None, widths: Sequence[int] | None, default_layers: int, usual: UsualWidths
) -> list[int]:
    """`widths` or, without them, the `usual` ones for this many `layers`."""
    if (layers is not None and layers < 1) or (widths is not None and len(widths) == 0):
        raise InputError("Expected at least 1 layer.")
    if widths is None:
        return usual(layers or default_layers)
    if layers not in (None, len(widths)):
        raise InputError(f"Expected one width for each of the {layers} layers, got {list(widths)}.")
    return list(widths)


def exactly(count: int, widths: Sequence[int]) -> Sequence[int]:
    """`widths`, for a network whose number of layers is fixed."""
    if len(widths) != count:
        raise InputError(f"Expected {count} 'widths', got {list(widths)}.")
    return widths


def per_layer[Value](name: str, given: Sequence[Value], usual: list[Value]) -> list[Value]:
    """The values that were given for the first layers, and the usual ones for the rest."""
    if len(given) > len(usual):
        raise InputError(f"Expected '{name}' for at most {len(usual)} layers, got {list(given)}.")
    return [*given, *usual[len(given) :]]


def fraction_of(width: int, parts: int) -> int:
    """`width / parts`, rounded down, but at least 1."""
    return max(1, width // parts)

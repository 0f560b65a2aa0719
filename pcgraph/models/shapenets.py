"""3DShapeNets (Wu et al., 2015)."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pcgraph.errors import InputError
from pcgraph.models.base import Batches
from pcgraph.models.blocks import Blocks, exactly, per_layer
from pcgraph.models.boltzmann import contrastive_divergence
from pcgraph.models.grids import GridClassifier, cells_after, channels_last

_WINDOWS = (6, 2), (5, 2), (4, 1)
# The rate and the share of units that should be on, for each convolution and the dense layers.
_PRETRAINING = (0.01, 0.01), (0.01, 0.02), (0.01, 0.5), (0.003, 0.5)


@torch.no_grad()
def _start_sigmoids(layer: nn.Linear | nn.Conv3d, mean_input: float) -> None:
    """From torch's own weights, four sigmoids in a row pass on nothing of their input."""
    assert layer.bias is not None
    layer.weight.normal_(std=5 * layer.weight[0].numel() ** -0.5)
    layer.bias.copy_(-mean_input * layer.weight.flatten(1).sum(1))


class ShapeNets(GridClassifier):
    """Three convolutions and a dense layer, on `[clouds, 1 + features, x, y, z]` of 0 and 1.

    Args:
        num_classes: The number of logits.
        resolution: The cells along a side of the grid.
        widths: Those of the three convolutions.
        head: The classifier's hidden widths.
        act: The activation, by name or as a module.
        negative_slope: The slope of `"leaky_relu"`.
        dropout: After each of the head's hidden layers.
        batch_norm: Whether hidden layers have it.
        pretraining: The epochs for which `pretrain` trains each of the first hidden layers as a
            restricted Boltzmann machine. The published ones are 15, 30, 50 and 80.
        features: The channels of the grid, less one.
    """

    def __init__(
        self,
        num_classes: int,
        resolution: int = 30,
        *,
        widths: Sequence[int] = (48, 160, 512),
        head: Sequence[int] = (1200,),
        act: str | nn.Module = "sigmoid",
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        batch_norm: bool = False,
        pretraining: Sequence[int] = (),
        features: int = 0,
    ) -> None:
        super().__init__(num_classes, features, (1 + features, *[resolution] * 3))
        blocks = Blocks(act, negative_slope, batch_norm)
        widths = [1 + features, *exactly(3, widths)]
        self.convs = nn.Sequential(
            *(blocks.conv3d(widths[n], widths[n + 1], *window) for n, window in enumerate(_WINDOWS))
        )
        inputs = widths[-1] * cells_after(resolution, _WINDOWS)
        self.head = blocks.head([inputs, *head], num_classes, dropout)
        if act == "sigmoid" and not batch_norm:
            for depth, layer in enumerate(self._hidden_layers()):
                _start_sigmoids(layer[0], mean_input=0.5 if depth else 0)
        self.pretraining = per_layer("pretraining", pretraining, [0] * (3 + len(head)))
        if any(pretraining) and (act != "sigmoid" or batch_norm or features):
            raise InputError(
                "Boltzmann machines have binary units, so pretraining needs --act sigmoid, "
                "--no-batch-norm and no features."
            )

    def _hidden_layers(self) -> list[Any]:
        return [*self.convs, *self.head[:-1:2]]

    def encode_grids(self, grids: Tensor) -> Tensor:
        return self.convs(channels_last(grids)).flatten(1)

    def pretrain(self, batches: Batches) -> None:
        """One layer after another, each on the output of those below it."""
        layers = self._hidden_layers()

        @torch.no_grad()
        def inputs_of(depth: int) -> Iterator[Tensor]:
            for (x,) in batches():
                x = self.convs[:depth](channels_last(x))
                yield x if depth < 3 else nn.Sequential(*layers[3:depth])(x.flatten(1))

        for depth, (layer, epochs) in enumerate(zip(layers, self.pretraining, strict=True)):
            if epochs:
                inputs = (x for _ in range(epochs) for x in inputs_of(depth))
                contrastive_divergence(layer[0], inputs, *_PRETRAINING[min(depth, 3)])

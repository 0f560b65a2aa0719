"""Train a layer without labels, as a restricted Boltzmann machine (Hinton, 2002).

Its units are centred (Montavon and Müller, 2012) and it is trained with Adam. Plain SGD needs tens
of thousands of steps, and before that leaves units that are all off.
"""

import math
from collections.abc import Iterable
from itertools import chain

import torch
from torch import Tensor, nn


def contrastive_divergence(
    layer: nn.Linear | nn.Conv3d, batches: Iterable[Tensor], rate: float, share_on: float = 0.5
) -> None:
    """Make `sigmoid(layer(x))` a code from which `x` can be rebuilt, with one Gibbs step.

    Args:
        layer: Its weights and bias are replaced.
        batches: Each is `[batch, channels, ...]`, from 0 to 1.
        rate: Adam's.
        share_on: The share of the hidden units that should be on.
    """
    assert layer.bias is not None
    first = next(batches := iter(batches))
    others = [0, *range(2, first.dim())]
    centre = first.mean(others, keepdim=True)
    visible_bias = centre.logit(1e-4).requires_grad_()
    nn.init.normal_(layer.weight, std=0.01)
    nn.init.constant_(layer.bias, math.log(share_on / (1 - share_on)))
    optimizer = torch.optim.Adam([*layer.parameters(), visible_bias], rate)

    for x in chain([first], batches):
        hidden = layer(visible := (x - centre).requires_grad_())
        on = hidden.detach().sigmoid()
        # A linear map's gradient is its transpose, which leads back to the visible units.
        (back,) = torch.autograd.grad(hidden, visible, on.bernoulli() - share_on, retain_graph=True)
        rebuilt = (back + visible_bias.detach()).sigmoid()
        again = layer(rebuilt - centre)
        # Lower the energy of the data, and raise that of what was rebuilt.
        energies = (again.detach().sigmoid() - share_on) * again - (on - share_on) * hidden
        loss = energies.mean(others).sum() + (visible_bias * (rebuilt - x)).mean(others).sum()
        loss = loss + (on.mean(others) - share_on) @ layer.bias
        loss.backward(inputs=optimizer.param_groups[0]["params"])
        optimizer.step()
        optimizer.zero_grad()

    with torch.no_grad():
        layer.bias -= (layer.weight * centre).flatten(1).sum(1)

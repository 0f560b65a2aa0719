"""Train a layer without labels, as a restricted Boltzmann machine (Hinton, 2002)."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Momentum is 0.5 for this many epochs, and then 0.9.
_CAREFUL_EPOCHS = 5


def contrastive_divergence(
    layer: nn.Module, epochs: Iterable[Iterable[Tensor]], rate: float, sparsity: float | None
) -> None:
    """Make `sigmoid(layer(x))` a code from which `x` can be rebuilt, with one Gibbs step.

    Args:
        layer: A linear map or a convolution, with a bias.
        epochs: Each one's batches of `[batch, channels, ...]`, from 0 to 1.
        rate: SGD's.
        sparsity: The share of the hidden units that should be on.
    """
    optimizer, visible_bias = torch.optim.SGD(layer.parameters(), rate), None
    for epoch, batches in enumerate(epochs):
        for x in batches:
            others = [0, *range(2, x.dim())]
            if visible_bias is None:
                visible_bias = x.mean(others, keepdim=True).logit(1e-3).requires_grad_()
                optimizer.param_groups[0]["params"].append(visible_bias)
            optimizer.param_groups[0]["momentum"] = 0.5 if epoch < _CAREFUL_EPOCHS else 0.9

            hidden = layer(x := x.detach().requires_grad_())
            # A linear map's gradient is its transpose, which leads back to the visible units.
            (back,) = torch.autograd.grad(
                hidden, x, hidden.sigmoid().bernoulli(), retain_graph=True
            )
            rebuilt = (back + visible_bias).sigmoid().detach()

            # Lower the free energy of the data, and raise that of what was rebuilt.
            loss = (F.softplus(layer(rebuilt)) - F.softplus(hidden)).mean(others).sum()
            loss = loss + (visible_bias * (rebuilt - x.detach())).mean(others).sum()
            if sparsity is not None:
                excess = hidden.detach().sigmoid().mean(others) - sparsity
                loss = loss + excess @ layer.get_parameter("bias")
            loss.backward(inputs=optimizer.param_groups[0]["params"])
            optimizer.step()
            optimizer.zero_grad()

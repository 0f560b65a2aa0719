"""The optimiser and the learning rate that settings describe."""

import math

import torch

from pcgraph.config.settings import Settings
from pcgraph.training.muon import Muon


def build_optimizer(settings: Settings, model: torch.nn.Module) -> torch.optim.Optimizer:
    assert settings.lr is not None and settings.weight_decay is not None
    parameters, lr, decay = model.parameters(), settings.lr, settings.weight_decay
    if settings.optimizer == "sgd":
        return torch.optim.SGD(parameters, lr, momentum=0.9, weight_decay=decay, fused=True)
    if settings.optimizer == "muon":
        return Muon(model, lr, decay)
    kind = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return kind(parameters, lr, weight_decay=decay, fused=True)


def learning_rate(settings: Settings, epoch: int, epochs: int) -> float:
    """For an epoch counted from 1. Both published schedules end at a hundredth of the first."""
    assert settings.lr is not None
    if settings.schedule == "cosine":
        return settings.lr * (0.01 + 0.99 * (1 + math.cos(math.pi * (epoch - 1) / epochs)) / 2)
    if settings.schedule == "step":
        return settings.lr * max(0.01, 0.7 ** ((epoch - 1) // 20))
    return settings.lr

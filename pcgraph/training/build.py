"""The model, the preparation and the optimiser that settings describe."""

import inspect
import math
from collections.abc import Mapping

import torch
from torch_geometric.nn.resolver import activation_resolver, aggregation_resolver

from pcgraph.config.settings import ModelOptions, Settings
from pcgraph.errors import InputError
from pcgraph.models import MODELS, PointClassifier
from pcgraph.training.muon import Muon
from pcgraph.transforms import Preparation


def build_preparation(settings: Settings) -> Preparation:
    assert settings.points and settings.normalize and settings.features is not None
    return Preparation(settings.points, settings.normalize, settings.features)


def model_parameters(name: str) -> Mapping[str, inspect.Parameter]:
    if name not in MODELS:
        raise InputError(
            f"--model: expected one of {', '.join(MODELS)}, got {name!r}. A model of your own "
            "needs pcgraph.models.register first."
        )
    return inspect.signature(MODELS[name]).parameters


def build_model(settings: Settings, classes: int, device: str = "cpu") -> PointClassifier:
    options = settings.model_dump(include=set(ModelOptions.model_fields), exclude_none=True)
    parameters = model_parameters(settings.model)
    for option, resolver in (
        ("act", activation_resolver),
        ("aggr", aggregation_resolver),
        ("pool", aggregation_resolver),
    ):
        value = options.get(option, ())
        for name in [value] if isinstance(value, str) else value:
            try:
                resolver(name)
            except (TypeError, ValueError):
                raise InputError(f"--{option}: {name!r} is unknown, or needs arguments.") from None
    if settings.features and "features" not in parameters:
        raise InputError(f"{settings.model} has no --features.")
    context = {"features": build_preparation(settings).width, "backend": settings.backend}
    options |= {name: value for name, value in context.items() if name in parameters}
    with torch.device(device):
        model = MODELS[settings.model](classes, **options)
    if not isinstance(model, PointClassifier):
        raise InputError(f"Expected {settings.model} to be a PointClassifier, got {type(model)}.")
    return model


def build_optimizer(settings: Settings, model: PointClassifier) -> torch.optim.Optimizer:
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


def label_smoothing(settings: Settings, classes: int) -> float:
    """torch's figure for 0.8 on the true class and the rest spread over the others."""
    return 0.2 * classes / (classes - 1) if settings.loss == "smooth" else 0.0

"""The model that settings describe, and the one way in which every command calls it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch_geometric.nn.resolver import activation_resolver, aggregation_resolver

from pcgraph.config.options import keywords
from pcgraph.config.registry import MODELS, imported
from pcgraph.config.settings import Settings
from pcgraph.errors import InputError
from pcgraph.models.base import Outputs, PointClassifier
from pcgraph.transforms import CloudBatch
from pcgraph.transforms.scaling import FeatureScaling


@dataclass(frozen=True)
class Network:
    """A model, with all that stands between a batch and its arguments."""

    model: PointClassifier
    to_inputs: Callable[[CloudBatch], tuple[Any, ...]]
    scaling: FeatureScaling | None
    temperature: float = 1.0

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    def inputs(self, batch: CloudBatch) -> tuple[Any, ...]:
        """The model's arguments, with the features scaled."""
        inputs = self.to_inputs(batch if self.scaling is None else self.scaling(batch))
        return inputs if isinstance(inputs, tuple) else (inputs,)

    def outputs(self, batch: CloudBatch) -> Outputs:
        """With calibrated logits. Several threads may call this at once."""
        # A shallow copy shares the weights, but not the list that `forward_outputs` fills.
        found = copy.copy(self.model).forward_outputs(*self.inputs(batch))
        return found._replace(logits=found.logits / self.temperature)

    @torch.no_grad()
    def __call__(self, batch: CloudBatch) -> Outputs:
        """`outputs`, without gradients, for a batch on any device."""
        return self.outputs(batch.to(self.device))


def build_network(
    settings: Settings, classes: int, features: int = 0, scaling: FeatureScaling | None = None
) -> Network:
    """A new model, with weights from torch's generator.

    Args:
        settings: Complete settings.
        classes: The number of classes.
        features: The number of feature columns.
        scaling: Is applied to the features.
    """
    entry = MODELS[settings.model]
    builder = imported(entry.builders[settings.task])
    parameters = keywords(builder, 1)
    _check_names(settings)
    if features and "features" not in parameters:
        raise InputError(
            f"{settings.model} has no --features: give it an argument 'features', their width."
        )
    of_data = {
        "features": features,
        "categories": len(settings.categories or ()),
        "grid": settings.grid or 0,
    }
    values = settings.options | of_data | {"backend": settings.backend}
    named = parameters.keys() & values.keys() & {*entry.options, *of_data, "backend"}
    model = builder(classes, **{name: values[name] for name in named})
    if not isinstance(model, PointClassifier):
        raise InputError(f"Expected {settings.model} to be a PointClassifier, got {type(model)}.")
    return Network(model, settings.bind(entry.input, positional=1), scaling)


def _check_names(settings: Settings) -> None:
    """PyG resolves any class of its own or of torch's, but some need arguments."""
    for option in ("aggr", "pool"):
        for name in settings.options.get(option, ()):
            try:
                aggregation_resolver(name)
            except (TypeError, ValueError):
                raise InputError(f"--{option}: {name!r} is unknown, or needs arguments.") from None
    if settings.act is not None:
        try:
            shape = activation_resolver(settings.act)(torch.zeros(2, 4)).shape
        except (TypeError, ValueError, RuntimeError, NotImplementedError):
            raise InputError(f"--act: {settings.act!r} is unknown, or needs arguments.") from None
        if shape != (2, 4):
            raise InputError(f"--act: {settings.act} changes a layer's width, so cannot be used.")

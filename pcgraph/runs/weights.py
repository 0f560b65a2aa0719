"""A run's weights: reading them, and starting another model from them."""

from collections.abc import Mapping

import torch
from torch import Tensor

from pcgraph.config.settings import Settings
from pcgraph.errors import InputError
from pcgraph.models.network import Network, build_network
from pcgraph.runs import tensor_files
from pcgraph.runs.checkpoint import Checkpoint
from pcgraph.runs.folder import CHECKPOINT, RECORD, WEIGHTS, Run
from pcgraph.runs.record import Record
from pcgraph.tasks import Task
from pcgraph.transforms.scaling import FeatureScaling


def read_weights(run: Run) -> dict[str, Tensor]:
    """The chosen weights or, of a run that has not finished, the best so far."""
    if run.finished:
        return tensor_files.load(run.path / WEIGHTS)[0]
    if not (run.path / CHECKPOINT).exists():
        raise InputError(f"{run.path} has not finished an epoch, so it has no weights.")
    return Checkpoint.load(run.path / CHECKPOINT).best


def network_for(settings: Settings, record: Record) -> Network:
    """An untrained network for a record's classes and features, seeded by `settings.seed`."""
    scaling = None
    if record.feature_mean and record.feature_std:
        scaling = FeatureScaling(record.feature_mean, record.feature_std)
    with torch.random.fork_rng([]):  # loading a run must not move the caller's random numbers
        torch.default_generator.manual_seed(settings.seed)
        return build_network(settings, len(record.classes), record.features, scaling)


def load_weights(model: torch.nn.Module, weights: Mapping[str, Tensor], run: Run) -> None:
    """Copy `weights`, which are from `run`'s own folder, into its `model`."""
    if key := misfit(model, weights):
        raise InputError(
            f"The weights in {run.path} do not fit the model that its {RECORD} describes: "
            f"{key} differs. Has that file, or the model's code, been changed?"
        )
    model.load_state_dict(weights)


def start_from(run: Run, model: torch.nn.Module, task: Task) -> None:
    """Copy another run's weights into `model`, with a head for `task`'s classes."""
    weights = task.inherit_head(model, read_weights(run), run.record.classes)
    if key := misfit(model, weights):
        raise InputError(
            f"The weights of {run.path} do not fit this model: {key} differs. "
            "Leave out the options that change it."
        )
    model.load_state_dict(weights)


def misfit(model: torch.nn.Module, weights: Mapping[str, Tensor]) -> str | None:
    """A key that only one of them has, or that differs in shape."""
    own = model.state_dict()
    for key in sorted(own.keys() ^ weights.keys()):
        return key
    sized = (key for key in own if not torch.nn.parameter.is_lazy(own[key]))
    return next((key for key in sized if own[key].shape != weights[key].shape), None)

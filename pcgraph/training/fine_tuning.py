"""Start a model from another run's weights."""

import torch
import torch_geometric.nn as pyg

from pcgraph.errors import InputError
from pcgraph.inference.predictor import read_weights
from pcgraph.models import PointClassifier
from pcgraph.runs.folder import Run


def start_from(run: Run, model: PointClassifier, classes: list[str]) -> None:
    """Copy every weight. The last layer keeps its rows for the classes of the same name."""
    weights, own = read_weights(run), model.state_dict()
    last = [
        f"{name}.{kind}"
        for name, part in model.head.named_modules(prefix="head")
        if isinstance(part, torch.nn.Linear | pyg.Linear)
        for kind in ("weight", "bias")
    ][-2:]
    for key in (key for key in last if key in own and len(own[key]) == len(classes)):
        if key in weights and weights[key].shape[1:] == own[key].shape[1:]:
            rows = dict(zip(run.record.classes, weights[key], strict=False))
            weights[key] = torch.stack(
                [rows.get(c, row) for c, row in zip(classes, own[key], strict=True)]
            )
    if {key: t.shape for key, t in weights.items()} != {key: t.shape for key, t in own.items()}:
        raise InputError(
            f"The weights of {run.path} do not fit this model. Leave out the "
            "options that change it."
        )
    model.load_state_dict(weights)

"""Run a model over clouds, in evaluation mode."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from pcgraph.errors import NonFiniteError
from pcgraph.models import PointClassifier
from pcgraph.tasks.classification import Scores
from pcgraph.training.distributed import SINGLE_PROCESS, World
from pcgraph.transforms.batch import CloudBatch

# Fixed, not the run's batch size, so that `eval` repeats a run's figures to the last digit.
_POINTS_PER_BATCH = 1 << 15


def batches(points: CloudBatch, device: torch.device) -> Iterator[tuple[Tensor, CloudBatch]]:
    """Each batch's cloud numbers and points."""
    size = max(1, _POINTS_PER_BATCH // max(points.clouds.largest, 1))
    for chosen in torch.arange(points.clouds.count).split(size):
        yield chosen, points.take(chosen).to(device)


@torch.no_grad()
def log_probabilities(
    model: PointClassifier,
    points: CloudBatch,
    world: World = SINGLE_PROCESS,
    change: Callable[[CloudBatch], CloudBatch] = lambda points: points,
) -> Tensor:
    """`[clouds, classes]` on the CPU. A world shares out the batches, so each cloud counts once."""
    model.eval()
    device = next(model.parameters()).device
    out = torch.zeros(points.clouds.count, model.num_classes, device=device)
    for number, (chosen, batch) in enumerate(batches(points, device)):
        if number % world.size == world.rank:
            out[int(chosen[0]) : int(chosen[-1]) + 1] = model(*change(batch).inputs).log_softmax(1)
    found = world.sum(out).cpu()
    if found.isnan().any():
        raise NonFiniteError("The model's output is NaN.")
    return found


def score(
    model: PointClassifier, points: CloudBatch, y: Tensor, world: World = SINGLE_PROCESS
) -> Scores:
    return Scores.of(log_probabilities(model, points, world), y)

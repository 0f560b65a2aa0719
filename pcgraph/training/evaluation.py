"""Run a network over labelled clouds, in evaluation mode."""

from collections.abc import Iterable
from itertools import islice

import torch
from torch import Tensor

from pcgraph.datasets.loader import DeviceClouds
from pcgraph.errors import NonFiniteError
from pcgraph.models.network import Network
from pcgraph.tasks import Task
from pcgraph.training.distributed import SINGLE_PROCESS, World


def evaluate(
    network: Network, task: Task, clouds: DeviceClouds, world: World = SINGLE_PROCESS
) -> Tensor:
    """The task's outcome for each cloud, on the CPU. The processes share out the batches."""
    network.model.eval()
    # A process with no batch of its own takes the first, only to learn an outcome's width.
    own = list(islice(clouds.dataset.chunks(), world.rank, None, world.size))
    outcomes = None
    for chosen in own or [torch.arange(1)]:
        found = task.scored(network, clouds, chosen)
        if outcomes is None:
            outcomes = found.new_zeros(len(clouds.dataset), found.size(1))
        if own:
            outcomes[int(chosen[0]) : int(chosen[-1]) + 1] = found
    assert outcomes is not None
    return checked([world.sum(outcomes)])


def checked(outcomes: Iterable[Tensor]) -> Tensor:
    """Batches' outcomes as one tensor on the CPU. Raises `NonFiniteError` if any is NaN."""
    joined = torch.cat(list(outcomes)).cpu()
    if joined.isnan().any():
        raise NonFiniteError("The model's output is NaN.")
    return joined

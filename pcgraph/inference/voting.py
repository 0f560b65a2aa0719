"""Average a model's probabilities over augmented copies of each cloud."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from pcgraph.config.settings import Settings
from pcgraph.models.network import Network
from pcgraph.training.devices import seeded
from pcgraph.transforms import CloudBatch
from pcgraph.transforms.augmentation import build_augmentation


def voted_logits(
    network: Network, settings: Settings, batches: Callable[[], Iterable[CloudBatch]], votes: int
) -> list[Tensor]:
    """For each of `batches()`, the log of its mean probabilities over `votes` views.

    The first view is the cloud itself. The others are scaled or rotated as in training.
    """
    names = {"scale", "rotate"} & set(settings.augment or ()) or {"jitter"}
    augment = build_augmentation(settings.replace(augment=tuple(names), jitter_clip=0.02))
    totals = [network(batch).logits.log_softmax(1) for batch in batches()]
    with seeded(0, network.device):
        for _ in range(votes - 1):
            for total, batch in zip(totals, batches(), strict=True):
                torch.logaddexp(total, network(augment(batch)).logits.log_softmax(1), out=total)
    return [total - math.log(votes) for total in totals]

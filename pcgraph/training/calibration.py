"""Fit a trained network's `Confidence`. It never sees the test set."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pcgraph.config.settings import Settings
from pcgraph.datasets import CloudDataset
from pcgraph.datasets.loader import Loader
from pcgraph.datasets.splits import Splits
from pcgraph.models.network import Network
from pcgraph.runs.confidence import DECOY, MIN_SUBSTANCE, SIDEWAYS, UPRIGHT, Confidence, substance
from pcgraph.training.devices import seeded
from pcgraph.transforms import CloudBatch
from pcgraph.transforms.decoys import decoys

# The examples are this share of the clouds that training went through, so they add little time.
_SHARE_OF_TRAINING, _MIN_EXAMPLES, _MAX_EXAMPLES = 0.08, 16, 16_000
_PROBE_EPOCHS, _PROBE_BATCH = 30, 256
# At most this share of held-out clouds is too strange to be known.
_FALSE_ALARMS = 0.02
# The limit is never lower than this, since a few held-out clouds can all be unusually plain.
_MIN_STRANGENESS = -3.0


class _Examples(NamedTuple):
    """Each has a row for each cloud."""

    logits: Tensor
    embedding: Tensor
    y: Tensor
    substance: Tensor

    @staticmethod
    def of(network: Network, batches: Iterable[CloudBatch]) -> "_Examples":
        rows = ((*network(batch)[:2], batch["y"], substance(batch)) for batch in batches)
        return _Examples(*(torch.cat(column).cpu() for column in zip(*rows, strict=True)))


def calibrate(network: Network, settings: Settings, splits: Splits, sideways: bool) -> Confidence:
    """Learn from the training clouds, and set the temperature and limits on validation clouds.

    Without any, a tenth of the training clouds stands in, which only the probe has not seen.

    Args:
        network: With its chosen weights.
        settings: Complete settings.
        splits: The run's.
        sideways: Whether the probe must also tell if a cloud is upright.
    """
    learnt, held = splits.fit, splits.val
    if held is None:
        is_held = np.arange(len(learnt)) % 10 == 1
        learnt, held = learnt.subset(~is_held), learnt.subset(is_held)
    seen = len(splits.fit) * (settings.epochs or 0)
    count = min(max(round(_SHARE_OF_TRAINING * seen), _MIN_EXAMPLES), _MAX_EXAMPLES)

    def batches(clouds: CloudDataset, count: int) -> Iterator[CloudBatch]:
        return _plain_and_augmented(clouds, settings, network.device, count)

    network.model.eval()
    with seeded(settings.seed, network.device):
        kinds = {
            UPRIGHT: _Examples.of(network, batches(learnt, count)),
            DECOY: _Examples.of(network, map(_decoys_any_way_up, batches(learnt, count // 2))),
        }
        if sideways:
            kinds[SIDEWAYS] = _Examples.of(network, map(_on_its_side, batches(learnt, count)))
        checks = _Examples.of(network, batches(held, max(count // 4, 2 * min(len(held), 1000))))
        confidence = _with_probe({kind: found.embedding for kind, found in kinds.items()})

    strangeness = confidence.strangeness(checks.embedding)
    confidence.max_strangeness = (
        strangeness.nanquantile(1 - _FALSE_ALARMS).nan_to_num().clamp(min=_MIN_STRANGENESS)
    )
    usual = torch.cat([kinds[UPRIGHT].substance, checks.substance]).quantile(0.01, 0)
    confidence.min_substance = (usual / 2).minimum(torch.tensor(MIN_SUBSTANCE))
    confidence.temperature = _temperature(checks.logits.float(), checks.y, len(held))
    return confidence


def _plain_and_augmented(
    clouds: CloudDataset, settings: Settings, device: torch.device, count: int
) -> Iterator[CloudBatch]:
    """About `count` clouds: up to half as they are scored, and the rest as training has them."""
    plain = clouds.subset(torch.randperm(len(clouds), device="cpu")[: count // 2].numpy())
    yield from (plain.view(chosen) for chosen in plain.chunks())
    loader = Loader(clouds, settings.replace(batch_size=min(settings.batch_size, 32)), device)
    steps = math.ceil((count - len(plain)) / loader.batch_size)
    yield from islice((batch for _ in range(steps) for batch in loader), steps)


def _on_its_side(batch: CloudBatch, share: float = 1.0) -> CloudBatch:
    """With this share of the clouds as they would be if another axis were taken to be up."""
    before, after = batch.uniform(0, 4, 2).floor().T * math.pi / 2
    tipped = (batch.uniform(0, 1) < share) * math.pi / 2
    return batch.rotated(before).rotated(tipped, axis=0).rotated(after)


def _decoys_any_way_up(batch: CloudBatch) -> CloudBatch:
    return _on_its_side(decoys(batch), share=0.4)


@torch.enable_grad()
def _with_probe(embeddings: dict[int, Tensor]) -> Confidence:
    """A new `Confidence`, whose probe tells the kinds of `[clouds, width]` embeddings apart."""
    x = torch.cat(list(embeddings.values())).float()
    y = torch.cat([torch.full((len(rows),), kind) for kind, rows in embeddings.items()])
    x, y = x[finite := x.isfinite().all(1)], y[finite]
    confidence = Confidence(x.size(1))
    std, confidence.mean = torch.std_mean(x, 0)
    confidence.std = std + 0.01 * std.mean() + 1e-12
    steps = _PROBE_EPOCHS * math.ceil(len(x) / _PROBE_BATCH)
    optimizer = torch.optim.AdamW(confidence.parameters(), 3e-3, weight_decay=0.3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for rows in torch.randint(len(x), (steps, _PROBE_BATCH)):
        F.cross_entropy(confidence(x[rows]), y[rows]).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    return confidence.requires_grad_(False)


def _temperature(logits: Tensor, y: Tensor, clouds: int) -> Tensor:
    """The one under which the top probability best tells whether the top class is right.

    As in Platt's scaling, a few distinct `clouds` cannot make it certain, even if all are right.
    """
    right = (clouds * (logits.argmax(1) == y) + 0.5) / (clouds + 1)
    candidates = torch.logspace(-1, 1, 101)
    losses = [
        F.binary_cross_entropy((logits / t).softmax(1).amax(1).nan_to_num(), right)
        for t in candidates
    ]
    return candidates[torch.stack(losses).argmin()].clone()

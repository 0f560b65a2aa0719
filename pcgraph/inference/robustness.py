"""Score a run on changed copies of its test clouds: by voting, and under corruption."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import mean
from typing import Any

import torch
from torch import Tensor

from pcgraph.datasets import CloudDataset
from pcgraph.datasets.dataset import POINTS_PER_BATCH
from pcgraph.datasets.loader import DeviceClouds
from pcgraph.datasets.sources.hdf5 import read_labelled
from pcgraph.errors import InputError
from pcgraph.inference.held_out import HeldOut
from pcgraph.inference.predictor import Predictor
from pcgraph.nn import Clouds
from pcgraph.progress import SILENT, Progress
from pcgraph.training.evaluation import checked
from pcgraph.transforms import CloudBatch, Field
from pcgraph.transforms.augmentation import build_augmentation
from pcgraph.transforms.corruption import CORRUPTIONS, LEVELS

# DGCNN's mean accuracy in Ren et al. (2022), by which mCE is scaled.
_BASELINE = {
    "scale": 0.906,
    "jitter": 0.684,
    "rotate": 0.785,
    "drop_global": 0.752,
    "drop_local": 0.793,
    "add_global": 0.705,
    "add_local": 0.725,
}
# Corruptions are drawn for this many points at once. Changing it would change the draws.
_POINTS_PER_DRAW = 1 << 22


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


def voted_outcomes(held_out: HeldOut, votes: int) -> Tensor:
    """The outcomes of the mean probabilities of each cloud and `votes - 1` augmented copies."""
    return checked(found for part in held_out.parts for found in _voted(*part, votes))


def _voted(predictor: Predictor, dataset: CloudDataset, votes: int) -> list[Tensor]:
    names = {"scale", "rotate"} & set(predictor.settings.augment or ()) or {"jitter"}
    augment = build_augmentation(predictor.settings.replace(augment=tuple(names), jitter_clip=0.02))
    clouds, chunks = DeviceClouds(dataset, predictor.device), list(dataset.chunks())
    totals = [predictor.network(clouds[chosen]).logits.log_softmax(1) for chosen in chunks]
    with _seeded(0, predictor.device):
        for _ in range(votes - 1):
            for total, chosen in zip(totals, chunks, strict=True):
                logits = predictor.network(augment(clouds[chosen])).logits
                torch.logaddexp(total, logits.log_softmax(1), out=total)
    pairs = zip(totals, chunks, strict=True)
    return [predictor.task.outcomes(total - math.log(votes), clouds[c]) for total, c in pairs]


def _outcomes(predictor: Predictor, blocks: Iterable[CloudBatch]) -> Iterator[Tensor]:
    """Of blocks of clouds on the CPU, which may be too large for one pass."""
    for block in blocks:
        size = max(1, POINTS_PER_BATCH // block.clouds.largest)
        for chosen in torch.arange(block.clouds.count).split(size):
            batch = block.take(chosen).to(predictor.device)
            yield predictor.task.outcomes(predictor.network(batch).logits, batch)


def _by_level(
    predictor: Predictor,
    outcomes: Callable[[str, int], Tensor],
    clean: Tensor,
    progress: Progress,
) -> dict[str, Any]:
    task = predictor.task
    found: dict[str, list[float]] = {name: [] for name in CORRUPTIONS}
    cells = [(name, level) for name in CORRUPTIONS for level in LEVELS]
    for done, (name, level) in enumerate(cells, 1):
        found[name].append(task.summary(outcomes(name, level))[task.score])
        progress.advance("Corruptions", done, len(cells), name)
    return {
        "clean": task.summary(clean)[task.score],
        task.score: found,
        "mean": mean(map(mean, found.values())),
        "clouds": len(clean),
    }


def under_corruption(held_out: HeldOut, progress: Progress = SILENT) -> dict[str, Any]:
    """The score under each corruption at each level. Every run meets the same corrupted clouds."""

    def outcomes(name: str, level: int) -> Tensor:
        found: list[Tensor] = []
        for predictor, clouds in held_out.parts:
            blocks = map(clouds.view, clouds.chunks(_POINTS_PER_DRAW))
            with _seeded(10 * list(CORRUPTIONS).index(name) + level, predictor.device):
                found += _outcomes(predictor, (CORRUPTIONS[name](b, level) for b in blocks))
        return checked(found)

    return _by_level(held_out.predictor, outcomes, held_out.outcomes(), progress)


def modelnet_c(predictor: Predictor, folder: Path, progress: Progress = SILENT) -> dict[str, Any]:
    """`under_corruption` on ModelNet-C's own files, whole and as they are, with the mCE."""
    if len(predictor.classes) != 40 or predictor.preparation.features:
        raise InputError("ModelNet-C needs a run on ModelNet40's 40 classes, with no features.")
    paths = {
        (name, level): folder / f"{name.replace('drop_', 'dropout_')}_{level - 1}.h5"
        for name in CORRUPTIONS
        for level in LEVELS
    }
    for needed in (folder / "clean.h5", *paths.values()):
        if not needed.is_file():
            raise InputError(f"ModelNet-C's {needed} is missing.")

    def outcomes(path: Path) -> Tensor:
        pos, y = read_labelled(path, classes=40)
        fields = {"pos": Field(pos.flatten(0, 1), kind="position"), "y": Field(y, per="cloud")}
        return checked(_outcomes(predictor, [CloudBatch(fields, Clouds.uniform(*pos.shape[:2]))]))

    clean = outcomes(folder / "clean.h5")
    found = _by_level(predictor, lambda *cell: outcomes(paths[cell]), clean, progress)
    by_name = found[predictor.task.score].items()
    return found | {"mCE": mean((1 - mean(s)) / (1 - _BASELINE[name]) for name, s in by_name)}

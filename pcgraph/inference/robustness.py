"""Score a run on changed copies of its test clouds: by voting, and under corruption."""

from collections.abc import Callable, Iterable, Iterator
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
from pcgraph.inference.segmenter import Segmenter
from pcgraph.inference.voting import voted_logits
from pcgraph.nn import Clouds
from pcgraph.progress import SILENT, Progress
from pcgraph.training.devices import seeded
from pcgraph.training.evaluation import checked
from pcgraph.transforms import CloudBatch, Field
from pcgraph.transforms.cleaning import cleaned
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


def voted_outcomes(held_out: HeldOut, votes: int) -> Tensor:
    """The outcomes of the mean probabilities of each cloud and `votes - 1` augmented copies."""
    return checked(found for part in held_out.parts for found in _voted(*part, votes))


def _voted(predictor: Predictor, dataset: CloudDataset, votes: int) -> list[Tensor]:
    if isinstance(predictor, Segmenter):
        labeller = predictor.labeller(votes)
        return [predictor.task.scored_by(labeller, dataset, chosen) for chosen in dataset.chunks()]
    clouds = DeviceClouds(dataset, predictor.device)

    def batches() -> Iterator[CloudBatch]:
        return (clouds[chosen] for chosen in dataset.chunks())

    logits = voted_logits(predictor.network, predictor.settings, batches, votes)
    return list(map(predictor.task.outcomes, logits, batches()))


def _outcomes(
    predictor: Predictor, blocks: Iterable[CloudBatch], outliers: str
) -> Iterator[Tensor]:
    """Of blocks of clouds on the CPU, which may be too large for one pass."""
    for block in map(cleaned, blocks) if outliers == "drop" else blocks:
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


def under_corruption(
    held_out: HeldOut, outliers: str, progress: Progress = SILENT
) -> dict[str, Any]:
    """The score under each corruption at each level. Every run meets the same corrupted clouds.

    With `outliers="drop"` they are cleaned first, as a scan would be.
    """

    def outcomes(name: str, level: int) -> Tensor:
        found: list[Tensor] = []
        for predictor, clouds in held_out.parts:
            blocks = map(clouds.view, clouds.chunks(_POINTS_PER_DRAW))
            with seeded(10 * list(CORRUPTIONS).index(name) + level, predictor.device):
                found += _outcomes(
                    predictor, (CORRUPTIONS[name](b, level) for b in blocks), outliers
                )
        return checked(found)

    return _by_level(held_out.predictor, outcomes, held_out.outcomes(), progress) | {
        "outliers": outliers
    }


def modelnet_c(
    predictor: Predictor, folder: Path, outliers: str, progress: Progress = SILENT
) -> dict[str, Any]:
    """`under_corruption` on ModelNet-C's own files, neither thinned nor moved, with the mCE."""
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
        return checked(
            _outcomes(predictor, [CloudBatch(fields, Clouds.uniform(*pos.shape[:2]))], outliers)
        )

    clean = outcomes(folder / "clean.h5")
    found = _by_level(predictor, lambda *cell: outcomes(paths[cell]), clean, progress)
    by_name = found[predictor.task.score].items()
    return found | {
        "outliers": outliers,
        "mCE": mean((1 - mean(s)) / (1 - _BASELINE[name]) for name, s in by_name),
    }

"""Score a trained run again: on its own test set or another, with voting or corruptions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import torch

from pcgraph.config.data_names import NAMED_DATA
from pcgraph.config.settings import Settings
from pcgraph.datasets import CloudDataset
from pcgraph.datasets.sources.base import Request
from pcgraph.datasets.sources.hdf5 import read_hdf5
from pcgraph.errors import InputError
from pcgraph.inference.predictor import Predictor
from pcgraph.nn import Clouds
from pcgraph.progress import SILENT, Progress
from pcgraph.tasks.classification import Scores
from pcgraph.training.data import fingerprint, load_splits, seen_by, unseen
from pcgraph.training.evaluation import log_probabilities, score
from pcgraph.transforms.augmentation import augment
from pcgraph.transforms.batch import CloudBatch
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


def load_test_set(
    predictor: Predictor,
    data: str | None = None,
    up: str | None = None,
    skip_bad: bool = False,
    progress: Progress = SILENT,
) -> CloudDataset:
    """The run's own test set, or that of other data: with its classes matched by name, and
    without any cloud that the run was trained on."""
    settings, record = predictor.settings, predictor.run.record
    changes: dict[str, Any] = {"skip_bad": skip_bad or settings.skip_bad}
    if data is None:
        if up is not None:
            raise InputError("--up describes the files of --data. The run knows its own.")
        if settings.data not in NAMED_DATA and not Path(settings.data).exists():
            raise InputError(f"The run's data, {settings.data}, is not here. Pass it as --data.")
        splits = load_splits(settings.model_copy(update=changes), progress)
        splits = replace(splits, test=splits.test.without(set(record.inherited.split())))
        if fingerprint(splits) != record.fingerprint:
            raise InputError(
                "The data has changed since training. To score what is new to the run, "
                f"pass --data {settings.data}"
            )
        return splits.test

    other = settings.model_copy(update=changes | {"data": data, "classes": None, "up": up})

    def load(settings: Settings) -> CloudDataset:
        return load_splits(settings, progress, file_axis=predictor.up_axis, all_for_test=True).test

    test = load(other)
    known = test.relabelled(predictor.classes)
    if left_out := len(test) - len(known):
        progress.note(f"Left out {left_out:,} clouds of classes that the run does not know.")
    fresh = unseen(known, seen_by(predictor.run, other, load), progress)
    if len(fresh) == 0:
        raise InputError(
            f"{data} has no new test cloud of the run's classes: {', '.join(predictor.classes)}."
        )
    return fresh


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


def evaluate(predictor: Predictor, dataset: CloudDataset, votes: int = 1) -> Scores:
    """With `votes`, average the probabilities of the cloud and of augmented copies of it."""
    settings, model = predictor.settings, predictor.model
    points = dataset.view(predictor.preparation)
    ballots = [log_probabilities(model, points)]
    if votes > 1:
        names = {"scale", "rotate"} & set(settings.augment or ()) or {"jitter"}
        with _seeded(0, predictor.device):
            change = partial(
                augment,
                names=names,
                jitter_clip=0.02,
                scale_limit=settings.scale_limit,
                translate_limit=0,
            )
            ballots += [log_probabilities(model, points, change=change) for _ in range(votes - 1)]
        ballots = [torch.stack(ballots).logsumexp(0).log_softmax(1)]
    return Scores.of(ballots[0], dataset.y)


def _by_level(
    accuracy: Callable[[str, int], float], clean: float, progress: Progress
) -> dict[str, Any]:
    found: dict[str, list[float]] = {name: [] for name in CORRUPTIONS}
    cells = [(name, level) for name in CORRUPTIONS for level in LEVELS]
    for done, (name, level) in enumerate(cells, 1):
        found[name].append(accuracy(name, level))
        progress.advance("Corruptions", done, len(cells), name)
    return {"clean": clean, "accuracy": found, "mean": mean(map(mean, found.values()))}


def robustness(
    predictor: Predictor, dataset: CloudDataset, progress: Progress = SILENT
) -> dict[str, Any]:
    """Accuracy under each corruption at each level. Every run meets the same corrupted clouds."""
    points, model = dataset.view(predictor.preparation), predictor.model

    def accuracy(name: str, level: int) -> float:
        with _seeded(10 * list(CORRUPTIONS).index(name) + level, predictor.device):
            return score(model, CORRUPTIONS[name](points, level), dataset.y).accuracy

    return _by_level(accuracy, score(model, points, dataset.y).accuracy, progress)


def modelnet_c(predictor: Predictor, folder: Path, progress: Progress = SILENT) -> dict[str, Any]:
    """`robustness` on ModelNet-C's own files, whole and as they are, with the mCE."""
    if len(predictor.classes) != 40 or predictor.preparation.features:
        raise InputError("ModelNet-C needs a run on ModelNet40's 40 classes, with no features.")

    def path(name: str, level: int) -> Path:
        return folder / f"{name.replace('drop_', 'dropout_')}_{level - 1}.h5"

    for needed in [
        folder / "clean.h5",
        *(path(name, level) for name in CORRUPTIONS for level in LEVELS),
    ]:
        if not needed.is_file():
            raise InputError(f"ModelNet-C's {needed} is missing.")

    def accuracy(file: Path) -> float:
        values, y = map(torch.from_numpy, read_hdf5(file, 40, Request()))
        points = CloudBatch(values.flatten(0, 1), Clouds.uniform(*values.shape[:2]))
        return score(predictor.model, points, y).accuracy

    found = _by_level(lambda *cell: accuracy(path(*cell)), accuracy(folder / "clean.h5"), progress)
    errors = [
        (1 - mean(levels)) / (1 - _BASELINE[name]) for name, levels in found["accuracy"].items()
    ]
    return found | {"mCE": mean(errors)}

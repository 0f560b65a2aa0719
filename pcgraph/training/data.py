"""A run's data: loaded, checked and split."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from pcgraph import datasets
from pcgraph.config.settings import Settings
from pcgraph.datasets import CloudDataset
from pcgraph.datasets.dataset import stratified_mask
from pcgraph.datasets.sources.base import Request, Splits
from pcgraph.errors import InputError
from pcgraph.progress import Progress
from pcgraph.runs import tensor_files
from pcgraph.runs.folder import Run
from pcgraph.training.build import build_preparation


def load_splits(settings: Settings, progress: Progress, **options: Any) -> Splits:
    """`options` are further fields of the `Request`."""
    preparation = build_preparation(settings)
    if settings.sampling != "fixed":  # keep as many again to draw from
        preparation = replace(preparation, points=2 * preparation.points)
    request = Request(
        preparation, settings.classes, settings.up, settings.skip_bad, progress, **options
    )
    return datasets.find_source(settings.data).load(request)


def data_key(settings: Settings) -> tuple[Any, ...]:
    """Equal for settings that load the same clouds."""
    chosen = settings.data, settings.classes, settings.up, settings.skip_bad
    return *chosen, settings.sampling, build_preparation(settings)


def fingerprint(splits: Splits) -> str:
    parts = {"train": splits.train, "test": splits.test}
    tensors = {
        f"{name}/{key}": getattr(part, key)
        for name, part in parts.items()
        for key in ("values", "sizes", "y")
    }
    return tensor_files.checksum(tensors, repr((splits.train.classes, sorted(splits.validation))))


@dataclass(frozen=True)
class RunData:
    """`splits.train` is all the training data, and `fit` what is left of it beside `val`."""

    splits: Splits
    fit: CloudDataset
    val: CloudDataset | None


def unseen(dataset: CloudDataset, seen: set[str], progress: Progress) -> CloudDataset:
    """Without the clouds that a model has been trained on, which are no test of it."""
    fresh = dataset.without(seen)
    if len(fresh) < len(dataset):
        progress.note(
            f"Left out of the test: {len(dataset) - len(fresh):,} clouds that "
            "the model was trained on."
        )
    return fresh


def seen_by(run: Run, settings: Settings, load: Callable[[Settings], CloudDataset]) -> set[str]:
    """The hashes of the clouds that `run` was trained on, with those of `load(settings)` that it,
    or a run that it started from, saw prepared in another way."""
    seen = run.record.seen
    for earlier in run.lineage():
        same_files = settings.model_copy(
            update=earlier.settings.model_dump(include={"points", "sampling", "normalize"})
        )
        from_files = "" not in earlier.record.axes  # arrays are hashed before any preparation
        if from_files and data_key(same_files) != data_key(settings):
            then, now = load(same_files), load(settings)
            names = {name for name, key in zip(then.names, then.hashes, strict=True) if key in seen}
            seen |= {key for name, key in zip(now.names, now.hashes, strict=True) if name in names}
    return seen


def prepare_data(
    settings: Settings, progress: Progress, inherited: set[str] | None = None
) -> RunData:
    """`inherited` holds the hashes of the clouds that the initial weights were trained on."""
    splits = load_splits(settings, progress)
    had_test = len(splits.test) > 0
    splits = replace(splits, test=unseen(splits.test, inherited or set(), progress))
    if had_test and len(splits.test) == 0:
        raise InputError(
            "The --init run was trained on every test cloud, so none can score this one."
        )
    train = splits.train
    if len(train.y.unique()) < 2:
        raise InputError("Training needs clouds of at least two classes.")
    if len(splits.test) == 0:
        raise InputError("The data has no test clouds. Each class needs at least two files.")
    assert settings.points is not None and settings.val is not None
    most = int(train.sizes.max())
    if settings.points > most:
        raise InputError(f"--points is {settings.points}, but no cloud has more than {most}.")
    if settings.sampling == "resampled" and settings.points == most:
        raise InputError(
            f"--sampling resampled needs points to spare, but no cloud has more than {most}."
        )

    held = stratified_mask(train.y, settings.val, settings.seed)
    if settings.val and splits.validation:
        held = torch.tensor([name in splits.validation for name in train.names])
    if settings.val and not held.any():
        raise InputError("There are too few clouds a class for validation. Use --select final.")
    return RunData(splits, train.subset(~held), train.subset(held) if settings.val else None)


def describe(data: RunData, settings: Settings, progress: Progress) -> None:
    splits = data.splits
    progress.note(f"Data: {datasets.find_source(settings.data).title}")
    axes = ", ".join(f"{suffix} {axis} up".strip() for suffix, axis in splits.axes.items())
    progress.note(
        f"{len(splits.train.classes)} classes; {len(data.fit):,} training, {len(data.val or ()):,} "
        f"validation and {len(splits.test):,} test clouds of up to "
        f"{settings.points:,} points; {axes}"
    )
    if untrained := [c for n, c in enumerate(splits.train.classes) if n not in data.fit.y]:
        progress.note(f"No training clouds: {', '.join(untrained)}")
    for name, scored, trained in (
        ("Test", splits.test, splits.train),
        ("Validation", data.val, data.fit),
    ):
        if scored is not None and (twins := datasets.identical_shapes(trained, scored)):
            examples = "; ".join(f"{first} = {second}" for first, second in twins[:3])
            progress.note(
                f"{name} shapes that are also in the training data: {len(twins)} ({examples})"
            )

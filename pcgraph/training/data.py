"""A run's data: read, split and checked."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pcgraph.config.recipes import epochs_for, epochs_for_points
from pcgraph.config.settings import Settings
from pcgraph.datasets import CloudDataset, find_source, identical_shapes
from pcgraph.datasets import splits as splitting
from pcgraph.datasets.dataset import TEST, VAL
from pcgraph.datasets.point_dataset import dataset_of
from pcgraph.datasets.sources.base import Request, Source
from pcgraph.datasets.splits import TEST_SHARE, Splits, groups_of, own_split
from pcgraph.errors import InputError, listing
from pcgraph.io.columns import Columns
from pcgraph.progress import SILENT, Progress
from pcgraph.runs import migrations
from pcgraph.runs.folder import Run
from pcgraph.runs.record import read_hashes
from pcgraph.transforms.point_preparation import preparation_for

NOTHING_SEEN = np.empty(0, np.uint64)


def data_key(settings: Settings) -> tuple[Any, ...]:
    """Equal for settings that read the same clouds."""
    chosen = settings.data, settings.labels, settings.columns, settings.classes, settings.up
    return (
        *chosen,
        settings.ignore,
        settings.categories,
        settings.skip_bad,
        settings.legacy_reading,
        settings.sampling,
        preparation_for(settings),
    )


def split_key(settings: Settings) -> tuple[Any, ...]:
    """Equal for settings that test on the same part of their data."""
    return settings.test, settings.folds, settings.fold, settings.grouped


def request_for(settings: Settings, progress: Progress = SILENT) -> Request:
    """How complete `settings` have their data read."""
    stored = preparation_for(settings)
    if settings.sampling != "fixed":  # keep as many again to draw from
        stored = replace(stored, points=2 * stored.points)
    remembered, legacy = _inherits_columns(settings), settings.legacy_reading
    columns = replace(Columns.parse(settings.columns), remembered=remembered, legacy=legacy)
    request = Request(stored, settings.classes, settings.up, columns, settings.skip_bad, progress)
    return replace(request, ignore=settings.ignore, categories=settings.categories)


def source_for(settings: Settings, progress: Progress = SILENT) -> Source:
    """The data that complete `settings` name."""
    return find_source(settings.data, settings.labels, progress, settings.task)


def _inherits_columns(settings: Settings) -> bool:
    """If so, the new files may be of another kind than those that the columns were for."""
    if settings.init is None or settings.columns is None:
        return False
    try:
        return Run(settings.init).settings.columns == settings.columns
    except InputError:  # it is gone, and this run has begun: its fingerprint guards it now
        return True


@dataclass(frozen=True)
class RunData:
    """All the `clouds` of a `source`, as it read them for a `request`, before any split."""

    source: Source
    request: Request
    clouds: CloudDataset

    @staticmethod
    def read(source: Source, settings: Settings, request: Request | None = None) -> "RunData":
        """Prepare the clouds for a model with these complete `settings`."""
        request = request or request_for(settings)
        clouds = dataset_of(source.read(request), preparation_for(settings))
        return RunData(source, request, clouds)

    def split(self, settings: Settings, seen: np.ndarray = NOTHING_SEEN) -> Splits:
        """`seen` has the hashes of clouds that the first weights were trained on: no test has them.

        The test set is empty only for cross-validation on data that has none of its own.
        """
        clouds, is_test = self.clouds, own_split(self.clouds, TEST)
        if is_test.any() and settings.test:
            raise InputError("--test is for data without a test split, and this data has one.")
        if settings.fold:
            clouds = clouds.subset(~is_test)
            is_test = _folds(clouds, settings) == settings.fold
        elif not is_test.any() and not settings.folds:
            is_test = self.source.hold_out(clouds, settings.test or TEST_SHARE, settings.grouped)
            if not is_test.any():
                raise InputError(
                    "The data has no test clouds. A class needs at least two distinct clouds, "
                    "in different groups. --no-grouped splits groups and copies too."
                )
        train, test = (
            clouds.subset(~is_test),
            clouds.subset(is_test).without(seen, settings.grouped),
        )
        if is_test.any() and len(test) == 0:
            raise InputError(
                "The --init run was trained on every test cloud, so none can score this one."
            )
        if not settings.val or len(train) == 0:
            return Splits(train, test, train)
        is_val = own_split(train, VAL)
        # Where the test has left each class one group, validation must come from within it.
        for grouped in (settings.grouped, False):
            if not is_val.any():
                y, groups = train.y.numpy(), groups_of(train, grouped)
                order = splitting.at_random(y, settings.seed)
                is_val = splitting.hold_out(y, groups, order, settings.val)
        if is_val.any():
            return Splits(train, test, train.subset(~is_val), train.subset(is_val))
        if settings.select == "best-val":
            raise InputError("There are too few clouds a class for validation. Use --select final.")
        return Splits(train, test, train)

    def split_as(self, run: Run) -> Splits | None:
        """The splits that `run` began with, or None if the data has changed since."""
        splits = self.split(run.settings, read_hashes(run.record.inherited))
        same = migrations.fingerprint(splits, run.record.format) == run.record.fingerprint
        return splits if same else None

    @property
    def usual_epochs(self) -> int:
        """For a recipe that sizes them to the data."""
        clouds = self.clouds
        if clouds.catalog.scheme is None:
            return epochs_for(len(clouds))
        limit = None if getattr(clouds.preparation, "grid", 0) else clouds.preparation.points
        return epochs_for_points(int(clouds.sizes.clip(0, limit).sum()))

    def with_fewer_points(self, settings: Settings) -> tuple["RunData", Settings]:
        """Lower `settings.points`, which was only a default, if no cloud has that many."""
        largest = self.clouds.largest_offered
        if not 0 < largest < (settings.points or 0):
            return self, settings
        settings = settings.replace(points=largest)
        clouds = dataset_of(self.clouds.catalog, preparation_for(settings))
        return replace(self, clouds=clouds), settings


def _folds(clouds: CloudDataset, settings: Settings) -> np.ndarray:
    assert settings.folds is not None
    groups = groups_of(clouds, settings.grouped)
    if (count := len(np.unique(groups))) < settings.folds:
        raise InputError(
            f"--folds is {settings.folds}, but there are only {count} distinct clouds or groups."
        )
    order = splitting.by_name(clouds.names)
    return splitting.assign_folds(clouds.y.numpy(), groups, order, settings.folds)


def check_points(settings: Settings, clouds: CloudDataset) -> None:
    """Raise an `InputError` if no cloud has the points that `settings` ask for."""
    assert settings.points is not None
    largest = clouds.largest_offered
    if settings.points > largest:
        raise InputError(f"--points is {settings.points}, but no cloud has more than {largest}.")
    if settings.sampling == "resampled" and settings.points == largest:
        raise InputError(
            f"--sampling resampled needs points to spare, but no cloud has more than {largest}."
        )


def seen_by(run: Run, data: RunData) -> np.ndarray:
    """The hashes of the clouds that have shaped `run`, with those that they have in `data`."""
    seen = [run.record.seen]
    for earlier in run.lineage():
        # Format 1 hashed files only once they were prepared, so prepare these as it did.
        if earlier.record.format == 1 and "" not in earlier.record.axes:
            preparation = request_for(earlier.settings).preparation
            then = replace(data.request, preparation=preparation, file_axis=earlier.up_axis)
            then = replace(then, columns=replace(then.columns, legacy=True), progress=SILENT)
            then = replace(then, up=earlier.settings.up, skip_bad=True)
            with suppress(InputError):  # files that it could not read were not among its own
                index = data.source.read(then).store.index
                seen.append(index["origin"][np.isin(index["hash"], seen[0])])
    return np.unique(np.concatenate(seen))


def describe(data: RunData, splits: Splits, settings: Settings, progress: Progress) -> None:
    """Say what the data is, how it was split, and what in it could mislead."""
    classes, catalog = data.clouds.classes, data.clouds.catalog
    axes = ", ".join(f"{suffix} {axis} up".strip() for suffix, axis in catalog.axes.items())
    progress.note(f"Data: {data.source.title}")
    size = f"of up to {settings.points:,} points"
    if settings.grid:
        size = f"as scenes, in crops of {settings.points:,} points on a grid of {settings.grid:g}"
    progress.note(
        f"{len(classes)} classes; {len(splits.fit):,} training, {len(splits.val or ()):,} "
        f"validation and {len(splits.test):,} test clouds {size}; {axes}"
    )
    if settings.features:
        progress.note(f"Features: {', '.join(settings.features)} ({data.clouds.width} columns)")
    if catalog.splits is None:
        progress.note(_own_split_note(data.clouds, settings))
    elif TEST not in catalog.splits[data.clouds.numbers] and own_split(data.clouds, TEST).any():
        progress.note("The data has no test split, so its validation clouds are the test.")
    if not settings.fold and (lost := len(data.clouds) - len(splits.train) - len(splits.test)):
        progress.note(
            f"Left out of the test: {lost:,} clouds that were trained on, or their groups."
        )
    by_cloud = catalog.scheme is None
    if by_cloud and not splits.fit.preparation.keeps_size and (sizes := _telling_sizes(splits.fit)):
        progress.note(f"{sizes} The model does not see size, unless you pass --features size.")
    counts = splits.fit.class_counts().tolist()
    if untrained := [name for name, count in zip(classes, counts, strict=True) if not count]:
        progress.note(f"No training {'clouds' if by_cloud else 'points'}: {listing(untrained)}")
    pairs = ("Test", splits.test, splits.train), ("Validation", splits.val, splits.fit)
    for name, scored, learnt in pairs:
        if scored is not None:
            _describe_overlap(name, scored, learnt, progress)


def _telling_sizes(clouds: CloudDataset) -> str | None:
    """A sentence on the classes' sizes, if most of the spread in size is between the classes."""
    sizes = np.log(clouds.radii.astype(np.float64).clip(min=1e-30))
    labels, y = np.unique(clouds.y.numpy(), return_inverse=True)
    means = np.bincount(y, sizes) / np.bincount(y)
    ratio = np.exp(np.ptp(means))
    if ratio < 1.2 or means[y].var() < 0.5 * sizes.var():
        return None
    large, small = (clouds.classes[labels[place]] for place in (means.argmax(), means.argmin()))
    return f"The classes differ in size: {large} is {ratio:.1f} times as large as {small}."


def _own_split_note(clouds: CloudDataset, settings: Settings) -> str:
    note = f"{settings.test or TEST_SHARE:.0%} is held out for the test"
    if settings.folds:
        note = f"Each of {settings.folds} folds is the test in turn"
    kept = []
    if settings.grouped and clouds.catalog.groups is not None:
        count = len(np.unique(clouds.catalog.groups[clouds.numbers]))
        kept.append(f"each of {count:,} groups (by {clouds.catalog.grouped_by})")
    shapes = clouds.catalog.store.copies[clouds.numbers]
    if settings.grouped and (copies := len(clouds) - len(np.unique(shapes))):
        kept.append(f"{copies:,} copies with their originals")
    return f"{note}, keeping together {' and '.join(kept)}." if kept else f"{note}."


def _describe_overlap(
    name: str, scored: CloudDataset, learnt: CloudDataset, progress: Progress
) -> None:
    if twins := identical_shapes(learnt, scored):
        examples = "; ".join(f"{first} = {second}" for first, second in twins[:3])
        progress.note(
            f"{name} shapes that are also in the training data: {len(twins)} ({examples})"
        )
    groups = scored.catalog.groups
    if groups is not None and (
        shared := np.isin(groups[scored.numbers], groups[learnt.numbers]).sum()
    ):
        progress.note(f"{name} clouds whose group is also in the training data: {shared:,}")

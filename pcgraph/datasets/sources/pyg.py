"""Clouds that are passed from Python, as PyG `Data`.

They are prepared into the cache under a hash of their content, and the run's `data` setting names
that. So the run can be resumed or scored later, from any process, without the objects.
"""

import json
import random
import shutil
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset
from torch_geometric.data import Data, Dataset

from pcgraph import files
from pcgraph.cache import cache_folder, cannot_write, digest
from pcgraph.config.data_names import FROM_PYTHON
from pcgraph.datasets.dataset import SPLITS, TRAIN, Catalog, Provenance
from pcgraph.datasets.scheme import Scheme
from pcgraph.datasets.shards import StoreWriter
from pcgraph.datasets.sources.base import Request, Source, check_widths, number_groups
from pcgraph.datasets.sources.points import codes_in, usual_grid
from pcgraph.datasets.store import NO_CLOUD, StoredCloud, short_hash
from pcgraph.errors import InputError
from pcgraph.io.cloud import from_data, to_data
from pcgraph.io.columns import ALL_OTHERS, Columns
from pcgraph.io.labels import with_labels
from pcgraph.transforms import Preparation
from pcgraph.transforms.point_preparation import PointPreparation

type PyGData = Sequence[Data] | Dataset | Mapping[str, Sequence[Data] | Dataset]

_CATALOG = "catalog.json"


class SavedSource(Source):
    """Clouds that were passed from Python before. `name` is the run's `data` setting."""

    title, any_heading = "the clouds that were passed from Python", True

    def __init__(self, name: str, task: str = "classify") -> None:
        self.name, self.task = name, task

    @property
    def folder(self) -> Path:
        return cache_folder("python") / digest(self.name)

    def read(self, request: Request) -> Catalog:
        gone = InputError(
            "The clouds that were passed from Python are not in the cache, as these settings "
            "prepare them. Pass them again: pcgraph.resume(RUN, data=...) puts them back."
        )
        try:
            saved = json.loads((self.folder / _CATALOG).read_bytes())
        except (OSError, ValueError):
            raise gone from None
        with StoreWriter.open(self.folder) as writer:
            keys = np.arange(len(saved["names"]), dtype=np.uint64)
            if len(writer.index) < len(keys) or not _serves(saved, request):
                raise gone
            store = writer.store(keys)
        check_widths(saved["names"], store)
        catalog = Catalog(
            store,
            saved["names"],
            np.array(saved["labels"], np.int64),
            saved["classes"],
            saved["axes"],
            None if set(saved["splits"]) <= {TRAIN} else np.array(saved["splits"], np.int8),
            None if set(saved["groups"]) <= {None} else number_groups(saved["groups"]),
        )
        if self.task == "segment":
            scheme = Scheme.found(codes_in(store), dict(enumerate(saved["point_classes"])))
            scheme = scheme.chosen(request.classes, request.ignore)
            return replace(catalog, classes=scheme.classes, scheme=scheme)
        return catalog.with_classes(request.choose_classes(catalog.classes))


def _key(preparation: Preparation) -> list[Any]:
    grid = [preparation.grid] if isinstance(preparation, PointPreparation) else []
    return [preparation.normalize, preparation.outliers, *preparation.features, *grid]


def _serves(saved: dict[str, Any], request: Request) -> bool:
    """Whether the saved clouds are what `request` would make. Whole ones fit more `points`."""
    wanted = request.preparation
    same = _key(wanted) == saved["preparation"]
    whole = saved["largest"] < saved["points"] and saved["largest"] <= wanted.points
    return (
        same and (whole or wanted.points == saved["points"]) and request.up in (None, saved["up"])
    )


class PyGSource(SavedSource):
    """A PyG dataset or a list of `Data`, or a dict of them by split. `read` sets its `name`."""

    def __init__(self, data: PyGData, task: str | None = None) -> None:
        """Without a `task`, it is to segment if the first cloud has a `y` for each point."""
        super().__init__(FROM_PYTHON)
        self.parts: dict[str, Any] = dict(data) if isinstance(data, Mapping) else {"train": data}
        for split, part in self.parts.items():
            if split not in SPLITS:
                raise InputError(f"data: expected the keys train, val and test, got {split!r}.")
            indexed = hasattr(part, "__getitem__") and hasattr(part, "__len__")
            if not indexed or isinstance(part, Data | str | torch.Tensor | np.ndarray):
                raise InputError(
                    f"data: expected a PyG dataset or a list of Data, got {type(part).__name__}. "
                    "A path goes in the settings."
                )
        if not any(len(part) for s, part in self.parts.items() if SPLITS[s] == TRAIN):
            raise InputError("data: there are no training clouds.")
        with _seeded():
            self._first = next(self._items())[2]
        y, pos = (np.shape(getattr(self._first, key, ())) for key in ("y", "pos"))
        self.task = task or ("segment" if y[:1] == pos[:1] > (1,) else "classify")

    def suggested(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Going by the first cloud."""
        has_features = getattr(self._first, "x", None) is not None
        found: dict[str, Any] = {"features": (ALL_OTHERS,) if has_features else ()}
        if self.task == "segment" and "grid" not in given:
            found["grid"] = usual_grid(to_data(from_data(self._first, ()), Columns()))
        return found

    def _items(self) -> Iterator[tuple[str, int, Any]]:
        for split, part in sorted(self.parts.items(), key=lambda pair: SPLITS[pair[0]]):
            yield from ((split, number, part[number]) for number in range(len(part)))

    def read(self, request: Request) -> Catalog:
        partial = cache_folder("python") / f"{uuid4().hex}{files.PARTIAL}"
        try:
            with StoreWriter.open(partial) as writer, _seeded():
                saved = self._write(writer, request)
                writer.save()
            # Not by `points`: the hashes show whether that made any difference.
            self.name = FROM_PYTHON + digest(
                saved | {"points": 0}, short_hash(writer.index["hash"])
            )
            files.write(partial / _CATALOG, json.dumps(saved))
            with suppress(InputError):
                return super().read(request)  # an earlier run's copy, which may be in use
            shutil.rmtree(self.folder, ignore_errors=True)
            with suppress(OSError):  # another process may have put the same there just now
                partial.rename(self.folder)
        except OSError as error:
            if error.filename and not Path(error.filename).is_relative_to(partial.parent.parent):
                raise  # from the user's dataset
            raise cannot_write(partial.parent, error) from error
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        return super().read(request)

    def _write(self, writer: StoreWriter, request: Request) -> dict[str, Any]:
        """Prepare each cloud into `writer`, and return all else that is known of them."""
        up, preparation = request.up or request.file_axis(""), request.preparation
        total, largest = sum(map(len, self.parts.values())), 0
        axes: dict[str, str] = {}
        names, labels, splits, groups, problems = [], [], [], [], []
        classes = next(
            filter(None, (_class_names(part, 0) for part in self.parts.values() if len(part))), []
        )
        for key, (split, number, data) in enumerate(self._items()):
            place = f"{split if len(self.parts) > 1 else 'data'}[{number}]"
            # One of our own datasets has turned its clouds y up, and knows what its files had.
            known, part = Provenance.of(data), self.parts[split]
            try:
                given, named = from_data(data, preparation.attributes), _class_names(part, number)
                label: int | str | None = 0
                if self.task == "segment":
                    codes = _values(data, request.target or "y")
                    read = with_labels(given, codes, request.reading)
                else:
                    read = to_data(given, request.reading)
                    label = _label(data, known.classes if known else named or classes)
                origin = known.origin if known else _origin(part, number, data)
                cloud = StoredCloud.of(
                    read, preparation, "y" if known else up, origin, self.task != "segment"
                )
                largest = max(largest, cloud.offered)
            except InputError as error:
                problems.append(f"{place}: {error}")
                label, cloud = None, NO_CLOUD
            writer.append([cloud], key)
            axes |= known.axes if known else {"": up}
            name = getattr(data, "path", None) or getattr(data, "name", known and known.name)
            group: Any = getattr(data, "group", known and known.group)
            names.append(name if isinstance(name, str) else place)
            labels.append(label)
            splits.append(SPLITS[split])
            groups.append(None if group is None else str(np.ravel(group).tolist()))
            request.progress.advance("Preparing", key + 1, total, f"{key + 1:,}/{total:,}")
        request.report(problems, total, "clouds")

        # Numbers and a dataset's names in their own order, so that outputs line up with `y`.
        order: dict[Any, int] = {name: place for place, name in enumerate(classes)}
        found = sorted(
            set(labels) - {None}, key=lambda c: (isinstance(c, str), order.get(c, -1), c)
        )
        places = {label: place for place, label in enumerate(found)}
        return {
            "names": names,
            "labels": [places.get(label, -1) for label in labels],
            "classes": [str(label) for label in found],
            "splits": splits,
            "groups": groups,
            "up": up,
            "axes": axes,
            "points": preparation.points,
            "largest": largest,
            "preparation": _key(preparation),
        } | ({"point_classes": classes} if self.task == "segment" else {})


@contextmanager
def _seeded() -> Iterator[None]:
    """So that a dataset that samples its points gives the same ones next time."""
    states = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([]):
            for seed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
                seed(0)
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def _unwrapped(part: Any, number: int) -> tuple[Any, int]:
    """The dataset that an item really is in, and its place there."""
    if isinstance(part, Subset):
        return _unwrapped(part.dataset, int(part.indices[number]))
    if isinstance(part, ConcatDataset):
        inner = bisect_right(part.cumulative_sizes, number)
        return _unwrapped(part.datasets[inner], number - [0, *part.cumulative_sizes][inner])
    return part, number


def _class_names(part: Any, number: int) -> list[str]:
    classes = getattr(_unwrapped(part, number)[0], "classes", None)
    return [str(name) for name in classes] if isinstance(classes, list | tuple | np.ndarray) else []


def _origin(part: Any, number: int, data: Any) -> int:
    """Of the item as it was before the dataset's transform, which may be random."""
    dataset, number = _unwrapped(part, number)
    if isinstance(dataset, Dataset) and dataset.transform is not None:
        stored = dataset.get(dataset.indices()[number])
        data = stored if getattr(stored, "pos", None) is not None else data
    given = [v for key in ("pos", "x", "face") if (v := getattr(data, key, None)) is not None]
    return short_hash(*(torch.as_tensor(values).double().numpy(force=True) for values in given))


def _values(data: Any, key: str) -> np.ndarray:
    if (values := getattr(data, key, None)) is None:
        raise InputError(f"It has no {key!r}.")
    return np.ravel(values.numpy(force=True) if isinstance(values, torch.Tensor) else values)


def _label(data: Any, classes: list[str]) -> int | str:
    values = _values(data, "y")
    if len(values) != 1:
        raise InputError(f"Expected 'y' to be the cloud's one class, got {len(values)} values.")
    if isinstance(label := values[0].item(), str):
        return label
    if label % 1 != 0 or label < 0 or (classes and label >= len(classes)):
        raise InputError(f"Expected 'y' to be a class's number or name, got {label}.")
    return classes[int(label)] if classes else int(label)

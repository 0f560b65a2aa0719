"""What all data with a label for each point has in common, and users' own files of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch_geometric.data import Data

from pcgraph import io
from pcgraph.cache import file_stamp
from pcgraph.datasets.dataset import SPLITS, TRAIN, Catalog
from pcgraph.datasets.scheme import Scheme
from pcgraph.datasets.shards import fill_store, stamp
from pcgraph.datasets.sources.base import Request, Source, check_widths, number_groups
from pcgraph.datasets.store import Store, StoredCloud, short_hash
from pcgraph.errors import InputError
from pcgraph.io.columns import Columns
from pcgraph.io.formats import suffix_of
from pcgraph.io.labels import is_sidecar, read_labelled, sidecar_of
from pcgraph.nn import knn

# The classes that the LAS standard names. 0 means that a point was never classified.
_LAS_CLASSES = dict(enumerate((  # noqa: SIM905
    "unclassified ground low_vegetation medium_vegetation high_vegetation building low_noise 8 "
    "water rail road 12 wire_guard wire tower wire_connector bridge high_noise"
).split(), 1))  # fmt: skip
_LAS_FEATURES = "intensity", "return_number", "number_of_returns"
# A cloud of more points is taken for a scene.
_MAX_OBJECT_POINTS = 20_000
# Enough for training, validation and test.
_MIN_GROUPS = 3


class Shard(NamedTuple):
    """Clouds that are read together, from `paths`. `categories` has each one's, for parts."""

    names: Sequence[str]
    paths: Sequence[Path]
    read: Callable[[Request], Iterable[Data]]
    split: int | None = None
    group: str | None = None
    categories: Sequence[str] | None = None


def file_shard(root: Path, name: str, **rest: Any) -> Shard:
    """One file, whose labels are in it or beside it."""

    def read(request: Request) -> list[Data]:
        return [read_labelled(root / name, request.reading, request.target)]

    return Shard([name], [root / name, *filter(None, [sidecar_of(root / name)])], read, **rest)


class PointSource(Source):
    """Clouds whose `y` has a code for each point.

    Args:
        root: The folder that the clouds' names start from.
        shards: The clouds.
        title: What it is.
        scheme: The classes that the layout defines. By default, one for each code that occurs.
        up: The layout's up axis.
        usual: Settings that suit the layout.
    """

    task = "segment"

    def __init__(
        self,
        root: Path,
        shards: Sequence[Shard],
        title: str,
        scheme: Scheme | None = None,
        up: str | None = None,
        **usual: Any,
    ) -> None:
        self.root, self.shards, self.title, self.scheme, self.up = root, shards, title, scheme, up
        self.usual, self.any_heading = usual, "categories" not in usual
        self.code_names: dict[int, str] = {}

    def suggested(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return self.usual

    def read(self, request: Request) -> Catalog:
        if request.categories and not self.shards[0].categories:
            raise InputError(
                f"The run labels parts, but the clouds in {self.root} have no categories."
            )
        shards, up = self.shards, request.up or self.up or request.file_axis(self._suffix)

        def prepare(number: int) -> list[StoredCloud]:
            return [
                StoredCloud.of(
                    data, request.preparation, up, short_hash(data.pos.numpy()), own=False
                )
                for data in shards[number].read(request)
            ]

        identity = self.root.resolve(), PointSource, request.preparation, request.columns, up
        stamps = [stamp(shard.names[0], list(map(file_stamp, shard.paths))) for shard in shards]
        counts = [len(shard.names) for shard in shards]
        store, problems = fill_store(
            identity, stamps, prepare, request.progress, counts if max(counts) > 1 else None
        )
        request.report(list(problems.values()), len(shards))
        names = [name for shard in shards for name in shard.names]
        check_widths(names, store)

        labels, categories = np.zeros(len(names), np.int64), list(request.categories or ())
        if categories:
            places = {name: place for place, name in enumerate(categories)}
            labels[:] = [
                places.get(name, -1) for shard in shards for name in shard.categories or ()
            ]
        splits = [shard.split for shard in shards for _ in shard.names]
        groups = [shard.group for shard in shards for _ in shard.names]
        scheme = self._scheme(store, request)
        return Catalog(
            store,
            names,
            np.where(store.index["size"] > 0, labels, -1),
            scheme.classes,
            {self._suffix: up},
            None if set(splits) <= {None, TRAIN} else np.array(splits, np.int8),
            number_groups(groups) if any(groups) else None,
            "subfolder",
            scheme,
            categories,
        )

    @property
    def _suffix(self) -> str:
        return suffix_of(self.shards[0].names[0]) if self.up is None else ""

    def _scheme(self, store: Store, request: Request) -> Scheme:
        scheme = self.scheme or Scheme.found(codes_in(store), self.code_names)
        if request.categories:
            parts = scheme.codes.items()
            scheme = Scheme(
                {n: codes for n, codes in parts if n.split("/")[0] in request.categories}
            )
        return scheme.chosen(request.classes, request.ignore)


def codes_in(store: Store) -> set[int]:
    """All that the stored points have."""
    numbers = np.flatnonzero(store.index["size"]).tolist()
    return {int(code) for number in numbers for code in np.unique(store.view(number)[:, -1])}


def usual_grid(data: Data, is_scene: bool = False) -> float:
    """0 for an object. For a scene, about the gap between its points, or more if it is dense."""
    if len(data.pos) <= _MAX_OBJECT_POINTS and not is_scene:
        return 0.0
    pos = (data.pos - data.pos[0]) * getattr(data, "metres_per_unit", 1)
    sample = pos[:: 1 + len(pos) // 1000]
    gaps = knn(pos, sample, 3, return_distances=True)[1].view(len(sample), -1)[:, -1]
    low, high = sample.quantile(torch.tensor([0.01, 0.99], dtype=sample.dtype), 0)
    return float(f"{max(gaps.median(), min((high - low).max() / 200, 0.05), 1e-6):.1g}")


class PointFiles(PointSource):
    """Users' own files. A folder named train, val or test gives the split of those below it."""

    def __init__(self, root: Path, names: Sequence[str]) -> None:
        splits = [
            next((SPLITS[p] for p in n.lower().split("/")[:-1] if p in SPLITS), None) for n in names
        ]
        if None in splits and len(set(splits)) > 1:
            loose = names[splits.index(None)]
            raise InputError(f"{root} has train and test folders, but {loose} is in neither.")
        groups = ["/".join(p for p in n.split("/")[:-1] if p.lower() not in SPLITS) for n in names]
        is_grouped = len(set(groups)) >= _MIN_GROUPS
        shards = [
            file_shard(root, name, split=split, group=(is_grouped and group) or None)
            for name, split, group in zip(names, splits, groups, strict=True)
        ]
        super().__init__(root, shards, f"the labelled points in {root}")
        self.is_las = all(suffix_of(name) in (".las", ".laz") for name in names)

    def suggested(self, given: Mapping[str, Any]) -> dict[str, Any]:
        found: dict[str, Any] = (
            {"features": _LAS_FEATURES, "balance": "weigh"} if self.is_las else {}
        )
        if self.is_las and "classes" not in given and "target" not in given:
            found["ignore"] = ["0"]
        if "grid" not in given:
            columns = Columns.parse(given.get("columns"))
            found["grid"] = usual_grid(
                self._example(partial(io.read, columns=columns)), self.is_las
            )
        return found

    def _example(self, read: Callable[[Path], Data]) -> Data:
        """The file of the middle size, or the next that can be read."""
        paths = sorted(
            (shard.paths[0] for shard in self.shards),
            key=lambda path: (file_stamp(path) or (0,))[0],
        )
        for path in paths[len(paths) // 2 :][:10]:
            try:
                return read(path)
            except InputError as error:
                failure = error
        raise failure

    def read(self, request: Request) -> Catalog:
        is_standard = (request.target or "classification").lower() == "classification"
        self.code_names = _LAS_CLASSES if self.is_las and is_standard else {}
        return super().read(request)


def find_point_files(root: Path) -> PointFiles | None:
    """All the clouds below a folder."""
    names = [name for name in io.list_folder(root).names if not is_sidecar(name)]
    if root.is_file():
        raise InputError(f"Splits are by file, so cut {root} into several, and pass their folder.")
    return PointFiles(root, names) if names else None


def find_split_files(root: Path) -> PointFiles | None:
    """Files straight inside `train` and `test`. With no folder for a class, they label points."""
    tops = (
        [entry for entry in root.iterdir() if entry.name.lower() in SPLITS] if root.is_dir() else []
    )
    if len(tops) < 2 or any(
        entry.is_dir() for top in tops if top.is_dir() for entry in top.iterdir()
    ):
        return None
    found = find_point_files(root)
    if found is None or any(suffix_of(s.names[0]) in (".h5", ".hdf5") for s in found.shards):
        return None
    return found

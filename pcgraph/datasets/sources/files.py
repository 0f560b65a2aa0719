"""A file for each cloud, wherever the labels came from."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcgraph import io
from pcgraph.datasets.cache import file_stamp
from pcgraph.datasets.dataset import TRAIN, Catalog
from pcgraph.datasets.shards import fill_store, stamp
from pcgraph.datasets.sources.base import (
    Request,
    Source,
    check_widths,
    number_groups,
    number_labels,
)
from pcgraph.datasets.store import NO_CLOUD, StoredCloud, short_hash
from pcgraph.io.formats import suffix_of
from pcgraph.io.table_layout import ProseError


class LabelledFile(NamedTuple):
    """`name` is its path from the source's root, and `split` one of the values of `SPLITS`."""

    name: str
    label: str
    split: int | None = None
    group: str | None = None


class FileSource(Source):
    """Files below `root`. `up` is the axis of a known layout, whose shapes are aligned."""

    def __init__(
        self, root: Path, files: Sequence[LabelledFile], title: str, up: str | None = None
    ) -> None:
        self.root, self.files, self.title, self.up = root, files, title, up
        self.any_heading = up is None

    @property
    def label_count(self) -> int:
        return len({file.label for file in self.files})

    def read(self, request: Request) -> Catalog:
        wanted = set(request.choose_classes(sorted({file.label for file in self.files})))
        files = [file for file in self.files if file.label in wanted]
        names, root = [file.name for file in files], self.root.resolve()
        axes = {
            suffix: request.up or self.up or request.file_axis(suffix)
            for suffix in dict.fromkeys(map(suffix_of, names))
        }

        def prepare(number: int) -> list[StoredCloud]:
            path = self.root / names[number]
            try:
                data = io.read(path, request.reading, request.preparation.attributes)
            except ProseError:
                return [self.without_a_table(names[number])]
            prepared = request.preparation(data, axes[suffix_of(path.name)])
            return [StoredCloud(prepared.values, short_hash(path.read_bytes()))]

        asked = request.preparation, request.classes, request.up, request.columns
        identity = root, type(self), asked
        stamps = [stamp(n, axes[suffix_of(n)], file_stamp(f"{root}/{n}")) for n in names]
        store, problems = fill_store(identity, stamps, prepare, request.progress)
        request.report(list(problems.values()), len(names))

        check_widths(names, store)
        labels, classes = number_labels([file.label for file in files], store)
        used = set(map(suffix_of, compress(names, labels >= 0)))
        splits, groups = [file.split for file in files], [file.group for file in files]
        return Catalog(
            store,
            names,
            labels,
            classes,
            {suffix: axis for suffix, axis in axes.items() if suffix in used},
            None if set(splits) <= {None, TRAIN} else np.array(splits, np.int8),
            number_groups(groups) if any(groups) else None,
        )

    def without_a_table(self, name: str) -> StoredCloud:
        """What becomes of a text file of notes. Among a class's files it is simply no cloud."""
        return NO_CLOUD

"""A file for each cloud, wherever the labels came from."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcgraph import io
from pcgraph.cache import file_stamp
from pcgraph.config.data_names import GLTF
from pcgraph.datasets.dataset import TRAIN, Catalog
from pcgraph.datasets.grouping import groups_by_path
from pcgraph.datasets.shards import fill_store, stamp
from pcgraph.datasets.sources.base import (
    Request,
    Source,
    check_widths,
    number_groups,
    number_labels,
)
from pcgraph.datasets.store import NO_CLOUD, StoredCloud, short_hash
from pcgraph.errors import listing
from pcgraph.io.formats import suffix_of, unused_columns
from pcgraph.io.listing import companions
from pcgraph.io.table_layout import ProseError
from pcgraph.progress import SILENT

_MAX_BYTES_TO_DESCRIBE = 64 << 20
_SUFFIXES_OF_0_2 = tuple(
    ".off .ply .obj .stl .glb .pcd .las .laz .xyz .pts .txt .csv .npy .npz .bin".split()  # noqa: SIM905
)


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
        self.notes: list[str] = []  # on what was passed over in finding them

    @property
    def label_count(self) -> int:
        return len({file.label for file in self.files})

    def read(self, request: Request) -> Catalog:
        for note in self.notes:
            request.progress.note(note)
        files = [f for f in self.files if not request.columns.legacy or _read_by_0_2(f.name)]
        wanted = set(request.choose_classes(sorted({file.label for file in files})))
        files = [file for file in files if file.label in wanted]
        names, root = [file.name for file in files], self.root.resolve()
        axes = self._axes(names, request)

        def prepare(number: int) -> list[StoredCloud]:
            path = self.root / names[number]
            try:
                data = io.read(path, request.reading)
            except ProseError:
                if self.may_be_a_note(path.name, request):
                    return [NO_CLOUD]
                raise
            up, origin = axes[suffix_of(path.name)], short_hash(path.read_bytes())
            return [StoredCloud.of(data, request.preparation, up, origin, own=self.up is None)]

        asked = request.preparation, request.classes, request.up, request.columns
        identity = root, type(self), asked
        stamps = [stamp(n, axes[suffix_of(n)], _stamps(f"{root}/{n}")) for n in names]
        store, problems = fill_store(identity, stamps, prepare, request.progress)
        request.report(list(problems.values()), len(names))

        check_widths(names, store)
        labels, classes = number_labels([file.label for file in files], store)
        skipped = [names[n] for n in np.flatnonzero(labels < 0) if n not in problems]
        if skipped:
            request.progress.note(f"Left out, as they hold no table: {listing(skipped)}")
        self._note_unused(names, store.index["size"], request)
        used = set(map(suffix_of, compress(names, labels >= 0)))
        splits, groups = [file.split for file in files], [file.group for file in files]
        grouped_by = "the table's groups"
        if not any(groups) and self.up is None:
            groups, grouped_by = groups_by_path(names, [file.label for file in files])
        return Catalog(
            store,
            names,
            labels,
            classes,
            {suffix: axis for suffix, axis in axes.items() if suffix in used},
            None if set(splits) <= {None, TRAIN} else np.array(splits, np.int8),
            number_groups(groups) if any(groups) else None,
            grouped_by,
        )

    def _axes(self, names: list[str], request: Request) -> dict[str, str]:
        """Each suffix's up axis. All have the same, except glTF, whose standard fixes its own."""
        suffixes = dict.fromkeys(map(suffix_of, names))
        axes = {suffix: request.up or self.up or request.file_axis(suffix) for suffix in suffixes}
        free = [suffix for suffix in suffixes if suffix not in GLTF]
        if len({axes[suffix] for suffix in free}) > 1 and not request.columns.legacy:
            axes |= dict.fromkeys(free, "z")
        return axes

    def may_be_a_note(self, name: str, request: Request) -> bool:
        """Whether a text file with no table in it is only left out, and no error."""
        return suffix_of(name) == ".txt" or request.columns.legacy

    def _note_unused(self, names: list[str], sizes: np.ndarray, request: Request) -> None:
        """Say what a model could be given too. It goes by one file, which must be quick to read."""
        if self.up is None and sizes.any() and request.progress is not SILENT:
            path = self.root / names[int(np.where(sizes > 0, sizes, sizes.max() + 1).argmin())]
            small = path.stat().st_size < _MAX_BYTES_TO_DESCRIBE
            if small and (unused := unused_columns(path, request.reading)):
                request.progress.note(f"Not used: {listing(unused)}. See --features and --columns.")


def _stamps(path: str) -> list[object]:
    return [file_stamp(path), *map(file_stamp, companions(path))]


def _read_by_0_2(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES_OF_0_2)

"""What every kind of data is asked for, and what it gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np

from pcgraph.config.data_names import MODELNET10, usual_up_axis
from pcgraph.datasets.dataset import TEST, Catalog, CloudDataset
from pcgraph.datasets.splits import TEST_SHARE, by_name, groups_of, hold_out, own_split
from pcgraph.datasets.store import Store
from pcgraph.errors import InputError, did_you_mean
from pcgraph.io.columns import Columns
from pcgraph.progress import SILENT, Progress
from pcgraph.transforms import Preparation

_MAX_PROBLEMS_LISTED = 100


@dataclass(frozen=True)
class Request:
    """How a source is to be read.

    Attributes:
        preparation: How to turn files into clouds. The published HDF5 sets keep all their points.
        classes: The classes to keep, or `("modelnet10",)`. By default, all.
        up: The files' up axis. By default, the layout's or each format's.
        columns: What the user says of the files' columns.
        skip_bad: Whether to leave out unreadable files instead of stopping.
        progress: Hears how far the work is, and what is left out.
        file_axis: A suffix's up axis, where neither `up` nor the layout gives one.
        ignore: The points' labels that are left out of the classes.
        categories: For parts, the kinds of shape to keep.
    """

    preparation: Preparation = field(default_factory=Preparation)
    classes: tuple[str, ...] | None = None
    up: str | None = None
    columns: Columns = field(default_factory=Columns)
    skip_bad: bool = False
    progress: Progress = SILENT
    file_axis: Callable[[str], str] = usual_up_axis
    ignore: tuple[str, ...] | None = None
    categories: tuple[str, ...] | None = None

    @property
    def target(self) -> str | None:
        """The field that holds the points' labels, if the user named one."""
        return getattr(self.preparation, "target", None)

    @property
    def reading(self) -> Columns:
        """`columns`, with the features that the preparation needs."""
        return replace(self.columns, features=self.preparation.attributes)

    def choose_classes(self, available: Sequence[str]) -> list[str]:
        """Those of the `available` classes that are wanted, in the data's order."""
        if self.classes is None:
            return list(available)
        wanted = MODELNET10 if self.classes == ("modelnet10",) else self.classes
        for name in wanted:
            if name not in available:
                raise InputError(f"The data has no class {name!r}. {did_you_mean(name, available)}")
        return [name for name in available if name in wanted]

    def report(self, problems: Sequence[str], total: int, what: str = "files") -> None:
        """Raise `problems` as one error or, with `skip_bad`, say that each is skipped."""
        if self.skip_bad and len(problems) < total:
            for problem in problems:
                self.progress.note(f"Skipped {problem}")
        elif len(problems) == total > 1:  # they will have one cause, which skipping cannot mend
            raise InputError(f"None of the {total:,} {what} can be used. The first: {problems[0]}")
        elif problems:
            advice = "Mend them, or pass --skip-bad."
            lines = [f"{len(problems):,} of {total:,} {what} cannot be used. {advice}"]
            lines += problems[:_MAX_PROBLEMS_LISTED]
            if len(problems) > _MAX_PROBLEMS_LISTED:
                lines.append(f"and {len(problems) - _MAX_PROBLEMS_LISTED:,} more")
            raise InputError("\n  ".join(lines))


class Source:
    """Data that has been recognised but not yet read.

    Attributes:
        title: What it is, in a few words.
        any_heading: Whether shapes face any way, so that training should rotate them.
        up: The up axis that its layout fixes, if any.
        task: What its labels are for.
    """

    title: str
    any_heading: bool = False
    up: str | None = None
    task: str = "classify"

    def suggested(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Settings that suit the data. Those that the user has `given` take their place."""
        return {}

    def read(self, request: Request) -> Catalog:
        """Prepare the clouds, or find them in the cache."""
        raise NotImplementedError

    def hold_out(self, dataset: CloudDataset, share: float, grouped: bool) -> np.ndarray:
        """`[clouds]`, true for those to test on, where the data has no split of its own."""
        y, groups = dataset.y.numpy(), groups_of(dataset, grouped)
        names = (dataset.catalog.names[int(n)] for n in dataset.numbers)  # never all in memory
        return hold_out(y, groups, by_name(names), share)

    def default_test(self, dataset: CloudDataset) -> np.ndarray:
        """`[clouds]`, true for the data's own test split or, without one, the usual hold-out."""
        own = own_split(dataset, TEST)
        return own if own.any() else self.hold_out(dataset, TEST_SHARE, grouped=True)


def check_widths(names: Sequence[str], store: Store) -> None:
    """Raise an `InputError` unless all the clouds of `store` have as many feature columns."""
    numbers = np.flatnonzero(store.index["size"])
    widths = store.index["width"][numbers] - 3
    if len(odd := np.flatnonzero(widths != widths[:1])):
        raise InputError(
            f"{names[numbers[0]]} has {widths[0]} feature columns, but "
            f"{names[numbers[odd[0]]]} has {widths[odd[0]]}."
        )


def number_labels(labels: Sequence[str], store: Store) -> tuple[np.ndarray, list[str]]:
    """Each cloud's class, or -1 if it has no points, and the classes' names in sorted order."""
    usable = store.index["size"] > 0
    classes = sorted(set(compress(labels, usable)))
    places = {name: place for place, name in enumerate(classes)}
    found = np.fromiter((places.get(label, -1) for label in labels), np.int64)
    return np.where(usable, found, -1), classes


def number_groups(groups: Sequence[object]) -> np.ndarray:
    """A number for each distinct group. Each None is a group of its own."""
    firsts: dict[object, int] = {}
    return np.fromiter(
        (n if g is None else firsts.setdefault(g, n) for n, g in enumerate(groups)), np.int64
    )

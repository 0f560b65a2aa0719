"""What every kind of data is asked for, and what it gives."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

from pcgraph.datasets.cache import digest
from pcgraph.datasets.dataset import CloudDataset, share_of
from pcgraph.errors import InputError
from pcgraph.io import usual_up_axis
from pcgraph.progress import SILENT, Progress
from pcgraph.transforms import Preparation

TEST_SHARE = 0.2  # of data that has no split of its own
MODELNET10 = "bathtub bed chair desk dresser monitor night_stand sofa table toilet".split()  # noqa: SIM905


@dataclass(frozen=True)
class Request:
    """
    Attributes:
        preparation: How to turn files into clouds. Sets that hold clouds already keep all points.
        classes: The classes to keep, or `("modelnet10",)`. By default, all.
        up: The files' up axis. By default, the layout's or each format's.
        skip_bad: Whether to leave out unreadable files instead of stopping.
        file_axis: A file's up axis, where neither `up` nor the layout gives one.
        all_for_test: Whether data that has no split of its own is all test data.
    """

    preparation: Preparation = field(default_factory=Preparation)
    classes: tuple[str, ...] | None = None
    up: str | None = None
    skip_bad: bool = False
    progress: Progress = SILENT
    file_axis: Callable[[Path], str] = usual_up_axis
    all_for_test: bool = False

    def choose_classes(self, available: Sequence[str]) -> list[str]:
        """In the data's order, however they were listed."""
        if self.classes is None:
            return list(available)
        wanted = MODELNET10 if self.classes == ("modelnet10",) else self.classes
        for name in wanted:
            if name not in available:
                near = get_close_matches(name, available) or available
                raise InputError(f"The data has no class {name!r}. It has {', '.join(near)}.")
        return [name for name in available if name in wanted]


@dataclass(frozen=True)
class Splits:
    """
    Attributes:
        axes: The up axis that each file suffix was read with.
        validation: The names of the training clouds that the data itself sets aside.
    """

    train: CloudDataset
    test: CloudDataset
    axes: dict[str, str]
    validation: frozenset[str] = frozenset()


def held_out(names: Sequence[str], labels: Sequence[str]) -> list[bool]:
    """Which go to the test: `TEST_SHARE` of each label, in the order of their names' hashes.

    So every run on the data is scored on the same shapes, and a new file moves at most one other.
    """
    members = defaultdict(list)
    for name, label in zip(names, labels, strict=True):
        members[label].append(name)
    chosen = set()
    for group in members.values():
        chosen.update(sorted(group, key=digest)[: share_of(len(group), TEST_SHARE)])
    return [name in chosen for name in names]


class Source:
    """Data that has been recognised but not yet read.

    Attributes:
        title: What it is, in a few words.
        any_heading: Whether shapes face any way, so that training should rotate them.
    """

    title: str
    any_heading: bool = False

    def load(self, request: Request) -> Splits:
        raise NotImplementedError

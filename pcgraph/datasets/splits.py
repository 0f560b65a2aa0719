"""Divide a data set into training, validation and test clouds."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch

from pcgraph.cache import digest
from pcgraph.datasets.dataset import TEST, VAL, CloudDataset
from pcgraph.datasets.signatures import components, pairs_of_equal
from pcgraph.datasets.store import short_hash

TEST_SHARE = 0.2  # of data that has no split of its own


@dataclass(frozen=True)
class Splits:
    """`train` is all that may be trained on, and `fit` is what is left of it beside `val`."""

    train: CloudDataset
    test: CloudDataset
    fit: CloudDataset
    val: CloudDataset | None = None

    @property
    def fingerprint(self) -> str:
        """Changes with any cloud, label, group or class name, and with the test split."""
        parts = []
        for part in (self.train, self.test):
            given = [v for v in (part.catalog.splits, part.catalog.groups) if v is not None]
            parts += [part.hashes, part.y.numpy(), *(values[part.numbers] for values in given)]
        scheme = self.train.catalog.scheme
        return digest(
            self.train.classes if scheme is None else scheme.codes,
            [short_hash(part) for part in parts],
        )


def own_split(dataset: CloudDataset, split: int) -> np.ndarray:
    """`[clouds]`, true where the data itself puts a cloud in `split`.

    Data that has validation clouds but no test clouds is tested on those.
    """
    if dataset.catalog.splits is None:
        return np.zeros(len(dataset), bool)
    splits = dataset.catalog.splits
    if TEST not in splits[dataset.catalog.labels >= 0]:
        splits = np.where(splits == VAL, TEST, splits)
    return splits[dataset.numbers] == split


def groups_of(dataset: CloudDataset, grouped: bool = True) -> np.ndarray:
    """`[clouds]`, the place of the first cloud that each must stay with.

    The data's groups stay together, and so do copies of a shape, even across groups.
    """
    catalog = dataset.catalog
    if not grouped:
        return np.arange(len(dataset))
    links = [catalog.store.copies, *([] if catalog.groups is None else [catalog.groups])]
    pairs = np.hstack([pairs_of_equal(link[dataset.numbers]) for link in links])
    return components(len(dataset), pairs)


def by_name(names: Iterable[str]) -> np.ndarray:
    """An order that looks random, and that a new file barely changes: that of the names' hashes."""
    return np.fromiter((int(digest(name)[:16], 16) for name in names), np.uint64).argsort()


def at_random(y: np.ndarray, seed: int) -> np.ndarray:
    """Each class's places, in a random order."""
    generator = torch.Generator().manual_seed(seed)
    members = [np.flatnonzero(y == label) for label in np.unique(y)]
    return np.concatenate([m[torch.randperm(len(m), generator=generator).numpy()] for m in members])


def _in_turn(y: np.ndarray, groups: np.ndarray, order: np.ndarray) -> Iterable[tuple[int, Counter]]:
    """Each group and its count of each class, in the `order` of the groups' first clouds."""
    members, sizes = groups.argsort(kind="stable"), np.bincount(groups, minlength=len(y))
    ends = sizes.cumsum()
    for group in order[groups[order] == order]:
        yield group, Counter(y[members[ends[group] - sizes[group] : ends[group]]].tolist())


def hold_out(y: np.ndarray, groups: np.ndarray, order: np.ndarray, share: float) -> np.ndarray:
    """`[clouds]`, true for about `share` of each class, in whole groups.

    Args:
        y: `[clouds]` classes.
        groups: `[clouds]`, from `groups_of`.
        order: The places of all clouds. Those that come first are held out first.
        share: From 0 to 1. Each class gives a cloud if it can, and always keeps one.
    """
    totals = np.bincount(y).tolist()
    wanted = [min(max(1, round(share * total)), total - 1) for total in totals]
    held, chosen = [0] * len(totals), np.zeros(len(y), bool)

    def spare(counts: Counter) -> bool:
        return all(held[c] + count < totals[c] for c, count in counts.items())

    def gain(counts: Counter) -> float:
        """How much nearer the classes would come to their shares."""
        return sum(
            (abs(wanted[c] - held[c]) - abs(wanted[c] - held[c] - count)) / totals[c]
            for c, count in counts.items()
        )

    def take(group: int, counts: Counter) -> None:
        chosen[group] = True
        for c, count in counts.items():
            held[c] += count

    for group, counts in _in_turn(y, groups, order):
        if gain(counts) > 0 and spare(counts):
            take(group, counts)
    # A class whose groups are all far above its share gives its smallest.
    if any(want > 0 and have == 0 for want, have in zip(wanted, held, strict=True)):
        for group, counts in sorted(_in_turn(y, groups, order), key=lambda pair: pair[1].total()):
            if any(held[c] == 0 for c in counts) and spare(counts):
                take(group, counts)
    return chosen[groups]


def assign_folds(y: np.ndarray, groups: np.ndarray, order: np.ndarray, count: int) -> np.ndarray:
    """`[clouds]`, each cloud's fold from 1 to `count`. The other arguments are `hold_out`'s.

    The largest groups go first, each to the fold that has least of its classes.
    """
    totals = np.bincount(y)
    held, folds = np.zeros((count, len(totals))), np.zeros(len(y), np.int64)
    for group, counts in sorted(_in_turn(y, groups, order), key=lambda pair: -pair[1].total()):
        labels, sizes = list(counts), np.array(list(counts.values()))
        crowding = held[:, labels] @ (sizes / totals[labels] ** 2)
        fold = np.lexsort((held.sum(1), crowding))[0]
        held[fold, labels] += sizes
        folds[group] = fold + 1
    return folds[groups]


def identical_shapes(first: CloudDataset, second: CloudDataset) -> list[tuple[str, str]]:
    """The name of each cloud of `second` that is also in `first`, and that of its twin there."""
    if first.catalog.store is second.catalog.store:
        shapes = [part.catalog.store.copies[part.numbers] for part in (first, second)]
    else:
        shapes = [first.hashes, second.hashes]
    in_second, in_first = np.isin(shapes[0], shapes[1]), np.isin(shapes[1], shapes[0])
    names = dict(zip(shapes[0][in_second], first.subset(in_second).names, strict=True))
    twins = zip(second.subset(in_first).names, shapes[1][in_first], strict=True)
    return [(name, names[shape]) for name, shape in twins]

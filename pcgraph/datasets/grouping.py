"""Tell from files' paths which are scans of one object."""

import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

from pcgraph.datasets.dataset import SPLITS

_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")
# Enough for training, validation and test. With fewer, the names more likely stand for kinds.
_MIN_GROUPS_BY_NAME = 3


def groups_by_path(names: Sequence[str], labels: Sequence[str]) -> tuple[list[str | None], str]:
    """Each file's group, or None, and a few words on what made the groups.

    A class's files are grouped by the subfolder in which they part ways. Those that are in none are
    grouped if their names differ only in a last number, as long as each class then has several
    groups: `part1_scan2` joins `part1_scan1`, but `chair2` does not join `chair1`.
    """
    shared: dict[str, list[str]] = {}  # the folders that all of a class's files are in
    for name, label in zip(names, labels, strict=True):
        folders = _folders(name)
        pairs = zip(shared.get(label, folders), folders, strict=False)
        shared[label] = [folder for folder, _ in takewhile(lambda p: p[0] == p[1], pairs)]

    by_folder: list[str | None] = []
    by_name: list[str | None] = []
    of_class: dict[str, set[str]] = defaultdict(set)
    for name, label in zip(names, labels, strict=True):
        folders, depth = _folders(name), len(shared[label])
        stem = _LAST_NUMBER.sub("#", name.rpartition("/")[2].removesuffix(".gz").rpartition(".")[0])
        group = "/".join(folders[: depth + 1] if len(folders) > depth else [*folders, stem, ""])
        group = sys.intern(group)  # one string for all of a group's files
        by_folder.append(group if len(folders) > depth else None)
        by_name.append(group)
        of_class[label].add(group)

    reasons = ["subfolder"] * any(by_folder)
    enough = all(len(groups) >= _MIN_GROUPS_BY_NAME for groups in of_class.values())
    loose = [group for group, folder in zip(by_name, by_folder, strict=True) if folder is None]
    if enough and len(set(loose)) < len(loose):
        return by_name, " and ".join([*reasons, "name, but for its last number"])
    return by_folder, "".join(reasons)


def _folders(name: str) -> list[str]:
    """Without a folder for the split, so that a group is seen to be on both sides of one."""
    *folders, _ = name.split("/")
    if len(folders) > 1 and folders[1].lower() in SPLITS:
        return [folders[0], *folders[2:]]
    return folders[1:] if len(folders) > 1 and folders[0].lower() in SPLITS else folders

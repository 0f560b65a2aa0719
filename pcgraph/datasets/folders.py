"""Folders of files, with a folder a class."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from pcgraph import io
from pcgraph.datasets.packed import stratified_mask
from pcgraph.datasets.preparing import Labelled, as_dataset, prepare_cached, prepare_file
from pcgraph.datasets.source import TEST_SHARE, Request, Source, Splits
from pcgraph.errors import InputError
from pcgraph.io.text import read_lines

_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")


class Entry(NamedTuple):
    name: str  # its path below the root
    label: str
    split: str | None


class FolderSource(Source):
    """`up` is the axis of a known layout, whose shapes are taken to be aligned."""

    def __init__(self, root: Path, entries: list[Entry], title: str, up: str | None = None) -> None:
        self.root, self.entries, self.title, self.up = root, entries, title, up
        self.any_heading = up is None

    def load(self, request: Request) -> Splits:
        classes = request.choose_classes(sorted({entry.label for entry in self.entries}))
        entries = {entry.name: entry for entry in self.entries if entry.label in classes}
        paths = {name: self.root / name for name in entries}
        ups = {
            name: request.up or self.up or request.file_axis(path) for name, path in paths.items()
        }

        def prepare(job: tuple[str, str]) -> list[Labelled]:
            name, up = job
            return [(name, entries[name].label, prepare_file(paths[name], request.preparation, up))]

        clouds = prepare_cached(
            prepare, list(ups.items()), list(paths.values()), self.root, request
        )
        splits = [entries[name].split for name, _, _ in clouds]
        if None in splits:
            # Not the run's seed: every run on this folder is scored on the same shapes.
            held = stratified_mask(as_dataset(clouds, classes).y, TEST_SHARE, seed=0).tolist()
            splits = ["test" if chosen or request.all_for_test else "train" for chosen in held]
        elif "test" not in splits:
            splits = ["test" if split == "val" else split for split in splits]
        pairs = list(zip(clouds, splits, strict=True))
        return Splits(
            as_dataset([cloud for cloud, split in pairs if split != "test"], classes),
            as_dataset([cloud for cloud, split in pairs if split == "test"], classes),
            {paths[name].suffix.lower(): up for name, up in ups.items()},
            frozenset(cloud[0] for cloud, split in pairs if split == "val"),
        )


def find_resampled(root: Path) -> FolderSource | None:
    """ModelNet as text files with normals. `--classes modelnet10` gives the smaller set."""
    for name in ("modelnet40", "modelnet10"):
        if (root / f"{name}_train.txt").is_file():
            entries = []
            for split in ("train", "test"):
                for shape in filter(
                    None, map(str.strip, read_lines((root / f"{name}_{split}.txt").read_bytes()))
                ):
                    label = shape.rsplit("_", 1)[0]
                    entries.append(Entry(f"{label}/{shape}.txt", label, split))
            return FolderSource(root, sorted(entries), f"resampled ModelNet in {root}", up="y")
    return None


def find_folders(root: Path) -> FolderSource | None:
    """`<class>/<split>/`, `<split>/<class>/` or `<class>/`, with any folders below those."""
    entries = []
    for path in io.find_files(root):
        name, folders = path.relative_to(root).as_posix(), path.relative_to(root).parts[:-1]
        splits = [_SPLITS.get(folder.lower()) for folder in folders[:2]]
        if folders and not splits[0]:
            entries.append(Entry(name, folders[0], splits[-1]))
        elif len(folders) > 1:
            entries.append(Entry(name, folders[1], splits[0]))
    if not entries:
        return None
    kinds = Counter(entry.split is None for entry in entries)
    if len(kinds) > 1:
        loose = next(entry.name for entry in entries if entry.split is None)
        raise InputError(
            f"{root} has train and test folders, but {kinds[True]} files are in "
            f"neither, such as {loose}."
        )
    if {entry.split for entry in entries} == {"train"}:
        entries = [entry._replace(split=None) for entry in entries]
    if all(re.fullmatch(r"([a-z_]+)/(train|test)/\1_\d{4}\.off", entry.name) for entry in entries):
        return FolderSource(root, entries, f"ModelNet meshes in {root}", up="z")
    split = (
        "" if entries[0].split else f", with {TEST_SHARE:.0%} of each class held out for the test"
    )
    return FolderSource(root, entries, f"the files in {root}{split}")

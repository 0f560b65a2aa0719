"""Folders of files, with a folder a class."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from pcgraph import io
from pcgraph.datasets.sources.base import TEST_SHARE, Request, Source, Splits, held_out
from pcgraph.datasets.workers import Labelled, as_dataset, prepare_cached, prepare_file
from pcgraph.errors import InputError
from pcgraph.io.formats import is_hidden
from pcgraph.io.table_layout import ProseError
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
            try:
                cloud = prepare_file(paths[name], request.preparation, up)
            except ProseError:
                return []
            return [(name, entries[name].label, cloud)]

        clouds = prepare_cached(
            prepare, list(ups.items()), list(paths.values()), self.root, request
        )
        used = {name.split("/")[0] for name, _, _ in clouds}
        folders = sorted(entry.name for entry in self.root.iterdir() if entry.is_dir())
        if request.classes is None and (
            idle := [f for f in folders if f not in used and not is_hidden(f)]
        ):
            request.progress.note(f"Folders with no cloud or mesh: {', '.join(idle)}")
        classes = sorted({label for _, label, _ in clouds})
        splits = [entries[name].split for name, _, _ in clouds]
        if None in splits:
            held = held_out([name for name, _, _ in clouds], [label for _, label, _ in clouds])
            splits = ["test" if chosen or request.all_for_test else "train" for chosen in held]
        elif "test" not in splits:
            splits = ["test" if split == "val" else split for split in splits]
        pairs = list(zip(clouds, splits, strict=True))
        return Splits(
            as_dataset([cloud for cloud, split in pairs if split != "test"], classes),
            as_dataset([cloud for cloud, split in pairs if split == "test"], classes),
            {paths[name].suffix.lower(): ups[name] for name, _, _ in clouds},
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
    found = [path.relative_to(root).parts for path in io.find_files(root)]
    found = [parts for parts in found if len(parts) > 1]
    if not found:
        return None
    tops = {parts[0]: _SPLITS.get(parts[0].lower()) for parts in found}
    # One such name among others is a class: a train is a vehicle too.
    if all(tops.values()) or len(set(tops.values()) - {None}) > 1:
        if odd := next((parts for parts in found if not tops[parts[0]] or len(parts) < 3), None):
            raise InputError(f"Expected <train|test>/<class>/ in {root}, got {'/'.join(odd)}.")
        entries = [Entry("/".join(parts), parts[1], tops[parts[0]]) for parts in found]
    else:
        entries = [
            Entry("/".join(parts), parts[0], _SPLITS.get(parts[1].lower())) for parts in found
        ]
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

"""Folders of files, with a folder for each class."""

import re
import sys
from itertools import compress
from pathlib import Path

from pcgraph import io
from pcgraph.datasets.dataset import SPLITS, Catalog
from pcgraph.datasets.sources.base import Request
from pcgraph.datasets.sources.files import FileSource, LabelledFile
from pcgraph.datasets.sources.hdf5 import holds_a_set
from pcgraph.errors import InputError, listing
from pcgraph.io.listing import is_hidden
from pcgraph.io.text import read_lines


class FolderSource(FileSource):
    """Files whose folders give their classes. It says which folders gave none."""

    def read(self, request: Request) -> Catalog:
        catalog = super().read(request)
        used = {name.split("/")[0] for name in compress(catalog.names, catalog.labels >= 0)}
        folders = sorted(entry.name for entry in self.root.iterdir() if entry.is_dir())
        idle = [folder for folder in folders if folder not in used and not is_hidden(folder)]
        if idle and request.classes is None:
            request.progress.note(f"Folders with no cloud or mesh: {', '.join(idle)}")
        return catalog


def find_resampled(root: Path) -> FolderSource | None:
    """ModelNet as text files with normals. `--classes modelnet10` gives the smaller set."""
    for name in ("modelnet40", "modelnet10"):
        if (root / f"{name}_train.txt").is_file():
            files = []
            for split in ("train", "test"):
                lines = read_lines((root / f"{name}_{split}.txt").read_bytes())
                for shape in filter(None, map(str.strip, lines)):
                    label = shape.rsplit("_", 1)[0]
                    files.append(LabelledFile(f"{label}/{shape}.txt", label, SPLITS[split]))
            return FolderSource(root, sorted(files), f"resampled ModelNet in {root}", up="y")
    return None


def find_folders(root: Path) -> FolderSource | None:
    """`<class>/<split>/`, `<split>/<class>/` or `<class>/`, with any folders below those."""
    found = io.list_folder(root)
    names = [name for name in found.names if "/" in name]
    if not names or holds_a_set(root / names[0]):
        return None
    tops = {SPLITS.get(name.split("/")[0].lower()) for name in names}
    # One such name among others is a class: a train is a vehicle too.
    splits_first = None not in tops or len(tops - {None}) > 1
    files = []
    for name in names:
        first, second, *rest = name.split("/")
        label, split = (second, first) if splits_first else (first, second)
        if splits_first and (split.lower() not in SPLITS or not rest):
            raise InputError(f"Expected <train|test>/<class>/ in {root}, got {name}.")
        files.append(LabelledFile(name, sys.intern(label), SPLITS.get(split.lower())))

    loose = [file.name for file in files if file.split is None]
    if 0 < len(loose) < len(files):
        raise InputError(
            f"{root} has train and test folders, but {len(loose)} files are in "
            f"neither, such as {loose[0]}."
        )
    if all(re.fullmatch(r"([a-z_]+)/(train|test)/\1_\d{4}\.off", name) for name in names):
        source = FolderSource(root, files, f"ModelNet meshes in {root}", up="z")
    else:
        source = FolderSource(root, files, f"the files in {root}")
    source.notes = found.notes
    if unclassed := [name for name in found.names if "/" not in name]:
        source.notes.append(f"Left out, as they are in no class's folder: {listing(unclassed)}")
    return source

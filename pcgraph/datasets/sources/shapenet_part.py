"""ShapeNetPart (Yi et al., 2016) in its three layouts, and users' HDF5 files that are like it."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from torch_geometric.data import Data

from pcgraph.datasets.dataset import SPLITS
from pcgraph.datasets.scheme import Scheme
from pcgraph.datasets.sources import hdf5
from pcgraph.datasets.sources.base import Request
from pcgraph.datasets.sources.points import PointSource, Shard
from pcgraph.errors import InputError
from pcgraph.io.columns import Columns
from pcgraph.io.labels import read_labelled, with_labels
from pcgraph.io.unnamed import from_array

# Each category's synset, and its number of parts. The 50 parts are numbered in this order.
_CATEGORIES = {
    "Airplane": ("02691156", 4), "Bag": ("02773838", 2), "Cap": ("02954340", 2),
    "Car": ("02958343", 4), "Chair": ("03001627", 4), "Earphone": ("03261776", 3),
    "Guitar": ("03467517", 3), "Knife": ("03624134", 2), "Lamp": ("03636649", 4),
    "Laptop": ("03642806", 2), "Motorbike": ("03790512", 6), "Mug": ("03797390", 2),
    "Pistol": ("03948459", 3), "Rocket": ("04099429", 3), "Skateboard": ("04225987", 3),
    "Table": ("04379243", 3),
}  # fmt: skip
CATEGORIES = list(_CATEGORIES)
_PARTS = [f"{name}/{part + 1}" for name, (_, parts) in _CATEGORIES.items() for part in range(parts)]
SCHEME = Scheme({name: [code] for code, name in enumerate(_PARTS)})
_WITH_NORMALS = Columns.parse("x,y,z,nx,ny,nz,label").order
_LABEL_ARRAYS = "pid", "seg", "label_seg", "label"
_CLOUDS_PER_BLOCK = 256


def _source(root: Path, shards: list[Shard]) -> PointSource:
    present = {name for shard in shards for name in shard.categories or ()}
    categories = [name for name in CATEGORIES if name in present]
    return PointSource(
        root, shards, f"ShapeNetPart in {root}", SCHEME, "y", grid=0, categories=categories
    )


def _read_text(path: Path, category: str, request: Request) -> list[Data]:
    if path.suffix == ".txt":
        return [read_labelled(path, replace(request.reading, order=_WITH_NORMALS))]
    data = read_labelled(path, request.reading)
    data.y += _PARTS.index(f"{category}/1") - 1  # a .seg counts from 1 in each category
    return [data]


def find_shapenet_part(root: Path) -> PointSource | None:
    """`<synset>/points/*.pts` or `<synset>/*.txt`, with `train_test_split`."""
    by_synset = {synset: name for name, (synset, _) in _CATEGORIES.items()}
    shards = []
    for split in ("train", "val", "test"):
        listed = root / f"train_test_split/shuffled_{split}_file_list.json"
        if not listed.is_file():
            continue
        try:
            shapes = sorted(
                (synset, shape)
                for *_, synset, shape in (e.split("/") for e in json.loads(listed.read_bytes()))
            )
        except (ValueError, AttributeError) as error:
            raise InputError(f"{listed} is damaged: {error}") from error
        for synset, shape in shapes:
            if synset in by_synset and (root / synset).is_dir():
                has_pts = (root / synset / "points").is_dir()
                name = f"{synset}/points/{shape}.pts" if has_pts else f"{synset}/{shape}.txt"
                paths = [root / name, root / synset / f"points_label/{shape}.seg"]
                read = partial(_read_text, root / name, by_synset[synset])
                shards.append(Shard([name], paths, read, SPLITS[split], None, [by_synset[synset]]))
    return _source(root, shards) if shards else None


def _read_block(path: Path, key: str, rows: slice, request: Request) -> Iterator[Data]:
    with hdf5.opened(path) as file:
        for values, codes in zip(file["data"][rows], hdf5.array_of(file, key)[rows], strict=True):
            yield with_labels(from_array(values, request.reading), codes, request.reading)


def find_labelled_hdf5(root: Path) -> PointSource | None:
    """`data`, with a label for each point. In ShapeNetPart's release, `label` is the category."""
    found = hdf5.find_hdf5(root)
    if found is None or not all(map(hdf5.count_clouds, found.splits)):
        return None
    shards, is_release = [], (found.root / "all_object_categories.txt").is_file()
    for path, split in found.splits.items():
        with hdf5.opened(path) as file:
            count, key = len(file["data"]), next((k for k in _LABEL_ARRAYS if k in file), "pid")
        categories = None
        if is_release:
            categories = [
                CATEGORIES[n] for n in hdf5.read_labelled(path, len(CATEGORIES))[1].tolist()
            ]
        for start in range(0, count, _CLOUDS_PER_BLOCK):
            rows = slice(start, min(start + _CLOUDS_PER_BLOCK, count))
            names = [f"{path.relative_to(found.root).as_posix()}[{n}]" for n in range(count)[rows]]
            read = partial(_read_block, path, key, rows)
            shards.append(Shard(names, [path], read, split, None, categories and categories[rows]))
    if is_release:
        return _source(found.root, shards)
    return PointSource(found.root, shards, found.title, up="y", grid=0)

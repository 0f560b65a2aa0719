"""SemanticKITTI (Behley et al., 2019) and S3DIS (Armeni et al., 2016)."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch_geometric.data import Data

from pcgraph import io
from pcgraph.datasets.dataset import TEST, TRAIN
from pcgraph.datasets.scheme import Scheme
from pcgraph.datasets.sources.base import Request
from pcgraph.datasets.sources.points import PointSource, Shard, file_shard
from pcgraph.io.listing import is_hidden

_KITTI = Scheme({
    "car": [10, 252], "bicycle": [11], "motorcycle": [15], "truck": [18, 258],
    "other-vehicle": [20, 13, 16, 256, 257, 259], "person": [30, 254], "bicyclist": [31, 253],
    "motorcyclist": [32, 255], "road": [40, 60], "parking": [44], "sidewalk": [48],
    "other-ground": [49], "building": [50], "fence": [51], "vegetation": [70], "trunk": [71],
    "terrain": [72], "pole": [80], "traffic-sign": [81],
})  # fmt: skip
_ROOM_CLASSES = "ceiling floor wall beam column window door table chair sofa bookcase board clutter"
S3DIS = Scheme({name: [code] for code, name in enumerate(_ROOM_CLASSES.split())})


def find_semantic_kitti(path: Path) -> PointSource | None:
    """`sequences/NN/velodyne` and `labels`. The official test has no labels, so 08 is the test."""
    for root in (path, path / "sequences", path / "dataset/sequences"):
        shards = []
        for labels in sorted(root.glob("[0-9][0-9]/labels/[!.]*.label")):
            sequence = labels.parts[-3]
            name, split = (
                f"{sequence}/velodyne/{labels.stem}.bin",
                TEST if sequence == "08" else TRAIN,
            )
            shards.append(file_shard(root, name, split=split, group=sequence))
        if shards:
            title = f"SemanticKITTI in {path}"
            return PointSource(root, shards, title, _KITTI, "z", grid=0.25, features=["intensity"])
    return None


def _read_room(paths: list[Path], request: Request) -> list[Data]:
    columns, objects = replace(request.reading, order=tuple("xyzrgb")), []
    for path in paths:
        objects.append(data := io.read(path, columns))
        # A few objects are stairs, which everyone counts as clutter.
        (code,) = S3DIS.codes.get(path.name.split("_")[0], S3DIS.codes["clutter"])
        data.y = torch.full((len(data.pos),), code)
    keys = "pos", "y", *(columns.features or ())
    return [Data(**{key: torch.cat([data[key] for data in objects]) for key in keys})]


def find_s3dis(root: Path) -> PointSource | None:
    """`Area_N/<room>/Annotations/<class>_N.txt`. Area 5 is the test."""
    shards = []
    for folder in sorted(root.glob("Area_[0-9]/*/Annotations")):
        area, room = folder.parts[-3:-1]
        if paths := sorted(path for path in folder.glob("*.txt") if not is_hidden(path.name)):
            split = TEST if area == "Area_5" else TRAIN
            shards.append(Shard([f"{area}/{room}"], paths, partial(_read_room, paths), split))
    if not shards:
        return None
    return PointSource(root, shards, f"S3DIS in {root}", S3DIS, "z", grid=0.04, features=["color"])

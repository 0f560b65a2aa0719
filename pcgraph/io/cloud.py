"""What every reader returns, and the checks that make it a `Data`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from pcgraph.errors import InputError
from pcgraph.io.limits import check_points

Array = np.ndarray

# The usual names of each attribute's columns, in lower case and without punctuation.
_COLUMNS = {
    "pos": (
        "x y z", "posx posy posz", "pointx pointy pointz", "positionx positiony positionz",
        "xcoord ycoord zcoord", "points0 points1 points2", "easting northing elevation",
        "easting northing height", "east north elev", "px py pz", "x y elevation", "x y height",
    ),
    "normal": ("nx ny nz", "normalx normaly normalz", "normalsx normalsy normalsz"),
    "color": ("red green blue", "r g b", "diffusered diffusegreen diffuseblue"),
    "intensity": ("intensity", "scalarintensity", "reflectance", "reflectivity"),
}  # fmt: skip


@dataclass
class Cloud:
    """`attributes` holds any of `normal`, `color` and `intensity`. `face` is `[faces, 3]`."""

    pos: Array
    face: Array | None = None
    attributes: dict[str, Array] = field(default_factory=dict)


def plain_name(name: str) -> str:
    """`"X (m)"` and `"//X"` are both `"x"`."""
    return re.sub(r"\(.*?\)|\[.*?\]|[_ /]+[mc]?m\s*$|[^a-z0-9]", "", name.lower())


def find_columns(names: Sequence[str]) -> dict[str, list[int]]:
    """The positions of each attribute's columns, for those that are named."""
    plain, found = [plain_name(name) for name in names], {}
    for attribute, spellings in _COLUMNS.items():
        for wanted in map(str.split, spellings):
            if attribute not in found and all(name in plain for name in wanted):
                if twice := [name for name in wanted if plain.count(name) > 1]:
                    raise InputError(f"It has more than one column named {twice[0]!r}.")
                found[attribute] = [plain.index(name) for name in wanted]
    return found


def from_columns(columns: Mapping[str, Array]) -> Cloud:
    names = list(columns)
    found = find_columns(names)
    if "pos" not in found:
        raise InputError(f"It has no x, y and z: its columns are {', '.join(names[:12])}.")
    arrays = {
        key: np.stack([columns[names[n]] for n in numbers], 1) for key, numbers in found.items()
    }
    return Cloud(arrays.pop("pos"), None, arrays)


def triangles(polygons: Array | Sequence[Any]) -> Array:
    """`[faces, 3]` fans, from a matrix of polygons of one size or a list of any sizes."""
    if not isinstance(polygons, np.ndarray):
        sizes = sorted({len(polygon) for polygon in polygons})
        parts = [triangles(np.array([p for p in polygons if len(p) == size])) for size in sizes]
        return np.concatenate([np.empty((0, 3), np.int64), *parts])
    fans = [polygons[:, [0, corner, corner + 1]] for corner in range(1, polygons.shape[1] - 1)]
    return np.concatenate([np.empty((0, 3), np.int64), *fans]).astype(np.int64, copy=False)


def finish(cloud: Cloud) -> Data:
    """Drop points that are not finite, with their faces, and check what is left."""
    check_points(len(cloud.pos))
    pos, face = np.array(cloud.pos, np.float64), cloud.face
    attributes = {key: _scaled(key, values) for key, values in cloud.attributes.items()}
    if face is not None and len(face) and not 0 <= face.min() <= face.max() < len(pos):
        raise InputError(f"A face names a vertex outside 0 to {len(pos) - 1}.")
    is_mesh = face is not None and len(face) > 0
    if not np.isfinite(pos).all():
        kept = np.asarray(np.isfinite(pos).all(1))
        pos, attributes = pos[kept], {key: values[kept] for key, values in attributes.items()}
        face = None if face is None else (kept.cumsum() - 1)[face[kept[face].all(1)]]
    if len(pos) == 0:
        raise InputError("It has no points with finite coordinates.")
    if np.abs(pos).max() > 1e30:
        raise InputError("It has a coordinate past 1e30.")
    if face is not None and is_mesh:
        if not _has_area(pos, face[:64]) and not _has_area(pos, face):
            raise InputError("It is a mesh with no area.")
        attributes["face"] = np.array(face.T, np.int64, order="C")
    return Data(
        pos=torch.from_numpy(pos), **{key: torch.from_numpy(v) for key, v in attributes.items()}
    )


def _has_area(pos: Array, face: Array) -> bool:
    first, second, third = pos[face.T]
    return bool(np.cross(second - first, third - first).any())


def _scaled(key: str, values: Array) -> Array:
    """float32, with colours from 0 to 1 whether they came so, or in 8 or 16 bits."""
    floats = np.array(values, np.float32)
    if key == "color":
        peak = np.nan_to_num(floats).max(initial=0)
        floats /= 65535 if peak > 255 else 255 if peak > 1 or values.dtype.kind in "iu" else 1
    return floats.reshape(-1) if key == "intensity" else floats

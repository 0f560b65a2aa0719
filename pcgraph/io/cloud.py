"""What every reader returns, and the checks that make it a `Data`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from pcgraph.errors import InputError, did_you_mean
from pcgraph.io.columns import ALL_OTHERS, STANDARD, Columns, name_in_order
from pcgraph.io.limits import check_points

Array = np.ndarray


@dataclass
class Cloud:
    """What a reader found.

    Attributes:
        pos: `[points, 3]`.
        face: `[faces, 3]`, for a mesh.
        attributes: Any of `normal`, `color` and `intensity`, and the features that were asked for.
        headings: The file's column names, for messages.
        unnamed: Its number of columns, if they have no names.
    """

    pos: Array
    face: Array | None = None
    attributes: dict[str, Array] = field(default_factory=dict)
    headings: Sequence[str] = ()
    unnamed: int = 0


def from_columns(
    headings: Sequence[str], column: Callable[[int], Array], columns: Columns
) -> Cloud:
    """A cloud from named columns. `column(n)` gives the values under `headings[n]`."""
    arrays = {
        key: np.column_stack([column(place) for place in places])
        for key, places in columns.locate(headings).items()
    }
    return Cloud(arrays.pop("pos"), None, arrays, headings)


def from_data(data: Any, features: Sequence[str]) -> Cloud:
    """A cloud from a user's `Data`: `pos`, `face` and the attributes named by `features`."""

    def array(key: str) -> Array | None:
        values = getattr(data, key, None)
        if isinstance(values, torch.Tensor):
            return (values.double() if values.is_floating_point() else values).numpy(force=True)
        return None if values is None else np.asarray(values)

    pos, face = array("pos"), array("face")
    if pos is None or pos.ndim != 2 or pos.shape[1] != 3:
        found = f"a {type(data).__name__} without one" if pos is None else list(pos.shape)
        raise InputError(f"Expected a Data whose 'pos' is [points, 3], got {found}.")
    if face is not None and (face.ndim != 2 or len(face) != 3):
        raise InputError(f"Expected 'face' to be [3, triangles], got {list(face.shape)}.")
    attributes = {key: values for key in features if (values := array(key)) is not None}
    for key, values in attributes.items():
        if values.shape[:1] != (len(pos),) or values.dtype.kind not in "fiub":
            raise InputError(
                f"Expected {key!r} to be numbers for each of {len(pos)} points, "
                f"got {values.dtype} {list(values.shape)}."
            )
    return Cloud(pos, None if face is None else face.T, attributes)


def triangles(polygons: Array | Sequence[Any]) -> Array:
    """`[faces, 3]` fans, from a matrix of polygons of one size or a list of any sizes."""
    if not isinstance(polygons, np.ndarray):
        sizes = sorted({len(polygon) for polygon in polygons})
        parts = [triangles(np.array([p for p in polygons if len(p) == size])) for size in sizes]
        return np.concatenate([np.empty((0, 3), np.int64), *parts])
    fans = [polygons[:, [0, corner, corner + 1]] for corner in range(1, polygons.shape[1] - 1)]
    return np.concatenate([np.empty((0, 3), np.int64), *fans]).astype(np.int64, copy=False)


def to_data(cloud: Cloud, features: Sequence[str] = ()) -> Data:
    """Drop points that are not finite, with their faces, and check what is left."""
    check_points(len(cloud.pos))
    for feature in features:
        _require(cloud, feature)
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


def _require(cloud: Cloud, feature: str) -> None:
    if feature in cloud.attributes or (feature == "normal" and cloud.face is not None):
        return
    hint = ""
    if cloud.unnamed > 3:
        hint = name_in_order(cloud.unnamed)
    elif cloud.headings and feature != ALL_OTHERS:
        hint = did_you_mean(feature, cloud.headings)
    what = "'x', or columns beside the coordinates," if feature == ALL_OTHERS else repr(feature)
    raise InputError(f"It has no {what} to use as a feature. {hint}".strip())


def _has_area(pos: Array, face: Array) -> bool:
    first, second, third = pos[face.T]
    return bool(np.cross(second - first, third - first).any())


def _scaled(key: str, values: Array) -> Array:
    """Colours go from 0 to 1 whether they came so, or in 8 or 16 bits."""
    if key not in STANDARD:  # a time or an id may need all its digits
        wide = np.array(values, np.float64).reshape(len(values), -1)
        return wide[:, 0] if wide.shape[1] == 1 and key != ALL_OTHERS else wide
    floats = np.array(values, np.float32)
    if key == "color":
        peak = np.nan_to_num(floats).max(initial=0)
        floats /= 65535 if peak > 255 else 255 if peak > 1 or values.dtype.kind in "iu" else 1
    return floats.reshape(-1) if key == "intensity" else floats

"""What every reader returns, and the checks that make it a `Data`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from pcgraph.errors import InputError, did_you_mean
from pcgraph.io.columns import ALL_OTHERS, STANDARD, Columns, name_in_order, plain_name
from pcgraph.io.degrees import look_like_degrees, metres_per_unit
from pcgraph.io.limits import check_points
from pcgraph.io.polygons import Polygons, triangulate

Array = np.ndarray


@dataclass
class Cloud:
    """What a reader found.

    Attributes:
        pos: `[points, 3]`.
        face: A mesh's polygons.
        attributes: Any of `normal`, `color` and `intensity`, and the features that were asked for.
        headings: The file's column names, for messages.
        unnamed: Its number of columns, if they have no names.
        spare: The names of what it holds that no attribute was made from.
        degrees: Whether x and y are longitude and latitude. None if they may be, in that order.
    """

    pos: Array
    face: Polygons | None = None
    attributes: dict[str, Array] = field(default_factory=dict)
    headings: Sequence[str] = ()
    unnamed: int = 0
    spare: Sequence[str] = ()
    degrees: bool | None = False

    def unused(self, columns: Columns) -> list[str]:
        """The names of all that `to_data` would drop."""
        return [*(name for name in self.attributes if name not in columns.wanted), *self.spare]


def from_columns(
    headings: Sequence[str], column: Callable[[int], Array], columns: Columns
) -> Cloud:
    """A cloud from named columns. `column(n)` gives the values under `headings[n]`."""
    found = columns.locate(headings)
    arrays = {key: np.column_stack([column(n) for n in places]) for key, places in found.items()}
    used = {place for places in found.values() for place in places}
    spare = [name for n, name in enumerate(headings) if n not in used and plain_name(name)]
    return Cloud(arrays.pop("pos"), None, arrays, headings, spare=spare)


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
    degrees = getattr(data, "metres_per_unit", None) is not None
    return Cloud(pos, None if face is None else face.T, attributes, degrees=degrees)


def to_data(cloud: Cloud, columns: Columns) -> Data:
    """Keep the wanted attributes, drop points that are not finite, and check what is left."""
    check_points(len(cloud.pos))
    for feature in columns.features or ():
        _require(cloud, feature)
    pos = np.require(cloud.pos, np.float64, ["C_CONTIGUOUS", "WRITEABLE"])
    attributes = {
        key: _scaled(key, values, columns.legacy)
        for key, values in cloud.attributes.items()
        if key in columns.wanted
    }
    face = None
    if cloud.face is not None and len(cloud.face):
        face = triangulate(cloud.face, pos, fans_only=columns.legacy)
    is_mesh = face is not None and len(face) > 0
    if not np.isfinite(pos).all():
        kept = np.asarray(np.isfinite(pos).all(1))
        pos, attributes = pos[kept], {key: values[kept] for key, values in attributes.items()}
        face = None if face is None else (kept.cumsum() - 1)[face[kept[face].all(1)]]
    if len(pos) == 0:
        raise InputError("It has no points with finite coordinates.")
    if max(pos.max(), -pos.min()) > 1e30:
        raise InputError("It has a coordinate past 1e30.")
    if face is not None and is_mesh:
        if not _has_area(pos, face[:64]) and not _has_area(pos, face):
            raise InputError("It is a mesh with no area.")
        attributes["face"] = np.array(face.T, np.int64, order="C")
    if not columns.legacy and (in_degrees := _units(cloud, pos)) is not None:
        attributes["metres_per_unit"] = in_degrees
    return Data(
        pos=torch.from_numpy(pos), **{key: torch.from_numpy(v) for key, v in attributes.items()}
    )


def _units(cloud: Cloud, pos: Array) -> Array | None:
    """Metres for each axis' unit, if x and y are in degrees."""
    sample = pos[:: 1 + len(pos) // 256]
    suspect = look_like_degrees(sample.min(0), sample.max(0))
    if cloud.degrees or (suspect and cloud.degrees is None):
        return metres_per_unit(float(sample[:, 1].mean()))
    if suspect:
        raise InputError(
            "Its x and y seem to be in degrees, and its z in metres. Project it to metres first."
        )
    return None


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


def _scaled(key: str, values: Array, legacy: bool) -> Array:
    """Colours go from 0 to 1 whether they came so, or in 8 or 16 bits."""
    if key not in STANDARD:  # a time or an id may need all its digits
        wide = np.array(values, np.float64).reshape(len(values), -1)
        return wide[:, 0] if wide.shape[1] == 1 and key != ALL_OTHERS else wide
    floats = np.array(values, np.float32)
    if key == "color":
        known = np.nan_to_num(floats)
        low, peak = known.min(initial=0), known.max(initial=0)
        fractions = (known % 1).any()
        if fractions and not legacy and -0.001 < low <= peak < 1.001:  # rounding's overshoot
            return floats.clip(0, 1)
        if not legacy and (low < 0 or peak > 65535 or fractions):
            raise InputError(
                f"Its colours run from {low:g} to {peak:g}. Expected 0 to 1, or whole numbers of 8 "
                "or 16 bits."
            )
        floats /= 65535 if peak > 255 else 255 if peak > 1 or values.dtype.kind in "iu" else 1
    return floats.reshape(-1) if key == "intensity" else floats

"""The meaning of columns that have no names, where their values leave no doubt of it."""

import numpy as np

from pcgraph.errors import InputError
from pcgraph.io.cloud import Array, Cloud, from_columns
from pcgraph.io.columns import ALL_OTHERS, Columns, name_in_order


def from_array(array: Array, columns: Columns) -> Cloud:
    """A cloud from `[points, 3 or more]` numbers, or from an array with named fields.

    Unless `columns` names them, x, y and z come first.
    """
    if names := array.dtype.names:
        return from_columns(names, lambda n: array[names[n]].ravel(), columns)
    if array.ndim == 3 and len(array) == 1:
        array = array[0]
    if array.ndim != 2 or array.shape[1] < 3 or array.dtype.kind not in "fiu":
        raise InputError(
            f"Expected numbers of shape [points, 3 or more], got {array.dtype} {list(array.shape)}."
        )
    if columns.order_fits(array.shape[1]):
        return from_columns(columns.order, lambda n: array[:, n], columns)
    if len(array) <= 10 and array.shape[1] > 16:
        raise InputError(f"Expected a row a point, got shape {list(array.shape)}. Transpose it.")

    rest = array[:, 3:]
    attributes = _attributes(rest, columns.legacy)
    if ALL_OTHERS in columns.wanted and rest.shape[1]:
        attributes = {key: v for key, v in attributes.items() if key in columns.wanted}
        attributes[ALL_OTHERS] = rest
    known = sum(1 if name == "intensity" else 3 for name in attributes.keys() - {ALL_OTHERS})
    unknown = 0 if ALL_OTHERS in attributes else rest.shape[1] - known
    spare = [f"{unknown} columns with no name"] if unknown else []
    return Cloud(array[:, :3], None, attributes, unnamed=array.shape[1], spare=spare)


def _attributes(rest: Array, guess: bool) -> dict[str, Array]:
    """One more column is the intensity, and three are normals or a colour."""
    found: dict[str, Array] = {}
    if rest.shape[1] in (4, 7) and _intensity_is_last(rest):
        found["intensity"], rest = rest[:, -1], rest[:, :-1]
    elif rest.shape[1] in (1, 4, 7):
        # `r g b label` cannot be told from `intensity r g b`, unless normals show the alignment.
        could_be_red = rest.shape[1] > 1 and _is_color(rest[:, :3]) and _same_range(rest[:, :3])
        aligned = _are_normals(rest[:, -3:]) or _are_normals(rest[:, 1:4])
        if could_be_red and not (aligned or guess):
            return {}
        found["intensity"], rest = rest[:, 0], rest[:, 1:]
    for start in range(0, rest.shape[1], 3) if rest.shape[1] in (3, 6) else ():
        triple = rest[:, start : start + 3]
        if _are_normals(triple):
            found.setdefault("normal", triple)
        elif _is_color(triple) or (guess and not (triple < 0).any()):
            found.setdefault("color", triple)
    return found


def _intensity_is_last(rest: Array) -> bool:
    """So it is after normals, as a colour's opacity, or as a fraction after three bytes."""
    last = rest[:, -1]
    opaque = len(rest) > 1 and (last == 255).all()
    fraction = last.max(initial=0) <= 1 < rest[:, 0].max(initial=0) and (last % 1).any()
    return bool(_are_normals(rest[:, :3]) or opaque or (fraction and rest.shape[1] == 4))


def _are_normals(triple: Array) -> bool:
    """Of length 1, but for some that are missing."""
    lengths = np.linalg.norm(triple[:1000].astype(np.float64), axis=1)
    lengths = lengths[lengths > 0]
    is_unit = np.abs(lengths - 1) < 0.02
    return triple.shape[1] == 3 and len(lengths) > 0 and bool(is_unit.mean() > 0.9)


def _is_color(triple: Array) -> bool:
    """From 0 to 1, or whole numbers of up to 16 bits."""
    values = np.nan_to_num(triple)
    peak = values.max(initial=0)
    return bool(values.min(initial=0) >= 0 and peak <= (1 if (values % 1).any() else 65535))


def _same_range(triple: Array) -> bool:
    """Whether the first column stays within a byte if the other two do."""
    return bool(triple[:, 0].max(initial=0) <= 255 or triple[:, 1:].max(initial=0) > 255)


def check_coordinates_first(values: Array) -> None:
    """Refuse a table whose values suggest that x, y and z are not its first three columns."""
    if values.shape[1] == 3 or _are_normals(values[:, 3:6]):
        return
    fractional = (np.nan_to_num(values) % 1).any(0)
    first_three = fractional[:3] | ~values[:, :3].any(0)  # a flat scan has a column of zeros
    if fractional.sum() >= 3 and not first_three.all():
        doubt = f"Column {first_three.argmin() + 1} has only whole numbers, unlike later ones"
    elif len(values) >= 10 and fractional[3] and (np.diff(values[:, 0]) > 0).all():
        doubt = "Its first column only rises, as a time would"
    else:
        return
    raise InputError(f"{doubt}, so x, y and z may not be first. {name_in_order(values.shape[1])}")

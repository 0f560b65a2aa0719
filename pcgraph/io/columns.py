"""Which of a file's columns hold the coordinates and each attribute."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pcgraph.config.settings import columns_text
from pcgraph.errors import InputError, did_you_mean, listing

type ColumnNames = str | Sequence[str] | Mapping[str, str] | None

SKIPPED = "_"
# The feature that stands for every column but the coordinates, as `x` does in PyG.
ALL_OTHERS = "x"

# The usual names of each attribute's columns, in lower case and without punctuation.
_SPELLINGS = {
    "pos": (
        "x y z", "posx posy posz", "pointx pointy pointz", "positionx positiony positionz",
        "xcoord ycoord zcoord", "points0 points1 points2", "easting northing elevation",
        "easting northing height", "east north elev", "px py pz", "x y elevation", "x y height",
    ),
    "normal": ("nx ny nz", "normalx normaly normalz", "normalsx normalsy normalsz"),
    "color": ("red green blue", "r g b", "diffusered diffusegreen diffuseblue"),
    "intensity": ("intensity", "scalarintensity", "reflectance", "reflectivity"),
}  # fmt: skip
STANDARD = ("normal", "color", "intensity")


def plain_name(name: str) -> str:
    """`"X (m)"` and `"//X"` are both `"x"`."""
    return re.sub(r"\(.*?\)|\[.*?\]|[_ /]+[mc]?m\s*$|[\W_]", "", name[:200].lower())


def position_of(name: str, headings: Sequence[str]) -> int | None:
    """The column of this name or, failing that, of this name in another case or with a unit."""
    for spelt in (str, plain_name):
        places = [n for n, heading in enumerate(headings) if spelt(heading) == spelt(name) != ""]
        if len(places) > 1:
            raise InputError(f"It has more than one column named {name!r}.")
        if places:
            return places[0]
    return None


def standard_columns(headings: Sequence[str], wanted: Sequence[str] = ()) -> dict[str, list[int]]:
    """The columns of `pos` and of the `wanted` standard attributes, for those that are named."""
    plain, found = [plain_name(heading) for heading in headings], {}
    for attribute, spellings in _SPELLINGS.items():
        for names in map(str.split, spellings if attribute in ("pos", *wanted) else ()):
            if attribute not in found and all(name in plain for name in names):
                if twice := [name for name in names if plain.count(name) > 1]:
                    raise InputError(f"It has more than one column named {twice[0]!r}.")
                found[attribute] = [plain.index(name) for name in names]
    return found


def name_in_order(count: int) -> str:
    """The advice for a file whose `count` columns have no names."""
    example = ",".join(["x", "y", "z", *[SKIPPED] * (min(count, 16) - 3)])
    return f"Name its columns in order, such as --columns {example} (_ skips a column)."


def no_coordinates(headings: Sequence[str]) -> InputError:
    """The error for a header without x, y and z. It shows how to map the likeliest names."""
    named = [heading for heading in headings if heading]
    likely = [next((h for h in named if plain_name(h).endswith(axis)), "NAME") for axis in "xyz"]
    example = ",".join(f"{axis}={name}" for axis, name in zip("xyz", likely, strict=True))
    return InputError(
        f"It has no x, y and z: its columns are {listing(named, 12)}. "
        f"Say which they are, such as --columns {example}"
    )


@dataclass(frozen=True)
class Columns:
    """What the user says of a file's columns.

    Attributes:
        order: A name for each column of a table, an array or a `.bin`.
        mapping: Pairs of a name and the heading of its column.
        features: The attributes that it must have, and the only ones to keep. By default, the
            standard ones that it has, and the other names in `order` or `mapping`.
        remembered: Whether these came from a run. A file that they do not fit is then read as if
            there were none, where otherwise it is an error.
        legacy: Whether to read as for runs of format 1: see the setting `legacy_reading`.
    """

    order: tuple[str, ...] = ()
    mapping: tuple[tuple[str, str], ...] = ()
    features: tuple[str, ...] | None = None
    remembered: bool = False
    legacy: bool = False

    @staticmethod
    def parse(names: ColumnNames) -> Columns:
        """From `_,intensity,x,y,z` or `x=east,y=north`, or the same as a list or a dict."""
        text = columns_text(names)
        if text in (None, "", "none"):
            return Columns()
        parts = [part.strip() for part in text.split("," if "," in text else "+")]
        pairs = [tuple(map(str.strip, part.split("=", 1))) for part in parts]
        named = [pair[0] for pair in pairs if pair[0] != SKIPPED]
        if len({len(pair) for pair in pairs}) > 1 or not all(map(all, pairs)):
            raise InputError(
                f"--columns: expected names in order (_,x,y,z) or pairs (x=east), got {text!r}."
            )
        if len(set(map(plain_name, named))) < len(named):
            raise InputError(f"--columns uses a name twice: {text}")
        if len(pairs[0]) == 2:
            return Columns(mapping=tuple((name, heading) for name, heading in pairs))
        if "pos" not in standard_columns(parts):
            raise InputError(f"--columns must name x, y and z, got {text!r}.")
        return Columns(order=tuple(parts))

    @property
    def wanted(self) -> tuple[str, ...]:
        """The attributes to keep, if the file has them."""
        if self.features is not None:
            return self.features
        names = [*self.order, *(name for name, _ in self.mapping)]
        standard = {n for spellings in _SPELLINGS.values() for s in spellings for n in s.split()}
        return (*STANDARD, *(name for name in names if plain_name(name) not in {*standard, ""}))

    def order_fits(self, count: int) -> bool:
        """Whether `order` names the `count` columns of a file that has no header."""
        if self.mapping and not self.remembered:
            raise InputError(f"It has no header for --columns to map. {name_in_order(count)}")
        if self.order and len(self.order) != count and not self.remembered:
            raise InputError(f"It has {count} columns, but --columns names {len(self.order)}.")
        return len(self.order) == count

    def maps_any(self, headings: Sequence[str]) -> bool:
        """Whether `mapping` mentions one of these."""
        mentioned = {plain_name(heading) for _, heading in self.mapping}
        return any(plain_name(heading) in mentioned for heading in headings)

    def for_format(self, headings: Sequence[str]) -> Columns:
        """For PLY, PCD and LAS. They may share a folder with the tables that `mapping` is for."""
        return self if self.maps_any(headings) else replace(self, mapping=())

    def locate(self, headings: Sequence[str]) -> dict[str, list[int]]:
        """The columns of `pos`, and of each wanted attribute that is there."""
        if taken := {"pos", "face", "path"} & set(self.wanted):
            raise InputError(f"A feature cannot be called {min(taken)}. Rename it with --columns.")
        mapped = self._mapped(headings)
        replaced = set(map(plain_name, mapped))
        pairs = [*mapped.items()]
        pairs += [(h, n) for n, h in enumerate(headings) if plain_name(h) not in replaced]
        names, places = [name for name, _ in pairs], [place for _, place in pairs]

        found = {
            key: [places[n] for n in ns] for key, ns in standard_columns(names, self.wanted).items()
        }
        if "pos" not in found:
            raise no_coordinates(headings)
        if len(set(found["pos"])) < 3:
            raise InputError("--columns takes two of x, y and z from the same column.")
        for feature in set(self.wanted) - {*STANDARD, ALL_OTHERS}:
            if (place := position_of(feature, names)) is not None:
                found[feature] = [places[place]]
        others = [n for n, name in enumerate(headings) if n not in found["pos"] and name != SKIPPED]
        if ALL_OTHERS in self.wanted and others:
            if not (self.remembered or self.order):  # another file may have them in another order
                names = [headings[place] for place in others]
                raise InputError(f"Its columns have names: give --features of {listing(names)}.")
            found[ALL_OTHERS] = others
        return found

    def _mapped(self, headings: Sequence[str]) -> dict[str, int]:
        """The column of each name in `mapping`."""
        found, missing = {}, []
        for name, heading in self.mapping:
            if (place := position_of(heading, headings)) is not None:
                found[name] = place
            elif self.remembered:
                missing.append(name)
            else:
                hint = did_you_mean(heading, headings)
                raise InputError(f"It has no column {heading!r}, which --columns names. {hint}")
        # A run's mapping that fits only some of the coordinates is for another kind of file.
        return {} if {"x", "y", "z"} & set(map(plain_name, missing)) else found

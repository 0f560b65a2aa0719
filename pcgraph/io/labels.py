"""A label for each point: from a field of the file, or from a file beside it."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch_geometric.data import Data

from pcgraph.errors import InputError, listing
from pcgraph.io.arrays import parse_npy
from pcgraph.io.cloud import Array, Cloud, to_data
from pcgraph.io.columns import Columns, plain_name
from pcgraph.io.formats import naming, read_cloud, suffix_of
from pcgraph.io.text import read_lines

NO_LABEL = -1
# Labels are stored as float32, which holds whole numbers up to here.
MAX_CODE = 1 << 24
_FIELDS = [
    "label", "labels", "class", "classification", "scalar_label", "scalar_classification",
    "semantic", "segment", "seg",
]  # fmt: skip
_ENDINGS = ".labels .label .seg _labels.npy _label.npy _labels.txt _label.txt".split()  # noqa: SIM905
_FOLDERS = "labels", "points_label"


class NoLabelsError(InputError):
    """A cloud that can be read, but has no labels."""


def is_sidecar(name: str) -> bool:
    """Whether the file at this path, with `/` between its parts, holds another file's labels."""
    return name.lower().endswith(tuple(_ENDINGS)) or name.split("/")[-2:][0] in _FOLDERS


def sidecar_of(path: Path) -> Path | None:
    """`a.labels` for `a.ply`, or the like, in the same folder or in `labels` beside it."""
    stem = re.sub(r"\.\w+(\.gz)?$", "", path.name)
    places = [
        path.with_name(stem + ending) for ending in (*_ENDINGS, path.name[len(stem) :] + ".labels")
    ]
    for folder in _FOLDERS:
        places += [
            path.parent.parent / folder / (stem + end) for end in (*_ENDINGS[:3], ".npy", ".txt")
        ]
    return next((place for place in places if place.is_file()), None)


def read_labelled(path: Path, columns: Columns, target: str | None = None) -> Data:
    """As `io.read`, with `y`: `[points]` codes. `target` names their field, if they have one."""
    sidecar = None if target else sidecar_of(path)
    is_las = suffix_of(path.name) in (".las", ".laz")
    fields = [] if sidecar else [target] if target else ["classification"] if is_las else _FIELDS
    features = columns.features or ()
    with naming(path):
        cloud = read_cloud(path, replace(columns, features=(*features, *fields)))
        if sidecar:
            with naming(sidecar):
                codes = _read_sidecar(sidecar)
        else:
            codes = cloud.attributes[_label_field(cloud, fields, features)]
        return with_labels(cloud, codes, columns)


def _label_field(cloud: Cloud, fields: list[str], features: tuple[str, ...]) -> str:
    found = [name for name in fields if name in cloud.attributes]
    if not found:
        hint = "Name its columns, such as --columns x,y,z,label"
        if cloud.headings:
            hint = f"Its fields are {listing(cloud.headings, 20)}: name one with --target."
        raise NoLabelsError(f"It has no field {fields[0]!r}, and no .labels file beside it. {hint}")
    if len(found) > 1:
        raise InputError(f"It has both {found[0]!r} and {found[1]!r}. Choose one with --target.")
    if plain_name(found[0]) in map(plain_name, features):
        raise InputError(f"{found[0]!r} holds the labels, so it cannot be a feature too.")
    return found[0]


def with_labels(cloud: Cloud, codes: Array, columns: Columns) -> Data:
    """The cloud's `Data`, with `codes` as `y`. One that is missing or negative is `NO_LABEL`."""
    codes = np.asarray(codes)
    if codes.size != len(cloud.pos) or codes.dtype.kind not in "fiub":
        raise InputError(
            f"Expected a whole number for each of its {len(cloud.pos):,} points as a label, "
            f"got {codes.size:,} of {codes.dtype}."
        )
    codes = np.nan_to_num(codes.ravel().astype(np.float64), nan=NO_LABEL).clip(min=NO_LABEL)
    if (bad := (codes % 1 != 0) | (codes > MAX_CODE)).any():
        raise InputError(
            f"Expected labels to be whole numbers up to {MAX_CODE:,}, got {codes[bad][0]:g}."
        )
    data = to_data(
        replace(cloud, face=None, attributes=cloud.attributes | {"y": codes}),
        replace(columns, features=(*(columns.features or ()), "y")),
    )
    data.y = data.y.long()
    return data


def _read_sidecar(path: Path) -> Array:
    content = path.read_bytes()
    if path.suffix == ".npy":
        return parse_npy(content)
    if (
        path.suffix == ".label"
        and b"\0" in content
        and not content.startswith((b"\xff\xfe", b"\xfe\xff"))
    ):
        return np.frombuffer(content, "<u4") & 0xFFFF  # SemanticKITTI keeps an instance above that
    lines = [line.replace(",", " ") for line in read_lines(content) if line.strip()]
    has_heading = bool(lines) and lines[0].strip()[0].isalpha()
    return np.loadtxt(lines[has_heading:], usecols=0, ndmin=1)

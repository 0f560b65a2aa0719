"""OFF meshes. ModelNet's have the counts run into the keyword, and there are thousands to read."""

import re

import numpy as np

from pcgraph.errors import InputError
from pcgraph.io.cloud import Cloud
from pcgraph.io.columns import Columns
from pcgraph.io.limits import check_claim
from pcgraph.io.polygons import Polygons
from pcgraph.io.table_layout import is_number

_HEADER = re.compile(r"\s*(?:(?:ST)?(C?)(N?)OFF)?\s*(\d+)\s+(\d+)[^\n]*\n", re.IGNORECASE)


def read_off(content: bytes, columns: Columns) -> Cloud:
    if re.match(rb"\s*\w*OFF\s+BINARY", content[:64]):
        raise InputError("Binary OFF is not supported. Save it as text OFF or as PLY.")
    text = content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    if "#" in text:
        text = re.sub(r"#[^\n]*", "", text)
    header = _HEADER.match(text)
    if header is None:
        raise InputError("It does not begin with 'OFF' and the numbers of vertices and faces.")
    coloured, has_normals, vertices, faces = header[1], header[2], int(header[3]), int(header[4])
    lines = list(filter(str.strip, text[header.end() :].split("\n")))
    check_claim(vertices + faces, len(lines), "vertices and faces")
    further = [line.split() for line in lines[vertices + faces :][:1]]
    if further and len(further[0]) > 3 and not columns.legacy:  # two or three would be an edge
        raise InputError(f"Its header claims {faces:,} faces, but it holds more.")
    if vertices == 0:
        return Cloud(np.empty((0, 3)))

    keys = [key for key, present in (("normal", has_normals), ("color", coloured)) if present]
    width = 3 + 3 * len(keys)
    try:
        values = np.loadtxt(lines[:vertices], usecols=range(width), ndmin=2, comments=None)
        polygons = _faces(lines[vertices : vertices + faces]) if faces else None
    except InputError:
        raise
    except ValueError:
        _name_the_bad_line(text, header.end(), width)
        raise
    attributes = {key: values[:, 3 * number : 3 * number + 3] for number, key in enumerate(keys, 1)}
    return Cloud(values[:, :3], polygons, attributes)


def _name_the_bad_line(text: str, start: int, width: int) -> None:
    """NumPy counts only the rows that it was given."""
    for number, line in enumerate(text[start:].split("\n"), 1 + text.count("\n", 0, start)):
        fields = line.split()
        if fields and (len(fields) < min(width, 4) or not all(map(is_number, fields))):
            raise InputError(f"Line {number}: expected {width} or more numbers, got {line[:80]!r}.")


def _faces(lines: list[str]) -> Polygons:
    """A face's line has its size, its corners and perhaps a colour."""
    if all(line.startswith("3 ") for line in lines):
        return np.loadtxt(lines, np.int64, usecols=(1, 2, 3), ndmin=2, comments=None)
    polygons = []
    for size, *rest in map(str.split, lines):
        check_claim(int(size), len(rest), "corners in a face")
        polygons.append(np.array(rest[: int(size)], np.int64))
    return polygons

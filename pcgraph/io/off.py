"""OFF meshes. ModelNet's have the counts run into the keyword, and there are thousands to read."""

import re

import numpy as np

from pcgraph.errors import InputError
from pcgraph.io.cloud import Array, Cloud, triangles
from pcgraph.io.columns import Columns
from pcgraph.io.limits import check_claim

_HEADER = re.compile(r"\s*(?:(?:ST)?(C?)(N?)OFF)?\s*(\d+)\s+(\d+)[^\n]*\n", re.IGNORECASE)


def read_off(content: bytes, _: Columns) -> Cloud:
    if re.match(rb"\s*\w*OFF\s+BINARY", content[:64]):
        raise InputError("Binary OFF is not supported. Save it as text OFF or as PLY.")
    text = content.decode("utf-8-sig", errors="replace").replace("\r", "\n")
    if "#" in text:
        text = re.sub(r"#[^\n]*", "", text)
    header = _HEADER.match(text)
    if header is None:
        raise InputError("It does not begin with 'OFF' and the numbers of vertices and faces.")
    coloured, has_normals, vertices, faces = header[1], header[2], int(header[3]), int(header[4])
    lines = list(filter(str.strip, text[header.end() :].split("\n")))
    check_claim(vertices + faces, len(lines), "vertices and faces")
    if vertices == 0:
        return Cloud(np.empty((0, 3)))

    keys = [key for key, present in (("normal", has_normals), ("color", coloured)) if present]
    values = np.loadtxt(lines[:vertices], usecols=range(3 + 3 * len(keys)), ndmin=2, comments=None)
    attributes = {key: values[:, 3 * number : 3 * number + 3] for number, key in enumerate(keys, 1)}
    return Cloud(
        values[:, :3], _faces(lines[vertices : vertices + faces]) if faces else None, attributes
    )


def _faces(lines: list[str]) -> Array:
    """A face's line has its size, its corners and perhaps a colour."""
    if all(line.startswith("3 ") for line in lines):
        return np.loadtxt(lines, np.int64, usecols=(1, 2, 3), ndmin=2, comments=None)
    polygons = []
    for size, *rest in map(str.split, lines):
        check_claim(int(size), len(rest), "corners in a face")
        polygons.append(np.array(rest[: int(size)], np.int64))
    return triangles(polygons)

"""OBJ geometry. trimesh misreads relative indices and indented lines, and drops normals."""

import re

import numpy as np

from pcgraph.errors import InputError
from pcgraph.io.cloud import Array, Cloud
from pcgraph.io.columns import Columns


def read_obj(content: bytes, _: Columns) -> Cloud:
    text = re.sub(r"\\\r?\n", " ", re.sub(r"#[^\r\n]*", "", content.decode("utf-8-sig", "replace")))
    vertices: list[list[str]] = []
    normals: list[list[str]] = []
    polygons, normal_of = [], {}
    for number, line in enumerate(text.splitlines(), 1):
        kind, *fields = line.split() or [""]
        if kind in ("v", "vn", "f") and len(fields) < 3:
            raise InputError(
                f"It is cut off or damaged: line {number} has fewer than three values."
            )
        if kind == "v":
            vertices.append(fields)
        elif kind == "vn":
            normals.append(fields[:3])
        elif kind == "f":
            corners = [field.split("/") for field in fields]
            polygons.append([_index(corner[0], len(vertices)) for corner in corners])
            for vertex, corner in zip(polygons[-1], corners, strict=True):
                if len(corner) > 2 and corner[2]:
                    normal_of[vertex] = _index(corner[2], len(normals))

    cloud = Cloud(_columns(vertices, 0), polygons or None)
    if vertices and all(len(fields) >= 6 for fields in vertices):
        cloud.attributes["color"] = _columns(vertices, 3)
    if not normal_of and len(normals) == len(vertices):
        normal_of = {vertex: vertex for vertex in range(len(vertices))}
    if vertices and all(0 <= normal_of.get(v, -1) < len(normals) for v in range(len(vertices))):
        cloud.attributes["normal"] = _columns(normals, 0)[
            [normal_of[v] for v in range(len(vertices))]
        ]
    return cloud


def _index(text: str, defined: int) -> int:
    """OBJ counts from 1, or back from the latest."""
    index = int(text)
    return index + defined if index < 0 else index - 1


def _columns(rows: list[list[str]], start: int) -> Array:
    return np.array([fields[start : start + 3] for fields in rows], np.float64).reshape(-1, 3)

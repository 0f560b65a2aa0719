"""Cut a mesh's polygons into triangles."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pcgraph.errors import InputError

Array = np.ndarray
# A `[polygons, corners]` matrix of vertex numbers, or a list of polygons of any sizes.
Polygons = Array | Sequence[Any]


def triangulate(polygons: Polygons, pos: Array, fans_only: bool = False) -> Array:
    """`[triangles, 3]`. Convex polygons become fans, and concave ones go through earcut."""
    if not isinstance(polygons, np.ndarray):
        by_size: dict[int, list[Any]] = {}
        for polygon in polygons:
            by_size.setdefault(len(polygon), []).append(polygon)
        parts = [triangulate(np.array(by_size[size]), pos, fans_only) for size in sorted(by_size)]
        return np.concatenate([np.empty((0, 3), np.int64), *parts])
    if polygons.shape[1] < 3:
        return np.empty((0, 3), np.int64)
    if polygons.size and not 0 <= polygons.min() <= polygons.max() < len(pos):
        raise InputError(f"A face names a vertex outside 0 to {len(pos) - 1}.")
    polygons = polygons.astype(np.int64, copy=False)
    if polygons.shape[1] == 3:
        return polygons

    spokes = pos[polygons[:, 1:]] - pos[polygons[:, :1]]  # [polygons, corners - 1, 3]
    blades = np.cross(spokes[:, :-1], spokes[:, 1:])  # twice the vector area of each of the fan's
    normals = blades.sum(1)
    # A fan is right unless one of its triangles faces the other way.
    facing = np.einsum("pbc,pc->pb", blades, normals)
    concave = (facing < -1e-9 * np.square(normals).sum(1, keepdims=True)).any(1) & (not fans_only)
    convex = polygons[~concave]
    fans = [convex[:, [0, corner, corner + 1]] for corner in range(1, polygons.shape[1] - 1)]
    ears = (_ears(*pair, pos) for pair in zip(polygons[concave], normals[concave], strict=True))
    return np.concatenate([*fans, *ears])


def _ears(polygon: Array, normal: Array, pos: Array) -> Array:
    from mapbox_earcut import triangulate_float64

    corners = pos[polygon] - pos[polygon[0]]
    flat = np.ascontiguousarray(np.delete(corners, np.abs(normal).argmax(), axis=1))
    ears = triangulate_float64(flat, np.array([len(flat)], np.uint32)).reshape(-1, 3)
    first, second, third = corners[ears.T]
    backwards = np.cross(second - first, third - first) @ normal < 0  # earcut has its own winding
    return polygon[np.where(backwards[:, None], ears[:, ::-1], ears)]


def from_strips(strips: Polygons) -> Array:
    """`[triangles, 3]` from triangle strips, in which -1 begins another strip."""
    row = np.concatenate([np.append(strip, -1) for strip in strips]).astype(np.int64)
    places = np.arange(len(row))
    odd = (places - np.maximum.accumulate(np.where(row < 0, places + 1, 0)))[:-2] % 2 == 1
    triples = np.stack([row[:-2], row[1:-1], row[2:]], 1)
    triples[odd] = triples[odd][:, [1, 0, 2]]  # every second one would face the other way
    return triples[(triples >= 0).all(1)]

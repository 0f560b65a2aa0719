"""A seeded set of ten kinds of surface, for trying things out with no download.

Three pairs share an outline and differ only in local detail.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pcgraph.datasets.dataset import TEST, TRAIN, Catalog
from pcgraph.datasets.scheme import Scheme
from pcgraph.datasets.sources.base import Request, Source
from pcgraph.datasets.store import Store, StoredCloud, short_hash
from pcgraph.errors import InputError

Array = np.ndarray
_TRAIN, _TEST = 64, 20  # clouds per class


def _revolve(radius: Array | float, height: Array, turn: Array) -> Array:
    return np.stack(
        [radius * np.cos(2 * np.pi * turn), height, radius * np.sin(2 * np.pi * turn)], 1
    )


def _sphere(u: Array, v: Array) -> Array:
    return _revolve(2 * np.sqrt(u * (1 - u)), 2 * u - 1, v)


def _bumpy_sphere(u: Array, v: Array) -> Array:
    pos = _sphere(u, v)
    return pos * (1 + 0.2 * np.sin(7 * pos).prod(1, keepdims=True))


def _box(u: Array, v: Array) -> Array:
    side, along = np.divmod(6 * u, 1)
    pos = np.stack([2 * along - 1, 2 * v - 1, 2 * (side % 2) - 1], 1)
    return np.take_along_axis(pos, (np.arange(3) + side[:, None].astype(int) // 2) % 3, 1)


def _torus(u: Array, v: Array, thickness: Array | float = 0.3) -> Array:
    return _revolve(1 + thickness * np.cos(2 * np.pi * u), thickness * np.sin(2 * np.pi * u), v)


# Each maps the unit square to a surface.
_SURFACES: dict[str, Callable[[Array, Array], Array]] = {
    "sphere": _sphere,
    "bumpy_sphere": _bumpy_sphere,
    "tube": lambda u, v: _revolve(0.6, 2 * u - 1, v),
    "ribbed_tube": lambda u, v: _revolve(0.6 + 0.07 * np.sin(30 * u), 2 * u - 1, v),
    "torus": _torus,
    "beaded_torus": lambda u, v: _torus(u, v, 0.3 + 0.1 * np.sin(16 * np.pi * v)),
    "box": _box,
    "cone": lambda u, v: _revolve(np.sqrt(u), 1 - 2 * np.sqrt(u), v),
    "saddle": lambda u, v: np.stack([2 * u - 1, (2 * u - 1) * (2 * v - 1), 2 * v - 1], 1),
    "helix": lambda u, v: _revolve(0.6 + 0.2 * v, 2 * u - 1, 3 * u),
}


def _make(name: str, number: int, points: int) -> Array:
    random = np.random.default_rng([list(_SURFACES).index(name), number])
    stretch, angle = random.uniform(0.7, 1.3, 3), random.uniform(0, 2 * np.pi)
    draws = random.random((points, 5))  # row by row, so that more points only add to a cloud
    pos = _SURFACES[name](draws[:, 0], draws[:, 1]) * stretch + 0.02 * draws[:, 2:]
    cos, sin = np.cos(angle), np.sin(angle)
    pos = (pos - pos.mean(0)) @ np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])
    return (pos / (np.linalg.norm(pos, axis=1).max() or 1)).astype(np.float32)


class ShapesSource(Source):
    """Made anew each time, which is quicker than reading them."""

    up = "y"
    title = (
        "the built-in shapes, which are made up (pass --data FOLDER or modelnet40 for real data)"
    )

    def read(self, request: Request) -> Catalog:
        if request.preparation.features or request.up not in (None, "y"):
            raise InputError("The built-in shapes are y up and have no features.")
        classes, points = request.choose_classes(list(_SURFACES)), request.preparation.points
        members = [(name, number) for name in classes for number in range(_TRAIN + _TEST)]
        names = [f"{name} {number}" for name, number in members]
        clouds = [
            StoredCloud(_make(*member, points), short_hash(name.encode()))
            for member, name in zip(members, names, strict=True)
        ]
        labels = np.array([classes.index(name) for name, _ in members])
        splits = np.array([TRAIN if number < _TRAIN else TEST for _, number in members], np.int8)
        return Catalog(Store.in_memory(clouds), names, labels, classes, {"": "y"}, splits)


_JOINED = "sphere", "tube", "torus", "box", "cone"


def _join(number: int, points: int) -> StoredCloud:
    """Three surfaces in a row, touching. Each point's label is its surface's kind."""
    random = np.random.default_rng([len(_SURFACES), number])
    kinds, member = random.integers(len(_JOINED), size=3), np.arange(points) % 3
    pos = np.empty((points, 3))
    for place, kind in enumerate(kinds):
        shift = [1.7 * (place - 1), *random.uniform(-0.4, 0.4, 2)]
        pos[member == place] = (
            _make(_JOINED[kind], 3 * number + place, points)[member == place] + shift
        )
    values = np.column_stack([pos / 3, kinds[member]]).astype(np.float32)
    return StoredCloud(values, short_hash(f"joined {number}".encode()))


class JoinedShapesSource(ShapesSource):
    """Likewise, with a label for each point."""

    task = "segment"
    title = "the built-in shapes, joined in threes (pass --data FOLDER for real data)"

    def suggested(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"grid": 0}

    def read(self, request: Request) -> Catalog:
        if (
            request.preparation.features
            or request.up not in (None, "y")
            or getattr(request.preparation, "grid", False)
        ):
            raise InputError("The built-in shapes are objects, are y up and have no features.")
        numbers = range(5 * (_TRAIN + _TEST))
        store = Store.in_memory([_join(number, request.preparation.points) for number in numbers])
        scheme = Scheme.found(range(len(_JOINED)), dict(enumerate(_JOINED)))
        scheme = scheme.chosen(request.classes, request.ignore)
        splits = np.array([TRAIN if number < 5 * _TRAIN else TEST for number in numbers], np.int8)
        names, labels = [f"joined {n}" for n in numbers], np.zeros(len(numbers), np.int64)
        return Catalog(store, names, labels, scheme.classes, {"": "y"}, splits, scheme=scheme)

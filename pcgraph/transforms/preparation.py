"""From a file's mesh or scan to the cloud that a model sees."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from pcgraph.config.settings import Settings
from pcgraph.errors import InputError
from pcgraph.io.columns import STANDARD
from pcgraph.nn import Clouds
from pcgraph.ops.search import farthest_points
from pcgraph.transforms.batch import CloudBatch, Field
from pcgraph.transforms.cleaning import inlier_rows, without_missing_returns

# The feature that no file has: the logarithm of the cloud's radius, the same for all its points.
SIZE = "size"

_SYNONYMS = {"normals": "normal", "colour": "color"} | {name: name for name in STANDARD}

# Farthest points chosen among this many are as even as among all of a larger scan.
_MAX_CANDIDATES = 200_000

_TO_Y_UP = {
    "x": np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]]),
    "y": np.eye(3),
    "z": np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]),  # (x, y, z) to (x, z, -y)
}


def to_y_up(up: str) -> np.ndarray:
    """The rotation of row vectors that takes the axis `up` to y."""
    if up not in _TO_Y_UP:
        raise InputError(f"Expected the up axis to be x, y or z, got {up!r}.")
    return _TO_Y_UP[up]


def turn_y_up(vectors: np.ndarray, up: str) -> np.ndarray:
    """Rotate `[..., 3]` vectors so that their axis `up` becomes y."""
    return vectors if up == "y" else vectors @ to_y_up(up).astype(vectors.dtype)


def turned(batch: CloudBatch, up: str) -> CloudBatch:
    """`turn_y_up`, for a batch."""
    return batch.transformed(batch.pos.new_tensor(turn_y_up(np.eye(3), up).tolist()))


class Prepared(NamedTuple):
    """A cloud as a model sees it, and the way back to its source.

    Attributes:
        values: `[points, 3 + features]` float32, in farthest-point order.
        rows: `[points]`, each point's row in the source. None for a mesh, whose points are new.
        transform: `[4, 4]` float64, from the source's coordinates to those in `values`.
        radius: How far its points reach from their centre, in the source's units.
        offered: The number of points that it would have, had none been cleaned away.
    """

    values: np.ndarray
    rows: np.ndarray | None
    transform: np.ndarray
    radius: float
    offered: int


@dataclass(frozen=True)
class Preparation:
    """Sample a mesh by area or clean a scan, thin by farthest points, centre, scale and turn y up.

    Attributes:
        points: The number of points to keep. A scan with fewer keeps its size.
        normalize: `"sphere"` fits the cloud to the unit sphere, and `"center"` keeps real size.
        features: The attributes to carry along, named as in `--features`.
        outliers: `"drop"` or `"keep"` a scan's missing returns, repeats and strays.
    """

    points: int = 1024
    normalize: str = "sphere"
    features: tuple[str, ...] = ()
    outliers: str = "drop"

    def __post_init__(self) -> None:
        known = self.normalize in ("sphere", "center") and self.outliers in ("drop", "keep")
        if self.points < 1 or not known:
            raise InputError(
                f"Expected at least 1 point, sphere or center, and drop or keep, got {self}."
            )

    @staticmethod
    def of(settings: Settings) -> Preparation:
        """The one that complete `settings` describe."""
        assert settings.points and settings.normalize and settings.features is not None
        return Preparation(
            settings.points, settings.normalize, settings.features, settings.outliers
        )

    @property
    def attributes(self) -> tuple[str, ...]:
        """The features' names on `Data`, in the order of their columns. `SIZE` follows them."""
        names = [_SYNONYMS.get(name.lower(), name) for name in self.features if name != SIZE]
        return (*(n for n in STANDARD if n in names), *(n for n in names if n not in STANDARD))

    def __call__(self, data: Data, up: str) -> Prepared:
        """Prepare a cloud or a mesh whose axis `up` is up. The same shape gives the same result."""
        is_mesh, random = "face" in data, np.random.default_rng(0)
        for name in self.attributes:
            if name not in data and not (is_mesh and name == "normal"):
                raise InputError(f"It has no {name!r} to use as a feature.")
        columns = {
            key: data[key].double().numpy() for key in ("pos", *self.attributes) if key in data
        }
        units = data.metres_per_unit.numpy() if "metres_per_unit" in data else np.ones(3)
        candidates = None if is_mesh else self._candidates(columns["pos"], units, random)
        # In float64 until it is near the origin: map coordinates leave float32 no digits to spare.
        origin = columns["pos"][
            0 if candidates is None or self.outliers == "keep" else candidates[0]
        ]
        if candidates is not None:
            columns = {key: values[candidates] for key, values in columns.items()}
        columns["pos"] = (columns["pos"] - origin) * units
        if is_mesh:
            samples = max(2 * self.points, 2048)
            columns = _sample_surface(columns, data.face.numpy(), samples, random)

        rows = farthest_order(columns["pos"], self.points)
        columns = {key: values[rows].reshape(len(rows), -1) for key, values in columns.items()}
        centre = columns["pos"].mean(0)
        pos = columns["pos"] - centre
        size = float(np.linalg.norm(pos, axis=1).max() or 1)
        radius = size if self.normalize == "sphere" else 1
        features = [as_feature(key, columns[key], up) for key in self.attributes]
        features += [np.full((len(pos), 1), np.log(size))] * (SIZE in self.features)
        values = np.hstack([turn_y_up(pos / radius, up), *features], dtype=np.float32)

        transform = np.eye(4)
        transform[:3, :3] = _TO_Y_UP[up].T * units / radius
        transform[:3, 3] = -transform[:3, :3] @ (origin + centre / units)
        if candidates is None:
            return Prepared(values, None, transform, size, self.points)
        return Prepared(values, candidates[rows], transform, size, min(self.points, len(data.pos)))

    def _candidates(
        self, pos: np.ndarray, units: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """The rows of a scan that farthest points are chosen among."""
        rows = without_missing_returns(pos) if self.outliers == "drop" else np.arange(len(pos))
        if len(rows) > (limit := max(_MAX_CANDIDATES, self.points)):
            rows = rows[random.choice(len(rows), limit, replace=False)]
        return rows[inlier_rows(pos[rows] * units)] if self.outliers == "drop" else rows

    @property
    def keeps_size(self) -> bool:
        """Whether a model can tell a shape from a larger copy of it."""
        return self.normalize == "center" or SIZE in self.features

    def turned(self, values: np.ndarray, up: str) -> np.ndarray:
        """A cloud that was prepared as if y were up, as it would have been with the axis `up`."""
        width = 6 if "normal" in self.attributes else 3
        vectors = turn_y_up(values[:, :width].reshape(len(values), -1, 3), up)
        return np.hstack([vectors.reshape(len(values), width), values[:, width:]])

    def batch(self, values: Tensor, clouds: Clouds) -> CloudBatch:
        """Name the columns of prepared clouds: `values` is `[points, 3 + features]`."""
        fields, start = {"pos": Field(values[:, :3].contiguous(), kind="position")}, 3
        if "normal" in self.attributes:
            fields["normal"], start = Field(values[:, 3:6], kind="direction"), 6
        if values.size(1) > start:
            fields["x"] = Field(values[:, start:])
        return CloudBatch(fields, clouds)

    def pack(self, clouds: Sequence[np.ndarray]) -> CloudBatch:
        """A batch of prepared clouds, each `[points, 3 + features]`."""
        sizes = Clouds.from_sizes([len(cloud) for cloud in clouds])
        return self.batch(torch.from_numpy(np.concatenate(clouds)), sizes)

    def normalized(self, batch: CloudBatch) -> CloudBatch:
        """Centre and scale again, as is needed when only some of the prepared points are used."""
        return batch.normalized(rescale=self.normalize == "sphere")


def as_feature(name: str, values: np.ndarray, up: str) -> np.ndarray:
    """A missing normal, colour or intensity is zero. Other gaps are left for `FeatureScaling`."""
    values = turn_y_up(values, up) if name == "normal" else values
    return np.nan_to_num(values, posinf=0, neginf=0) if name in STANDARD else values


def _sample_surface(
    columns: dict[str, np.ndarray], face: np.ndarray, count: int, random: np.random.Generator
) -> dict[str, np.ndarray]:
    """Points spread by area, with their face's normal and the other columns interpolated."""
    first, second, third = (columns["pos"].take(corner, axis=0) for corner in face)
    normals = np.cross(second - first, third - first)
    areas = np.sqrt(np.einsum("ij,ij->i", normals, normals))
    running = areas.cumsum()
    # One draw from each equal share of the area covers the surface more evenly than free draws.
    picked = running.searchsorted((np.arange(count) + random.random(count)) * (running[-1] / count))
    picked = picked.clip(max=len(areas) - 1)
    root, along = np.sqrt(random.random((count, 1))), random.random((count, 1))
    weights, corners = (1 - root, root * (1 - along), root * along), face[:, picked]
    sampled = {"normal": normals.take(picked, axis=0) / areas[picked, None].clip(min=1e-300)}
    for key in columns.keys() - sampled.keys():
        values = columns[key].reshape(len(columns[key]), -1)
        a, b, c = (
            w * values.take(corner, axis=0) for w, corner in zip(weights, corners, strict=True)
        )
        sampled[key] = a + b + c
    return sampled


def farthest_order(pos: np.ndarray, count: int) -> np.ndarray:
    """Starts from the point farthest from the centre, so that the file's order does not matter."""
    centred = pos - np.einsum("ij->j", pos) / len(pos)
    squares = np.einsum("ij,ij->i", centred, centred)
    start = int(squares.argmax())
    points = torch.from_numpy((centred / (np.sqrt(squares[start]) or 1)).astype(np.float32))
    counts, first = torch.tensor([min(count, len(pos))]), torch.tensor([start])
    return farthest_points(points, Clouds.uniform(1, len(pos)), counts, first).numpy()

"""From a file's mesh or scan to the cloud that a model sees."""

from dataclasses import dataclass

import numpy as np
import torch
from torch_geometric.data import Data

from pcgraph.errors import InputError
from pcgraph.nn import Clouds
from pcgraph.ops.search import farthest_points

# A feature's attribute on `Data` and its width. Columns always come in this order.
FEATURES = {"normals": ("normal", 3), "color": ("color", 3), "intensity": ("intensity", 1)}

# Farthest points chosen among this many are as even as among all of a larger scan.
_MAX_CANDIDATES = 200_000

_TO_Y_UP = {
    "x": np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]]),
    "y": np.eye(3),
    "z": np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]),  # (x, y, z) to (x, z, -y)
}


def turn_y_up(vectors: np.ndarray, up: str) -> np.ndarray:
    if up not in _TO_Y_UP:
        raise InputError(f"Expected the up axis to be x, y or z, got {up!r}.")
    return vectors if up == "y" else vectors @ _TO_Y_UP[up].astype(vectors.dtype)


@dataclass(frozen=True)
class Preparation:
    """Sample a mesh by area, thin by farthest points, centre, scale and turn y up.

    Attributes:
        points: The most points to keep. A scan with fewer keeps its size.
        normalize: `"sphere"` fits the cloud to the unit sphere, and `"center"` keeps real size.
        features: Those of `FEATURES` to carry along.
    """

    points: int = 1024
    normalize: str = "sphere"
    features: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if (
            self.points < 1
            or self.normalize not in ("sphere", "center")
            or set(self.features) - set(FEATURES)
        ):
            raise InputError(
                f"Expected at least 1 point, 'sphere' or 'center', and features among "
                f"{', '.join(FEATURES)}, got {self}."
            )

    @property
    def attributes(self) -> list[str]:
        return [attribute for name, (attribute, _) in FEATURES.items() if name in self.features]

    @property
    def width(self) -> int:
        """The number of feature columns."""
        return sum(FEATURES[name][1] for name in self.features)

    def __call__(self, data: Data, up: str) -> np.ndarray:
        """`[points, 3 + width]` float32 in farthest-point order, the same for the same shape."""
        is_mesh, random = "face" in data, np.random.default_rng(0)
        for name in self.features:
            if FEATURES[name][0] not in data and not (is_mesh and name == "normals"):
                raise InputError(f"It has no {name}, which the run uses as a feature.")
        columns = {
            key: data[key].double().numpy() for key in ("pos", *self.attributes) if key in data
        }
        # In float64 until it is near the origin: map coordinates leave float32 no digits to spare.
        columns["pos"] = columns["pos"] - columns["pos"][0]
        if is_mesh:
            columns = _sample_surface(
                columns, data.face.numpy(), max(2 * self.points, 2048), random
            )
        elif len(data.pos) > (most := max(_MAX_CANDIDATES, self.points)):
            kept = random.choice(len(data.pos), most, replace=False)
            columns = {key: values[kept] for key, values in columns.items()}

        chosen = _farthest_order(columns["pos"], self.points)
        columns = {key: values[chosen].reshape(len(chosen), -1) for key, values in columns.items()}
        pos = columns["pos"] - columns["pos"].mean(0)
        if self.normalize == "sphere":
            pos /= np.linalg.norm(pos, axis=1).max() or 1
        if "normal" in columns:
            columns["normal"] = turn_y_up(columns["normal"], up)
        features = (np.nan_to_num(columns[key], posinf=0, neginf=0) for key in self.attributes)
        return np.hstack([turn_y_up(pos, up), *features], dtype=np.float32)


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


def _farthest_order(pos: np.ndarray, count: int) -> np.ndarray:
    """Starts from the point farthest from the centre, so that the file's order does not matter."""
    centred = pos - np.einsum("ij->j", pos) / len(pos)
    squares = np.einsum("ij,ij->i", centred, centred)
    start = int(squares.argmax())
    points = torch.from_numpy((centred / (np.sqrt(squares[start]) or 1)).astype(np.float32))
    counts, first = torch.tensor([min(count, len(pos))]), torch.tensor([start])
    return farthest_points(points, Clouds.uniform(1, len(pos)), counts, first).numpy()

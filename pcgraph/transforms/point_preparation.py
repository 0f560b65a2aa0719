"""From a file's points to the rows that a segmenter sees. Every point is kept, to get a label."""

from dataclasses import dataclass

import numpy as np
import torch
from torch_geometric.data import Data

from pcgraph.config.settings import Settings
from pcgraph.errors import InputError
from pcgraph.transforms.batch import CloudBatch
from pcgraph.transforms.preparation import (
    SIZE,
    Preparation,
    Prepared,
    as_feature,
    farthest_order,
    to_y_up,
)
from pcgraph.transforms.scenes import ground_under

# Features that no file has: a point's height over the ground, and where it is in its scene's box.
ABOVE_GROUND, PLACE = "above_ground", "place"
_ROWS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class PointPreparation(Preparation):
    """Centre and turn y up. An object is fitted to the unit sphere, with its farthest points first.

    A mesh stands for its vertices. If the `Data` has `y`, that is the last column, and a scene's
    rows are sorted by x.

    Attributes:
        grid: For scenes, the side of the cells that they are thinned on. For objects, 0.
        target: The field that holds the labels. By default, any of the usual names.
    """

    grid: float = 0.0
    target: str | None = None

    @property
    def attributes(self) -> tuple[str, ...]:
        return tuple(name for name in super().attributes if name not in (ABOVE_GROUND, PLACE))

    def __call__(self, data: Data, up: str) -> Prepared:
        pos = data.pos.numpy()
        units = data.metres_per_unit.numpy() if "metres_per_unit" in data else np.ones(3)
        # In float64 until it is near the origin: map coordinates leave float32 no digits to spare.
        origin = self._origin(pos, units)
        size = (
            1.0 if self.grid else float(np.linalg.norm((pos - origin) * units, axis=1).max() or 1)
        )
        transform = np.eye(4)
        transform[:3, :3] = to_y_up(up).T * units / (size if self.normalize == "sphere" else 1)
        transform[:3, 3] = -transform[:3, :3] @ origin

        blocks = [slice(n, n + _ROWS_AT_ONCE) for n in range(0, len(pos), _ROWS_AT_ONCE)]
        given = self._given(data, slice(0, 1), up).shape[1]
        made = (
            (SIZE in self.features) + 3 * (PLACE in self.features) + (ABOVE_GROUND in self.features)
        )
        values = np.empty((len(pos), 3 + given + made + ("y" in data)), np.float32)
        for rows in blocks:
            # Axis by axis: NumPy's product would leave its threads spinning against torch's.
            for new, old in zip(*transform[:3, :3].nonzero(), strict=True):
                values[rows, new] = (pos[rows, old] - origin[old]) * transform[new, old]
            values[rows, 3 : 3 + given] = self._given(data, rows, up)
        for column, extra in enumerate(self._made(values[:, :3], pos, size), 3 + given):
            values[:, column] = extra
        if "y" in data:
            values[:, -1] = data.y

        order = None
        if self.grid and "y" in data:
            order = values[:, 0].argsort(kind="stable")
        elif not self.grid:
            first = farthest_order(values[:, :3].astype(np.float64), self.points)
            order = np.concatenate([first, np.delete(np.arange(len(pos)), first)])
        return Prepared(
            values if order is None else values[order], order, transform, size, len(pos)
        )

    def _origin(self, pos: np.ndarray, units: np.ndarray) -> np.ndarray:
        if not self.grid:
            return pos.mean(0)
        # On a coarse lattice, so that the cells do not depend on the order of the points.
        step = 1024 * self.grid / units
        return np.round(np.median(pos[:: 1 + len(pos) // 4096], 0) / step) * step

    def _given(self, data: Data, rows: slice, up: str) -> np.ndarray:
        count, columns = len(data.pos[rows]), []
        for name in self.attributes:
            if name not in data:
                raise InputError(f"It has no {name!r} to use as a feature.")
            columns.append(as_feature(name, data[name][rows].numpy().reshape(count, -1), up))
        return np.hstack([np.empty((count, 0), np.float32), *columns])

    def _made(self, pos: np.ndarray, given: np.ndarray, size: float) -> list[np.ndarray | float]:
        columns: list[np.ndarray | float] = [np.log(size)] * (SIZE in self.features)
        if ABOVE_GROUND in self.features:
            ground = ground_under(torch.from_numpy(pos), self.grid).numpy()
            columns.append(pos[:, 1] - ground)
        if PLACE in self.features:
            columns += [(axis - axis.min()) / (np.ptp(axis) or 1) for axis in given.T]
        return columns

    def normalized(self, batch: CloudBatch) -> CloudBatch:
        return batch if self.grid else super().normalized(batch)


def preparation_for(settings: Settings) -> Preparation:
    """The one that complete `settings` describe."""
    plain = Preparation.of(settings)
    if settings.task != "segment":
        return plain
    return PointPreparation(**vars(plain), grid=settings.grid or 0.0, target=settings.target)

"""Give every point of a prepared cloud a class: thin it, run the model, and copy back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcgraph.datasets.dataset import POINTS_PER_BATCH
from pcgraph.errors import NonFiniteError
from pcgraph.nn import grid_sample, knn
from pcgraph.transforms import CloudBatch, Field
from pcgraph.transforms.point_preparation import PointPreparation
from pcgraph.transforms.scenes import centred, tiles

# A model that sees only what is near takes tiles of this many points, of which this share is core.
_LARGE_TILE, _CORE_SHARE = 1 << 17, 0.85
_ROWS_AT_ONCE = 1 << 18


class Labelled(NamedTuple):
    """`probabilities` is `[seen, classes]`, and `rows` is `[points]` places in it."""

    probabilities: Tensor
    rows: Tensor

    def best(self) -> tuple[Tensor, Tensor]:
        """`[points]` each: the likeliest class's probability, and that class."""
        shares, classes = self.probabilities.max(1)
        return shares.index_select(0, self.rows), classes.short().index_select(0, self.rows)


@dataclass(frozen=True)
class Labeller:
    """`logits` runs the model, which `is_local` as a `PointSegmenter` may be."""

    logits: Callable[[CloudBatch], Tensor]
    preparation: PointPreparation
    is_local: bool

    def __call__(
        self, clouds: Sequence[np.ndarray], category: Tensor | None = None
    ) -> list[Labelled]:
        """For clouds of `[points, 3 + features]`, and for parts their `[clouds]` categories."""
        if self.preparation.grid:
            return [self._scene(cloud) for cloud in clouds]
        seen = [cloud[: self.preparation.points] for cloud in clouds]
        batch = self.preparation.normalized(self.preparation.pack(seen))
        if category is not None:
            batch = replace(batch, fields=batch.fields | {"category": Field(category, per="cloud")})
        found = []
        for cloud, shares in zip(clouds, self._probabilities(batch), strict=True):
            rows = torch.arange(len(shares))
            if len(cloud) > len(shares):
                pos = torch.tensor(cloud[:, :3])
                rows = torch.cat([rows, knn(pos[rows], pos[len(rows) :], 1)[1]])
            found.append(Labelled(shares, rows))
        return found

    def _probabilities(self, batch: CloudBatch) -> Sequence[Tensor]:
        shares = self.logits(batch).float().softmax(1).cpu()
        if shares[:, 0].isnan().any():
            raise NonFiniteError("The model's output is NaN.")
        return shares.split(batch.sizes.tolist())

    def _scene(self, scene: np.ndarray) -> Labelled:
        kept, _, cells = grid_sample(torch.from_numpy(scene[:, :3].copy()), self.preparation.grid)
        size, rows = self.preparation.points, kept.numpy()
        core = max(1, size // 2)
        if self.is_local:
            size, core = _LARGE_TILE, int(_CORE_SHARE * _LARGE_TILE)
        covering, total = tiles(scene[rows, :3], size, core), torch.empty(0)
        while group := list(islice(covering, max(1, POINTS_PER_BATCH // size))):
            # A local model's coarser grids must lie alike in all tiles.
            values = [scene.take(rows[tile.rows], 0) for tile in group]
            batch = self.preparation.pack(values if self.is_local else list(map(centred, values)))
            for tile, shares in zip(group, self._probabilities(batch), strict=True):
                if len(shares) == len(rows):
                    return Labelled(shares, cells)
                if not total.numel():  # in half precision, as a scene may have many millions
                    total = torch.zeros(len(rows), shares.size(1), dtype=torch.float16)
                total[torch.from_numpy(tile.rows)] += (
                    shares * torch.from_numpy(tile.weights)[:, None]
                ).half()
        for block in total.split(_ROWS_AT_ONCE):
            block /= block.sum(1, keepdim=True)
        return Labelled(total, cells)

"""A batch of clouds as named fields, and changes to it on its own device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pcgraph.nn import Clouds
from pcgraph.ops.clouds import sent
from pcgraph.ops.search import thin
from pcgraph.ops.torch_backend.rows import segment_max, segment_sum

Per = Literal["point", "cloud"]
Kind = Literal["position", "direction", "other"]


class Field(NamedTuple):
    """`values` has a row for each point or for each cloud.

    Positions and directions are `[rows, 3]`, and follow the cloud when it is moved.
    """

    values: Tensor
    per: Per = "point"
    kind: Kind = "other"


class Share(NamedTuple):
    """This process holds the clouds `own` of a batch whose clouds have at most these `sizes`.

    It draws random numbers for the whole batch and keeps its own, so that the number of
    processes does not change what any cloud gets.
    """

    sizes: Tensor
    own: slice


@dataclass(frozen=True)
class CloudBatch:
    """Clouds packed one after another. No method changes a batch: each returns a new one.

    Attributes:
        fields: `pos` and, where the data has them, `normal`, `x` (`[points, features]`) and `y`
            (`[clouds]`). `batch["y"]` gives a field's values.
        clouds: Where each cloud begins, and each point's cloud as `clouds.batch`.
        share: Set if other processes hold the rest of the batch, and by `keep`.
    """

    fields: dict[str, Field]
    clouds: Clouds
    share: Share | None = None

    def __getitem__(self, name: str) -> Tensor:
        return self.fields[name].values

    def __contains__(self, name: str) -> bool:
        return name in self.fields

    @property
    def pos(self) -> Tensor:
        """`[points, 3]`, with y up."""
        return self["pos"]

    @property
    def features(self) -> Tensor | None:
        """`[points, width]`, the fields `normal` and `x` side by side. None without either."""
        parts = [self[name] for name in ("normal", "x") if name in self]
        return torch.cat(parts, 1) if parts else None

    @property
    def sizes(self) -> Tensor:
        """`[clouds]`, each cloud's number of points, on the CPU."""
        return self.clouds.host_ptr.diff()

    def with_values(self, **values: Tensor) -> CloudBatch:
        """With new values, of the same shape, for the fields that are named."""
        changed = {name: self.fields[name]._replace(values=v) for name, v in values.items()}
        return replace(self, fields=self.fields | changed)

    def to(self, device: torch.device) -> CloudBatch:
        """On `device`."""
        moved = self._mapped(lambda field: sent(field.values, device))
        return replace(moved, clouds=self.clouds.to(device))

    def _mapped(self, change: Callable[[Field], Tensor], kind: Kind | None = None) -> CloudBatch:
        chosen = {name: f for name, f in self.fields.items() if kind in (None, f.kind)}
        return self.with_values(**{name: change(field) for name, field in chosen.items()})

    # Changing the rows. It all goes through `select`, so that fields cannot fall out of line.

    def select(self, rows: Tensor, clouds: Clouds, chosen: Tensor | None = None) -> CloudBatch:
        """Keep some points, in every field.

        Args:
            rows: `[kept points]` indices, cloud by cloud. One may come more than once.
            clouds: The clouds that they make.
            chosen: `[kept clouds]` indices, if clouds are left out or reordered too.
        """

        def kept(field: Field) -> Tensor:
            index = rows if field.per == "point" else chosen
            return field.values if index is None else field.values.index_select(0, index)

        share = None
        if self.share is not None and chosen is None:
            share = self.share._replace(sizes=self.share.sizes.clone())
            share.sizes[share.own] = share.sizes[share.own].maximum(clouds.host_ptr.diff())
        return CloudBatch(self._mapped(kept).fields, clouds, share)

    def keep(self, mask: Tensor) -> CloudBatch:
        """The points where the `[points]` `mask` is true. A cloud with none keeps its first."""
        rows, count = mask.clone(), self.clouds.count
        empty = torch.bincount(self.clouds.batch[mask], minlength=count) == 0
        rows[self.clouds.ptr[:-1][empty]] = True
        sizes = torch.bincount(self.clouds.batch[rows], minlength=count)
        # No process knows what the others have kept, so all go on drawing for the sizes before.
        whole = replace(self, share=self.share or Share(self.sizes, slice(0, count)))
        return whole.select(rows.nonzero()[:, 0], Clouds.from_sizes(sizes, mask.device))

    def take(self, chosen: Tensor) -> CloudBatch:
        """The clouds whose numbers are in `chosen`, a CPU tensor."""
        clouds = Clouds.from_sizes(self.sizes[chosen], self.pos.device)
        chosen = sent(chosen, self.pos.device)
        return self.select(_first_rows(self.clouds.ptr[chosen], clouds), clouds, chosen)

    def first(self, count: int) -> CloudBatch:
        """The first `count` points of each cloud, or all of a smaller one."""
        return self._thinned(count, lambda kept: _first_rows(self.clouds.ptr[:-1], kept))

    def farthest(self, count: int, backend: str | None = None) -> CloudBatch:
        """Up to `count` farthest points of each cloud, starting from its first."""
        return self._thinned(count, lambda kept: thin(self.pos, self.clouds, kept, backend))

    def _thinned(self, count: int, choose: Callable[[Clouds], Tensor]) -> CloudBatch:
        kept = Clouds.from_sizes(self.sizes.clamp(max=count), self.pos.device)
        share = self.share and self.share._replace(sizes=self.share.sizes.clamp(max=count))
        return replace(self.select(choose(kept), kept), share=share)

    def shuffled(self) -> CloudBatch:
        """With each cloud's points in a random order."""
        batch = self.clouds.batch
        keys = self._drawn("point", lambda rows: batch.new_empty(rows).random_(1 << 31))
        return self.select((keys + (batch << 31)).argsort(), self.clouds)

    # Moving the clouds.

    def per_point(self, values: Tensor) -> Tensor:
        """From `[clouds, ...]` to `[points, ...]`."""
        return values.index_select(0, self.clouds.batch)

    def _for_rows(self, field: Field, values: Tensor) -> Tensor:
        return self.per_point(values) if field.per == "point" else values

    def translated(self, shifts: Tensor) -> CloudBatch:
        """Moved by `[clouds, 3]` shifts."""
        return self._mapped(lambda f: f.values + self._for_rows(f, shifts), "position")

    def scaled(self, factors: Tensor) -> CloudBatch:
        """By `[clouds, 3]` factors. Directions are normals, and stay normal to the surface."""
        moved = self._mapped(lambda f: f.values * self._for_rows(f, factors), "position")
        return moved._mapped(
            lambda f: F.normalize(f.values / self._for_rows(f, factors)), "direction"
        )

    def rotated(self, angles: Tensor, axis: int = 1) -> CloudBatch:
        """By `[clouds]` radians about one axis. The default is y, which is up."""
        i, j = (axis + 1) % 3, (axis + 2) % 3

        def rotate(field: Field) -> Tensor:
            cos, sin = self._for_rows(field, angles.cos()), self._for_rows(field, angles.sin())
            values, u, v = field.values.clone(), field.values[:, i], field.values[:, j]
            values[:, i], values[:, j] = cos * u - sin * v, sin * u + cos * v
            return values

        return self._mapped(rotate, "position")._mapped(rotate, "direction")

    def transformed(self, rotation: Tensor) -> CloudBatch:
        """With every position and direction, as a row, times the `[3, 3]` `rotation`."""
        moved = self._mapped(lambda field: field.values @ rotation, "position")
        return moved._mapped(lambda field: field.values @ rotation, "direction")

    def means(self) -> Tensor:
        """`[clouds, 3]`, each cloud's mean position."""
        segments = self.clouds.segments
        return segments.mean_from_sum(segment_sum(self.pos, segments))

    def radii(self) -> Tensor:
        """`[clouds, 1]`, how far each cloud reaches from the origin."""
        return segment_max(self.pos.norm(dim=1, keepdim=True), self.clouds.segments)

    def normalized(self, rescale: bool = True) -> CloudBatch:
        """Each cloud centred on its mean and, with `rescale`, fitted to the unit sphere."""
        centred = self.translated(-self.means())
        if not rescale:
            return centred
        radii = centred.radii()
        radii = torch.where(radii > 0, radii, 1)
        return centred._mapped(lambda f: f.values / self._for_rows(f, radii), "position")

    # Random numbers that do not depend on the number of processes.

    def uniform(self, low: float, high: float, *shape: int, per: Per = "cloud") -> Tensor:
        """`[clouds, *shape]`, or `[points, *shape]`, drawn evenly between `low` and `high`."""
        return self._drawn(per, lambda rows: self.pos.new_empty(rows, *shape).uniform_(low, high))

    def gaussian(self, *shape: int, per: Per = "cloud") -> Tensor:
        """`[clouds, *shape]`, or `[points, *shape]`, drawn from the standard normal."""
        return self._drawn(per, lambda rows: self.pos.new_empty(rows, *shape).normal_())

    def _drawn(self, per: Per, draw: Callable[[int], Tensor]) -> Tensor:
        if self.share is None:
            return draw(self.clouds.count if per == "cloud" else self.pos.size(0))
        sizes, own = self.share
        if per == "cloud":
            return draw(len(sizes))[own]
        starts = sent((sizes.cumsum(0) - sizes)[own], self.pos.device)
        return draw(int(sizes.sum())).index_select(0, _first_rows(starts, self.clouds))


def _first_rows(starts: Tensor, kept: Clouds) -> Tensor:
    """For each cloud of `kept`, as many rows as it has points, from its row in `starts` on."""
    offsets = (starts - kept.ptr[:-1])[kept.batch]
    return torch.arange(len(offsets), device=offsets.device) + offsets

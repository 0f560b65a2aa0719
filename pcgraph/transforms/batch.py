"""Whole batches of clouds as one matrix, and changes to them on their own device."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pcgraph.nn import Clouds
from pcgraph.ops.search import thin
from pcgraph.ops.torch_backend.rows import segment_max, segment_sum


@dataclass(frozen=True)
class CloudBatch:
    """`values` is `[points, 3 + features]`. With `normals`, columns 3 to 5 are directions."""

    values: Tensor
    clouds: Clouds
    normals: bool = False

    @property
    def pos(self) -> Tensor:
        return self.values[:, :3]

    @property
    def inputs(self) -> tuple[Tensor, Clouds, Tensor | None]:
        """A model's arguments."""
        return self.pos, self.clouds, self.values[:, 3:] if self.values.size(1) > 3 else None

    def to(self, device: torch.device) -> CloudBatch:
        values = self.values.to(device, non_blocking=self.values.is_cpu)
        return CloudBatch(values, self.clouds.to(device), self.normals)

    def with_pos(self, pos: Tensor) -> CloudBatch:
        rest = self.values[:, 3:]
        return replace(self, values=torch.cat([pos, rest], 1) if rest.size(1) else pos)

    def take(
        self, chosen: Tensor, most: int | None = None, on_device: Tensor | None = None
    ) -> CloudBatch:
        """The first `most` points of the clouds `chosen`, a CPU tensor that `on_device` copies."""
        device, ptr = self.values.device, self.clouds.host_ptr
        on_device = chosen.to(device, non_blocking=True) if on_device is None else on_device
        most = self.clouds.largest if most is None else min(most, self.clouds.largest)
        if self.clouds.equal:
            values = self.values.view(self.clouds.count, self.clouds.largest, -1)[:, :most][
                on_device
            ]
            return CloudBatch(
                values.flatten(0, 1), Clouds.uniform(len(chosen), most, device), self.normals
            )
        clouds = Clouds.from_sizes((ptr[chosen + 1] - ptr[chosen]).clamp(max=most), device)
        offsets = (self.clouds.ptr[on_device] - clouds.ptr[:-1])[clouds.batch]
        rows = torch.arange(len(offsets), device=device) + offsets
        return CloudBatch(self.values[rows], clouds, self.normals)

    def first(self, most: int) -> CloudBatch:
        """The first `most` points of each cloud."""
        return (
            self
            if self.clouds.largest <= most
            else self.take(torch.arange(self.clouds.count), most)
        )

    def farthest(self, most: int, backend: str | None = None) -> CloudBatch:
        """At most `most` farthest points of each cloud, from its first."""
        kept = Clouds.from_sizes(self.clouds.host_ptr.diff().clamp(max=most), self.values.device)
        return CloudBatch(
            self.values[thin(self.pos, self.clouds, kept, backend)], kept, self.normals
        )

    def shuffled(self) -> CloudBatch:
        keys = torch.randint_like(self.clouds.batch, 1 << 31) + (self.clouds.batch << 31)
        return replace(self, values=self.values[keys.argsort()])

    def each_point(self, values: Tensor) -> Tensor:
        """From a row a cloud to a row a point."""
        return values.index_select(0, self.clouds.batch)

    def normalized(self, rescale: bool = True) -> CloudBatch:
        """Each cloud centred on its mean and, with `rescale`, fitted to the unit sphere."""
        segments = self.clouds.segments
        pos = self.pos - self.each_point(segments.mean_from_sum(segment_sum(self.pos, segments)))
        if rescale:
            radius = segment_max(pos.norm(dim=1, keepdim=True), segments)
            pos = pos / self.each_point(torch.where(radius > 0, radius, 1))
        return self.with_pos(pos)

    def scaled(self, factors: Tensor) -> CloudBatch:
        """By `[clouds, 3]`. Normals lean the other way, so as to stay normal to the surface."""
        factors, values = self.each_point(factors), self.values.clone()
        values[:, :3] *= factors
        if self.normals:
            values[:, 3:6] = torch.nn.functional.normalize(values[:, 3:6] / factors)
        return replace(self, values=values)

    def turned(self, angles: Tensor, axis: int = 1) -> CloudBatch:
        """By `[clouds]` radians about one axis. The default is y, which is up."""
        cos, sin, values = (
            self.each_point(angles.cos()),
            self.each_point(angles.sin()),
            self.values.clone(),
        )
        for start in (0, 3) if self.normals else (0,):
            i, j = start + (axis + 1) % 3, start + (axis + 2) % 3
            u, v = self.values[:, i], self.values[:, j]
            values[:, i], values[:, j] = cos * u - sin * v, sin * u + cos * v
        return replace(self, values=values)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        """`[clouds, *shape]` random numbers."""
        return self.values.new_empty(self.clouds.count, *shape).uniform_(low, high)

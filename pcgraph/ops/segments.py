"""Consecutive rows that are reduced together: a cloud's points, or the edges into a point."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pcgraph.ops.tracing import is_exported


def multiples(step: int, count: int, device: torch.device | str) -> Tensor:
    """`[count + 1]`, where each of `count` segments of `step` rows begins, and the last ends."""
    if torch.compiler.is_compiling() or step == 0:
        return torch.arange(count + 1, device=device) * step
    return torch.arange(0, count * step + 1, step, device=device)


@dataclass(frozen=True)
class Segments:
    """Segment `i` is the rows from `ptr[i]` to `ptr[i + 1]`, of `rows` in all.

    `width` is the length of every segment where that is known to be one number above zero.
    """

    ptr: Tensor
    rows: int
    width: int | None = None

    @property
    def count(self) -> int:
        return self.ptr.size(0) - 1

    @property
    def sizes(self) -> Tensor:
        return self.ptr[1:] - self.ptr[:-1]

    @property
    def index(self) -> Tensor:
        """`[rows]`, each row's segment."""
        if self.width is None and is_exported():  # ONNX has no such repeat
            ends = self.ptr[1:]
            steps = ends.new_zeros(self.rows + 1).scatter_add(0, ends, torch.ones_like(ends))
            return steps.cumsum(0)[:-1]
        if self.width is None:
            return torch.repeat_interleave(self.sizes, output_size=self.rows)
        segments = torch.arange(self.count, device=self.ptr.device)
        return segments[:, None].expand(-1, self.width).reshape(-1)

    def mean_from_sum(self, sums: Tensor) -> Tensor:
        """From `[segments, channels]` sums to means."""
        return sums / (self.sizes.clamp(min=1)[:, None] if self.width is None else self.width)

    def zero_where_empty(self, values: Tensor) -> Tensor:
        """PyG's value for a reduction over nothing."""
        return values.masked_fill(self.sizes[:, None] == 0, 0) if self.width is None else values

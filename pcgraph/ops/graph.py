"""A graph as the kernels read it: edges grouped by the point that they lead to."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from pcgraph.ops.segments import Segments, multiples
from pcgraph.ops.tracing import is_plain

# With more than this, torch's threads repay its slower calls.
_FEW_EDGES = 16384


@dataclass(frozen=True)
class Graph:
    """Segment `i` of `source` lists the neighbours of point `i`, among `sources` points.

    If `from_edges` had to sort the edges, `order` has each one's place in its arguments.
    """

    segments: Segments
    source: Tensor
    sources: int
    order: Tensor | None = None

    def edge_index(self, flow: str = "source_to_target") -> Tensor:
        """`[2, edges]`, as PyG's layers with this `flow` take it."""
        if flow not in ("source_to_target", "target_to_source"):
            raise ValueError(
                f"Expected 'flow' to be 'source_to_target' or 'target_to_source', got {flow!r}."
            )
        segments = self.segments
        if segments.width and is_plain(self.source) and segments.rows < _FEW_EDGES:
            edges, j = np.empty((2, segments.rows), np.int64), int(flow == "target_to_source")
            edges[j] = self.source.numpy()
            edges[1 - j] = np.arange(segments.count).repeat(segments.width)
            return torch.from_numpy(edges)
        if segments.width is None:
            ends = [self.source, segments.index]
        else:  # the targets are written once, straight into the result
            points = torch.arange(segments.count, device=segments.ptr.device)[:, None]
            ends = [self.source.view(-1, segments.width), points.expand(-1, segments.width)]
        return torch.stack(ends if flow == "source_to_target" else ends[::-1]).flatten(1)

    def tiles(self, edges: int) -> Iterator[tuple[slice, Graph]]:
        """Consecutive targets that have about this many `edges`, each time with their own graph."""
        ptr = self.segments.ptr
        cuts = torch.searchsorted(ptr, torch.arange(0, self.segments.rows, max(edges, 1)))
        for first, end in pairwise(sorted({*cuts.tolist(), self.segments.count})):
            source = self.source[ptr[first] : ptr[end]]
            segments = Segments(ptr[first : end + 1] - ptr[first], len(source), self.segments.width)
            yield slice(first, end), Graph(segments, source, self.sources)

    @staticmethod
    def from_full_table(table: Tensor, sources: int) -> Graph:
        points, width = table.shape
        if width and is_plain(table):
            ptr = torch.from_numpy(np.arange(0, points * width + 1, width, dtype=np.int64))
            source = torch.from_numpy(table.numpy().ravel())
        else:
            ptr, source = multiples(width, points, table.device), table.reshape(-1)
        return Graph(Segments(ptr, points * width, width), source, sources)

    @staticmethod
    def from_padded_table(table: Tensor, sources: int, edges: int | None = None) -> Graph:
        """From rows that end in -1. Knowing the number of edges saves a read from the device."""
        if is_plain(table):
            mask = table.numpy() >= 0
            ptr = torch.from_numpy(np.r_[0, mask.sum(1).cumsum()])
            return Graph(
                Segments(ptr, int(ptr[-1])), torch.from_numpy(table.numpy()[mask]), sources
            )
        real = table >= 0
        ptr = torch.cat([table.new_zeros(1), real.sum(1).cumsum(0)])
        if edges is None:
            source = table.flatten()[real.flatten().nonzero()[:, 0]]  # ONNX has no masked_select
            return Graph(Segments(ptr, source.size(0)), source, sources)
        places = torch.where(real, ptr[:-1, None] + real.cumsum(1) - 1, edges)
        source = table.new_empty(edges + 1).scatter_(0, places.flatten(), table.flatten())
        return Graph(Segments(ptr, edges), source[:edges], sources)

    @staticmethod
    def from_edges(source: Tensor, target: Tensor, sources: int, targets: int) -> Graph:
        """From edges in any order, which is kept among those of one target."""
        if is_plain(target) and (graph := _regular(source, target, sources, targets)):
            return graph
        can_look = not (target.is_cuda or target.is_meta or torch.compiler.is_compiling())
        source, target = _in_range(source, sources, can_look), _in_range(target, targets, can_look)
        if not can_look or (target[1:] < target[:-1]).any():
            ptr, order = sorted_by(target, targets)
            return Graph(Segments(ptr, source.size(0)), source[order], sources, order)
        if torch.is_grad_enabled():  # autograd would not see a change that is made through NumPy
            source = source.clone()
        ptr = torch.searchsorted(target, torch.arange(targets + 1, device=target.device))
        return Graph(Segments(ptr, source.size(0)), source, sources)

    def into(self, targets: Tensor) -> Graph:
        """Only the edges into the points `targets`, which are numbered anew."""
        ptr, width = self.segments.ptr, self.segments.width
        if width is not None:
            return Graph.from_full_table(self.source.view(-1, width)[targets], self.sources)
        sizes = self.segments.sizes[targets]
        kept = torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])
        shifts = (ptr[targets] - kept[:-1]).repeat_interleave(sizes)
        torch._check(shifts.size(0) >= 1)
        source = self.source[torch.arange(shifts.size(0), device=ptr.device) + shifts]
        return Graph(Segments(kept, source.size(0)), source, self.sources)

    def reversed(self) -> Graph:
        """With every edge turned round."""
        ptr, order = sorted_by(self.source, self.sources)
        segments, width = self.segments, self.segments.width
        targets = segments.index[order] if width is None else order // width
        return Graph(Segments(ptr, segments.rows), targets, segments.count, order)


def sorted_by(index: Tensor, points: int) -> tuple[Tensor, Tensor]:
    """Where each point's edges begin in the stable order of `index`, and that order."""
    first = 0
    # A GPU's radix sort takes a pass for each byte.
    if index.is_cuda and not torch.compiler.is_compiling():
        first = -(1 << 15) if points < 1 << 16 else 0
        narrow = torch.empty_like(index, dtype=torch.int16 if first else torch.int32)
        index = torch.add(index, first, out=narrow)
    ordered, order = index.sort(stable=True)
    starts = torch.arange(first, first + points + 1, device=index.device, dtype=index.dtype)
    return torch.searchsorted(ordered, starts), order


def _regular(source: Tensor, target: Tensor, sources: int, targets: int) -> Graph | None:
    """The graph, if it is small and has a table's edges in order, as `knn_graph` gives them."""
    edges = target.size(0)
    if not 0 < targets <= edges < _FEW_EDGES or edges % targets:
        return None
    table, ends = (index.numpy().reshape(targets, -1) for index in (source, target))
    if (ends != np.arange(targets)[:, None]).any() or table.min() < 0 or table.max() >= sources:
        return None
    return Graph.from_full_table(torch.from_numpy(table.astype(np.int64)), sources)


def _in_range(index: Tensor, points: int, can_look: bool) -> Tensor:
    """The kernels do not check what they read, so no bad index may reach them."""
    index = index.long().contiguous()
    if not can_look:
        clamped = index.clamp(0, points - 1)
        torch._assert_async(
            (clamped == index).all(), "'edge_index' names a point that is not in x."
        )
        return clamped
    if len(index):
        low, high = map(int, index.aminmax())
        if low < 0 or high >= points:
            raise IndexError(
                f"Expected 'edge_index' to name points from 0 to {points - 1}, got {low} to {high}."
            )
    return index

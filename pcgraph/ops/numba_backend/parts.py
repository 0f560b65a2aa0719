"""Share out a backward pass over a graph, so that threads add to gradients without locks."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from pcgraph.ops.numba_backend.checks import require_graph
from pcgraph.ops.numba_backend.launch import Array, empty, helper, kernel, launch, thread_count
from pcgraph.ops.numba_backend.tasks import claim

_MIN_PART_ROWS = 128


class Parts(NamedTuple):
    """A graph in parts that share no sources, as the clouds of a batch do.

    If those are too few for the threads, each is cut again, and each piece adds to its own copy of
    the sources' gradient.

    Attributes:
        tasks: `[pieces, 5]`: the first target and the end, the first source and the end, the copy.
        grads: `[copies, sources, channels]`, not initialised.
    """

    tasks: Array
    grads: Tensor

    @staticmethod
    def of(ptr: Tensor, source: Tensor, targets: int, x: Tensor, tasks_a_part: int = 1) -> "Parts":
        """For the gradient of `x`, which has a row for each source."""
        require_graph(ptr, source, targets, len(x))
        bounds, found = (
            np.empty((len(ptr) // _MIN_PART_ROWS + 2, 2), np.int64),
            np.zeros(1, np.int64),
        )
        launch(
            _find_parts, 0, ptr, source, len(x), bounds, found, *np.empty((2, len(ptr)), np.int64)
        )
        (first, low), (end, high) = bounds[: found[0]].T, bounds[1 : found[0] + 1].T
        threads = thread_count(len(source) * x.size(1)) * (end - first).max() // max(targets, 1)
        # With more copies than a source has edges, adding them up would be most of the work.
        copies = max(1, min(threads // tasks_a_part, len(source) // max(len(x), 1)))
        cuts = [first + (end - first) * n // copies for n in range(copies + 1)]
        tasks = [np.c_[cuts[n], cuts[n + 1], low, high, 0 * low + n] for n in range(copies)]
        return Parts(np.concatenate(tasks), empty(x, copies, *x.shape))

    @property
    def most_sources(self) -> int:
        return int((self.tasks[:, 3] - self.tasks[:, 2]).max())

    def grad(self) -> Tensor:
        """The sum of the copies."""
        return self.grads.squeeze(0) if len(self.grads) == 1 else self.grads.sum(0)


@helper
def span(neighbors: Array, sources: int) -> tuple[int, int]:
    """The lowest of `neighbors`, and one more than the highest."""
    low, high = sources, 0
    for edge in range(len(neighbors)):
        low, high = min(low, neighbors[edge]), max(high, neighbors[edge] + 1)
    return low, high


@kernel
def _find_parts(
    counter: Array,
    ptr: Array,
    source: Array,
    sources: int,
    bounds: Array,
    found: Array,
    lowest_after: Array,
    ends: Array,
) -> None:
    for _ in claim(counter, 1):
        rows, lowest = len(ptr) - 1, sources
        for row in range(rows - 1, -1, -1):
            low, ends[row] = span(source[ptr[row] : ptr[row + 1]], sources)
            lowest_after[row] = lowest = min(lowest, low)
        bounds[0, 0] = bounds[0, 1] = parts = used = 0
        for row in range(rows):
            if used <= lowest_after[row] and row - bounds[parts, 0] >= _MIN_PART_ROWS:
                parts += 1
                bounds[parts, 0], bounds[parts, 1] = row, used
            used = max(used, ends[row])
        bounds[parts + 1, 0], bounds[parts + 1, 1], found[0] = rows, sources, parts + 1

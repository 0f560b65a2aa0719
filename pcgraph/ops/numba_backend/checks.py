"""The kernels do not check what they read, and a caller can edit a `Graph` or a `Clouds`."""

from torch import Tensor

from pcgraph.ops.clouds import coordinate_limit, require_finite
from pcgraph.ops.numba_backend.launch import Array, as_array, kernel


def require_points(x: Tensor, ptr: Tensor) -> None:
    """As `require_finite` and `require_segments`. A search would index by NaN."""
    require_segments(ptr, x.size(0))
    if not _within(as_array(x).ravel(), coordinate_limit(x)):
        require_finite(x)


def require_segments(ptr: Tensor, rows: int) -> None:
    """Raise an `IndexError` unless `ptr` rises from 0 to `rows`."""
    if ptr.dim() != 1 or not _rises(ptr.numpy(), rows):
        raise IndexError(f"Expected a 'ptr' that rises from 0 to {rows}. Has it been changed?")


def require_graph(ptr: Tensor, source: Tensor, targets: int, sources: int) -> None:
    """Raise an `IndexError` unless every edge leads from one of `sources` to one of `targets`."""
    require_segments(ptr, source.size(0))
    if ptr.size(0) != targets + 1 or not _below(source.numpy(), sources):
        raise IndexError(
            f"Expected edges from {sources} points to {targets}. Has the graph been changed?"
        )


@kernel
def _within(values: Array, limit: float) -> bool:
    inside = 0
    for place in range(len(values)):
        inside += abs(values[place]) <= limit
    return inside == len(values)


@kernel
def _rises(ptr: Array, end: int) -> bool:
    falls = 0
    for place in range(1, len(ptr)):
        falls += ptr[place] < ptr[place - 1]
    return len(ptr) > 0 and falls == 0 and ptr[0] == 0 and ptr[-1] == end


@kernel
def _below(indices: Array, count: int) -> bool:
    low = high = 0
    for place in range(len(indices)):
        low, high = min(low, indices[place]), max(high, indices[place])
    return len(indices) == 0 or (low >= 0 and high < count)

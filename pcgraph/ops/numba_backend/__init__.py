"""The CPU back end: Numba kernels for float32 and float64. `custom_ops` says what each returns."""

from pcgraph.ops.moments import merge
from pcgraph.ops.numba_backend.cells import grid_sample
from pcgraph.ops.numba_backend.chained_maps import (
    activated_linear,
    activated_linear_backward,
    edge_linear,
    edge_linear_backward,
)
from pcgraph.ops.numba_backend.edges import (
    edge_activate,
    edge_activate_backward,
    edge_max,
    edge_max_backward,
)
from pcgraph.ops.numba_backend.linear_maps import (
    covariance,
    linear,
    linear_backward,
    linear_max,
    linear_max_backward,
)
from pcgraph.ops.numba_backend.matching import match
from pcgraph.ops.numba_backend.neighbors import search
from pcgraph.ops.numba_backend.rows import activate, activate_backward, pool, pool_backward
from pcgraph.ops.numba_backend.sampling import farthest_points
from pcgraph.ops.numba_backend.weighted import (
    squared_lengths,
    squared_lengths_backward,
    weighted_gather,
    weighted_gather_backward,
)

__all__ = [
    "activate",
    "activate_backward",
    "activated_linear",
    "activated_linear_backward",
    "covariance",
    "edge_activate",
    "edge_activate_backward",
    "edge_linear",
    "edge_linear_backward",
    "edge_max",
    "edge_max_backward",
    "farthest_points",
    "grid_sample",
    "linear",
    "linear_backward",
    "linear_max",
    "linear_max_backward",
    "match",
    "merge",
    "pool",
    "pool_backward",
    "search",
    "squared_lengths",
    "squared_lengths_backward",
    "weighted_gather",
    "weighted_gather_backward",
]

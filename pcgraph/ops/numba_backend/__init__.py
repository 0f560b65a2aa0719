"""The CPU back end: Numba kernels for float32 and float64. `custom_ops` says what each returns."""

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
from pcgraph.ops.numba_backend.neighbors import search
from pcgraph.ops.numba_backend.rows import activate, activate_backward, pool, pool_backward
from pcgraph.ops.numba_backend.sampling import farthest_points

__all__ = [
    "activate",
    "activate_backward",
    "covariance",
    "edge_activate",
    "edge_activate_backward",
    "edge_max",
    "edge_max_backward",
    "farthest_points",
    "linear",
    "linear_backward",
    "linear_max",
    "linear_max_backward",
    "pool",
    "pool_backward",
    "search",
]

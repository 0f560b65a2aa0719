"""The CUDA back end: Triton kernels. `custom_ops` says what each returns.

No kernel uses atomics, and each output element has one writer, so results are repeatable.
"""

from pcgraph.ops.triton_backend.edges import (
    edge_activate,
    edge_activate_backward,
    edge_max,
    edge_max_backward,
)
from pcgraph.ops.triton_backend.linear_maps import linear, linear_backward
from pcgraph.ops.triton_backend.moments import merge
from pcgraph.ops.triton_backend.neighbors import search
from pcgraph.ops.triton_backend.rows import activate, activate_backward, pool, pool_backward
from pcgraph.ops.triton_backend.sampling import farthest_points

__all__ = [
    "activate",
    "activate_backward",
    "edge_activate",
    "edge_activate_backward",
    "edge_max",
    "edge_max_backward",
    "farthest_points",
    "linear",
    "linear_backward",
    "merge",
    "pool",
    "pool_backward",
    "search",
]

"""Neighbour search and farthest-point sampling, and what every back end must give.

Points are `[points, channels]` of any real type, and indices are int64 rows of the whole batch.
Distances are summed in float32 or better. At an exact tie the lower index wins, except on
`torch_cluster`, and on `torch` under CUDA or tracing. NaN and infinity are an error wherever
looking for them would not stall the device. No gradient passes.
"""

import math
from typing import Any

import torch
from torch import Tensor

from pcgraph.errors import InputError
from pcgraph.ops import custom_ops
from pcgraph.ops.backends import choose, settled
from pcgraph.ops.clouds import Clouds, require_finite, sent, traced_size
from pcgraph.ops.graph import Graph
from pcgraph.ops.precision import without_autocast
from pcgraph.ops.torch_backend import neighbors, sampling
from pcgraph.ops.tracing import is_exported, is_plain

# The first width tried for a radius search, whose table would be mostly padding at a generous cap.
_FIRST_RADIUS_WIDTH = 64
# The kernel bounds the k-th distance by the minima of at most 256 groups, and needs some to spare.
_MAX_TRITON_K = 192

Queries = tuple[Tensor, Clouds]


def nearest(
    x: Tensor,
    clouds: Clouds,
    k: int,
    queries: Queries | None = None,
    loop: bool = True,
    cosine: bool = False,
    backend: str | None = None,
) -> Graph:
    """Link each query to the k nearest points of its cloud, or to all if there are fewer.

    Without `queries` the points query each other, and `loop` puts each first among its own
    neighbours. Otherwise they come nearest first, and exact ties go to the lower index.
    """
    if k < 1:
        raise InputError(f"Expected 'k' to be at least 1, got {k}.")
    if cosine:
        x, queries = _on_sphere(x), queries and (_on_sphere(queries[0]), queries[1])
    table = _table(x, clouds, queries, k, math.inf, loop, backend)
    own = int(queries is None and not loop)
    if queries is not None:
        clouds = clouds.padded_to(queries[1])
    if torch.compiler.is_compiling() and clouds.equal and loop:
        return Graph.from_full_table(table, x.size(0))
    if 0 < table.size(1) <= clouds.smallest - own:
        return Graph.from_full_table(table, x.size(0))
    if torch.compiler.is_compiling():
        graph = Graph.from_padded_table(table, x.size(0))
        torch._check(graph.segments.rows >= 2)  # BatchNorm asks, and the tracer cannot know
        return graph
    if x.is_cpu:
        return Graph.from_padded_table(table, x.size(0))
    asking = clouds if queries is None else queries[1].padded_to(clouds)
    degrees = (clouds.host_ptr.diff() - own).clamp(0, k)
    return Graph.from_padded_table(table, x.size(0), edges=int(degrees @ asking.host_ptr.diff()))


def within(
    x: Tensor,
    clouds: Clouds,
    radius: float,
    max_neighbors: int,
    queries: Queries | None = None,
    loop: bool = True,
    backend: str | None = None,
    repeat: bool = False,
) -> Graph:
    """Link each query to the `max_neighbors` points of lowest index that are closer than `radius`.

    With `repeat`, each query must have a neighbour, and its first fills up a short row.
    """
    if not radius > 0:
        raise InputError(f"Expected the radius to be above 0, got {radius}.")
    if max_neighbors < 1:
        raise InputError(f"Expected 'max_num_neighbors' to be at least 1, got {max_neighbors}.")
    limit = min(radius, 1e150 if x.dtype == torch.float64 else 1e19) ** 2
    width = (
        max_neighbors if torch.compiler.is_compiling() else min(max_neighbors, _FIRST_RADIUS_WIDTH)
    )
    table = _table(x, clouds, queries, width, limit, loop, backend)
    while width < max_neighbors and table.size(1) == width and (table[:, -1] >= 0).any():
        width = min(max_neighbors, 4 * width)
        table = _table(x, clouds, queries, width, limit, loop, backend)
    if repeat:
        return Graph.from_full_table(torch.where(table < 0, table[:, :1], table), x.size(0))
    return Graph.from_padded_table(table, x.size(0))


def farthest_points(
    x: Tensor, clouds: Clouds, counts: Tensor, first: Tensor, backend: str | None = None
) -> Tensor:
    """The indices of `counts[c]` points of each cloud `c`, each the farthest from those before.

    `counts` is on the CPU, and at most the cloud's size. `first[c]` is where in it to start.
    """
    if x.size(0) == 0:
        return clouds.ptr.new_empty(0)
    out_ptr = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    total = traced_size(out_ptr[-1], 1)
    return _farthest(x, clouds, sent(out_ptr, x.device), first, total, backend)


def thin(x: Tensor, clouds: Clouds, kept: Clouds, backend: str | None = None) -> Tensor:
    """`farthest_points` from each cloud's first, as many as the same cloud of `kept` has."""
    if backend == "torch" and clouds.equal and is_exported():
        return sampling.looped_farthest_points(_real(x), clouds, kept.largest)
    first = clouds.ptr.new_zeros(clouds.count)
    return _farthest(x, clouds, kept.ptr, first, kept.batch.size(0), backend)


def _farthest(
    x: Tensor, clouds: Clouds, out_ptr: Tensor, first: Tensor, total: int, backend: str | None
) -> Tensor:
    x = _real(x)
    if x.is_cpu and backend not in (None, "numba") and not torch.compiler.is_compiling():
        require_finite(x)
    backend = settled("farthest_points", choose(backend, x), x)
    return custom_ops.farthest_points(backend, x, clouds.ptr, out_ptr, first, total)


def _real(x: Tensor) -> Tensor:
    """Distances are summed in float32 or better. Integers past 2^24 need float64."""
    if x.size(1) == 0:
        raise InputError("Expected points with at least one channel, got none.")
    if x.dtype == torch.float32 and not x.requires_grad and is_plain(x):
        return x
    wide = x.dtype in (torch.float64, torch.int64, torch.int32) and not x.is_mps
    return x.detach().to(torch.float64 if wide else torch.float32)


def _on_sphere(x: Tensor) -> Tensor:
    """Points whose distances are in the order of cosine distance. A zero vector gets an axis of
    its own, at right angles to every other."""
    x = _real(x)
    peak = x.abs().amax(1, keepdim=True)
    x = torch.cat([x / torch.where(peak == 0, 1, peak), (peak == 0).to(x.dtype)], 1)
    return x / x.norm(dim=1, keepdim=True)


def _table(
    x: Tensor,
    clouds: Clouds,
    queries: Queries | None,
    k: int,
    limit: float,
    loop: bool,
    backend: str | None,
) -> Tensor:
    """`[queries, at most k]` neighbours. Short rows end in -1."""
    backend, self_first = settled("search", choose(backend, x), x), queries is None
    x = y = _real(x)
    asking = clouds
    if queries is not None:
        y = _real(queries[0])
        if y.size(1) != x.size(1) or y.device != x.device:
            raise InputError(
                f"Expected queries with the points' {x.size(1)} channels on {x.device}, "
                f"got {y.size(1)} on {y.device}."
            )
        dtype = torch.promote_types(x.dtype, y.dtype)
        x, y = x.to(dtype), y.to(dtype)
        clouds, asking = clouds.padded_to(queries[1]), queries[1].padded_to(clouds)

    own = int(self_first and not loop)  # found first, then dropped
    k += own
    if not torch.compiler.is_compiling():
        if x.size(0) == 0 or y.size(0) == 0:
            return clouds.ptr.new_empty(len(y), 0)
        k = min(k, clouds.largest)
    elif clouds.equal:
        # Dynamo traces the built-in. Other tracers would pin the size to one side of it.
        least: Any = min if torch.compiler.is_dynamo_compiling() else torch.sym_min
        k = least(k, clouds.largest)
    if backend == "triton" and (k > _MAX_TRITON_K or x.dtype == torch.float64):
        backend = "torch"
    # Numba checks for itself, and on another device this would wait for it.
    if x.is_cpu and backend != "numba" and not torch.compiler.is_compiling():
        require_finite(*((x,) if self_first else (x, y)))
    if backend == "torch":
        with without_autocast(x):
            table = neighbors.search(x, y, clouds, asking, k, limit, self_first)
    else:
        table = custom_ops.search(backend, x, y, clouds.ptr, asking.ptr, k, limit, self_first)
    return table[:, 1:] if own else table

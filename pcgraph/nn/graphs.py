"""Graph builders and samplers, with torch-cluster's signatures where it has them.

Every `batch` may be a `Clouds`. `num_workers` is accepted and unused: the search runs on
`torch.get_num_threads()` threads.
"""

from typing import Any

import torch
from torch import Tensor

from pcgraph.errors import InputError
from pcgraph.ops import search
from pcgraph.ops.backends import choose_for
from pcgraph.ops.clouds import Clouds, require_finite
from pcgraph.ops.graph import Graph
from pcgraph.ops.precision import summing_dtype
from pcgraph.ops.reductions import squared_lengths

Batch = Tensor | Clouds | None


def _checked(x: Tensor, batch: Batch, batch_size: int | None) -> tuple[Tensor, Clouds]:
    x = x[:, None] if x.dim() == 1 else x
    clouds = Clouds.of(x, batch, batch_size)
    # The CPU's search refuses NaN itself. A layer would show it in its output, but a graph cannot.
    if not x.is_cpu and not torch.compiler.is_compiling():
        require_finite(x)
    return x, clouds


def _edges(
    graph: Graph, flow: str, measured: tuple[Tensor, Tensor] | None, backend: str | None
) -> Tensor | tuple[Tensor, Tensor]:
    """`[2, edges]` and, if given points and queries to be `measured`, the `[edges]` lengths."""
    if measured is None:
        return graph.edge_index(flow)
    squares = squared_lengths(*measured, graph, choose_for("squared_lengths", backend, measured[0]))
    apart = squares > 0  # the root has no gradient at zero
    return graph.edge_index(flow), torch.where(apart, squares, 1).sqrt() * apart


def knn_graph(
    x: Tensor,
    k: int,
    batch: Batch = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
    *,
    return_distances: bool = False,
    backend: str | None = None,
) -> Any:
    """Edges to each point from the `k` nearest of its cloud, or from all if there are fewer.

    Args:
        x: `[points, channels]`.
        k: The number of neighbours.
        batch: `[points]`, each point's cloud, sorted.
        loop: Whether the point itself is the first of its `k`.
        flow: `"source_to_target"` puts the neighbours in row 0, `"target_to_source"` in row 1.
        cosine: Whether to use cosine distance. A zero vector is at right angles to all others.
        num_workers: Unused.
        batch_size: The number of clouds.
        return_distances: Whether to also return each edge's Euclidean length, with its gradient.
        backend: The back end. By default, the best for the device.

    Returns:
        `[2, edges]`, by point and then nearest first. Exact ties go to the lower index, except on
        the `torch_cluster` back end, and on `torch` under CUDA or tracing.
    """
    x, clouds = _checked(x, batch, batch_size)
    graph = search.nearest(x, clouds, k, None, loop, cosine, backend)
    return _edges(graph, flow, (x, x) if return_distances else None, backend)


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Batch = None,
    batch_y: Batch = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
    *,
    return_distances: bool = False,
    backend: str | None = None,
) -> Any:
    """For each point of `y`, the `k` nearest of `x` in the same cloud.

    Args:
        x: `[points, channels]`, the points to search among.
        y: `[queries, channels]`.
        k: The number of neighbours. A query gets fewer if its cloud has fewer.
        batch_x: `[points]`, each point's cloud, sorted.
        batch_y: `[queries]`, likewise.
        cosine: Whether to use cosine distance.
        num_workers: Unused.
        batch_size: The number of clouds.
        return_distances: Whether to also return each edge's Euclidean length, with its gradient.
        backend: The back end. By default, the best for the device.

    Returns:
        `[2, edges]`, with `y`'s indices in row 0 and `x`'s in row 1, nearest first.
    """
    (x, clouds), queries = _checked(x, batch_x, batch_size), _checked(y, batch_y, batch_size)
    graph = search.nearest(x, clouds, k, queries, True, cosine, backend)
    return _edges(graph, "target_to_source", (x, queries[0]) if return_distances else None, backend)


def radius_graph(
    x: Tensor,
    r: float,
    batch: Batch = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
    *,
    return_distances: bool = False,
    backend: str | None = None,
) -> Any:
    """Edges to each point from those of its cloud that are closer than `r`.

    Args:
        x: `[points, channels]`.
        r: The radius.
        batch: `[points]`, each point's cloud, sorted.
        loop: Whether the point itself is its first neighbour.
        max_num_neighbors: Past this many, those of lowest index are kept.
        flow: `"source_to_target"` puts the neighbours in row 0, `"target_to_source"` in row 1.
        num_workers: Unused.
        batch_size: The number of clouds.
        return_distances: Whether to also return each edge's Euclidean length, with its gradient.
        backend: The back end. By default, the best for the device.

    Returns:
        `[2, edges]`, by point.
    """
    x, clouds = _checked(x, batch, batch_size)
    graph = search.within(x, clouds, r, max_num_neighbors, None, loop, backend)
    return _edges(graph, flow, (x, x) if return_distances else None, backend)


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Batch = None,
    batch_y: Batch = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
    *,
    return_distances: bool = False,
    backend: str | None = None,
) -> Any:
    """For each point of `y`, those of `x` in the same cloud that are closer than `r`.

    Args:
        x: `[points, channels]`, the points to search among.
        y: `[queries, channels]`.
        r: The radius.
        batch_x: `[points]`, each point's cloud, sorted.
        batch_y: `[queries]`, likewise.
        max_num_neighbors: Past this many, those of lowest index are kept.
        num_workers: Unused.
        batch_size: The number of clouds.
        return_distances: Whether to also return each edge's Euclidean length, with its gradient.
        backend: The back end. By default, the best for the device.

    Returns:
        `[2, edges]`, with `y`'s indices in row 0 and `x`'s in row 1.
    """
    x, clouds = _checked(x, batch_x, batch_size)
    queries = _checked(y, batch_y, batch_size)
    graph = search.within(x, clouds, r, max_num_neighbors, queries, True, backend)
    return _edges(graph, "target_to_source", (x, queries[0]) if return_distances else None, backend)


def fps(
    x: Tensor,
    batch: Batch = None,
    ratio: float | Tensor | None = 0.5,
    random_start: bool = True,
    batch_size: int | None = None,
    ptr: Tensor | list[int] | None = None,
    *,
    backend: str | None = None,
) -> Tensor:
    """Farthest-point sampling: the indices of `ceil(ratio * size)` points of each cloud.

    Args:
        x: `[points, channels]`. As in PyG, any further dimensions count as channels.
        batch: `[points]`, each point's cloud, sorted.
        ratio: The share to keep, for all clouds or for each.
        random_start: Whether to start from a random point, not from each cloud's first.
        batch_size: The number of clouds.
        ptr: `[clouds + 1]`, where each cloud begins, in place of `batch`.
        backend: The back end. By default, the best for the device.

    Returns:
        `[kept]` indices, cloud by cloud, each the farthest from those before it.
    """
    if ptr is not None:
        batch = Clouds.from_sizes(torch.as_tensor(ptr).diff(), x.device)
    x, clouds = _checked(x.flatten(1) if x.dim() > 2 else x, batch, batch_size)
    # In the points' own precision, as torch-cluster does, so that the counts are the same.
    dtype = summing_dtype(x)
    shares = torch.as_tensor(0.5 if ratio is None else ratio, dtype=dtype, device="cpu")
    if not torch.compiler.is_compiling() and not ((shares > 0) & (shares <= 1)).all():
        raise InputError(f"Expected 'ratio' to be above 0 and at most 1, got {ratio}.")
    if shares.numel() != 1 and shares.shape != (clouds.count,):
        raise InputError(
            f"Expected one 'ratio', or one for each of {clouds.count} clouds, got {ratio}."
        )
    sizes = clouds.host_ptr.diff()
    counts = (sizes * shares).ceil().long().minimum(sizes)
    first = torch.randint_like(sizes, 1 << 62) % sizes.clamp(min=1) if random_start else sizes * 0
    return search.farthest_points(x, clouds, counts, first.to(x.device), backend)


def downsample(
    x: Tensor, stride: int, batch: Batch = None, *, backend: str | None = None
) -> tuple[Tensor, Clouds]:
    """Farthest-point sampling for a network. It starts from each cloud's first point.

    Args:
        x: `[points, channels]`.
        stride: One point in this many is kept, rounded up.
        batch: `[points]`, each point's cloud, sorted.
        backend: The back end. By default, the best for the device.

    Returns:
        The `[kept]` indices, and the `Clouds` that they make.
    """
    if stride < 1:
        raise InputError(f"Expected 'stride' to be at least 1, got {stride}.")
    clouds = Clouds.of(x, batch)
    if stride == 1 or x.size(0) == 0:
        return torch.arange(x.size(0), device=x.device), clouds
    kept = clouds.thinned(stride)
    return search.thin(x, clouds, kept, backend), kept

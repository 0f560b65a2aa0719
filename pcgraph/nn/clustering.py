"""Give each point a cluster's number, with PyG's signatures."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric.utils.num_nodes import maybe_num_nodes

from pcgraph.errors import InputError
from pcgraph.nn.graphs import Batch, knn
from pcgraph.ops.backends import kernels
from pcgraph.ops.clouds import require_finite
from pcgraph.ops.graph import Graph

PerAxis = float | Sequence[float] | Tensor


def nearest(
    x: Tensor,
    y: Tensor,
    batch_x: Batch = None,
    batch_y: Batch = None,
    *,
    backend: str | None = None,
) -> Tensor:
    """For each point of `x`, the nearest of `y` in the same cloud.

    Args:
        x: `[points, channels]`.
        y: `[centres, channels]`.
        batch_x: `[points]`, each point's cloud, sorted.
        batch_y: `[centres]`, likewise.
        backend: The back end. By default, the best for the device.

    Returns:
        `[points]` indices into `y`.
    """
    found = knn(y, x, 1, batch_y, batch_x, backend=backend)[1]
    if not torch.compiler.is_compiling() and len(found) < len(x):
        raise InputError("Expected 'y' to have a point in each cloud of 'x'.")
    return found


def voxel_grid(
    pos: Tensor,
    size: PerAxis,
    batch: Tensor | None = None,
    start: PerAxis | None = None,
    end: PerAxis | None = None,
) -> Tensor:
    """Each point's cell in a regular grid. No two clouds share a cell.

    Args:
        pos: `[points, axes]`.
        size: A cell's size, for all axes or for each.
        batch: `[points]`, each point's cloud.
        start: Where the grid begins. By default, at the lowest point.
        end: Where it ends. By default, at the highest.

    Returns:
        `[points]` numbers, in which the first axis counts fastest and the cloud slowest.
    """
    pos = pos.detach()[:, None] if pos.dim() == 1 else pos.detach()
    if can_look := not torch.compiler.is_compiling():
        if len(pos) == 0:
            return pos.new_empty(0, dtype=torch.int64)
        require_finite(pos)

    def per_axis(values: PerAxis) -> Tensor:
        """As in PyG, the last value also serves the axes after it."""
        given = torch.as_tensor(values, device=pos.device, dtype=exact).flatten()
        return given[torch.arange(pos.size(1), device=pos.device).clamp(max=len(given) - 1)]

    exact = torch.promote_types(pos.dtype, torch.float32)
    low = pos.amin(0).to(exact) if start is None else per_axis(start)
    high = pos.amax(0).to(exact) if end is None else per_axis(end)
    sizes = per_axis(size)
    if can_look and not (sizes > 0).all():
        raise InputError(f"Expected 'size' to be above 0, got {size}.")
    counts, clouds = ((high - low) / sizes).trunc() + 1, 1 if batch is None else batch.max() + 1
    if can_look and counts.cpu().double().prod() * int(clouds) >= 2**63:
        raise InputError(f"Cells of size {size} are too many to number in 64 bits.")
    steps = ((pos - low) / sizes).long()
    cells = torch.zeros_like(steps[:, 0]) if batch is None else batch
    for axis in reversed(range(pos.size(1))):
        cells = cells * counts[axis].long() + steps[:, axis]
    return cells


def graclus(
    edge_index: Tensor, weight: Tensor | None = None, num_nodes: int | None = None
) -> Tensor:
    """Pair nodes greedily, in a random order. This runs on the CPU, as each step needs the last.

    Args:
        edge_index: `[2, edges]`.
        weight: `[edges]`. A node takes its heaviest free neighbour or, without weights, any.
        num_nodes: By default, one more than the highest in `edge_index`.

    Returns:
        `[nodes]`, the lower number of each node's pair, or its own if it has none.
    """
    count, (nodes, neighbors) = maybe_num_nodes(edge_index, num_nodes), edge_index.cpu()
    if weight is not None and weight.shape != nodes.shape:
        raise InputError(f"Expected {len(nodes)} weights, got the shape {list(weight.shape)}.")
    weight = torch.rand(len(nodes), device="cpu") if weight is None else weight.detach().cpu()
    nodes, order = nodes.sort(stable=True)
    graph = Graph.from_edges(neighbors[order], nodes, count, count)
    visits = torch.randperm(count, device="cpu")
    found = kernels("numba").match(graph.segments.ptr, graph.source, weight[order].double(), visits)
    return found.to(edge_index.device)

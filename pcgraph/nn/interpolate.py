"""Carry features from a few points to many."""

import torch
from torch import Tensor

from pcgraph.errors import InputError
from pcgraph.nn.graphs import Batch
from pcgraph.ops import reductions as ops
from pcgraph.ops.backends import choose_for
from pcgraph.ops.clouds import Clouds
from pcgraph.ops.precision import widened
from pcgraph.ops.search import nearest
from pcgraph.ops.torch_backend.rows import segment_sum


def knn_interpolate(
    x: Tensor,
    pos_x: Tensor,
    pos_y: Tensor,
    batch_x: Batch = None,
    batch_y: Batch = None,
    k: int = 3,
    num_workers: int = 1,
    *,
    backend: str | None = None,
) -> Tensor:
    r"""The interpolation of Qi et al., "PointNet++". As in PyG, positions get no gradient.

    .. math::
        y_i = \sum_{j \in N(i)} w_{ij} x_j \Big/ \sum_{j \in N(i)} w_{ij},
        \quad w_{ij} = 1 / \| p_i - p_j \|^2

    Args:
        x: `[points, channels]`.
        pos_x: `[points, axes]`, where those features are.
        pos_y: `[queries, axes]`, where they are wanted.
        batch_x: `[points]`, each point's cloud, sorted.
        batch_y: `[queries]`, likewise.
        k: The number of neighbours.
        num_workers: Unused.
        backend: The back end. By default, the best for the device.

    Returns:
        `[queries, channels]`. A query whose cloud has no points gets zeros.
    """
    if x.dim() != 2 or x.size(0) != pos_x.size(0):
        raise InputError(
            f"Expected 'x' to have a row for each of {pos_x.size(0)} points, got {list(x.shape)}."
        )
    queries = pos_y, Clouds.of(pos_y, batch_y)
    graph = nearest(pos_x, Clouds.of(pos_x, batch_x), k, queries, backend=backend)
    backend = choose_for("weighted_gather", backend, x)
    with torch.no_grad():
        weight = 1 / ops.squared_lengths(pos_x, pos_y, graph, backend).clamp(min=1e-16)
        weight = weight / segment_sum(weight[:, None], graph.segments)[graph.segments.index, 0]
    return ops.weighted_gather(widened(x), weight, graph, False, backend)[1].to(x.dtype)

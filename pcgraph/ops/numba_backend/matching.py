"""Greedy matching of a graph's nodes (Dhillon et al., 2007)."""

import torch
from torch import Tensor

from pcgraph.ops.numba_backend.launch import Array, kernel, launch
from pcgraph.ops.numba_backend.tasks import claim


def match(ptr: Tensor, neighbors: Tensor, weight: Tensor, order: Tensor) -> Tensor:
    """In this `order`, pair each node that is still alone with its heaviest such neighbour."""
    cluster = torch.full_like(order, -1)
    launch(_match, 0, ptr, neighbors, weight, order, cluster)
    return cluster


@kernel
def _match(
    counter: Array, ptr: Array, neighbors: Array, weight: Array, order: Array, cluster: Array
) -> None:
    for _ in claim(counter, 1):
        for node in order:
            if cluster[node] >= 0:
                continue
            partner, heaviest = node, 0.0
            for edge in range(ptr[node], ptr[node + 1]):
                other = neighbors[edge]
                if other != node and cluster[other] < 0 and weight[edge] >= heaviest:
                    partner, heaviest = other, weight[edge]
            cluster[node] = cluster[partner] = min(node, partner)

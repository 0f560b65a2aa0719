"""Graphs from torch-cluster, brought to the form that the other back ends give."""

import math

import torch
import torch_cluster
from torch import Tensor

from pcgraph.errors import InputError
from pcgraph.ops.clouds import require_finite


def search(
    x: Tensor, y: Tensor, ptr_x: Tensor, ptr_y: Tensor, k: int, limit: float, self_first: bool
) -> Tensor:
    require_finite(x, y)
    if x.is_cuda and k > 100 and limit == math.inf:
        raise InputError(f"torch-cluster finds at most 100 neighbours on CUDA, got k = {k}.")
    batch_x, batch_y = (torch.repeat_interleave(ptr.diff()) for ptr in (ptr_x, ptr_y))
    count = len(ptr_x) - 1
    if limit < math.inf:
        row, found = torch_cluster.radius(x, y, limit**0.5, batch_x, batch_y, k, batch_size=count)
    elif self_first:
        found, row = torch_cluster.knn_graph(x, k, batch_x, loop=True, batch_size=count)
    else:
        row, found = torch_cluster.knn(x, y, k, batch_x, batch_y, batch_size=count)

    table = ptr_x.new_full((len(y), k), -1)
    row = row.contiguous()
    table[row, torch.arange(len(row), device=x.device) - torch.searchsorted(row, row)] = found
    if not self_first:
        return table
    # Among duplicates it may put the point itself anywhere, or leave it out.
    own = torch.arange(len(y), device=x.device)[:, None]
    others = table.gather(1, (table == own).byte().argsort(dim=1, stable=True))
    return torch.cat([own, others[:, :-1]], 1)


def farthest_points(x: Tensor, ptr: Tensor, out_ptr: Tensor, first: Tensor, count: int) -> Tensor:
    require_finite(x)
    sizes, starts = ptr.diff(), ptr[:-1]
    filled = sizes > 0
    # It can only start from a cloud's first point, so the wanted one is moved there.
    order, starts, first = torch.arange(len(x), device=x.device), starts[filled], first[filled]
    order[starts], order[starts + first] = starts + first, starts
    ratio = ((out_ptr.diff() - 0.5) / sizes)[filled].to(x.dtype)  # it rounds up
    bounds = torch.cat([starts, ptr[-1:]])
    return order[torch_cluster.fps(x[order], ratio=ratio, random_start=False, ptr=bounds)]

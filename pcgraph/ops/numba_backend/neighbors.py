"""Neighbour search: each cloud goes to the scan or to the tree."""

import numpy as np
import torch
from torch import Tensor

from pcgraph.ops.clouds import require_finite
from pcgraph.ops.numba_backend.launch import empty
from pcgraph.ops.numba_backend.scan import scan
from pcgraph.ops.numba_backend.tree import search_tree

# The size from which the tree wins, by the number of channels, on points that fill the space.
_TREE_POINTS = {1: 4096, 2: 4096, 3: 4096, 4: 8192, 5: 16384, 6: 32768}
# Fewer queries than this do not repay building it.
_TREE_QUERIES = 1024


def search(
    x: Tensor, y: Tensor, ptr_x: Tensor, ptr_y: Tensor, k: int, limit: float, self_first: bool
) -> Tensor:
    x, y = x.contiguous(), y.contiguous()
    require_finite(*((x,) if self_first else (x, y)))  # the kernels would index by NaN
    table = empty(ptr_x, len(y), k)
    spans = torch.stack([ptr_x[:-1], ptr_x[1:], ptr_y[:-1], ptr_y[1:]], 1).numpy()
    points, queries = spans[:, 1] - spans[:, 0], spans[:, 3] - spans[:, 2]
    for _, _, first, last in spans[points == 0]:
        table[first:last] = -1
    large = (points >= _TREE_POINTS.get(x.size(1), np.inf)) & (queries >= _TREE_QUERIES)
    for span in spans[large]:
        search_tree(x, y, span, limit, self_first, table)
    if (small := ~large & (points > 0)).any():
        scan(x, y, spans[small], limit, self_first, table)
    return table

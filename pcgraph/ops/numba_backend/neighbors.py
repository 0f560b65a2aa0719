"""Neighbour search: each cloud goes to the scan or to the tree."""

import math

from torch import Tensor

from pcgraph.ops.numba_backend.checks import require_points
from pcgraph.ops.numba_backend.launch import empty
from pcgraph.ops.numba_backend.scan import scan
from pcgraph.ops.numba_backend.tree_search import search_tree

# The size from which the tree wins, by the number of channels, on points that fill the space.
_TREE_POINTS = {1: 4096, 2: 4096, 3: 4096, 4: 8192, 5: 16384, 6: 32768}
# Fewer queries than this do not repay building it.
_TREE_QUERIES = 1024


def search(
    x: Tensor, y: Tensor, ptr_x: Tensor, ptr_y: Tensor, k: int, limit: float, self_first: bool
) -> Tensor:
    x, y = x.contiguous(), y.contiguous()
    require_points(x, ptr_x)
    if y is not x or ptr_y is not ptr_x:
        require_points(y, ptr_y)
    table = empty(ptr_x, y.size(0), k)
    starts_x, starts_y, small = ptr_x.tolist(), ptr_y.tolist(), []
    tree_points = _TREE_POINTS.get(x.size(1), math.inf)
    for span in zip(starts_x, starts_x[1:], starts_y, starts_y[1:], strict=False):
        start, end, first, last = span
        if start == end:
            table[first:last] = -1
        elif end - start >= tree_points and last - first >= _TREE_QUERIES:
            search_tree(x, y, span, limit, self_first, table)
        elif last > first:
            small.append(span)
    if small:
        scan(x, y, small, limit, self_first, table)
    return table

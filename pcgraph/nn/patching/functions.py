"""Supply what PyG's functions call. They themselves stay, so earlier imports of them work too."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import torch_geometric.typing as flags
from torch import Tensor
from torch_geometric.index import ptr2index

from pcgraph.nn import graphs
from pcgraph.nn.patching import torch_cluster
from pcgraph.ops.clouds import Clouds

# The names that PyG 2.7's modules take from torch-cluster as they are imported.
_IMPORTED_FROM_TORCH_CLUSTER = {
    "conv.edge_conv": "knn",
    "conv.gravnet_conv": "knn",
    "conv.x_conv": "knn_graph",
    "pool.graclus": "graclus_cluster",
    "pool.voxel_grid": "grid_cluster",
}


def supply_functions() -> None:
    """Whatever an installed pyg-lib or torch-cluster supplies is left to it."""
    if "torch_cluster" not in sys.modules and find_spec("torch_cluster") is None:
        sys.modules["torch_cluster"] = torch_cluster
    if hasattr(flags, "WITH_KNN"):
        _supply_operators()
    elif not flags.WITH_TORCH_CLUSTER:
        flags.WITH_TORCH_CLUSTER = flags.WITH_TORCH_CLUSTER_BATCH_SIZE = True
        flags.torch_cluster = torch_cluster
        vars(import_module("torch_geometric.nn.pool"))["torch_cluster"] = torch_cluster
        for module, name in _IMPORTED_FROM_TORCH_CLUSTER.items():
            vars(import_module(f"torch_geometric.nn.{module}"))[name] = vars(torch_cluster)[name]


def _supply_operators() -> None:
    """From 2.8 on, PyG calls pyg-lib's operators, each behind a flag."""
    operators: dict[str, tuple[str, Callable[..., Tensor], Callable[..., Tensor]]] = {
        "knn": ("WITH_KNN", _knn, _some_edges),
        "radius": ("WITH_RADIUS", _radius, _some_edges),
        "fps": ("WITH_FPS", _fps, _some_indices),
        "nearest": ("WITH_NEAREST", _nearest, _an_index_a_point),
        "grid_cluster": ("WITH_GRID_CLUSTER", torch_cluster.grid_cluster, _an_index_a_point),
        "graclus_cluster": ("WITH_GRACLUS", _graclus, lambda ptr, *_: torch.empty_like(ptr[1:])),
    }
    for name, (flag, function, shape) in operators.items():
        if not hasattr(torch.ops.pyg, name):
            torch.library.custom_op(f"pyg::{name}", function, mutates_args=()).register_fake(shape)
        setattr(flags, flag, True)
    if not flags.WITH_PYG_LIB:
        del flags.WITH_PYG_LIB
        flags.__getattr__ = _with_pyg_lib


def _with_pyg_lib(name: str) -> bool:
    """True in the running script's folder, since scripts quit without it, as PyG's examples do.

    It stays false for libraries, which would call the samplers that only pyg-lib has.
    """
    if name != "WITH_PYG_LIB":
        raise AttributeError(f"module {flags.__name__!r} has no attribute {name!r}")
    asker = Path(sys._getframe(1).f_code.co_filename)
    return asker.resolve().parent == Path(sys.path[0]).resolve()


def _clouds(ptr: Tensor | None) -> Clouds | None:
    return None if ptr is None else Clouds.from_sizes(ptr.diff(), ptr.device)


def _knn(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None,
    ptr_y: Tensor | None,
    k: int,
    cosine: bool,
    num_workers: int,
) -> Tensor:
    if x is y and ptr_x is ptr_y:  # a point then comes first even among its duplicates
        return graphs.knn_graph(x, k, _clouds(ptr_x), True, "target_to_source", cosine)
    return graphs.knn(x, y, k, _clouds(ptr_x), _clouds(ptr_y), cosine)


def _radius(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None,
    ptr_y: Tensor | None,
    r: float,
    max_num_neighbors: int,
    num_workers: int,
    ignore_same_index: bool,
) -> Tensor:
    if ignore_same_index:  # PyG asks for this only where `y` is `x`
        return graphs.radius_graph(
            x, r, _clouds(ptr_x), False, max_num_neighbors, "target_to_source"
        )
    return graphs.radius(x, y, r, _clouds(ptr_x), _clouds(ptr_y), max_num_neighbors)


def _fps(src: Tensor, ptr: Tensor, ratio: float, random_start: bool) -> Tensor:
    return graphs.fps(src, _clouds(ptr), ratio, random_start)


def _nearest(x: Tensor, y: Tensor, ptr_x: Tensor | None, ptr_y: Tensor | None) -> Tensor:
    return torch_cluster.nearest(x, y, _clouds(ptr_x), _clouds(ptr_y)).clone()


def _graclus(rowptr: Tensor, col: Tensor, weight: Tensor | None) -> Tensor:
    return torch_cluster.graclus_cluster(ptr2index(rowptr), col, weight, len(rowptr) - 1)


# The shapes of the results, for torch.compile.


def _some_edges(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(2, torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def _some_indices(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def _an_index_a_point(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.size(0), dtype=torch.int64)

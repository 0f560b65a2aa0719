"""Cases for neighbour search and sampling."""

import math
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import torch_geometric
from scipy.spatial import KDTree
from torch import Tensor

from pcgraph import io, nn
from pcgraph_bench import peers
from pcgraph_bench.case import Case, Setup, Suite

_DENSE_POINTS = 10_000  # past this, a matrix of all pairs is no way to search


def compiled_libraries() -> dict[str, Any]:
    """The graph functions of each installed library. `torch.compile` calls them as they are."""
    found = {}
    if find_spec("torch_cluster"):
        found["torch-cluster"] = import_module("torch_cluster")
    if getattr(torch_geometric.typing, "WITH_KNN", False):
        found["pyg-lib"] = torch_geometric.nn
    functions = "knn_graph", "radius_graph", "radius", "fps"
    return {
        name: SimpleNamespace(**{f: torch.compiler.disable(getattr(module, f)) for f in functions})
        for name, module in found.items()
    }


def library_searches() -> dict[str, peers.Search]:
    return {name: partial(m.knn_graph, loop=True) for name, m in compiled_libraries().items()}


def _tree_searches() -> dict[str, Callable[[np.ndarray, int], np.ndarray]]:
    """Each gives one cloud's table of neighbours, on all cores."""
    found = {
        "SciPy": lambda points, k: KDTree(points, balanced_tree=False).query(
            points, k, workers=torch.get_num_threads()
        )[1]
    }
    if find_spec("pykdtree"):
        tree = import_module("pykdtree.kdtree").KDTree
        found["pykdtree"] = lambda points, k: tree(points).query(points, k, sqr_dists=True)[1]
    return found


def _tree_knn_graph(search: Callable[..., Any], x: Tensor, k: int, bounds: list[int]) -> Tensor:
    tables = [search(x.numpy()[a:b], k) + np.int64(a) for a, b in pairwise(bounds)]
    return peers.table_edges(torch.from_numpy(np.concatenate(tables)).view(-1, k))


def _edge_lengths(x: Tensor, edge_index: Tensor) -> list[Tensor]:
    """Each point's summed distance to its neighbours, which ties cannot change."""
    sums = x.new_zeros(len(x))
    for source, target in edge_index.split(1 << 16, dim=1):
        sums.index_add_(0, target, (x[source] - x[target]).norm(dim=1))
    return [sums]


def knn_case(setup: Setup, x: Tensor, batch: Tensor, k: int) -> Case:
    sizes = torch.bincount(batch).tolist()
    calls: dict[str, Callable[[], Any]] = {
        name: partial(nn.knn_graph, x, k, batch, loop=True, backend=backend)
        for name, backend in setup.backends.items()
    }

    def dense() -> Tensor:
        clouds = x.view(len(sizes), -1, x.size(1))
        return peers.table_edges(peers.flat_table(peers.dense_knn(clouds, k)))

    if max(sizes) <= _DENSE_POINTS:
        padded = partial(peers.padded_knn_graph, x, k, batch)
        calls |= setup.peer("dense", dense) if len(set(sizes)) == 1 else {"dense": padded}
    for name, search in library_searches().items():
        if x.is_cpu or k <= 100:
            calls[name] = partial(search, x, k, batch)
    # In many dimensions a tree visits every point, and takes seconds to say so.
    if x.is_cpu and x.size(1) <= 16 and min(sizes) >= k:
        for name, tree in _tree_searches().items():
            calls[name] = partial(_tree_knn_graph, tree, x, k, [0, *np.cumsum(sizes)])
    edges = sum(size * min(size, k) for size in sizes)
    counts = {"points": len(x), "edges": edges, "clouds": len(sizes)}
    return Case(calls, counts, partial(_edge_lengths, x))


def _radius_case(setup: Setup, x: Tensor, batch: Tensor, r: float) -> Case:
    # No point reaches the cap, so that all return the same graph.
    options: dict[str, Any] = {"loop": True, "max_num_neighbors": 96}
    calls: dict[str, Callable[[], Any]] = {
        name: partial(nn.radius_graph, x, r, batch, backend=backend, **options)
        for name, backend in setup.backends.items()
    }
    for name, library in compiled_libraries().items():
        calls[name] = partial(library.radius_graph, x, r, batch, **options)
    return Case(calls, {"points": len(x)}, partial(_edge_lengths, x))


def _fps_case(setup: Setup, x: Tensor, batch: Tensor, ratio: float) -> Case:
    calls: dict[str, Callable[[], Any]] = {
        name: partial(nn.fps, x, batch, ratio, False, backend=backend)
        for name, backend in setup.backends.items()
    }
    for name, library in compiled_libraries().items():
        calls[name] = partial(library.fps, x, batch, ratio, False)
    if x.is_cpu and find_spec("fpsample") and batch[-1] == 0:
        for height in (7, 9):  # of its tree, as its authors advise for large clouds
            calls[f"fpsample, height {height}"] = partial(_in_buckets, x, ratio, height)
    return Case(calls, {"points": len(x)}, partial(_coverage, x, batch), tolerance=1e-2)


def _in_buckets(x: Tensor, ratio: float, height: int) -> Tensor:
    sample = import_module("fpsample").bucket_fps_kdline_sampling
    return torch.from_numpy(sample(x.numpy(), math.ceil(len(x) * ratio), height, 0).astype(int))


def _coverage(x: Tensor, batch: Tensor, chosen: Tensor) -> list[Tensor]:
    """The mean and the largest gap to the sample, which another start or a tie hardly changes."""
    chosen = chosen.sort()[0]
    gaps = nn.knn(x[chosen], x, 1, batch[chosen], batch, return_distances=True)[1]
    return [gaps.mean(), gaps.max()]


def knn_suite(setup: Setup) -> Suite:
    def case(channels: int) -> Case:
        return knn_case(setup, *setup.equal_clouds(channels), setup.k)

    return {f"knn_graph, {channels} channels": partial(case, channels) for channels in (3, 64, 128)}


def graphs_suite(setup: Setup) -> Suite:
    def in_a_cube(sizes: list[int]) -> tuple[Tensor, Tensor]:
        x, batch = setup.clouds_of(sizes, 3)
        return x.uniform_(), batch

    def reach(points: int) -> float:
        """The radius that holds about 25 of this many points in a unit cube."""
        return (6 / points) ** (1 / 3)

    def scan() -> tuple[Tensor, Tensor]:
        x = io.read(str(setup.data)).pos.float()
        return x.to(setup.device), setup.clouds_of([len(x)], 3)[1]

    batched = [setup.points] * setup.clouds
    suite: Suite = {
        "knn_graph, one cloud of 200,000": lambda: knn_case(setup, *in_a_cube([200_000]), setup.k),
        "radius_graph": lambda: _radius_case(setup, *in_a_cube(batched), reach(setup.points)),
        "radius_graph, one cloud of 200,000": lambda: _radius_case(
            setup, *in_a_cube([200_000]), reach(200_000)
        ),
        "fps, half": lambda: _fps_case(setup, *in_a_cube(batched), 0.5),
        "fps, 1,000 of 100,000": lambda: _fps_case(setup, *in_a_cube([100_000]), 0.01),
    }
    if setup.data is None:
        return suite
    return {
        f"knn_graph, {setup.data.name}": lambda: knn_case(setup, *scan(), setup.k),
        f"fps, an eighth of {setup.data.name}": lambda: _fps_case(setup, *scan(), 1 / 8),
    } | suite

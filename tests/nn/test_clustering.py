import pytest
import torch
from torch_geometric.utils import to_undirected

from pcgraph.errors import InputError
from pcgraph.nn import fps, graclus, nearest, voxel_grid


def test_nearest(search_backend):
    x, y = torch.rand(50, 3), torch.rand(9, 3)
    batch_x, batch_y = torch.arange(50) // 30, torch.arange(9) // 5
    distances = torch.cdist(x, y) + 9 * (batch_x[:, None] != batch_y)
    assert torch.equal(nearest(x, y, batch_x, batch_y, backend=search_backend), distances.argmin(1))
    with pytest.raises(InputError, match="in each cloud"):
        nearest(x, y, batch_x, 0 * batch_y, backend=search_backend)


def test_voxel_grid():
    pos = torch.tensor([[0.0, 0], [2.5, 0.5], [0.9, 3], [2.5, 3.9]])
    assert voxel_grid(pos, [1, 2]).tolist() == [0, 2, 3, 5]
    assert voxel_grid(pos, [1, 2], torch.tensor([0, 1, 1, 2])).tolist() == [0, 8, 9, 17]
    assert voxel_grid(pos, 2, start=-2, end=[7, 5]).tolist() == [6, 7, 11, 12]
    for size, cause in {0: "above 0", 1e-12: "too many"}.items():
        with pytest.raises(InputError, match=cause):
            voxel_grid(pos, size)


def test_graclus_is_a_maximal_matching_that_prefers_weight():
    edges = to_undirected(torch.randint(200, (2, 400)))
    cluster = graclus(edges, num_nodes=205)
    sizes, linked = cluster.bincount(minlength=205), set(map(tuple, edges.T.tolist()))
    assert sizes.max() == 2 and all(
        c == n or (c, n) in linked for n, c in enumerate(cluster.tolist())
    )
    assert not ((sizes[cluster[edges]] == 1).all(0) & (edges[0] != edges[1])).any()
    ring = to_undirected(torch.tensor([[0, 1, 2, 3], [1, 2, 3, 0]]), torch.tensor([1.0, 5, 1, 5]))
    assert all(graclus(*ring).tolist() == [0, 1, 1, 0] for _ in range(10))


def test_fps_takes_further_dimensions_as_channels():
    x = torch.rand(20, 4, 3)
    assert torch.equal(fps(x, random_start=False), fps(x.flatten(1), random_start=False))

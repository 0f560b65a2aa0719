import random
import subprocess
import sys
import threading

import pytest
import torch
from scipy.spatial import KDTree
from torch.testing import assert_close

from pcgraph.errors import InputError, NonFiniteError
from pcgraph.nn import Clouds, fps, knn, knn_graph, radius, radius_graph
from plain import brute_knn_graph, distances, edge_set, ragged


def assert_exact(x, edge_index, k, batch=None, loop=False):
    """The same number of distinct neighbours as brute force, at the same distances."""
    expected, table = brute_knn_graph(x, k, batch, loop), distances(x, x, batch, batch)
    assert torch.equal(edge_index[1], expected[1])
    assert len(set(edge_set(edge_index))) == edge_index.size(1)
    assert loop or (edge_index[0] != edge_index[1]).all()
    found, wanted = (torch.zeros_like(table) for _ in range(2))
    for lengths, (source, target) in ((found, edge_index), (wanted, expected)):
        lengths[target, source] = table[target, source]
    assert_close(found.sort()[0], wanted.sort()[0], rtol=1e-4, atol=0)


@pytest.mark.parametrize("seed", range(12))
def test_knn_graph_on_random_ragged_batches(search_backend, seed):
    pick = random.Random(seed)
    torch.manual_seed(seed)
    sizes = [pick.choice([0, 1, 2, 7, 63, 64, 65, 150]) for _ in range(pick.randint(1, 5))] + [9]
    channels, k = pick.choice([1, 2, 3, 5, 12, 13, 64, 67]), pick.choice([1, 4, 20, 33, 70])
    x, batch = ragged(sizes, channels, torch.float64 if seed % 4 == 3 else torch.float32)
    if seed % 3 == 0:
        x = x.round()  # ties and duplicates
    loop = seed % 2 == 0
    assert_exact(x, knn_graph(x, k, batch, loop, backend=search_backend), k, batch, loop)


@pytest.mark.parametrize("channels", [3, 20])
def test_knn_between_two_sets(search_backend, channels):
    x, batch_x = ragged([30, 0, 4, 80], channels, torch.float32)
    y, batch_y = ragged([5, 3, 6, 0, 2], channels, torch.float32)
    lengths, order = (part[:, :7] for part in distances(x, y, batch_x, batch_y).sort())
    rows = torch.arange(len(y))[:, None].expand_as(order)
    expected = torch.stack([rows[lengths.isfinite()], order[lengths.isfinite()]])
    assert torch.equal(knn(x, y, 7, batch_x, batch_y, backend=search_backend), expected)


def test_last_cloud_empty_on_the_querying_side(search_backend):
    x, batch_x = ragged([5, 5], 3, torch.float32)
    found = knn(x, x[:2], 2, batch_x, torch.zeros(2, dtype=torch.long), backend=search_backend)
    assert found.size(1) == 4 and found[1].max() < 5


def test_identical_points_never_get_themselves(search_backend):
    source, target = knn_graph(torch.ones(4, 3), 2, backend=search_backend)
    assert target.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert (source != target).all()


@pytest.mark.parametrize("channels", [3, 16])
def test_a_point_is_its_own_first_neighbor(search_backend, channels):
    source, _ = knn_graph(torch.ones(200, channels), 3, loop=True, backend=search_backend)
    assert source[::3].tolist() == list(range(200))


def test_small_clouds_give_what_they_have(search_backend):
    x, batch = ragged([50, 31, 1], 3, torch.float32)
    _, target = knn_graph(x, 32, batch, backend=search_backend)
    assert torch.bincount(target, minlength=82).tolist() == [32] * 50 + [30] * 31 + [0]


def test_large_k(search_backend):
    x = torch.randn(200, 3)
    assert_exact(x, knn_graph(x, 150, backend=search_backend), 150)


@pytest.mark.parametrize("channels", [3, 32])
def test_far_from_the_origin(search_backend, channels):
    x = torch.rand(300, channels) + 1000
    assert_exact(x, knn_graph(x, 10, backend=search_backend), 10)


@pytest.mark.parametrize("channels", [3, 32])
def test_tight_clusters_far_apart(search_backend, channels):
    x = torch.rand(200, channels) + 1e6 * torch.randint(2, (200, 1))
    for k in (5, 120):
        assert_exact(x, knn_graph(x, k, backend=search_backend), k)


def test_half_precision_points_far_apart(search_backend):
    x = (torch.arange(12.0)[:, None] * 300).expand(-1, 3).half()
    assert_exact(x, knn_graph(x, 11, backend=search_backend), 11)


@pytest.mark.parametrize(("side", "channels"), [(3, 2), (13, 2), (13, 16), (70, 2)])
def test_ties_go_to_the_lower_index(backend, side, channels):
    if backend == "triton" and side > 13 and not torch.cuda.is_available():
        pytest.skip("the interpreter is too slow for 4,900 points")
    if backend == "torch" and torch.get_default_device().type == "cuda":
        pytest.skip("finding the ties for last place would wait for the GPU")
    grid = torch.cartesian_prod(torch.arange(side), torch.arange(side)).float()
    x = torch.nn.functional.pad(grid, (0, channels - 2))[torch.randperm(side * side)]
    assert torch.equal(knn_graph(x, 2, backend=backend), brute_knn_graph(x, 2))


@pytest.mark.parametrize(("points", "channels"), [(700, 3), (700, 16), (4500, 3)])
def test_crowds_of_duplicates(points, channels):
    x = torch.randn(3, channels)[torch.randint(3, (points,))]
    assert torch.equal(knn_graph(x, 9, loop=True), brute_knn_graph(x, 9, loop=True))


@pytest.mark.parametrize(("channels", "k"), [(1, 4), (3, 16), (3, 100), (4, 8)])
def test_large_clouds_agree_with_scipy(channels, k):
    x, batch = ragged([40, 9001], channels)
    y = torch.randn(1500, channels, dtype=torch.float64) * 2
    tree = KDTree(x[40:].numpy())
    source, _ = knn_graph(x, k, batch, loop=True)
    assert torch.equal(source[-9001 * k :] - 40, torch.tensor(tree.query(x[40:], k)[1]).flatten())
    _, found = knn(x, y, k, batch, torch.ones(1500, dtype=torch.long))
    assert torch.equal(found - 40, torch.tensor(tree.query(y, k)[1]).flatten())


def test_no_points_and_skipped_ids(search_backend):
    nothing, x = torch.empty(0, 3), torch.randn(4, 3)
    assert knn_graph(nothing, 3, backend=search_backend).shape == (2, 0)
    assert knn_graph(nothing, 3, torch.empty(0).long(), backend=search_backend).shape == (2, 0)
    assert knn(nothing, x, 3, backend=search_backend).shape == (2, 0)
    assert knn(x, nothing, 3, backend=search_backend).shape == (2, 0)
    assert radius_graph(nothing, 1.0, backend=search_backend).shape == (2, 0)
    assert fps(nothing, backend=search_backend).shape == (0,)
    found = knn_graph(x, 3, torch.tensor([0, 0, 3, 3]), backend=search_backend)
    assert edge_set(found) == [(0, 1), (1, 0), (2, 3), (3, 2)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch": torch.tensor([0, 1, 0, 1])}, "sorted"),
        ({"batch": torch.tensor([-1, 0, 0, 1])}, "negative"),
        ({"batch": torch.tensor([0, 0, 1])}, "each of the 4 points"),
        ({"batch": Clouds.uniform(2, 3)}, "each of the 4 points"),
        ({"batch": torch.tensor([0, 0, 1, 2]), "batch_size": 2}, "batch_size"),
        ({"k": 0}, "at least 1"),
        ({"x": torch.zeros(2, 4, 3)}, "flatten"),
        ({"backend": "fortran"}, "numba, "),
        ({"flow": "sideways"}, "source_to_target"),
    ],
)
def test_mistakes_say_what_to_pass(arguments, message):
    with pytest.raises(ValueError, match=message):
        knn_graph(**{"x": torch.randn(4, 3), "k": 2} | arguments)


def test_views_and_int32_batches(search_backend):
    x, batch = ragged([20, 30], 6, torch.float32)
    expected = knn_graph(x[:, :3].contiguous(), 4, batch, backend=search_backend)
    assert torch.equal(knn_graph(x[:, :3], 4, batch.int(), backend=search_backend), expected)
    flipped = knn_graph(x[:, :3], 4, batch, flow="target_to_source", backend=search_backend)
    assert torch.equal(flipped, expected.flip(0))


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf, 1e30])
def test_points_that_are_not_numbers_are_refused(search_backend, value):
    x = torch.randn(30, 3)
    x[7, 1] = value
    for search in (lambda **b: knn_graph(x, 3, **b), lambda **b: knn(x[:5], x, 3, **b)):
        with pytest.raises(NonFiniteError):
            search(backend=search_backend)
    with pytest.raises(NonFiniteError):
        fps(x, backend=search_backend)


def test_cosine_with_a_zero_vector(search_backend):
    x = torch.randn(40, 5, dtype=torch.float64) * torch.logspace(-3, 3, 40)[:, None]
    x[0] = 0
    similarity = torch.cosine_similarity(x[:, None], x[None], dim=2).fill_diagonal_(-2)
    source, target = knn_graph(x, 25, cosine=True, backend=search_backend)
    assert_close(similarity[target, source].view(40, 25), similarity.topk(25)[0])


def test_autocast_does_not_reach_the_search(search_backend):
    x = torch.randn(100, 16)
    with torch.autocast(x.device.type, torch.bfloat16):
        assert_exact(x, knn_graph(x, 5, backend=search_backend), 5)


def test_float64_keeps_its_precision(search_backend):
    x = 1 + 1e-10 * torch.randn(60, 16, dtype=torch.float64)
    assert_exact(x, knn_graph(x, 5, backend=search_backend), 5)


@pytest.mark.slow
def test_fifty_thousand_wide_points():
    x = torch.randn(50_000, 64)
    found = knn_graph(x, 5, loop=True)[0].view(-1, 5)
    assert torch.equal(found[-20:], distances(x, x[-20:]).topk(5, largest=False)[1])


class Graphs(torch.utils.data.Dataset):
    def __init__(self, x):
        self.x = x

    def __len__(self):
        return 2

    def __getitem__(self, _):
        return knn_graph(self.x, 8)


@pytest.mark.slow
def test_in_loader_workers_after_the_parent():
    x = torch.randn(2000, 3)
    expected = knn_graph(x, 8)
    loader = torch.utils.data.DataLoader(Graphs(x), batch_size=None, num_workers=2, timeout=60)
    assert [torch.equal(found, expected) for found in loader] == [True, True]


def test_from_two_threads():
    x, results = torch.randn(2000, 3), []
    threads = [
        threading.Thread(target=lambda: results.extend(knn_graph(x, 8) for _ in range(10)))
        for _ in range(2)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    expected = brute_knn_graph(x, 8)
    assert [torch.equal(found, expected) for found in results] == [True] * 20


@pytest.mark.parametrize(("channels", "r"), [(3, 1.0), (16, 5.0), (2, 9.0)])
@pytest.mark.parametrize("loop", [False, True])
def test_radius_graph_finds_all_within_reach(search_backend, channels, r, loop):
    x, batch = ragged([150, 1, 0, 40], channels, torch.float32)
    close = (distances(x, x, batch, batch) < r).fill_diagonal_(loop)
    found = radius_graph(x, r, batch, loop, max_num_neighbors=10**6, backend=search_backend)
    assert edge_set(found) == edge_set(close.nonzero().T.flip(0))


@pytest.mark.parametrize(
    ("points", "queries", "dtype"), [(300, 40, torch.float32), (4500, 1100, torch.float64)]
)
def test_radius_keeps_the_lowest_indices(backend, points, queries, dtype):
    x, y = torch.rand(points, 3, dtype=dtype), torch.rand(queries, 3, dtype=dtype)
    close = distances(x, y) < 0.3
    expected = (close & (close.cumsum(1) <= 16)).nonzero().T
    assert torch.equal(radius(x, y, 0.3, max_num_neighbors=16, backend=backend), expected)


def test_radius_leaves_out_its_boundary(search_backend):
    assert radius_graph(torch.tensor([0.0, 1.0]), 1.0, backend=search_backend).size(1) == 0


@pytest.mark.parametrize("channels", [3, 9])
@pytest.mark.parametrize("random_start", [False, True])
def test_fps_takes_the_farthest_each_time(search_backend, channels, random_start):
    x, batch = ragged([100, 0, 1, 67], channels)
    chosen = fps(x, batch, 0.3, random_start, backend=search_backend)
    assert torch.bincount(batch[chosen]).tolist() == [30, 0, 1, 21]
    for cloud in (0, 3):
        members, own = (batch == cloud).nonzero()[:, 0], chosen[batch[chosen] == cloud]
        assert random_start or own[0] == members[0]
        gaps = distances(x[own], x[members]).cummin(1)[0]
        assert torch.equal(members[gaps.argmax(0)][:-1], own[1:])


def test_fps_does_not_repeat_among_duplicates(backend):
    assert sorted(fps(torch.ones(9, 3), ratio=1.0, backend=backend).tolist()) == list(range(9))


def test_fps_by_ptr_with_a_ratio_a_cloud():
    x = torch.randn(30, 3)
    chosen = fps(x, ptr=[0, 10, 30], ratio=torch.tensor([0.5, 0.1]))
    assert (chosen < 10).tolist() == [True] * 5 + [False] * 2
    with pytest.raises(InputError, match="ratio"):
        fps(x, ratio=1.5)


def test_where_torch_has_no_openmp_pool(monkeypatch):
    monkeypatch.setattr("pcgraph.ops.numba_backend.launch._openmp_parallel", lambda: None)
    x = torch.randn(2000, 3)
    assert torch.equal(knn_graph(x, 8), brute_knn_graph(x, 8))


def test_a_large_cloud_with_a_crowd_at_the_origin():
    x = torch.randn(5000, 3)
    x[torch.rand(5000) < 0.3] = 0
    assert torch.equal(knn_graph(x, 6), brute_knn_graph(x, 6))


@pytest.mark.parametrize("kind", ["scattered", "grid", "crowded"])
def test_fps_of_a_large_cloud_equals_the_plain_loop(kind):
    x = torch.randn(9000, 3, dtype=torch.float64)
    x = {"scattered": x, "grid": (8 * x).round(), "crowded": x * (x[:, :1] > 1.2)}[kind]
    gaps, expected = x.new_full((9000,), torch.inf), [0]
    for _ in range(1799):
        gaps = gaps.minimum((x - x[expected[-1]]).square().sum(1))
        gaps[expected[-1]] = -1
        expected.append(int(gaps.argmax()))
    assert fps(x, ratio=0.2, random_start=False).tolist() == expected


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its workers")
@pytest.mark.slow
def test_a_forked_workers_first_search_after_the_parent_used_threads():
    script = """
import multiprocessing, torch
def work(points):
    from pcgraph.nn import knn_graph
    return knn_graph(torch.randn(points, 3), 8).size(1)
torch.set_num_threads(2)
torch.randn(1000, 1000).exp().sum()
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(work, [20000]).get(200) == 160000
"""
    subprocess.run([sys.executable, "-c", script], check=True)

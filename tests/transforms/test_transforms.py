import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close
from torch_geometric.data import Data

from pcgraph.errors import InputError
from pcgraph.nn import Clouds
from pcgraph.transforms import KNNGraph, Preparation
from pcgraph.transforms.augmentation import augment
from pcgraph.transforms.batch import CloudBatch
from pcgraph.transforms.corruption import CORRUPTIONS
from plain import brute_knn_graph, edge_set
from samples import scan


def two_triangles(scale=1.0, offset=0.0):
    """At heights 0 and 1, of areas 9 to 1, with a face of no area between them."""
    pos = torch.tensor([[0, 0, 0], [3, 0, 0], [0, 3, 0], [0, 0, 1], [1, 0, 1], [0, 1, 1]]).double()
    return Data(pos=pos * scale + offset, face=torch.tensor([[0, 1, 2], [0, 0, 1], [3, 4, 5]]).T)


def batch(sizes=(50, 20), channels=3, normals=False):
    return CloudBatch(torch.randn(sum(sizes), channels), Clouds.from_sizes(sizes), normals)


def test_meshes_are_sampled_by_area_and_turned_y_up():
    cloud = Preparation(1000, "center", ("normals",))(two_triangles(), "z")
    assert len(np.unique(cloud, axis=0)) == 1000
    assert np.mean(cloud[:, 1] > 0.5) == pytest.approx(0.1, abs=0.02)
    assert np.ptp(cloud[:, 1]) == pytest.approx(1)
    assert_allclose(cloud[:, 3:], [[0, 1, 0]] * 1000, atol=1e-6)


@pytest.mark.parametrize(("scale", "offset"), [(1e11, 0), (1e-4, 0), (1, 5648349.89)])
def test_scale_and_place_do_not_matter(scale, offset):
    prepare = Preparation(64)
    assert_allclose(
        prepare(two_triangles(scale, offset), "z"), prepare(two_triangles(), "z"), atol=1e-6
    )
    pos = torch.from_numpy(scan("ball"))
    assert_allclose(
        prepare(Data(pos=pos.flip(0) * scale + offset), "z"), prepare(Data(pos=pos), "z"), atol=1e-6
    )


def test_a_small_scan_keeps_its_size_and_its_handedness():
    pos = torch.tensor([[0.0, 0, 0], [1, 0, 0], [0, 2, 0], [0, 0, 3]])
    volumes = []
    for up, height in zip("xyz", (1, 2, 3), strict=True):
        cloud = Preparation(100, "center")(Data(pos=pos), up)
        assert (
            cloud.shape == (4, 3)
            and np.ptp(cloud[:, 1]) == height
            and cloud[:, 1].max() > height / 2
        )
        volumes.append(np.linalg.det(cloud[1:] - cloud[0]))
    assert_allclose(volumes, volumes[0])


def test_a_missing_feature_is_an_error():
    with pytest.raises(InputError, match="no color"):
        Preparation(8, features=("color",))(two_triangles(), "z")


def test_take_and_normalize_work_cloud_by_cloud():
    points = batch((5, 9, 7))
    taken = points.take(torch.tensor([2, 0]), most=6)
    assert_close(taken.values, torch.cat([points.values[14:20], points.values[:5]]))
    for cloud in taken.normalized().values.split([6, 5]):
        assert_close(cloud.mean(0), torch.zeros(3))
        assert cloud.norm(dim=1).max() == pytest.approx(1)


def test_each_augmentation_does_what_it_says():
    points = batch()
    changed = {
        n: augment(points, [n], 0.02, 1.25, 0.1).pos
        for n in ("scale", "translate", "jitter", "rotate", "shuffle")
    }
    factors, shifts = changed["scale"] / points.pos, changed["translate"] - points.pos
    for drawn, low, high in ((factors, 0.8, 1.25), (shifts, -0.1, 0.1)):
        assert_close(drawn[:50], drawn[:1].expand(50, 3))
        assert low <= drawn.min() < drawn.max() <= high and (drawn[0] != drawn[50]).all()
    assert 0.015 < (changed["jitter"] - points.pos).abs().max() < 0.0201
    assert torch.equal(changed["rotate"][:, 1], points.pos[:, 1])
    assert_close(changed["rotate"].norm(dim=1), points.pos.norm(dim=1))
    assert not torch.equal(changed["shuffle"], points.pos) and not torch.equal(
        changed["rotate"], points.pos
    )
    assert_close(changed["shuffle"][:50].sort(0)[0], points.pos[:50].sort(0)[0])


def test_normals_stay_normal():
    pos = torch.randn(30, 3)
    normals = torch.nn.functional.normalize(pos.cross(torch.randn(30, 3), dim=1))
    points = CloudBatch(torch.cat([pos, normals], 1), Clouds.from_sizes([10, 20]), normals=True)
    pos, normals = augment(points, ["rotate", "scale"], 0.02, 1.5, 0.2).values.split(3, dim=1)
    assert_close((pos * normals).sum(1), torch.zeros(30))
    assert_close(normals.norm(dim=1), torch.ones(30))


@pytest.mark.parametrize(
    ("name", "sizes"),
    {
        "scale": (1024, 1024),
        "jitter": (1024, 1024),
        "rotate": (1024, 1024),
        "drop_global": (768, 256),
        "drop_local": (924, 524),
        "add_global": (1034, 1074),
        "add_local": (1124, 1524),
    }.items(),
)
def test_corruptions_at_their_first_and_last_levels(name, sizes):
    points = batch((1024, 2), channels=4).normalized()
    for level, size in zip((1, 5), sizes, strict=True):
        corrupted = CORRUPTIONS[name](points, level)
        assert corrupted.clouds.segments.sizes[0] == size and corrupted.clouds.smallest > 0
        assert corrupted.values.isfinite().all() and not torch.equal(
            corrupted.values, points.values
        )
    if name == "jitter":
        assert (corrupted.pos - points.pos).std() == pytest.approx(0.05, rel=0.1)


def test_knn_graph_transform():
    pos = torch.randn(20, 4)
    expected = brute_knn_graph(pos[:, :2], 3)
    assert torch.equal(KNNGraph(3, columns=[0, 1])(Data(pos=pos)).edge_index, expected)
    both = KNNGraph(3, force_undirected=True, columns=slice(2))(Data(pos=pos)).edge_index
    assert set(edge_set(both)) == {*edge_set(expected), *edge_set(expected.flip(0))}

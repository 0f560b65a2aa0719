from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close
from torch_geometric.data import Data

from pcgraph.config.settings import Settings
from pcgraph.errors import InputError
from pcgraph.nn import Clouds
from pcgraph.transforms import KNNGraph, Preparation
from pcgraph.transforms.augmentation import build_augmentation
from pcgraph.transforms.batch import Field, Share
from pcgraph.transforms.corruption import CORRUPTIONS
from pcgraph.transforms.scaling import FeatureScaling
from plain import brute_knn_graph, edge_set
from samples import scan


def two_triangles(scale=1.0, offset=0.0):
    """At heights 0 and 1, of areas 9 to 1, with a face of no area between them."""
    pos = torch.tensor([[0, 0, 0], [3, 0, 0], [0, 3, 0], [0, 0, 1], [1, 0, 1], [0, 1, 1]]).double()
    return Data(pos=pos * scale + offset, face=torch.tensor([[0, 1, 2], [0, 0, 1], [3, 4, 5]]).T)


def batch(sizes=(50, 20)):
    """Each point has its own row as `x`, and each cloud its own number as `y`."""
    values = torch.cat([torch.randn(sum(sizes), 3), torch.arange(sum(sizes))[:, None]], 1)
    points = Preparation().batch(values, Clouds.from_sizes(sizes))
    return replace(points, fields=points.fields | {"y": Field(torch.arange(len(sizes)), "cloud")})


def augment(points, names, jitter_clip, scale_limit, translate_limit):
    limits = {"scale_limit": scale_limit, "translate_limit": translate_limit}
    return build_augmentation(Settings(augment=names, jitter_clip=jitter_clip, **limits))(points)


def prepared(data, up, *arguments):
    return Preparation(*arguments)(data, up).values


def test_meshes_are_sampled_by_area_and_turned_y_up():
    cloud = prepared(two_triangles(), "z", 1000, "center", ("normals",))
    assert len(np.unique(cloud, axis=0)) == 1000
    assert np.mean(cloud[:, 1] > 0.5) == pytest.approx(0.1, abs=0.02)
    assert np.ptp(cloud[:, 1]) == pytest.approx(1)
    assert_allclose(cloud[:, 3:], [[0, 1, 0]] * 1000, atol=1e-6)


@pytest.mark.parametrize(("scale", "offset"), [(1e11, 0), (1e-4, 0), (1, 5648349.89)])
def test_scale_and_place_do_not_matter(scale, offset):
    def prepare(data, up):
        return prepared(data, up, 64)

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
        cloud = prepared(Data(pos=pos), up, 100, "center")
        assert (
            cloud.shape == (4, 3)
            and np.ptp(cloud[:, 1]) == height
            and cloud[:, 1].max() > height / 2
        )
        volumes.append(np.linalg.det(cloud[1:] - cloud[0]))
    assert_allclose(volumes, volumes[0])


def test_a_missing_feature_is_an_error():
    with pytest.raises(InputError, match="no 'color'"):
        Preparation(8, features=("color",))(two_triangles(), "z")


def test_take_and_normalize_work_cloud_by_cloud():
    points = batch((5, 9, 7))
    taken = points.take(torch.tensor([2, 0])).first(6)
    assert_close(taken.pos, torch.cat([points.pos[14:20], points.pos[:5]]))
    assert taken["y"].tolist() == [2, 0]
    for cloud in taken.normalized().pos.split([6, 5]):
        assert_close(cloud.mean(0), torch.zeros(3))
        assert cloud.norm(dim=1).max() == pytest.approx(1)


@pytest.mark.parametrize(
    "change",
    [
        lambda points: points.shuffled(),
        lambda points: points.farthest(6),
        lambda points: points.first(6),
        lambda points: points.keep(points.pos[:, 0] > 0.8),
        lambda points: points.take(torch.tensor([2, 0, 0])),
        lambda points: CORRUPTIONS["drop_local"](points, 5),
    ],
)
def test_fields_stay_in_line_however_rows_change(change):
    points = batch((25, 1, 17))
    changed = change(points)
    rows = changed["x"][:, 0].long()
    assert torch.equal(changed.pos, points.pos[rows]) and changed.clouds.smallest > 0
    assert torch.equal(changed.per_point(changed["y"]), points.clouds.batch[rows])


def test_a_position_of_a_whole_cloud_moves_with_its_points():
    points = batch()
    first = Field(points.pos[points.clouds.ptr[:-1]], "cloud", "position")
    points = replace(points, fields=points.fields | {"sensor": first})
    moved = augment(points, ["rotate", "scale", "translate"], 0.02, 1.5, 0.2).normalized()
    assert_close(moved["sensor"], moved.pos[moved.clouds.ptr[:-1]])


def test_a_share_of_a_batch_gets_what_it_would_in_the_whole():
    points, names, found = batch((30, 9, 25, 12)), ["rotate", "jitter", "shuffle"], []
    own = replace(points.take(torch.tensor([1, 2])), share=Share(points.sizes, slice(1, 3)))
    for part in (points, own):
        torch.manual_seed(1)
        found.append(augment(part.shuffled().first(20).farthest(10), names, 0.02, 1.5, 0.2))
    assert_close(found[1].pos, found[0].take(torch.tensor([1, 2])).pos)


@pytest.mark.parametrize("up", "xyz")
@pytest.mark.parametrize("size", [80, 200_500])
def test_a_prepared_cloud_leads_back_to_its_source(up, size):
    pos = scan("floor", points=size) * 7 + 5e6
    values, rows, transform, *_ = Preparation(32)(Data(pos=torch.from_numpy(pos)), up)
    assert_allclose(pos[rows] @ transform[:3, :3].T + transform[:3, 3], values[:, :3], atol=1e-6)


def test_features_are_standardised_and_gaps_get_the_mean():
    x = torch.cat([5e4 + 3 * torch.randn(70, 1), torch.full((70, 1), 7.0)], 1)
    x[3, 0] = torch.nan
    points = batch().with_values(x=x)
    scaling = FeatureScaling.fit(points.take(torch.tensor([n])) for n in range(2))
    known = x[x[:, 0].isfinite(), 0].double()
    assert scaling.mean == pytest.approx([known.mean().item(), 7])
    assert scaling.std == pytest.approx([known.std(correction=0).item(), 1])
    scaled = scaling(points)["x"]
    assert scaled[3, 0] == 0 and not scaled[:, 1].any() and 0.9 < scaled[:, 0].std() < 1.1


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
    points = Preparation(features=("normals",)).batch(
        torch.cat([pos, normals], 1), Clouds.from_sizes([10, 20])
    )
    moved = augment(points, ["rotate", "scale"], 0.02, 1.5, 0.2)
    pos, normals = moved.pos, moved["normal"]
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
    points = batch((1024, 2)).normalized()
    for level, size in zip((1, 5), sizes, strict=True):
        corrupted = CORRUPTIONS[name](points, level)
        assert corrupted.clouds.segments.sizes[0] == size and corrupted.clouds.smallest > 0
        assert corrupted.pos.isfinite().all() and not torch.equal(corrupted.pos, points.pos)
        assert torch.equal(points.clouds.batch[corrupted["x"][:, 0].long()], corrupted.clouds.batch)
    if name == "jitter":
        assert (corrupted.pos - points.pos).std() == pytest.approx(0.05, rel=0.1)


def test_knn_graph_transform():
    pos = torch.randn(20, 4)
    expected = brute_knn_graph(pos[:, :2], 3)
    assert torch.equal(KNNGraph(3, columns=[0, 1])(Data(pos=pos)).edge_index, expected)
    both = KNNGraph(3, force_undirected=True, columns=slice(2))(Data(pos=pos)).edge_index
    assert set(edge_set(both)) == {*edge_set(expected), *edge_set(expected.flip(0))}
    with pytest.raises(InputError, match=r"needs 'data\.pos'"):
        KNNGraph(3)(Data(x=pos))

import pytest
import torch
import torch_geometric.nn as pyg
from torch import nn
from torch.testing import assert_close

from pcgraph.errors import InputError
from pcgraph.nn import Clouds, PointNetConv, RSConv, SetAbstraction, downsample
from plain import assert_same_layer, block, brute_knn_graph, distances, plain_farthest, ragged


def random_edges(sources, targets):
    """In no order, and the last target has none."""
    return torch.stack([torch.randint(sources, (90,)), torch.randint(targets - 1, (90,))])


NETWORKS = {
    "fused": lambda inputs: block(inputs, 7),
    "lifted": lambda inputs: pyg.MLP([inputs, 5, 7]),
    "plain": lambda inputs: nn.Sequential(nn.Tanh(), nn.Linear(inputs, 7)),
}


@pytest.mark.parametrize("path", NETWORKS)
@pytest.mark.parametrize(
    ("channels", "options"),
    [(0, {}), (4, {"add_self_loops": False, "aggr": "mean"})],
    ids=["positions", "features"],
)
def test_point_net_conv_is_pygs(backend, path, channels, options):
    ours, theirs = (
        kind(NETWORKS[path](channels + 3), nn.Linear(7, 2), **options, **own).double()
        for kind, own in ((PointNetConv, {"backend": backend}), (pyg.PointNetConv, {}))
    )
    assert ours.path().name == path
    edges = random_edges(20, 9)

    def run(conv):
        return lambda points, centres: conv(
            (points[:, 3:] if channels else None, None), (points[:, :3], centres), edges
        )

    inputs = ragged([20], 3 + channels)[0], ragged([9], 3)[0]
    assert_same_layer(ours, run(ours), theirs, run(theirs), *inputs)


def test_the_other_flow_after_pygs_own_layer_was_made():
    theirs, edges = pyg.PointNetConv(add_self_loops=False), random_edges(20, 9)
    ours = PointNetConv(add_self_loops=False, flow="target_to_source")
    x, pos = torch.randn(20, 2), (torch.randn(20, 3), torch.randn(9, 3))
    assert_close(ours(x, pos, edges.flip(0)), theirs((x, None), pos, edges))


def relation_conv(raised, **options):
    channels = 5 if raised else 7
    return RSConv(
        nn.Sequential(block(10, 6), nn.Linear(6, channels)),
        nn.Sequential(nn.BatchNorm1d(channels), nn.ReLU()),
        block(channels, 3),
        block(7, channels) if raised else None,
        **options,
    ).double()


def by_the_formula(conv, x, pos, centres, edges):
    j, i = edges
    offset = pos[j] - centres[i]
    length = offset.square().sum(1, keepdim=True).sqrt()
    weights = conv.relation_nn.nn(torch.cat([length, centres[i], pos[j], offset], 1))
    features = getattr(conv.feature_nn, "nn", conv.feature_nn)(torch.cat([offset, x[j]], 1))
    values = conv.local_nn(weights * features)
    peaks = [values[i == n].amax(0) if n in i else 0 * values[0] for n in range(len(centres))]
    return conv.global_nn.nn(torch.stack(peaks))


@pytest.mark.parametrize("raised", [False, True])
@pytest.mark.parametrize("hooked", [False, True])
def test_rs_conv_follows_its_formula(backend, raised, hooked):
    flow = "target_to_source" if raised else "source_to_target"
    ours, plain = relation_conv(raised, backend=backend, flow=flow), relation_conv(raised)
    if hooked:
        ours.register_message_forward_hook(lambda *_: None)
    assert ours.path().name == ("plain" if hooked else "lifted")
    edges = random_edges(20, 9).unique(dim=1)
    given = edges.flip(0) if raised else edges
    assert_same_layer(
        ours,
        lambda x, pos, centres: ours(x, (pos, centres), given),
        plain,
        lambda *inputs: by_the_formula(plain, *inputs, edges),
        *(ragged([points], channels)[0] for points, channels in ((20, 4), (20, 3), (9, 3))),
    )


@pytest.mark.parametrize("sizes", [[10, 10], [17, 0, 1, 6]], ids=str)
def test_downsample_takes_the_farthest_points(search_backend, sizes):
    pos, batch = ragged(sizes, 3)
    kept, clouds = downsample(pos, 4, batch, backend=search_backend)
    assert_close(kept, plain_farthest(pos, batch, 4))
    assert_close(clouds.batch, batch[kept])


def test_downsample_at_its_limits():
    pos = torch.randn(5, 3)
    assert downsample(pos, 1)[0].tolist() == [0, 1, 2, 3, 4]
    assert downsample(pos, 99)[0].tolist() == [0]
    assert downsample(pos[:0], 2)[0].tolist() == []
    with pytest.raises(InputError, match="stride"):
        downsample(pos, 0)


def test_set_abstraction_pools_the_first_points_of_each_ball(backend):
    conv = PointNetConv(nn.Linear(3, 4), add_self_loops=False, backend=backend)
    level, (pos, batch) = SetAbstraction(conv, 3, 1.5, 4).double(), ragged([30, 2, 11], 3)
    x, centres, clouds = level(None, pos, batch)

    kept = plain_farthest(pos, batch, 3)
    balls = distances(pos, pos[kept], batch, batch[kept]) < 1.5
    assert balls.sum(1).min() < 4 < balls.sum(1).max()
    expected = [
        conv.local_nn(pos[ball][:4] - centre).amax(0)
        for ball, centre in zip(balls, pos[kept], strict=True)
    ]
    assert_close((x, centres), (torch.stack(expected), pos[kept]))
    assert isinstance(clouds, Clouds) and clouds.ptr.tolist() == [0, 10, 11, 15]
    with pytest.raises(InputError, match="add_self_loops=False"):
        SetAbstraction(PointNetConv(), 3, 1.5, 4)


@pytest.mark.parametrize("shifts", [[1e4, 1e4], [1e6, 1e6], [0, 1e6]], ids=str)
def test_point_net_conv_far_from_the_origin(shifts):
    pos, batch = ragged([60, 60], 3, torch.float32)
    pos = pos + torch.tensor(shifts)[batch, None]
    ours, plain = PointNetConv(block(3, 16)), pyg.PointNetConv(block(3, 16)).double()
    plain.load_state_dict(ours.state_dict())
    edges = brute_knn_graph(pos, 8, batch)
    expected = plain(None, pos.double(), edges).float()
    assert_close(ours(None, pos, edges), expected, rtol=0, atol=1e-4)


def test_rs_conv_refuses_mixed_types_and_shapes():
    conv, pos, edges = RSConv(pyg.MLP([10, 8, 7])), torch.randn(9, 3), random_edges(9, 9)
    with pytest.raises(InputError, match="of one type"):
        conv(torch.randn(9, 4).double(), pos, edges)
    for target in (pos[:, :2], pos.double()):
        with pytest.raises(InputError, match="targets like the sources"):
            conv(None, (pos, target), edges)

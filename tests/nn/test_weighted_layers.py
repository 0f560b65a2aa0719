"""GravNetConv, NNConv, knn_interpolate and the search's distances, against plain versions."""

import copy

import pytest
import torch
import torch_geometric.nn as pyg
from torch import nn
from torch.testing import assert_close

from pcgraph.errors import InputError
from pcgraph.nn import GravNetConv, NNConv, knn, knn_graph, knn_interpolate, radius, radius_graph

SIZES = [150, 3, 0, 200]


def batch_of(sizes):
    return torch.repeat_interleave(torch.tensor(sizes))


def assert_same_gradients(found, expected, found_inputs, expected_inputs):
    assert_close(found, expected)
    direction = torch.randn_like(expected)
    assert_close(
        torch.autograd.grad(found, found_inputs, direction),
        torch.autograd.grad(expected, expected_inputs, direction),
    )


def by_cloud(function, sizes, *tensors):
    parts = zip(
        *(tensor.split(own) for tensor, own in zip(tensors, sizes, strict=True)), strict=True
    )
    return torch.cat([function(*part) for part in parts if len(part[-1])])


@pytest.mark.parametrize("width", [5, 70])
@pytest.mark.parametrize("paired", [False, True])
def test_gravnet(backend, width, paired):
    conv = GravNetConv(6, 7, 4, width, k=8, backend=backend).double()
    x = torch.randn(sum(SIZES), 6, dtype=torch.float64, requires_grad=True)
    sizes = [9, 4, 0, 1] if paired else SIZES
    y = torch.randn(14, 6, dtype=torch.float64, requires_grad=True) if paired else x

    def plain(source, target):
        squares = (conv.lin_s(target)[:, None] - conv.lin_s(source)).square().sum(2)
        squares, nearest = squares.topk(min(8, len(source)), largest=False)
        messages = conv.lin_h(source)[nearest] * torch.exp(-10 * squares)[..., None]
        pooled = torch.cat([messages.mean(1), messages.amax(1)], 1)
        return conv.lin_out1(target) + conv.lin_out2(pooled)

    arguments = ((x, y), (batch_of(SIZES), batch_of(sizes))) if paired else (x, batch_of(SIZES))
    inputs = [x, y, *conv.parameters()]
    assert conv.path().name == "fused"
    assert_same_gradients(conv(*arguments), by_cloud(plain, (SIZES, sizes), x, y), inputs, inputs)
    conv.register_message_forward_hook(lambda *_: None)
    assert conv.path().name == "plain"
    assert_close(conv(*arguments), by_cloud(plain, (SIZES, sizes), x, y))


def test_knn_interpolate(backend):
    sizes = [40, 9, 0, 300]
    x = torch.randn(sum(SIZES), 70, dtype=torch.float64, requires_grad=True)
    pos_x, pos_y = (torch.rand(sum(s), 3, dtype=torch.float64) for s in (SIZES, sizes))
    pos_y[0] = pos_x[0]

    def plain(features, source, target):
        squares = (target[:, None] - source).square().sum(2)
        squares, nearest = squares.topk(min(4, len(source)), largest=False)
        weights = 1 / squares.clamp(min=1e-16)[..., None]
        return (features[nearest] * weights).sum(1) / weights.sum(1)

    found = knn_interpolate(x, pos_x, pos_y, batch_of(SIZES), batch_of(sizes), 4, backend=backend)
    assert_same_gradients(found, by_cloud(plain, (SIZES, SIZES, sizes), x, pos_x, pos_y), x, x)
    with pytest.raises(InputError, match="a row for each"):
        knn_interpolate(x[1:], pos_x, pos_y)


NETWORKS = {
    "sequential": lambda: nn.Sequential(nn.Linear(2, 9), nn.LayerNorm(9), nn.Linear(9, 20)),
    "mlp": lambda: pyg.MLP([2, 9, 20]),
    "no bias": lambda: nn.Linear(2, 20, bias=False),
    "ends in tanh": lambda: nn.Sequential(nn.Linear(2, 20), nn.Tanh()),
}


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("aggr", ["add", "mean", "max"])
@pytest.mark.parametrize("graph", ["knn", "random", "bipartite"])
def test_nn_conv(backend, network, aggr, graph):
    theirs = pyg.NNConv(4, 5, NETWORKS[network](), aggr).double()
    ours = NNConv(4, 5, copy.deepcopy(theirs.nn), aggr, backend=backend).double()
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(60, 4, dtype=torch.float64, requires_grad=True)
    edges = knn_graph(x, 6) if graph == "knn" else (50 * torch.rand(2, 300) ** 3).long()
    attributes = torch.randn(edges.size(1), 2, dtype=torch.float64, requires_grad=True)
    arguments = (
        ((x, None), edges, attributes, (60, 55)) if graph == "bipartite" else (x, edges, attributes)
    )
    assert (ours.path().name == "plain") == (aggr == "max" or network == "ends in tanh")
    inputs = ([x, attributes, *conv.nn.parameters()] for conv in (ours, theirs))
    assert_same_gradients(ours(*arguments), theirs(*arguments), *inputs)


def test_distances(search_backend):
    x, y = (torch.rand(count, 3, dtype=torch.float64, requires_grad=True) for count in (300, 40))
    options = {"return_distances": True, "backend": search_backend}
    for (first, second), distances, others in [
        (*knn_graph(x, 5, loop=True, **options), x),
        (*radius_graph(x, 0.2, **options), x),
        (*knn(x, y, 5, **options), y),
        (*radius(x, y, 0.2, **options), y),
    ]:
        expected = (others[first] - x[second]).norm(dim=1)
        assert_same_gradients(distances, expected, [x, others], [x, others])


def test_they_train_under_autocast_and_the_compiler():
    x, conv = torch.randn(50, 6), GravNetConv(6, 7, 4, 5, k=8)
    edges, ecc = knn_graph(x, 4), NNConv(6, 3, nn.Linear(1, 18))
    with torch.autocast("cpu"):
        found = conv(x), ecc(x, edges, torch.rand(200, 1)), knn_interpolate(x.bfloat16(), x, x)
    sum(part.sum() for part in found).backward()
    assert conv.lin_s.weight.grad.any() and ecc.nn.weight.grad.any()
    assert_close(torch.compile(conv, backend="aot_eager", fullgraph=True)(x), conv(x))

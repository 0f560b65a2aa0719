import copy

import pytest
import torch
import torch_geometric.nn as pyg
from torch import nn
from torch.testing import assert_close

from pcgraph.nn import EdgeConv, fused_conv
from plain import LargestTensor, assert_same_layer, block, brute_knn_graph, ragged, unsettle

NETWORKS = {
    "three layers": lambda: nn.Sequential(block(10, 70), block(70, 33, nn.ReLU()), block(33, 40)),
    "no norms": lambda: pyg.MLP([10, 20, 65], norm=None),
    "layer norm": lambda: nn.Sequential(
        nn.Linear(10, 20), nn.LayerNorm(20), nn.GELU(), nn.Linear(20, 9), nn.LayerNorm(9)
    ),
    "one layer norm": lambda: pyg.MLP(
        [10, 20], plain_last=False, act=None, norm="layer_norm", norm_kwargs={"mode": "node"}
    ),
}


def layers(name, aggr, backend=None):
    plain = pyg.EdgeConv(NETWORKS[name](), aggr).double()
    ours = EdgeConv(copy.deepcopy(plain.nn), aggr, backend=backend).double()
    assert ours.path().name == "lifted"
    return ours, plain


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("aggr", ["max", "mean"])
def test_they_equal_pygs(backend, name, aggr):
    x, batch = ragged([60, 1, 9], 5)
    (ours, plain), edges = layers(name, aggr, backend), brute_knn_graph(x, 7, batch)
    assert_same_layer(ours, lambda x: ours(x, edges), plain, lambda x: plain(x, edges), x)


@pytest.mark.parametrize("network", [lambda: block(10, 64), NETWORKS["three layers"]])
@pytest.mark.parametrize("aggr", ["max", "mean"])
@pytest.mark.parametrize("sizes", [[1200], [900, 150, 1, 150]], ids=str)
@pytest.mark.usefixtures("three_threads")
def test_threads_share_one_clouds_backward_pass(network, aggr, sizes):
    x, batch = ragged(sizes, 5)
    ours, plain = (kind(network(), aggr).double() for kind in (EdgeConv, pyg.EdgeConv))
    edges = brute_knn_graph(x, 9, batch)
    assert_same_layer(ours, lambda x: ours(x, edges), plain, lambda x: plain(x, edges), x)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("aggr", ["max", "mean", ["min", "sum"]], ids=str)
@torch.no_grad()
def test_evaluation_holds_a_tile_of_edges_at_a_time(name, aggr, monkeypatch):
    monkeypatch.setattr(fused_conv, "_TILE_VALUES", 4000 // torch.get_num_threads())
    x, batch = ragged([1, 150, 1, 40, 1], 5)
    (ours, plain), edges = layers(name, aggr), brute_knn_graph(x, 30, batch)
    ours.load_state_dict(unsettle(plain).state_dict())
    with LargestTensor() as watch:
        found = ours.eval()(x, edges)
    assert_close(found, plain.eval()(x, edges))
    assert watch.size < edges.size(1) * 5

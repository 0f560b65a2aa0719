"""PyG's own dynamic layer and graph builders, where torch-cluster lets them run."""

import pytest
import torch
import torch_geometric
import torch_geometric.nn as pyg

import pcgraph
from plain import assert_same_layer, edge_set, ragged

torch_cluster = pytest.importorskip("torch_cluster")
needs_pyg_layer = pytest.mark.skipif(
    not torch_geometric.__version__.startswith("2.7"), reason="later PyG ignores torch-cluster"
)


@needs_pyg_layer
@pytest.mark.parametrize("widths", [[6, 16], [6, 16, 16, 8]], ids=str)
@pytest.mark.parametrize("aggr", ["max", "mean", "std"])
def test_dynamic_edge_conv_with_each_others_state(search_backend, widths, aggr):
    x, batch = ragged([50, 31, 4], 3)
    theirs = pyg.DynamicEdgeConv(pyg.MLP(widths, plain_last=False), 8, aggr).double()
    mlp = pyg.MLP(widths, plain_last=False)
    ours = pcgraph.nn.DynamicEdgeConv(mlp, 8, aggr, backend=search_backend).double()
    ours.load_state_dict(theirs.state_dict())
    assert_same_layer(ours, lambda x: ours(x, batch), theirs, lambda x: theirs(x, batch), x)


@needs_pyg_layer
def test_accelerate():
    x, batch = ragged([50, 31], 3)
    conv = pyg.DynamicEdgeConv(pyg.MLP([6, 16, 8]), 8).double()
    expected = conv(x, batch)
    assert pcgraph.accelerate(conv).path().name == "lifted"
    torch.testing.assert_close(conv(x, batch), expected)


def test_graph_builders():
    (x, batch), (y, batch_y) = ragged([90, 50], 3, torch.float32), ragged([9, 5], 3, torch.float32)
    calls = {
        "knn_graph": (x, 6, batch),
        "knn": (x, y, 6, batch, batch_y),
        "radius_graph": (x, 0.7, batch),
        "radius": (x, y, 0.7, batch, batch_y),
    }
    for name, arguments in calls.items():
        ours, theirs = (
            getattr(library, name)(*arguments) for library in (pcgraph.nn, torch_cluster)
        )
        assert edge_set(ours) == edge_set(theirs)
    for ratio in (0.1, 0.3, 0.7):
        ours, theirs = (
            library.fps(x, batch, ratio, False) for library in (pcgraph.nn, torch_cluster)
        )
        assert torch.equal(ours, theirs)

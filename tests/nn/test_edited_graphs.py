"""The kernels read without checks, so nothing that a caller edits may reach them."""

import pytest
import torch
from torch.testing import assert_close

from pcgraph.nn import Clouds, DynamicEdgeConv, EdgeConv, SharedMLP, downsample, knn_graph
from plain import block

NETWORKS = [lambda: block(6, 8), lambda: torch.nn.Sequential(block(6, 8), block(8, 8))]
layers = pytest.mark.parametrize("network", NETWORKS, ids=["one layer", "two"])
reductions = pytest.mark.parametrize("aggr", ["max", "sum"])


@layers
@reductions
def test_edges_changed_through_numpy_before_the_backward_pass(network, aggr):
    x, conv = torch.randn(50, 3, requires_grad=True), EdgeConv(network(), aggr)
    edges = knn_graph(x, 4)
    (expected,) = torch.autograd.grad(conv(x, edges).square().sum(), x)
    loss = conv(x, edges).square().sum()
    edges.numpy()[:] = 10**9
    assert_close(torch.autograd.grad(loss, x)[0], expected)


@layers
@reductions
@pytest.mark.parametrize("wrong", [10**9, -1])
@pytest.mark.parametrize("part", ["source", "ptr"])
def test_an_edited_graph(network, aggr, wrong, part):
    x, conv = torch.randn(50, 3), DynamicEdgeConv(network(), 4, aggr)
    graph = conv.neighbors(x)
    loss = conv(x, graph=graph).sum()
    (graph.source if part == "source" else graph.segments.ptr).numpy()[7] = wrong
    for call in (loss.backward, lambda: conv(x, graph=graph)):
        with pytest.raises(IndexError, match="changed"):
            call()


@pytest.mark.parametrize(
    "call",
    [
        lambda x, clouds: knn_graph(x, 4, clouds),
        lambda x, clouds: downsample(x, 2, clouds),
        lambda x, clouds: SharedMLP(block(3, 8), "max")(x, clouds),
        lambda x, clouds: SharedMLP(block(3, 8), "sum")(x, clouds),
    ],
)
def test_edited_clouds(call):
    clouds = Clouds.uniform(2, 25)
    clouds.ptr[1] = 10**9
    with pytest.raises(IndexError, match="changed"):
        call(torch.randn(50, 3), clouds)

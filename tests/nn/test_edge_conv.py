import copy

import pytest
import torch
import torch_geometric.nn as pyg
from torch import nn
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.utils import to_torch_csr_tensor

import pcgraph
from pcgraph.nn import DynamicEdgeConv, EdgeConv
from pcgraph.ops.torch_backend import blockwise
from plain import LargestTensor, assert_same_layer, block, brute_knn_graph, ragged, unsettle

REDUCTIONS = ["max", "min", "mean", "sum"]


def uneven_edges(sources, targets, count=300):
    """Unsorted, with no repeats, and with no edge into the last few targets."""
    pairs = torch.randperm(sources * (targets - 3))[:count]
    return torch.stack([pairs % sources, pairs // sources])


def compare(network, aggr="max", backend=None, path=None, sort=False, **options):
    plain = pyg.EdgeConv(copy.deepcopy(network), copy.deepcopy(aggr), **options).double()
    ours = EdgeConv(network, aggr, backend=backend, **options).double()
    assert path is None or ours.path().name == path
    x, edges = torch.randn(40, 5).double(), uneven_edges(40, 40)
    edges = edges[:, edges[1].argsort()] if sort else edges
    assert_same_layer(ours, lambda x: ours(x, edges), plain, lambda x: plain(x, edges), x)
    return ours


@pytest.mark.parametrize("aggr", REDUCTIONS)
@pytest.mark.parametrize(("sizes", "width"), [([50, 31, 1], 7), ([140, 150, 20], 70), ([9, 9], 1)])
@pytest.mark.parametrize("loop", [True, False])
def test_dynamic_layer_equals_the_plain_one(backend, aggr, sizes, width, loop):
    x, batch = ragged(sizes, 5)
    ours = DynamicEdgeConv(block(10, width), 8, aggr, loop=loop, backend=backend).double()
    plain, edges = pyg.EdgeConv(block(10, width), aggr).double(), brute_knn_graph(x, 8, batch, loop)
    assert ours.path().name == "fused"
    assert_same_layer(ours, lambda x: ours(x, batch), plain, lambda x: plain(x, edges), x)


@pytest.mark.parametrize("aggr", ["max", "mean"])
def test_float32(backend, aggr):
    x, batch = ragged([200, 77], 19, torch.float32)
    ours, plain = (
        DynamicEdgeConv(block(38, 80), 6, aggr, backend=backend),
        pyg.EdgeConv(block(38, 80), aggr),
    )
    edges = brute_knn_graph(x, 6, batch, loop=True)
    assert_same_layer(
        ours, lambda x: ours(x, batch), plain, lambda x: plain(x, edges), x, tolerance=5e-4
    )


def test_statistics_far_from_the_origin(backend):
    x = torch.randn(500, 3) + 1000
    ours = DynamicEdgeConv(block(6, 8), 10, backend=backend)
    plain = pyg.EdgeConv(block(6, 8)).double()
    plain.load_state_dict(ours.state_dict())
    expected = plain(x.double(), brute_knn_graph(x, 10, loop=True)).float()
    assert_close(ours(x), expected, rtol=0, atol=5e-3)
    assert_close(ours.nn[1].running_var, plain.nn[1].running_var.float(), rtol=1e-4, atol=0)


ACTIVATIONS = [
    nn.ReLU(inplace=True),
    nn.LeakyReLU(-0.5),
    nn.ELU(inplace=True),
    nn.CELU(),
    nn.SELU(),
    nn.GELU(),
    nn.SiLU(inplace=True),
    nn.Mish(),
    nn.Tanh(),
    nn.Sigmoid(),
    nn.Softplus(),
    nn.PReLU(7, -0.3),
    nn.Hardswish(),
    nn.ReLU6(),
    nn.Identity(),
]


@pytest.mark.parametrize("act", ACTIVATIONS, ids=repr)
@pytest.mark.parametrize("aggr", ["max", "min", "mean"])
def test_activations(backend, act, aggr):
    compare(block(10, 7, copy.deepcopy(act).to(torch.get_default_device())), aggr, backend, "fused")


@pytest.mark.parametrize("aggr", ["min", "sum"])
def test_an_activation_over_many_blocks_of_edges(aggr):
    x, edges = torch.randn(300, 2).double(), uneven_edges(300, 300, 9000)
    ours, plain = (
        kind(block(4, 130, nn.GELU()), aggr).double() for kind in (EdgeConv, pyg.EdgeConv)
    )
    assert_same_layer(ours, lambda x: ours(x, edges), plain, lambda x: plain(x, edges), x)


NETWORKS = {
    "linear": (lambda: nn.Linear(10, 7), "fused"),
    "no norm": (lambda: block(10, 7, norm=False), "fused"),
    "no bias": (lambda: block(10, 7, bias=False), "fused"),
    "no affine": (
        lambda: nn.Sequential(nn.Linear(10, 7), nn.BatchNorm1d(7, affine=False)),
        "fused",
    ),
    "no momentum": (
        lambda: nn.Sequential(nn.Linear(10, 7), nn.BatchNorm1d(7, momentum=None)),
        "fused",
    ),
    "sync norm": (lambda: nn.SyncBatchNorm.convert_sync_batchnorm(block(10, 7)), "fused"),
    "no tracking": (
        lambda: nn.Sequential(nn.Linear(10, 7), nn.BatchNorm1d(7, track_running_stats=False)),
        "fused",
    ),
    "mlp": (lambda: pyg.MLP([10, 7], plain_last=False), "fused"),
    "mlp with a function": (lambda: pyg.MLP([10, 7], plain_last=False, act=torch.tanh), "fused"),
    "deep mlp": (lambda: pyg.MLP([10, 8, 9, 7]), "lifted"),
    "deep, narrowing": (lambda: pyg.MLP([10, 9, 7], plain_last=False, act="gelu"), "lifted"),
    "deep, widening": (lambda: nn.Sequential(block(10, 6), block(6, 9)), "lifted"),
    "activation first": (
        lambda: pyg.MLP([10, 8, 7], act="elu", act_first=True, plain_last=False),
        "lifted",
    ),
    "dropout": (lambda: nn.Sequential(block(10, 7), nn.Dropout(0.5)), "plain"),
    "mlp with dropout": (lambda: pyg.MLP([10, 8, 7], dropout=0.5), "plain"),
    "layer norm": (lambda: pyg.MLP([10, 8, 7], norm="layer_norm"), "plain"),
    "softmax": (lambda: block(10, 7, nn.Softmax(1)), "plain"),
    "norm first": (lambda: nn.Sequential(nn.BatchNorm1d(10), nn.Linear(10, 7)), "plain"),
    "parametrised": (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(10, 7)), "plain"),
}


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("aggr", ["max", "mean", ["sum", "min", "max"]], ids=str)
def test_networks(backend, name, aggr):
    make, path = NETWORKS[name]
    compare(make(), aggr, backend, path)


@pytest.mark.parametrize(
    "aggr",
    [
        "std",
        "var",
        "mul",
        "median",
        "softmax",
        ["max", "std"],
        pyg.aggr.SoftmaxAggregation(learn=True),
        pyg.aggr.MultiAggregation(["max", "mean"], mode="sum"),
    ],
    ids=str,
)
def test_other_aggregations(aggr):
    compare(block(10, 7, nn.Tanh()), aggr, path="lifted")


def test_an_aggregation_that_depends_on_order():
    compare(block(10, 7), pyg.aggr.LSTMAggregation(7, 4), path="lifted", sort=True)


@pytest.mark.parametrize(
    ("flow", "targets"), [("source_to_target", 150), ("target_to_source", 200)]
)
@pytest.mark.parametrize("aggr", ["max", "sum"])
@pytest.mark.parametrize("act", [nn.ReLU(), nn.Tanhshrink()], ids=repr)
def test_bipartite(backend, flow, targets, aggr, act):
    points = torch.randn(200, 5).double(), torch.randn(targets, 5).double()
    edges = uneven_edges(200, targets)
    ours = EdgeConv(block(10, 7, act), aggr, flow=flow, backend=backend).double()
    plain = pyg.EdgeConv(block(10, 7, act), aggr, flow=flow).double()
    assert_same_layer(ours, lambda *x: ours(x, edges), plain, lambda *x: plain(x, edges), *points)


def test_dynamic_bipartite(backend):
    (x, batch_x), (y, batch_y) = ragged([30, 2], 5), ragged([4, 6, 3], 5)
    ours = DynamicEdgeConv(block(10, 7), 4, backend=backend).double()
    plain, edges = (
        pyg.EdgeConv(block(10, 7)).double(),
        pcgraph.nn.knn(x, y, 4, batch_x, batch_y).flip(0),
    )
    assert_same_layer(
        ours, lambda *p: ours(p, (batch_x, batch_y)), plain, lambda *p: plain(p, edges), x, y
    )


@pytest.mark.parametrize("columns", [slice(0, 2), [4, 1]], ids=str)
def test_search_on_some_columns(search_backend, columns):
    x, batch = ragged([30, 20], 5)
    ours = DynamicEdgeConv(block(10, 7), 4, columns=columns, backend=search_backend).double()
    plain, edges = (
        pyg.EdgeConv(block(10, 7)).double(),
        brute_knn_graph(x[:, columns], 4, batch, True),
    )
    assert_same_layer(ours, lambda x: ours(x, batch), plain, lambda x: plain(x, edges), x)


def test_other_kinds_of_edges_and_input():
    x, edges = torch.randn(40, 5), uneven_edges(40, 40)
    ours = EdgeConv(block(10, 7, norm=False), "sum")
    expected = ours(x, edges)
    assert_close(ours(x, edges.int()), expected)
    assert_close(ours(x, EdgeIndex(edges, sparse_size=(40, 40))), expected)
    assert_close(ours(x, to_torch_csr_tensor(edges.flip(0), size=40)), expected)
    assert_close(ours(torch.stack([x, x]), edges)[1], expected)
    assert_close(ours(x, edges[:, :0]), torch.zeros(40, 7))
    assert DynamicEdgeConv(block(10, 7), 3)(x[:0]).shape == (0, 7)


@pytest.mark.parametrize("bad", [-1, 40])
@pytest.mark.parametrize("row", [0, 1])
def test_edges_out_of_range_are_refused(bad, row):
    edges = uneven_edges(40, 40)
    edges[row, 5] = bad
    with pytest.raises(IndexError, match="from 0 to 39"):
        EdgeConv(block(10, 7))(torch.randn(40, 5), edges)


def test_wrong_widths_and_graphs_are_refused():
    conv = DynamicEdgeConv(block(10, 7), 3)
    with pytest.raises(RuntimeError, match="2 x 4 channels"):
        conv(torch.randn(9, 4))
    with pytest.raises(RuntimeError, match="Expected 8 channels"):
        DynamicEdgeConv(nn.Sequential(block(10, 7), block(8, 3)), 3)(torch.randn(9, 5))
    with pytest.raises(ValueError, match="graph from 9 points"):
        conv(torch.randn(9, 5), graph=conv.neighbors(torch.randn(20, 5)))


@pytest.mark.parametrize("aggr", REDUCTIONS)
def test_nan_reaches_the_points_that_hear_it(backend, aggr):
    x, edges = torch.randn(40, 5), uneven_edges(40, 40)
    x[3, 0] = torch.nan
    out = EdgeConv(block(10, 7, nn.ReLU()), aggr, backend=backend).eval()(x, edges)
    touched = torch.zeros(40, dtype=torch.bool).index_fill(0, edges[1][(edges == 3).any(0)], True)
    assert torch.equal(out.isnan().all(1), touched)


def test_a_scale_of_zero_gets_a_gradient(backend):
    conv = DynamicEdgeConv(block(10, 7), 4, backend=backend)
    nn.init.zeros_(conv.nn[1].weight)
    conv(torch.randn(30, 5)).sum().backward()
    assert (conv.nn[1].weight.grad != 0).all()


def test_tied_neighbors_share_one_gradient(backend):
    x = torch.randn(10, 5).double().repeat(3, 1)
    ours, plain = (
        DynamicEdgeConv(block(10, 7), 6, backend=backend).double(),
        pyg.EdgeConv(block(10, 7)).double(),
    )
    plain.load_state_dict(unsettle(ours).state_dict())
    ours(x).square().sum().backward()
    plain(x, brute_knn_graph(x, 6, loop=True)).square().sum().backward()
    assert_close([p.grad for p in ours.parameters()], [p.grad for p in plain.parameters()])


@pytest.mark.parametrize("aggr", REDUCTIONS)
@pytest.mark.parametrize("act", [nn.ReLU(), nn.GELU()], ids=repr)
def test_no_tensor_of_edges_by_channels(backend, aggr, act, monkeypatch):
    monkeypatch.setattr(blockwise, "BLOCK_VALUES", {"cpu": 8192, "gpu": 8192})
    x = torch.randn(96, 8, requires_grad=True)
    edges, conv = pcgraph.nn.knn_graph(x, 40), EdgeConv(block(16, 64, act), aggr, backend=backend)
    with LargestTensor() as largest:
        conv(x, edges).sum().backward()
    assert 96 * 64 <= largest.size < edges.size(1) * 64 // 4


class Doubled(EdgeConv):
    def message(self, x_i, x_j):
        return 2 * super().message(x_i, x_j)


def double_output(module, inputs, output):
    return 2 * output


@pytest.mark.parametrize(
    "alter",
    [
        lambda conv: setattr(conv, "__class__", Doubled),
        lambda conv: conv.nn.register_forward_hook(double_output),
        lambda conv: conv.nn[2].register_forward_hook(double_output),
        lambda conv: conv.aggr_module.register_forward_hook(double_output),
        lambda conv: conv.register_message_forward_hook(double_output),
        lambda conv: conv.register_aggregate_forward_hook(double_output),
        lambda conv: conv.register_propagate_forward_hook(double_output),
        lambda conv: setattr(conv, "update", lambda inputs: 2 * inputs),
        lambda conv: setattr(conv.nn[2], "forward", lambda y: 2 * nn.functional.leaky_relu(y, 0.2)),
    ],
)
def test_overrides_and_hooks_are_honoured(alter):
    x, edges, conv = torch.randn(40, 5), uneven_edges(40, 40), EdgeConv(block(10, 7))
    before = conv(x, edges)
    alter(conv)
    assert conv.path().name == "plain"
    assert_close(conv(x, edges), 2 * before)


def test_the_path_says_why():
    conv = EdgeConv(nn.Sequential(block(10, 7), nn.Dropout(0.5)))
    assert conv.path() == ("plain", "dropout is active")
    assert conv.eval().path().name == "fused"
    assert "LayerNorm" in EdgeConv(pyg.MLP([10, 8, 7], norm="layer_norm")).path().reason


def test_lazy_layers_fuse_once_they_have_weights():
    conv = DynamicEdgeConv(pyg.MLP([-1, 7], plain_last=False), 3).eval()
    x = torch.randn(20, 5)
    first = conv(x)
    assert conv.path().name == "fused"
    assert_close(conv(x), first)


def test_accelerate_swaps_layers_in_place():
    class Custom(pyg.EdgeConv):
        pass

    model = nn.ModuleList([pyg.EdgeConv(block(10, 7), "mean"), Custom(block(10, 7))]).eval()
    x, edges = torch.randn(40, 5), uneven_edges(40, 40)
    expected, parameters = model[0](x, edges), list(model.parameters())
    assert pcgraph.accelerate(model) is model
    assert [type(layer) for layer in model] == [EdgeConv, Custom]
    assert model[0].path().name == "fused"
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert_close(model[0](x, edges), expected)
    assert_close(copy.deepcopy(model)[0](x, edges), expected)

import copy
import io
import pickle

import pytest
import torch
import torch_geometric.nn as pyg
from torch import nn
from torch.testing import assert_close

from pcgraph.nn import Clouds, DynamicEdgeConv, EdgeConv, SharedMLP, knn_graph
from plain import assert_same_layer, block, brute_knn_graph, ragged, unsettle


class Network(nn.Module):
    """Takes each of the paths once."""

    def __init__(self, backend):
        super().__init__()
        self.fused = DynamicEdgeConv(block(6, 8), 4, backend=backend)
        self.lifted = DynamicEdgeConv(pyg.MLP([16, 8, 6]), 4, "mean", backend=backend)
        self.given = EdgeConv(block(12, 5, nn.GELU()), "sum", backend=backend)
        self.plain = EdgeConv(block(10, 5, nn.Tanhshrink()), "mean", backend=backend)
        self.pool = SharedMLP(block(5, 9), "max", backend=backend)
        self.backend = backend

    def forward(self, x, batch):
        edges = knn_graph(x, 3, batch, backend=self.backend)
        x = self.lifted(self.fused(x, batch), batch)
        return self.pool(self.plain(self.given(x, edges), edges), batch)


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.slow
def test_compiles_whole_and_once_for_changing_sizes(backend):
    eager, ours = Network(backend).double(), Network(backend).double()
    compiled = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
    for number, sizes in enumerate([[20, 31], [40, 2, 17]]):
        x, batch = ragged(sizes, 3)
        with torch._dynamo.config.patch(error_on_recompile=number > 0):
            assert_same_layer(
                ours, lambda x, b=batch: compiled(x, b), eager, lambda x, b=batch: eager(x, b), x
            )


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.slow
def test_compiles_with_the_default_compiler():
    eager, ours = (DynamicEdgeConv(block(6, 8), 4).double() for _ in range(2))
    compiled = torch.compile(ours, fullgraph=True, dynamic=True)
    for sizes in ([20, 31], [40, 2, 17]):
        x, batch = ragged(sizes, 3)
        assert_same_layer(
            ours, lambda x, b=batch: compiled(x, b), eager, lambda x, b=batch: eager(x, b), x
        )


@pytest.mark.slow
def test_export(backend):
    model, points = unsettle(Network(backend)).eval(), torch.export.Dim.AUTO
    example = ragged([20, 31], 3, torch.float32)
    program = torch.export.export(
        model, example, dynamic_shapes=({0: points}, {0: points}), strict=False
    )
    assert ("pcgraph." in program.graph_module.code.replace("test_fits", "")) == (
        backend != "torch"
    )
    torch.export.save(program, saved := io.BytesIO())
    other = ragged([40, 2, 17], 3, torch.float32)
    assert_close(torch.export.load(saved).module()(*other), model(*other))


def test_autocast(backend):
    x, conv = (
        torch.randn(60, 3, requires_grad=True),
        DynamicEdgeConv(block(6, 8), 4, backend=backend),
    )
    pool = SharedMLP(block(8, 16), ["max", "mean"], backend=backend)
    expected = pool(conv(x))
    with torch.autocast(x.device.type, torch.bfloat16):
        out = pool(conv(x))
    out.float().square().sum().backward()
    assert out.dtype == torch.bfloat16 and conv.nn[0].weight.grad.dtype == torch.float32
    assert x.grad.isfinite().all()
    assert_close(out.float(), expected, rtol=0.05, atol=0.05)


def test_half_precision_modules(backend):
    x, conv = torch.randn(60, 3).bfloat16(), DynamicEdgeConv(block(6, 8), 4, backend=backend)
    expected, out = conv(x.float()), conv.bfloat16()(x)
    assert out.dtype == torch.bfloat16
    assert_close(out.float(), expected, rtol=0.05, atol=0.05)


def test_gradcheck(backend):
    x, batch = ragged([7, 5], 3)
    model = unsettle(Network(backend)).double()
    assert torch.autograd.gradcheck(lambda x: model(x, batch), x.requires_grad_(), fast_mode=True)


@pytest.mark.parametrize("aggr", ["max", "mean"])
@pytest.mark.parametrize("act", [nn.Identity(), nn.ReLU(), nn.GELU()], ids=repr)
def test_second_derivatives_on_the_torch_back_end(aggr, act):
    x, batch = ragged([7, 5], 3)
    conv = unsettle(DynamicEdgeConv(block(6, 4, act), 3, aggr, backend="torch")).double()
    assert torch.autograd.gradgradcheck(
        lambda x: conv(x, batch), x.requires_grad_(), fast_mode=True
    )


def test_kernels_refuse_second_derivatives_and_name_the_way():
    x = torch.randn(20, 3, requires_grad=True)
    (grad,) = torch.autograd.grad(DynamicEdgeConv(block(6, 4), 3)(x).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="backend='torch'"):
        grad.square().sum().backward()


def test_copies_pickles_and_inference_mode(backend):
    model, (x, batch) = Network(backend).eval(), ragged([20, 9], 3, torch.float32)
    expected = model(x, batch)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert other.fused.path().name == "fused"
        with torch.inference_mode():
            assert_close(other(x, Clouds.of(x, batch)), expected)


def test_frozen_batch_norm_in_a_training_layer(backend):
    x = torch.randn(30, 3).double()
    ours, plain = (
        DynamicEdgeConv(block(6, 8), 4, backend=backend).double(),
        pyg.EdgeConv(block(6, 8)).double(),
    )
    edges = brute_knn_graph(x, 4, loop=True)

    def frozen(layer):
        layer.nn[1].eval().requires_grad_(False)
        return layer

    assert_same_layer(ours, lambda x: frozen(ours)(x), plain, lambda x: frozen(plain)(x, edges), x)
    assert ours.nn[1].num_batches_tracked == 0


def test_backward_twice_through_one_graph(backend):
    x, batch = ragged([20, 9], 3)
    loss = Network(backend).double()(x.requires_grad_(), batch).sum()
    assert_close(torch.autograd.grad(loss, x, retain_graph=True), torch.autograd.grad(loss, x))


@pytest.mark.parametrize("aggr", ["max", "mean"])
def test_function_transforms(aggr):
    x, batch = ragged([9, 3], 3)
    conv = DynamicEdgeConv(block(6, 4, norm=False), 4, aggr).double()
    expected = torch.autograd.functional.jacobian(lambda x: conv(x, batch), x)
    assert_close(
        torch.func.jvp(lambda x: conv(x, batch), (x,), (x,))[1], (expected * x).sum((2, 3))
    )
    assert_close(torch.func.grad(lambda x: conv(x, batch).sum())(x), expected.sum((0, 1)))


def test_functional_call_with_other_weights():
    x, edges = torch.randn(20, 3).requires_grad_(), torch.randint(20, (2, 60))
    layers = [kind(block(6, 4, nn.PReLU(), norm=False), "sum") for kind in (EdgeConv, pyg.EdgeConv)]
    weights = {name: (2 * p).detach().requires_grad_() for name, p in layers[0].named_parameters()}
    outputs = [torch.func.functional_call(layer, weights, (x, edges)).sum() for layer in layers]
    assert_close(*(torch.autograd.grad(out, [x, *weights.values()]) for out in outputs))


def test_a_jit_trace_is_right_or_refused():
    x, conv = torch.randn(20, 3), EdgeConv(block(6, 4)).eval()
    edges = knn_graph(x, 4)
    assert_close(torch.jit.trace(conv, (x, edges))(x, edges.flip(1)), conv(x, edges))
    with pytest.raises(RuntimeError, match=r"torch\.export"):
        torch.jit.trace(DynamicEdgeConv(block(6, 4), 4), x)


def test_autocast_keeps_differences_far_from_the_origin(backend):
    x, conv = torch.rand(60, 3) + 50, DynamicEdgeConv(block(6, 8), 4, backend=backend)
    conv.nn[0].weight.data[:, :3] = 0
    with torch.autocast(x.device.type, torch.bfloat16):
        out = conv(x)
    assert_close(out.float(), conv(x), rtol=0.02, atol=0.02)


def test_the_output_may_be_changed_in_place(backend):
    x = torch.randn(20, 3, requires_grad=True)
    pool = SharedMLP(
        nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.BatchNorm1d(4)), "max", backend=backend
    )
    assert_close(*(torch.autograd.grad(out.sum(), x) for out in (pool(x).add_(1), pool(x))))

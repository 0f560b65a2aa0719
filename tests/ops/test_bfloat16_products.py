import pytest
import torch
from torch.testing import assert_close

from pcgraph.nn import Clouds
from pcgraph.ops.rows import Activated, OnEdges, Stored
from pcgraph.ops.search import nearest


@pytest.fixture(autouse=True)
def paired_on_any_cpu(monkeypatch):
    monkeypatch.setattr("pcgraph.ops.numba_backend.linear_maps.MULTIPLIES_PAIRS", True)


def inputs(kind, x):
    """The rows as the kernels take them, and their values."""
    if kind == "stored":
        return Stored(x), x
    if kind == "activated":
        scale, shift = torch.randn(2, x.size(1))
        return Activated(x, scale, shift, 0.0), (x * scale + shift).relu()
    graph = nearest(x.detach(), Clouds.uniform(1, len(x)), 3)
    return OnEdges(x, -x / 2, graph, 0.0), (x[graph.segments.index] - x[graph.source] / 2).relu()


def distance(found, expected):
    return float((found - expected).detach().float().norm() / expected.detach().float().norm())


@pytest.mark.parametrize("kind", ["stored", "activated", "on edges"])
@pytest.mark.parametrize("sizes", [(1, 1, 1), (7, 3, 5), (201, 67, 130), (500, 128, 33)], ids=str)
def test_the_product_and_its_gradients_are_off_by_rounding_only(kind, sizes):
    count, channels, outputs = sizes
    x = (torch.rand(count, channels) + 0.1).requires_grad_()
    weight = torch.randn(outputs, channels).bfloat16().requires_grad_()
    bias = torch.randn(outputs, requires_grad=True)
    rows, values = inputs(kind, x)
    z, moments = rows.linear(weight, bias, True, "numba")
    expected = values @ weight.float().T + bias
    assert_close(moments.mean, z.mean(0), atol=1e-4, rtol=1e-4)
    assert_close(z, values.bfloat16().float() @ weight.float().T + bias, atol=0.04, rtol=0)
    grad, leaves = torch.randn_like(z), (x, weight, bias)
    found = torch.autograd.grad(z, leaves, grad, retain_graph=True)
    for ours, plain in zip(found, torch.autograd.grad(expected, leaves, grad), strict=True):
        assert ours.dtype == plain.dtype
        assert not plain.any() or distance(ours, plain) < 0.01


def test_operands_are_rounded_to_the_nearest_and_nan_stays_in_its_row():
    x, identity = torch.randn(40, 9), torch.eye(9).bfloat16()
    x.view(torch.int32)[3, 2] = -1  # a NaN that rounding could carry over to zero
    z, _ = Stored(x).linear(identity, None, False, "numba")
    others = torch.arange(40) != 3
    assert z[3].isnan().all()
    assert torch.equal(z[others], x[others].bfloat16().float())

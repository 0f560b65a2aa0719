import pytest
import torch

import pcgraph
from pcgraph.models import DGCNN
from pcgraph.nn import Clouds, DynamicEdgeConv, knn_graph
from pcgraph.ops.torch_backend import neighbors
from pcgraph.training import loop
from plain import assert_same_layer, block
from samples import tiny

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.parametrize("kernels", ["torch", "triton"]),
]


def test_full_size_layers_agree_with_the_cpu(kernels):
    x, batch = torch.randn(8192, 64), Clouds.uniform(8, 1024)
    on_gpu, on_cpu = (
        DynamicEdgeConv(block(128, 128), 20, backend=kernels).cuda(),
        DynamicEdgeConv(block(128, 128), 20),
    )
    on_cpu.load_state_dict(on_gpu.state_dict())
    close = torch.isclose(on_gpu(x.cuda(), batch).cpu(), on_cpu(x, batch), atol=1e-3)
    assert close.float().mean() > 0.999  # a tie within rounding may go either way


def test_a_step_is_repeatable_and_never_waits(kernels, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    clouds = Clouds.from_sizes([900, 7, 300], "cuda")
    model, pos = DGCNN(5, dropout=0.0, backend=kernels).cuda(), torch.randn(1207, 3).cuda()

    def gradients():
        return torch.autograd.grad(model(pos, clouds).square().sum(), list(model.parameters()))

    try:
        gradients()
        torch.cuda.set_sync_debug_mode("error")
        gradients()
        torch.cuda.set_sync_debug_mode("default")
        torch.use_deterministic_algorithms(True)
        torch.testing.assert_close(gradients(), gradients(), rtol=0, atol=0)
    finally:
        torch.cuda.set_sync_debug_mode("default")
        torch.use_deterministic_algorithms(False)


def test_points_that_are_not_numbers_give_nan(kernels):
    x = torch.randn(50, 3).cuda()
    x[3, 0] = torch.inf
    assert DynamicEdgeConv(block(6, 8), 4, backend=kernels).cuda().eval()(x).isnan().all()


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_the_second_gpu(kernels):
    ours, plain = (
        DynamicEdgeConv(block(6, 8), 4, backend=b).to("cuda:1") for b in (kernels, "torch")
    )
    assert_same_layer(ours, ours, plain, plain, torch.randn(300, 3).to("cuda:1"), tolerance=1e-3)


@pytest.mark.parametrize("option", [{"precision": "bf16"}, {"compile": True}], ids=str)
def test_a_gpu_run_loads_on_the_cpu(tmp_path, kernels, option):
    run = pcgraph.train(tiny(device="cuda", backend=kernels, epochs=3, **option), tmp_path / "run")
    assert run.metrics["test"]["accuracy"] > 0.2
    assert pcgraph.load(run.path, "cpu").predict(torch.randn(50, 3)).label in run.record.classes


@pytest.mark.parametrize(
    "model", [{"strides": "2,2", "sampling": "varied"}, {"model": "pointnet2"}], ids=str
)
def test_models_that_sample_compile(tmp_path, kernels, model):
    run = pcgraph.train(
        tiny(device="cuda", backend=kernels, compile=True, **model), tmp_path / "run"
    )
    assert run.metrics["test"]["loss"] < 5


@pytest.mark.parametrize(
    "option", [{"dropout": 0.5}, {"sampling": "varied", "strides": "2"}], ids=str
)
def test_replayed_steps_train_as_plain_ones_do(tmp_path, monkeypatch, kernels, option):
    settings, made = tiny(device="cuda", backend=kernels, epochs=2, lr=1e-4, **option), []

    class Watched(loop.Replay):
        def __init__(self, parameters):
            super().__init__(parameters)
            made.append(self)

    monkeypatch.setattr(loop, "Replay", Watched)
    replayed = pcgraph.train(settings, tmp_path / "replayed").metrics["test"]["loss"]
    # Without a kernel for it, sampling goes to the CPU, which a graph cannot do.
    assert bool(made[0].recordings) == (kernels == "triton" or "strides" not in option)
    monkeypatch.setattr(loop, "Replay", lambda _: None)
    plain = pcgraph.train(settings, tmp_path / "plain").metrics["test"]["loss"]
    assert replayed == pytest.approx(plain, rel=1e-3)


@pytest.mark.parametrize(
    ("points", "channels", "k"), [(40_000, 3, 20), (3000, 64, 40), (3000, 300, 128)]
)
@pytest.mark.parametrize("spread", ["even", "clusters", "sorted", "tiny", "huge"])
def test_large_searches_are_exact(monkeypatch, kernels, points, channels, k, spread):
    monkeypatch.setattr(neighbors, "_FAST_FLOAT64", ())
    x = torch.randn(points, channels) * {"tiny": 1e-12, "huge": 1e12}.get(spread, 1)
    if spread == "clusters":
        x = x + 3000 * torch.randint(3, (points, 1))
    if spread == "sorted":
        x = x.cumsum(0)

    def lengths(edges):
        return (x[edges[0]].double() - x[edges[1]]).norm(dim=1).view(points, k).sort()[0]

    found = knn_graph(x.cuda(), k, backend=kernels).cpu()
    torch.testing.assert_close(lengths(found), lengths(knn_graph(x, k)), rtol=1e-5, atol=0)

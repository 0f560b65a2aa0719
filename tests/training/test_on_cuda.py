import pytest
import torch

import pcgraph
from pcgraph.models import DGCNN
from pcgraph.nn import Clouds, DynamicEdgeConv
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

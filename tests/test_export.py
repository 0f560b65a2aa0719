import json
import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pcgraph
from pcgraph.errors import InputError
from pcgraph.inference.export import export_run
from pcgraph.nn import Clouds
from samples import tiny, write_scans

OPTIONS = {
    "dgcnn": {"features": "intensity"},
    "pointnet": {"model": "pointnet", "k": None},
    "strided": {"strides": "2,2"},
    "pointnet2": {"model": "pointnet2", "radii": "0.7,1.5", "features": "intensity"},
    "rscnn": {"model": "rscnn", "radii": "0.7,1.5"},
}
SAMPLING = "strided", "pointnet2", "rscnn"
LOOPS = [pytest.mark.slow, pytest.mark.skipif(torch.__version__ < "2.11", reason="no loops")]


@pytest.fixture(
    scope="module", params=[pytest.param(n, marks=LOOPS * (n in SAMPLING)) for n in OPTIONS]
)
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    for path in write_scans(folder / "data", count=4).rglob("*.xyz"):
        np.savetxt(path, np.loadtxt(path)[:, [0, 1, 2, 0]] * [1, 1, 1, 3] + [0, 0, 0, 1])
    return pcgraph.train(tiny(data=str(folder / "data"), **OPTIONS[request.param]), folder / "run")


def examples(run):
    model, record = pcgraph.load(run.path, "cpu").model, run.record
    # The last has fewer points than k, which a program from torch 2.7 refuses.
    fewest = math.prod(model.strides) + 2 if torch.__version__ >= "2.8" else 5
    for size in [(1, 40), (3, 17), (2, fewest)]:
        inputs = [torch.randn(*size, 3), *[torch.randn(*size, 1)] * model.features]
        pos, *x = (part.flatten(0, 1) for part in inputs)
        x = [(part - record.feature_mean[0]) / record.feature_std[0] for part in x]
        yield inputs, model(pos, Clouds.uniform(*size), *x).detach()


def test_onnx(run, tmp_path):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    export_run(run.path, tmp_path / "model.onnx")
    assert {node.domain for node in onnx.load(tmp_path / "model.onnx").graph.node} == {""}
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()
    session = runtime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == run.record.classes
    assert json.loads(metadata["preprocessing"])["points"] == 32
    assert session.get_inputs()[0].shape == ["clouds", "points", 3]
    for inputs, expected in examples(run):
        feed = {name: part.numpy() for name, part in zip(("pos", "features"), inputs, strict=False)}
        assert_allclose(session.run(["logits"], feed)[0], expected, atol=1e-4)


def test_the_program_loads_without_pcgraph(run, tmp_path):
    export_run(run.path, tmp_path / "model.pt2")
    torch.save(list(examples(run)), tmp_path / "examples.pt")
    script = """
import sys, torch
sys.modules["pcgraph"] = sys.modules["torch_geometric"] = None
model = torch.export.load("model.pt2").module()
for inputs, expected in torch.load("examples.pt"):
    torch.testing.assert_close(model(*inputs), expected, atol=1e-4, rtol=0)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-300:]


def test_an_old_torch_refuses_a_model_that_samples(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.7.1"))
    with pytest.raises(InputError, match=r"needs torch 2\.11"):
        export_run("modelnet40", tmp_path / "model.pt2")

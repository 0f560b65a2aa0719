import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch_geometric.data import Data

import pcgraph
from pcgraph.errors import InputError
from pcgraph.inference.export import export_run
from pcgraph.transforms import Preparation
from pcgraph.transforms.dense_preparation import prepare_dense
from pcgraph_cli.app import run as run_cli
from samples import SMALL_MODELS, STRAYS, WHOLE, box, scan, small, write_scans

OPTIONS = {model: {"model": model} for model in SMALL_MODELS} | {
    "strided": {"model": "dgcnn", "strides": "2,2"}
}
OPTIONS["dgcnn"] |= {"features": "intensity,size"}
for model in ("pointnet2", "voxnet", "mlvcnn"):
    OPTIONS[model] |= {"features": "intensity"}
CHAIR = Path(__file__).parents[1] / "docs" / "chair.off"


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=pytest.mark.slow) for name in OPTIONS],
)
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    for path in write_scans(folder / "data", count=4).rglob("*.xyz"):
        np.savetxt(path, np.loadtxt(path)[:, [0, 1, 2, 0]] * [1, 1, 1, 3] + [0, 0, 0, 1])
    return pcgraph.train(small(data=str(folder / "data"), **OPTIONS[request.param]), folder / "run")


def examples(run):
    """Raw scans, z up and far from the origin, with the logs of the probabilities of `predict`."""
    predictor, random = pcgraph.load(run.path, "cpu"), np.random.default_rng(0)
    for clouds, points in [(1, 3000), (3, 200), (2, 17), (1, 5)]:
        scans = random.random((clouds, points, 4)) * [1, 2, 0.2, 3] + [0, 5, 0, 0]
        if points > 100:
            scans[:, :40, :3], scans[:, 40], scans[:, 50:60] = 0, 40, scans[:, 60:70]
            scans[:, 45] = np.nan
        scans = scans.astype(np.float32)
        found = [predictor.predict(scan, columns="x,y,z,intensity") for scan in scans]
        expected = torch.tensor([[p.probabilities[c] for c in predictor.classes] for p in found])
        inputs = scans[..., :3], *[scans[..., 3:]] * ("intensity" in run.settings.features)
        yield [torch.tensor(part) for part in inputs], expected.log()


def session_of(path):
    runtime = pytest.importorskip("onnxruntime")
    return runtime.InferenceSession(path, providers=["CPUExecutionProvider"])


def log_probabilities(session, inputs):
    feed = {name: part.numpy() for name, part in zip(("pos", "features"), inputs, strict=False)}
    return torch.tensor(session.run(["logits"], feed)[0]).log_softmax(1)


def test_onnx(run, tmp_path):
    onnx = pytest.importorskip("onnx")
    export_run(run.path, tmp_path / "model.onnx", up="z")
    assert {node.domain for node in onnx.load(tmp_path / "model.onnx").graph.node} == {""}
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()
    session = session_of(tmp_path / "model.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == run.record.classes
    assert json.loads(metadata["preprocessing"])["points"] == 32
    assert session.get_inputs()[0].shape == ["clouds", "points", 3]
    for inputs, expected in examples(run):
        assert_allclose(log_probabilities(session, inputs), expected, atol=1e-3)


@pytest.mark.slow
def test_the_bundled_model_finds_the_up_axis_of_each_cloud(tmp_path):
    pytest.importorskip("onnx")
    export_run("modelnet40", tmp_path / "model.onnx")
    session, predictor = session_of(tmp_path / "model.onnx"), pcgraph.load("modelnet40", "cpu")
    chair = Preparation(900)(pcgraph.io.read(CHAIR), "z").values
    scans = np.stack([chair, chair[:, [0, 2, 1]] * np.float32([1, -1, 1])])
    assert [predictor.predict(pos).up for pos in scans] == ["y", "z"]
    for count in (1, 2):
        found = log_probabilities(session, [torch.tensor(scans[-count:])]).exp()
        expected = [predictor.predict(pos).probabilities["chair"] for pos in scans[-count:]]
        assert_allclose(found[:, predictor.classes.index("chair")], expected, atol=0.01)


@pytest.mark.parametrize("options", [[], ["--prepared"]])
@pytest.mark.slow
def test_prepared_clouds_are_taken_to_be_y_up(cli, scan_run, options, capsys):
    pytest.importorskip("onnx")
    assert run_cli(["export", str(scan_run.path), "model.onnx", *options]) == 0
    assert "pass --up z" in capsys.readouterr().err
    predictor, pole = pcgraph.load(scan_run.path, "cpu"), scan("pole")
    pos = torch.tensor(predictor.prepare(pole).values)[None]
    found = log_probabilities(session_of("model.onnx"), [pos]).exp()
    assert found.max() == pytest.approx(predictor.predict(pole).probability, abs=1e-4)


@pytest.mark.parametrize("name", [*STRAYS, *WHOLE])
@pytest.mark.parametrize("normalize", ["sphere", "center"])
def test_the_graph_prepares_as_predict_does(name, normalize):
    pos = np.r_[box(), STRAYS[name]] + np.array([0, 0, 2.5]) if name in STRAYS else WHOLE[name]()
    pos = pos + 0.001 * np.sin(pos @ np.random.default_rng(0).normal(0, 999, (3, 3)))  # no ties
    pos = torch.tensor(pos[-30_000:]).float()
    preparation = Preparation(48, normalize, ("size",))
    expected = preparation(Data(pos=pos.double()), "y").values
    assert_allclose(prepare_dense(pos[None], preparation)[0], expected, atol=1e-4)


@pytest.mark.slow
def test_the_program_loads_without_pcgraph(run, tmp_path):
    export_run(run.path, tmp_path / "model.pt2", up="z")
    torch.save(list(examples(run)), tmp_path / "examples.pt")
    script = """
import sys, torch
sys.modules["pcgraph"] = sys.modules["torch_geometric"] = None
model = torch.export.load("model.pt2").module()
for inputs, expected in torch.load("examples.pt"):
    torch.testing.assert_close(model(*inputs).log_softmax(1), expected, atol=1e-3, rtol=0)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-300:]


@pytest.mark.slow
def test_the_model_in_the_package_exports(tmp_path):
    export_run("modelnet40", tmp_path / "model.pt2")
    chair = Preparation(2000)(pcgraph.io.read(CHAIR), "y").values
    logits = torch.export.load(tmp_path / "model.pt2").module()(torch.tensor(chair)[None])
    assert pcgraph.load("modelnet40").classes[logits.argmax()] == "chair"


def test_an_old_torch_refuses_a_model_that_samples(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.11.0"))
    with pytest.raises(InputError, match=r"needs torch 2\.15"):
        export_run("modelnet40", tmp_path / "model.pt2")

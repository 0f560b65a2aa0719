"""Every classifier, through every command."""

import json

import numpy as np
import pytest
import torch

import pcgraph
from pcgraph.config.precedence import overridden
from pcgraph.config.registry import MODELS
from pcgraph.errors import InputError
from pcgraph.runs.weights import read_weights
from samples import SMALL_MODELS, StopAfter, rescored, resolved, same_weights, small, write_scans


def test_every_classifier_is_tested():
    assert SMALL_MODELS.keys() == {n for n, entry in MODELS.items() if "classify" in entry.builders}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = write_scans(tmp_path_factory.mktemp("few"), count=4)
    for path in folder.rglob("*.xyz"):
        np.savetxt(path, np.loadtxt(path)[:, [0, 1, 2, 0]] * [1, 1, 1, 3] + [0, 0, 0, 1])
    return str(folder)


@pytest.mark.parametrize("model", SMALL_MODELS)
def test_a_run_resumes_exactly_and_eval_repeats_it(tmp_path, data, model):
    features = None if model == "3dshapenets" else "intensity"
    settings = small(model, data=data, features=features, select="final")
    whole = pcgraph.train(settings, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        pcgraph.train(settings, tmp_path / "broken", StopAfter(1))
    assert same_weights(pcgraph.resume(tmp_path / "broken"), whole)
    assert rescored(whole) == whole.metrics["test"]


@pytest.mark.slow
@pytest.mark.parametrize("model", SMALL_MODELS)
def test_the_commands(cli, tmp_path, scans, model):
    steady = {"batch_norm": True, "pretraining": None} if model in ("voxnet", "3dshapenets") else {}
    settings = small(model, data=str(scans), epochs=15, select="final", **steady)
    pcgraph.train(settings, tmp_path / "run")
    scores = json.loads(cli("eval", "run", "--votes=2", "--corruptions", "--json"))
    assert scores["test"]["accuracy"] > 0.6 and scores["voting"]["accuracy"] > 0.6
    file = min(path for path in scans.rglob("*.xyz") if "pole" in path.parts)
    assert "pole" in cli("predict", "run", file)
    for out in ("seen.png", "seen.html"):
        cli("show", file, "--run=run", f"--out={out}")
    options = MODELS[model].options
    drawn = "views" if "views" in options else "max pooling" if "pool" in options else "voxels"
    assert (
        f"<b>{'in space' if model == 'ecc' else drawn}</b>" in (tmp_path / "seen.html").read_text()
    )
    cli(
        "train", "--init=run", f"--data={scans}", "--classes=ball,pole", "--epochs=1", "--out=tuned"
    )
    assert pcgraph.load("tuned").classes == ["ball", "pole"]


def test_side_heads_keep_their_classes_in_fine_tuning(tmp_path, data):
    first = pcgraph.train(small("subvolume", data=data, select="final"), tmp_path / "first")
    changes = {"init": str(first.path), "classes": "ball,pole", "lr": 1e-12, "val": 0}
    tuned = pcgraph.train(pcgraph.Settings(data=data, epochs=1, **changes), tmp_path / "tuned")
    before, after = (read_weights(run)["side_heads.0.weight"] for run in (first, tuned))
    torch.testing.assert_close(after, before[[0, 2]])


@pytest.mark.slow
@pytest.mark.parametrize("model", ["3d2seqviews", "mlvcnn"])
def test_a_timm_encoder_starts_from_imagenet_and_opens_offline(tmp_path, data, model, monkeypatch):
    timm = pytest.importorskip("timm")
    name = "resnet18.a1_in1k"
    # The hub's client overflows on a longer timeout than 24 days, which the environment may set.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 300)
    settings = small(model, data=data, encoder=f"timm/{name}", lr=1e-12, select="final")
    run = pcgraph.train(settings, tmp_path / "run")
    expected = timm.create_model(name, pretrained=True).layer4[1].conv2.weight
    torch.testing.assert_close(read_weights(run)["encoder.cnn.layer4.1.conv2.weight"], expected)
    monkeypatch.delattr("timm.models._builder.load_pretrained")
    assert rescored(run) == run.metrics["test"]
    with pytest.raises(InputError, match="timm has no trained model"):
        pcgraph.train(settings.replace(encoder="hf-hub:someone/model"), tmp_path / "other")
    with pytest.raises(InputError, match="cannot take a --resolution of 8"):
        pcgraph.train(settings.replace(encoder="convnext_atto"), tmp_path / "other")


def test_imagenets_weights_get_a_tenth_of_the_rate():
    plain = resolved(model="mlvcnn")
    assert resolved(model="mlvcnn", encoder="resnet18").lr == plain.lr / 10
    assert resolved(**overridden(plain.given(), {"encoder": "resnet18"})).lr == plain.lr / 10
    assert resolved(model="mlvcnn", encoder="none").lr == plain.lr

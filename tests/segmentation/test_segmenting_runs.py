import json

import numpy as np
import pytest
import torch

import pcgraph
from pcgraph.config.registry import MODELS
from pcgraph.models import DGCNNSegmenter, PointSegmenter
from pcgraph.runs.folder import Run
from pcgraph.runs.weights import read_weights
from pcgraph.tasks.segmentation import PartSegmentation
from pcgraph.transforms import CloudBatch, Field, Preparation
from samples import StopAfter, torchrun
from scenes import QUICK, quick, village

SMALL = {
    "unet": {},
    "dela": {"embedding": 16, "code_width": 8},
    "dgcnn": {"embedding": 16, "head": "16,8"},
    "pointnet": {"embedding": 16, "head": "16", "k": None, "tnets": False},
    "pointnet2": {"embedding": 16, "head": "8"},
}


def test_scores_are_over_all_raw_points(village_run, villages):
    _, codes = village(4)
    found = pcgraph.load(village_run.path, "cpu").predict(villages / "test/tile4.las").labels
    scored = np.arange(1500) % 50 != 0
    true, given, test = codes[scored], found[scored], village_run.metrics["test"]
    ious = [
        ((true == c) & (given == c)).sum() / ((true == c) | (given == c)).sum() for c in (2, 5, 6)
    ]
    assert test["points"] == 1470 and test["accuracy"] == pytest.approx((true == given).mean())
    assert list(test["class_iou"].values()) == pytest.approx(ious)
    assert test["miou"] == pytest.approx(np.mean(ious)) and test["miou"] > 0.85


def test_parts_are_scored_as_published():
    task = PartSegmentation(quick(categories="A,B"), ["A/1", "A/2", "A/3", "B/1", "B/2"])
    y, given = torch.tensor([0, 0, 1, 1, 0, 0, 3, 4]), torch.tensor([0, 1, 1, 1, 0, 0, 3, 3])
    logits = torch.eye(5)[given]
    logits[0, 4] = 9  # another category's part, which cannot be chosen
    batch = Preparation().pack([np.zeros((n, 3), np.float32) for n in (4, 2, 2)])
    fields = {"y": Field(y), "category": Field(torch.tensor([0, 0, 1]), per="cloud")}
    summary = task.summary(task.outcomes(logits, CloudBatch(batch.fields | fields, batch.clouds)))
    shapes = (1 / 2 + 2 / 3 + 1) / 3, 1, (1 / 2 + 0) / 2
    assert summary["instance_miou"] == pytest.approx(sum(shapes) / 3)
    assert summary["class_miou"] == pytest.approx(((shapes[0] + 1) / 2 + shapes[2]) / 2)
    assert summary["accuracy"] == 6 / 8


def test_published_sizes():
    parts = DGCNNSegmenter(50, categories=16)
    rooms = pcgraph.models.published_segmenters.dgcnn_for_s3dis(13)
    assert [sum(p.numel() for p in m.parameters()) for m in (parts, rooms)] == [1_460_361, 983_552]


@pytest.mark.parametrize("model", SMALL)
@pytest.mark.parametrize("data", ["scenes", "objects"])
def test_every_model_trains_and_scores_again(cli, villages, tmp_path, model, data):
    assert {n for n, entry in MODELS.items() if "segment" in entry.builders} == {
        *SMALL,
        "dgcnn_s3dis",
    }
    chosen = {"data": str(villages), "model": model} | ({"grid": 0} if data == "objects" else {})
    run = pcgraph.train(quick(**chosen, **SMALL[model]), tmp_path / "run")
    assert json.loads(cli("eval", run.path, "--json"))["test"] == run.metrics["test"]
    assert run.metrics["test"]["points"] == 1470 and run.metrics["test"]["loss"] < 3


def test_the_built_in_shapes_and_the_commands(cli, tmp_path):
    assert "Test mIoU" in cli("train", "--task=segment", "--epochs=1", "--points=64", "--out=a")
    cli("train", "--config=a/settings.toml", "--seed=1", "--out=b")
    assert "With 2 votes" in cli("eval", "a", "--votes=2", "--mistakes")
    assert "95% interval" in cli("compare", "a", "b")
    assert "classifiers" in cli("eval", "a", "--corruptions", status=1)
    cli("show", "a", "--mistakes", "--count=1", "--out=worst.png")
    assert (tmp_path / "worst.png").exists()


def test_show_draws_truth_prediction_and_errors(cli, village_run, villages, tmp_path):
    np.savetxt(tmp_path / "plain.xyz", village(9)[0])
    for source, run, words in (
        (villages / "test/tile4.las", True, ["truth", "prediction", "errors"]),
        (villages, True, ["truth", "prediction", "errors"]),
        ("plain.xyz", True, ["prediction"]),
        (villages, False, ["truth"]),
    ):
        cli("show", source, *[f"--run={village_run.path}"] * run, "--out=page.html")
        page = (tmp_path / "page.html").read_text()
        assert [w for w in ("truth", "prediction", "errors") if w in page] == words
        assert "high_vegetation" in page


def test_a_resumed_run_ends_as_an_unbroken_one(villages, tmp_path):
    settings = quick(data=str(villages), epochs=3, balance="draw", select="best-val")
    whole = pcgraph.train(settings, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        pcgraph.train(settings, tmp_path / "broken", StopAfter(1))
    resumed = pcgraph.resume(tmp_path / "broken")
    torch.testing.assert_close(read_weights(resumed), read_weights(whole), rtol=0, atol=0)


def test_fine_tuning_keeps_the_grid_and_the_classes_it_knows(village_run, villages, tmp_path):
    changes = {"data": str(villages), "init": str(village_run.path), "classes": "building,ground"}
    run = pcgraph.train(
        pcgraph.Settings(**changes, epochs=1, lr=1e-9, device="cpu"), tmp_path / "run"
    )
    assert run.settings.grid == village_run.settings.grid and run.metrics["test"]["miou"] > 0.85


@pytest.mark.slow
def test_cross_validation_and_a_study(cli, villages, tmp_path):
    options = [f"--{key.replace('_', '-')}={value}" for key, value in QUICK.items() if key != "k"]
    assert "Over 2 folds" in cli(
        "train", f"--data={villages}", *options, "--folds=2", "--out=folds"
    )
    printed = cli(
        "study", "run", f"--data={villages}", *options, "--vary=k=4,6", "--seeds=1", "--out=s"
    )
    assert "k=4" in printed and "mIoU" in (tmp_path / "s/report.html").read_text()


def test_a_registered_segmenter(villages, tmp_path, registries):
    class Heights(PointSegmenter):
        def __init__(self, classes, features):
            super().__init__(classes, features)
            self.head = torch.nn.Linear(3 + features, classes)

        def encode_points(self, points, clouds, code):
            return points, points.new_zeros(())

    pcgraph.register_model("heights", Heights)
    pcgraph.register_loss("mean", lambda logits, y: torch.nn.functional.cross_entropy(logits, y))
    settings = quick(data=str(villages), model="heights", loss="mean", widths=None, k=None)
    assert pcgraph.train(settings, tmp_path / "run").metrics["test"]["accuracy"] > 0.6


@pytest.mark.slow
def test_two_processes_match_one(villages, tmp_path):
    values = QUICK | {"data": villages, "optimizer": "sgd", "lr": 0.01, "epochs": 1}
    options = [f"--{key.replace('_', '-')}={value}" for key, value in values.items()]
    torchrun("-m", "pcgraph_cli", "train", *options, f"--out={tmp_path / 'two'}")
    one = pcgraph.train(quick(**values), tmp_path / "one")
    torch.testing.assert_close(
        read_weights(Run(tmp_path / "two")), read_weights(one), rtol=1e-2, atol=1e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "grid"),
    [
        ("unet", 0.5),
        ("unet", 0),
        ("dgcnn", 0),
        ("pointnet", 0.5),
        ("pointnet2", 0),
        ("dela", 0),
        ("dela", 0.5),
    ],
)
def test_an_exported_model_agrees(cli, villages, tmp_path, model, grid):
    runtime = pytest.importorskip("onnxruntime")
    run = pcgraph.train(
        quick(data=str(villages), model=model, grid=grid, **SMALL[model]), tmp_path / "run"
    )
    predictor = pcgraph.load(run.path, "cpu")
    for suffix in ("onnx", "pt2"):
        cli("export", "run", f"model.{suffix}")
    session, program = (
        runtime.InferenceSession("model.onnx"),
        torch.export.load("model.pt2").module(),
    )
    for points in (200, 333):
        values = torch.rand(1, points, 3 + run.record.features) * 9
        batch = predictor.preparation.normalized(predictor.preparation.pack([values[0].numpy()]))
        inputs = {"pos": values[..., :3].contiguous(), "features": values[..., 3:].contiguous()}
        from_onnx = torch.tensor(session.run(None, {k: v.numpy() for k, v in inputs.items()})[0])
        for found in (from_onnx, program(*inputs.values())):
            close = torch.isclose(found[0], predictor.network(batch).logits, atol=1e-3)
            assert close.float().mean() > 0.98

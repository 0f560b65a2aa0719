"""Calibration, unknown clouds, the up axis and votes, on runs that the tests train."""

import json
import shutil

import h5py
import numpy as np
import pytest
import torch

import pcgraph
from pcgraph.errors import InputError
from pcgraph.runs.confidence import Confidence
from pcgraph.training.calibration import _temperature
from samples import box, rescored, tiny

RANDOM = np.random.default_rng(0)


def shape(name, count=150):
    """A cone on its base or a cup on its bottom, y up."""
    turn, along = RANDOM.uniform(0, 2 * np.pi, count), RANDOM.random(count)
    radius, y = (np.sqrt(along), 1 - np.sqrt(along)) if name == "cone" else (1, along)
    if name == "cup":
        radius, y = np.where(along < 0.3, np.sqrt(along / 0.3), 1), (along - 0.3).clip(0)
    return np.c_[radius * np.cos(turn), RANDOM.uniform(2.5, 3.5) * y, radius * np.sin(turn)]


def z_up(pos):
    return pos[:, [0, 2, 1]] * [1, -1, 1]


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """A run on a set in the layout of ModelNet's release."""
    root = tmp_path_factory.mktemp("published")
    (root / "shape_names.txt").write_text("cone\ncup\n")
    for split, count in (("train", 300), ("test", 40)):
        with h5py.File(root / f"ply_data_{split}0.h5", "w") as file:
            file["data"] = np.float32([shape(n) for n in ("cone", "cup") * count])
            file["label"] = np.tile([[0], [1]], (count, 1))
    options = {"widths": "16,32", "embedding": 32, "points": 64, "batch_size": 32, "k": 8}
    return pcgraph.train(
        tiny(data=root, epochs=20, select="final", val=0.1, **options), root / "run"
    )


@pytest.mark.parametrize("truth", [0.5, 2.0])
def test_the_temperature_is_recovered(truth):
    logits = 3 * torch.randn(20_000, 5)
    y = torch.multinomial((logits / truth).softmax(1), 1)[:, 0]
    assert _temperature(logits, y, 20_000) == pytest.approx(truth, rel=0.06)


def test_a_few_right_answers_do_not_make_it_certain():
    logits = torch.eye(2).repeat(50, 1)
    temperature = _temperature(logits, logits.argmax(1), clouds=4)
    assert (logits / temperature).softmax(1).max() == pytest.approx(0.9, abs=0.01)


def test_the_smooth_loss_no_longer_caps_the_probability(published):
    test = rescored(published)
    assert test["accuracy"] == 1 and test["calibration_error"] < 0.05
    assert test["loss"] == pytest.approx(published.metrics["test"]["loss"])
    assert pcgraph.load(published.path).predict(shape("cup")).probability > 0.95


def test_what_is_like_nothing_in_training_is_not_known(published):
    predictor = pcgraph.load(published.path, "cpu")
    ordinary = [predictor.predict(shape(name)).known for name in ("cone", "cup") * 20]
    noise = [predictor.predict(RANDOM.normal(size=(200, 3))).known for _ in range(20)]
    assert sum(ordinary) >= 37 and sum(noise) <= 3
    line, plane = RANDOM.random((99, 1)) * [1, 2, 3], RANDOM.random((99, 2)) @ RANDOM.random((2, 3))
    for degenerate in (line, plane, np.ones((99, 3)), box(3), np.tile(box(6), (20, 1))):
        assert predictor.predict(degenerate).known is False


def test_flat_clouds_are_known_to_a_run_that_was_trained_on_them(tmp_path):
    for name, width in {"strip": 0.2, "sheet": 1}.items():
        (tmp_path / "data" / name).mkdir(parents=True)
        for n in range(6):
            np.save(tmp_path / f"data/{name}/{n}.npy", RANDOM.random((20, 3)) * [1, width, 0])
    run = pcgraph.train(tiny(data=tmp_path / "data", points=20), tmp_path / "run")
    assert (Confidence.of(run).min_substance <= torch.tensor([10, 0.01, 0])).all()


def test_every_command_finds_the_up_axis_in_any_container(published, cli, tmp_path):
    for name in ("cone", "cup"):
        (tmp_path / "data" / name).mkdir(parents=True)
        np.save(f"data/{name}/y.npy", shape(name))
        np.savetxt(f"data/{name}/z.obj", z_up(shape(name)), "v %f %f %f")
    found = json.loads(cli("predict", published.path, "data", "--json"))
    assert [f"data/{r['label']}/{r['up']}" for r in found] == [r["file"][:-4] for r in found]
    assert cli("predict", published.path, "data").split()[3] == "up"
    told = json.loads(cli("predict", published.path, "data", "--json", "--up=x"))
    assert {row["up"] for row in told} == {"x"}

    test = json.loads(cli("eval", published.path, "--data=data", "--json"))["test"]
    assert test["loss"] == pytest.approx(
        -np.log([r["probability"] for r in found]).mean(), abs=1e-4
    )
    cli("show", "data/cup/z.obj", f"--run={published.path}", "--out=cup.html")
    assert "z.obj, z up" in (tmp_path / "cup.html").read_text()


def test_the_output_marks_what_is_unknown(published, cli):
    np.savetxt("three.xyz", box(3))
    np.savetxt("cup.xyz", shape("cup"))
    arguments = "predict", published.path, "three.xyz", "cup.xyz"
    assert [row["known"] for row in json.loads(cli(*arguments, "--json"))] == [False, True]
    assert [row.split(",")[-2] for row in cli(*arguments, "--csv").split()] == [
        "known",
        "false",
        "true",
    ]
    assert [line.split()[1] for line in cli(*arguments).splitlines()[2:4]] == ["unknown", "cup"]


def test_a_files_votes_do_not_depend_on_the_others(scan_run, scans, cli):
    first, second = scans / "ball/9.xyz", scans / "pole/9.xyz"
    together, alone, plain = (
        json.loads(cli("predict", scan_run.path, *arguments, "--json"))[-1]
        for arguments in ((first, second, "--votes=5"), (second, "--votes=5"), (second,))
    )
    assert together == alone and alone["probability"] != plain["probability"]
    assert alone["label"] == "pole"
    with pytest.raises(InputError, match="at least 1 vote"):
        pcgraph.load(scan_run.path).predict(second, votes=0)


def test_the_test_set_has_no_part_in_it(scans, tmp_path):
    runs = []
    for name in ("first", "second"):
        shutil.copytree(scans, tmp_path / name / "train")
        (tmp_path / name / "test/ball").mkdir(parents=True)
        np.savetxt(tmp_path / name / "test/ball/0.xyz", shape("cone" if runs else "cup"))
        runs.append(
            pcgraph.train(tiny(data=tmp_path / name, select="final"), tmp_path / f"{name}-run")
        )
    torch.testing.assert_close(*(Confidence.of(run).state_dict() for run in runs), atol=0, rtol=0)

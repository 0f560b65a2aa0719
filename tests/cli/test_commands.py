import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from matplotlib.image import imread

import pcgraph
from pcgraph.runs.folder import Run
from pcgraph.runs.weights import read_weights
from pcgraph_cli.app import run
from samples import as_options, scan, write_release, write_scans

AWKWARD = "=[red]$x^$<b>&"


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("from pcgraph_cli.app import run; run(['train', '--help'])", "torch"),
        (
            "import pcgraph.nn",
            "pcgraph.io pcgraph.models pcgraph.datasets pcgraph.training pcgraph.transforms",
        ),
    ],
)
def test_imports_are_light(code, absent):
    check = f"import sys; {code}; sys.exit(bool(set(sys.modules) & set({absent.split()})))"
    assert subprocess.run([sys.executable, "-c", check], capture_output=True).returncode == 0


def test_train_then_eval_then_repeat(cli, tmp_path):
    printed = cli("train", *as_options(classes="box,cone", select="best-test"))
    assert (
        "built-in shapes" in printed
        and "--data" in printed
        and "clouds/s" in printed
        and "\x1b" not in printed
    )
    headline = printed.splitlines()[-3]
    assert (
        "chosen on the test set" in headline
        and "95% interval" in headline
        and headline in cli("eval", "runs/dgcnn-1")
    )
    assert (
        json.loads(cli("eval", "runs/dgcnn-1", "--json"))["test"]
        == Run("runs/dgcnn-1").metrics["test"]
    )
    cli("train", "--config", "runs/dgcnn-1/settings.toml")
    torch.testing.assert_close(
        *(read_weights(Run(f"runs/dgcnn-{n}")) for n in (1, 2)), rtol=0, atol=0
    )
    assert "already holds a run" in cli("train", "--out", "runs/dgcnn-1", status=1)
    assert "not empty" in cli("train", "--out", "runs", status=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    {
        "--k 0": "--k",
        "--k many": "--k",
        "--lr nan": "--lr",
        "--colour red": "--colour",
        "--model transformer": "dgcnn, pointnet",
        "--model dgcn": "Did you mean dgcnn?",
        "--loss focal": "--plugin",
        "--act glu": "--act",
        "--device meta": "meta",
        "--scale-limit 1e300": "--scale-limit",
        "--lr 1e300": "--lr",
        "--k 40 --points 32": "--k is 40",
        "--classes bxo,cone": "Did you mean box?",
        "--test 0.3": "--test",
        "--folds 3 --test 0.3": "--folds",
        "--fold 2": "--folds",
        "--labels nowhere.csv": "nowhere.csv",
        "--columns x,y": "--columns",
        "--plugin nowhere.py": "nowhere.py",
        "--strides 1,1,1,1,1": "strides",
        "--model pointnet --k 3": "pointnet has no --k",
        "--no-tnets": "dgcnn has no --tnets",
        "--act swoosh": "--act",
        "--pool lstm": "--pool",
        "--augment scale,spin": "--augment",
        "--widths 8,8 --layers 4": "--widths",
        "--val 0": "--val",
        "--refit --select final": "--refit",
        "--batch-size 1": "--batch-size",
        "--device cuda:99": "cuda:99",
        "--device abacus": "abacus",
        "--backend abacus": "numba",
        "--data nowhere": "nowhere",
        "--data data --points 41": "no cloud has more than 40",
        "--data data --classes a": "two classes",
        "--data data --points 40 --sampling resampled": "points to spare",
        "--classes chair": "no class 'chair'",
        "--config nowhere.toml": "nowhere.toml",
        "--resume data": "not a run",
        "--init data": "not a run",
        "--resume data --k 3": "--resume",
        "--out data/shape_names.txt": "shape_names.txt",
    }.items(),
)
def test_a_mistake_is_one_line_and_leaves_nothing(cli, tmp_path, arguments, message):
    write_release(tmp_path / "data")
    (line,) = cli(
        "train", *arguments.split(), status=2 if "colour" in arguments else 1
    ).splitlines()
    assert message in line and not (tmp_path / "runs").exists()


def test_eval_with_votes_and_corruptions(cli, scan_run, tmp_path):
    arguments = "eval", scan_run.path, "--votes=3", "--corruptions", "--plot=c.png"
    found = json.loads(cli(*arguments, "--json"))
    assert found == json.loads(cli(*arguments, "--json"))
    assert (
        found["test"] == scan_run.metrics["test"]
        and found["voting"]["loss"] != found["test"]["loss"]
    )
    assert (
        np.shape(list(found["corruptions"]["accuracy"].values())) == (7, 5)
        and imread("c.png").std() > 0
    )
    assert "drop_local" in cli(*arguments)


def test_eval_on_other_data_matches_classes_by_name(cli, scan_run, tmp_path):
    for path in write_scans(tmp_path / "other", count=5).rglob("*.xyz"):
        np.savetxt(path, np.loadtxt(path)[::2])
    (tmp_path / "other/ball").rename(tmp_path / "other/zeppelin")
    test = json.loads(cli("eval", scan_run.path, "--data=other", "--json"))["test"]
    assert test["class_accuracy"] == {"ball": None, "floor": 1, "pole": 1} and test["clouds"] == 10


def test_no_score_includes_a_cloud_that_was_trained_on(cli, scan_run, scans, tmp_path):
    shutil.copytree(scans, tmp_path / "moved")
    assert (
        json.loads(cli("eval", scan_run.path, "--data=moved", "--json"))["test"]
        == scan_run.metrics["test"]
    )
    for path in list((tmp_path / "moved").rglob("*.xyz")):
        np.savetxt(path.with_stem(f"half{path.stem}"), np.loadtxt(path)[::2])
        path.rename(path.with_stem(f"new{path.stem}"))  # another split of the same clouds
    assert "Left out of the test" in cli(
        "train", "--data=moved", f"--init={scan_run.path}", "--epochs=1", "--out=tuned"
    )
    test = Run("tuned").metrics["test"]
    assert test["clouds"] < 12 and json.loads(cli("eval", "tuned", "--json"))["test"] == test


def test_a_config_lets_go_of_what_followed_from_a_changed_choice(cli, scan_run):
    cli(
        "train",
        f"--config={scan_run.path}/settings.toml",
        "--optimizer=sgd",
        "--select=best-val",
        "--epochs=1",
        "--out=r",
    )
    assert (Run("r").settings.lr, Run("r").settings.val) == (0.1, 0.1)


def test_predict_applies_the_runs_preprocessing(cli, scan_run):
    pole = scan("pole", seed=999)
    np.savetxt("pole.xyz", pole)
    np.savetxt("far_in_mm.csv", pole * 1000 + 5e6, delimiter=";")
    np.save("y_up.npy", pole[:, [0, 2, 1]] * [1, 1, -1])
    first, second = json.loads(cli("predict", scan_run.path, "pole.xyz", "far_in_mm.csv", "--json"))
    (third,) = json.loads(cli("predict", scan_run.path, "y_up.npy", "--up=y", "--json"))
    assert (first["file"], first["label"], len(first["runners_up"])) == ("pole.xyz", "pole", 2)
    predictor = pcgraph.load(scan_run.path)
    others = [
        second["probability"],
        third["probability"],
        *(predictor.predict(x).probability for x in ("pole.xyz", pole)),
    ]
    assert others == pytest.approx([first["probability"]] * 4, abs=1e-4)


def test_one_bad_file_loses_nothing_else(scan_run, scans, tmp_path, capsys):
    (tmp_path / "bad.ply").write_text("nonsense")
    arguments = [
        scan_run.path,
        tmp_path / "bad.ply",
        scans,
        "--csv",
        f"--embeddings={tmp_path}/e.npz",
    ]
    assert run(["predict", *map(str, arguments)]) == 1
    printed, saved = capsys.readouterr(), np.load(tmp_path / "e.npz")
    rows = list(csv.DictReader(printed.out.splitlines()))
    assert len(rows) == 30 and "bad.ply" in printed.err
    assert list(saved["files"]) == [row["file"] for row in rows] and saved["embeddings"].shape == (
        30,
        32,
    )


def test_names_stay_text(cli, tmp_path):
    write_scans(tmp_path / "data", count=4)
    (tmp_path / "data/ball").rename(tmp_path / "data" / AWKWARD)
    shutil.copy(tmp_path / "data/pole/0.xyz", f"{AWKWARD}\x1b[2J.xyz")
    cli("train", *as_options(data="data", out="run"))
    assert AWKWARD in cli("eval", "run")
    assert f"{AWKWARD}\\x1b[2J.xyz" in cli("predict", "run", f"{AWKWARD}\x1b[2J.xyz")
    cells = list(csv.reader(cli("predict", "run", f"{AWKWARD}\x1b[2J.xyz", "--csv").splitlines()))[
        1
    ]
    assert cells[0].startswith("'=") and f"'{AWKWARD}" in cells
    cli("show", "data", "--run=run", "--out=page.html")
    cli("show", "data", "--run=run", "--out=picture.png", "--count=1")
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;&amp;" in page and AWKWARD not in page and "http" not in page
    assert "max pooling" in page and "after layer 2" in page and imread("picture.png").std() > 0


def test_show_a_file_and_a_loose_folder(cli, scans, tmp_path):
    cli("show", scans / "pole/3.xyz")
    cli("show", scans / "pole/3.xyz")
    cli("show", scans / "pole", "--count=5")
    assert [
        (tmp_path / name).read_text().count("<canvas")
        for name in ("3.html", "3-2.html", "pole.html")
    ] == [1, 1, 5]


@pytest.mark.parametrize(
    "chosen",
    [
        *(f"{suite} --no-compiled-peers" for suite in ("knn", "edgeconv", "layers", "small")),
        "model --only training --no-compiled-peers",
        "model --only inference",  # with the strongest peers
    ],
)
@pytest.mark.slow
def test_bench(cli, chosen, monkeypatch):
    monkeypatch.setattr("pcgraph_bench.measure._SECONDS_PER_CONTENDER", 0)
    sizes = "--clouds=4", "--points=40", "--k=4"
    options = "--device=cpu", "--json", "--plot=p.png"
    found = json.loads(cli("bench", *chosen.split(), *sizes, *options))
    for result in found["results"]:
        ours, *others = result["timings"]
        assert others and all(other["disagreement"] < 0.05 for other in others)
        assert ours["speedup"] == min(other["median"] for other in others) / ours["median"]
    assert imread("p.png").std() > 0


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["epoch", "inputs", "prepare", "store"])
def test_the_benchmarks_of_data_run(cli, suite, monkeypatch):
    monkeypatch.setattr("pcgraph_bench.measure._SECONDS_PER_CONTENDER", 0)
    monkeypatch.setattr("pcgraph_bench.store_cases._HDF5_CLOUDS", 100)
    monkeypatch.setattr("pcgraph_bench.store_cases._FILES", 5)
    sizes = "--clouds=2", "--points=1024" if suite == "prepare" else "--points=40", "--k=4"
    for result in json.loads(cli("bench", suite, "--device=cpu", *sizes, "--json"))["results"]:
        assert [timing["median"] > 0 for timing in result["timings"]] == [True, True]


def test_a_listed_recipe_is_the_options_that_it_stands_for(cli):
    lines = cli("recipes").splitlines()
    names = [line.split(":")[0] for line in lines if not line.startswith(" ")]
    assert names == list(json.loads(cli("recipes", "--json")))
    small = "--classes=box,cone", "--epochs=1", "--points=32", "--device=cpu"
    cli("train", "--recipe=fast", *small, "--out=named")
    cli("train", *lines[1].split(), *small, "--out=spelt")
    assert Run("named").settings == Run("spelt").settings


@pytest.mark.parametrize("model", ["pointnet2", "rscnn"])
def test_the_commands_take_the_models_with_balls(cli, scans, tmp_path, model):
    cli("train", *as_options(model=model, data=scans, radii="0.5,1"), "--out=run")
    assert "corruptions" in json.loads(cli("eval", "run", "--corruptions", "--votes=2", "--json"))
    assert len(json.loads(cli("predict", "run", scans / "pole", "--json"))) == 10
    cli("show", scans / "pole/3.xyz", "--run=run", "--out=page.html")
    assert "points win" in (tmp_path / "page.html").read_text()

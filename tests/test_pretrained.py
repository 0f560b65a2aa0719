import json
import shutil
import zipfile

import pytest

import pcgraph
from pcgraph.runs.folder import SHIPPED, Run
from pcgraph_cli.app import run
from samples import rescored

FOLDER = SHIPPED / "modelnet40"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_is_small_and_its_card_has_its_score():
    assert sum(path.stat().st_size for path in FOLDER.iterdir()) < 5e6
    score = Run("modelnet40").metrics["test"]["accuracy"]
    assert f"{score:.2%}" in (FOLDER / "README.md").read_text()


def test_only_a_run_of_that_name_comes_first(tmp_path, scan_run):
    (tmp_path / "modelnet40").mkdir()  # as the data set's folder would be
    assert len(pcgraph.load("modelnet40").classes) == 40
    shutil.copytree(scan_run.path, tmp_path / "modelnet40", dirs_exist_ok=True)
    assert len(pcgraph.load("modelnet40").classes) == 3


def test_commands_leave_the_package_alone(tmp_path, scans):
    before = sorted(FOLDER.iterdir())
    data = shutil.copytree(scans, tmp_path / "data")
    (data / "pole").rename(data / "lamp")
    assert run(["eval", "modelnet40", "--data=data", "--corruptions"]) == 0
    assert run(["show", "data", "--run=modelnet40", "--count=1"]) == 0
    assert (tmp_path / "corruptions.png").exists() and sorted(FOLDER.iterdir()) == before


def test_eval_asks_for_the_data(capsys):
    assert run(["eval", "modelnet40"]) == 1
    assert "Pass it as --data" in capsys.readouterr().err


def test_fine_tuning(scans):
    settings = pcgraph.Settings(init="modelnet40", data=str(scans), points=64, epochs=1)
    tuned = pcgraph.train(settings, "tuned")
    assert tuned.settings.widths == Run("modelnet40").settings.widths
    assert pcgraph.load("tuned").classes == ["ball", "floor", "pole"]


def test_its_score_is_repeated(real_data):
    test = rescored("modelnet40", data=str(real_data / "modelnet40_ply_hdf5_1024"))
    stored = Run("modelnet40").metrics["test"]["accuracy"]
    assert test["clouds"] == 2468 and test["accuracy"] == pytest.approx(stored, abs=0.002)


def test_it_knows_raw_meshes(real_data, tmp_path, capsys):
    with zipfile.ZipFile(real_data / "ModelNet10-sample.zip") as archive:
        chairs = [n for n in archive.namelist() if "/chair/test/chair" in n and n.endswith(".off")]
        paths = [archive.extract(name, tmp_path) for name in chairs]
    assert run(["predict", "modelnet40", *paths, "--json"]) == 0
    labels = [row["label"] for row in json.loads(capsys.readouterr().out)]
    assert len(labels) == 10 and labels.count("chair") >= 9

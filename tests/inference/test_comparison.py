import json
import shutil

import pytest

import pcgraph
from pcgraph.inference.comparison import compare
from pcgraph.reporting.intervals import holm
from samples import tiny


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """On the built-in shapes: one that has learnt nothing, and one that has learnt."""
    folder, classes = tmp_path_factory.mktemp("compared"), "box,cone,helix"
    blind = pcgraph.train(tiny(classes=classes, lr=1e-9, epochs=1), folder / "blind")
    able = pcgraph.train(tiny(classes=f"{classes},saddle", points=48, epochs=4), folder / "able")
    return blind, able


def test_runs_are_compared_on_the_clouds_that_they_share(cli, runs):
    blind, able = runs
    found = json.loads(cli("compare", blind.path, able.path, "--json"))
    assert found["settings"].keys() == {"classes", "points", "epochs", "lr"}
    first, second = found["runs"]
    assert first["test"] == blind.metrics["test"] and second["test"]["clouds"] == 60
    shares = able.metrics["test"]["class_accuracy"]
    expected = sum(shares[name] for name in blind.record.classes) / 3
    assert second["test"]["accuracy"] == pytest.approx(expected)
    test = second["against_first"]
    assert test["difference"] == pytest.approx(expected - first["test"]["accuracy"])
    assert "Run 2 is better than run 1" in cli("compare", blind.path, able.path)
    assert "Run 2 is worse than run 1" in cli("compare", able.path, blind.path)
    assert "Run 2 cannot be told from run 1" in cli("compare", able.path, able.path)


def test_the_same_files_match_whatever_their_preparation(scans, scan_run, tmp_path):
    other = tiny(data=scans, columns="x,y,z", features="z", up="x", points=24, test=0.4)
    found = compare([scan_run.path, pcgraph.train(other, tmp_path / "other").path])
    assert found.tested == [6, 12] and found.summaries[1]["clouds"] == 6


def test_runs_with_nothing_in_common(cli, runs, scan_run):
    assert "share no test cloud" in cli("compare", runs[0].path, scan_run.path, status=1)
    assert "two runs" in cli("compare", scan_run.path, status=1)


def test_holms_correction():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_runs_with_other_labels_are_not_compared(cli, scan_run, scans, tmp_path):
    data = shutil.copytree(scans, tmp_path / "data")
    (data / "pole").rename(data / "post")
    other = pcgraph.train(tiny(data=data, test=0.9, select="final"), tmp_path / "other")
    assert "other labels" in cli("compare", scan_run.path, other.path, status=1)

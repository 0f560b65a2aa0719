"""What a released version stored opens in this one. Never rewrite the files in `stored`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import pcgraph
from pcgraph.errors import InputError
from pcgraph.progress import SILENT
from pcgraph.runs.checkpoint import Checkpoint
from pcgraph.runs.folder import Run
from pcgraph.runs.weights import read_weights
from pcgraph.study.design import Study
from pcgraph.study.plan import make_plan
from pcgraph.study.report import write_report
from samples import held_out_of, rescored


@pytest.fixture
def stored(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("stored") / "format-1", tmp_path / "stored")
    for path in folder.glob("*/run.json"):  # the scans are where the runs left them
        scans = json.dumps(str(folder / "scans"))
        path.write_text(path.read_text().replace('"/home/user/scans"', scans))
    return folder


@pytest.mark.filterwarnings("ignore:.*has not finished")
@pytest.mark.parametrize(
    ("run", "helix"), [("study/act-relu-seed0", 0.534571), ("stopped", 0.503839)]
)
def test_runs_predict_as_they_did(stored, run, helix):
    prediction = pcgraph.load(stored / run, "cpu").predict(np.arange(60.0).reshape(20, 3) % 7)
    assert prediction.probabilities["helix"] == pytest.approx(helix, abs=1e-4)


def test_a_stopped_run_resumes(stored):
    (first,) = Checkpoint.load(stored / "stopped/checkpoint.safetensors").history
    run = pcgraph.resume(stored / "stopped")
    assert run.finished and str(first["train_loss"]) in (run.path / "history.csv").read_text()


def test_a_study_reports_and_grows(stored):
    assert len(write_report(stored / "study").finished) == 2
    plan = make_plan(Study.of({"seeds": 2}), stored / "study", SILENT)
    assert plan.cells[0].runs == {0: "act-relu-seed0", 1: "act-relu-seed1"}


def test_a_study_takes_a_newer_setting_as_a_factor_and_never_drops_runs(stored):
    plan = make_plan(Study.of({"vary": {"strides": [2]}}), stored / "study", SILENT)
    assert len(plan.cells) == 4 and plan.cells[0].runs == {0: "act-relu-seed0"}
    with pytest.raises(InputError, match="would drop the cell"):
        make_plan(Study.of({"vary": {"recipe": ["fast"]}}), stored / "study", SILENT)


@pytest.mark.slow
def test_a_study_goes_on_as_it_began(stored):
    (stored / "study/act-gelu-seed0/measures.json").unlink()
    assert pcgraph.run_study(Study.of({"seeds": 2}), stored / "study") == {}
    results = write_report(stored / "study")
    assert [len(cell.runs) for cell in results.finished] == [2, 2] and not results.data_changed
    old, new = (Run(stored / f"study/act-relu-seed{seed}") for seed in (0, 1))
    assert (old.record.format, new.record.format) == (1, 2)
    assert new.settings.given() == new.settings.given() | old.settings.given() | {"seed": 1}


# The scans have copies on both sides of the split, and columns that are now too ambiguous to read.


@pytest.mark.parametrize("name", ["files", "study/act-relu-seed0"])
def test_a_finished_run_scores_as_it_did(stored, name):
    found, then = rescored(stored / name), Run(stored / name).metrics["test"]
    assert found["confusion"] == then["confusion"]
    assert found["loss"] == pytest.approx(then["loss"], abs=1e-5)


def test_a_run_with_features_predicts_as_it_did(stored):
    prediction = pcgraph.load(stored / "files", "cpu").predict(stored / "scans/ball/0.xyz")
    assert prediction.probabilities["pole"] == pytest.approx(0.614152, abs=1e-4)


def test_a_stopped_run_on_files_ends_as_the_unbroken_one_did(stored):
    before = (stored / "files-stopped/run.json").read_bytes()
    resumed, unbroken = pcgraph.resume(stored / "files-stopped"), Run(stored / "files")
    torch.testing.assert_close(read_weights(resumed), read_weights(unbroken), atol=2e-3, rtol=0)
    assert (resumed.path / "run.json").read_bytes() == before


def test_changed_data_is_still_noticed(stored):
    path = stored / "scans/pole/7.xyz"
    path.write_text(path.read_text().replace("0.0", "0.5"))
    with pytest.raises(InputError, match="not what"):
        pcgraph.resume(stored / "files-stopped")


def test_a_run_from_the_modelnet40_of_another_install_resumes(stored):
    run = pcgraph.resume(stored / "tuned-stopped")
    assert run.metrics["test"]["loss"] == pytest.approx(0.602150, abs=5e-3)


def test_what_it_was_trained_on_stays_out_of_new_tests(stored, cli):
    for path in list((stored / "scans").rglob("[0-3].xyz")):
        path.with_stem(f"new{path.stem}").write_text(path.read_text().replace("0.0", "0.5"))
    scans = str(stored / "scans")
    fresh = held_out_of(stored / "files", data=scans, up="y").names
    assert len(fresh) == 8 and all("new" in name for name in fresh)
    options = {
        "init": stored / "files",
        "data": scans,
        "legacy_reading": True,
        "grouped": False,
        "points": 8,
    }
    tuned = pcgraph.train(pcgraph.Settings(**options, test=0.8, select="final", epochs=1), "tuned")
    assert set(held_out_of(tuned).names) <= set(fresh)
    assert "cannot be told" in cli("compare", stored / "files", "tuned", f"--data={scans}")

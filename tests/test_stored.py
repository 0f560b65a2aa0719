"""What a released version stored opens in this one. Never rewrite the files in `stored`."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import pcgraph
from pcgraph.errors import InputError
from pcgraph.progress import SILENT
from pcgraph.runs.checkpoint import State
from pcgraph.study.design import Study
from pcgraph.study.plan import make_plan
from pcgraph.study.report import write_report


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("stored") / "format-1", tmp_path / "stored")


@pytest.mark.parametrize(
    ("run", "helix"), [("study/act-relu-seed0", 0.534571), ("stopped", 0.503839)]
)
def test_runs_predict_as_they_did(stored, run, helix):
    prediction = pcgraph.load(stored / run, "cpu").predict(np.arange(60.0).reshape(20, 3) % 7)
    assert prediction.probabilities["helix"] == pytest.approx(helix, abs=1e-4)


def test_a_stopped_run_resumes(stored):
    (first,) = State.load(stored / "stopped/checkpoint.safetensors").history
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

import os
import shutil
import subprocess
import sys

import pytest

import pcgraph
from pcgraph_cli import terminal
from samples import as_options


def test_version_and_help(cli):
    assert cli("--version") == f"pcgraph {pcgraph.__version__}\n"
    assert cli("-h") == cli("--help") and cli("study", "run", "-h")
    opening, _, options = cli("train", "-h").partition("Options:")
    assert "pcgraph train --recipe fast --data" in opening and "my_scans/chair/" in opening
    assert options.index("Data:") < options.index("--labels") < options.index("Model:")


def test_slips_are_refused_before_torch_is_loaded(tmp_path):
    slips = [
        "train --model dgcn",
        "train --recipe fats",
        "train --data nowhere",
        "train --labels nowhere.csv",
        "train --init nowhere",
        "train --resume nowhere",
        "train --augment rotat",
        "eval nowhere",
        "eval modelnet40 --data nowhere",
        "predict modelnet4 a.ply",
        "predict modelnet40 nowhere.ply",
        "show nowhere.ply",
        "export nowhere a.onnx",
        "compare modelnet40 nowhere",
        "study run --vary model=dgcnn,pointent",
        "study run choose-k --data nowhere",
        "study report nowhere",
    ]
    script = f"""
import sys
from pcgraph_cli.app import run
for slip in {slips}:
    assert run(slip.split()) and not {{"torch", "numpy"}} & set(sys.modules), slip
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0 and len(done.stderr.splitlines()) == len(slips), done.stderr


@pytest.mark.slow
def test_redirected_output_is_utf_8_under_any_code_page(scans, scan_run, tmp_path):
    path = shutil.copy(scans / "pole/3.xyz", tmp_path / "椅子.xyz")
    command = [sys.executable, "-m", "pcgraph_cli", "predict", scan_run.path, path, "--csv"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "椅子.xyz,pole" in printed.decode()


@pytest.fixture
def narrow(monkeypatch):
    monkeypatch.setattr(terminal.out, "width", 80)


def test_a_wide_table_cuts_no_name_or_figure(narrow, capsys):
    name = "a/long/path/" * 6 + "椅子.ply"
    figures = ["validation", "91.25 ± 0.31", "-27.34 to +14.01", "cannot be told from noise"]
    terminal.show_table(
        [["file", "on", "test mean class %", "95% interval", "so"], [name, *figures]]
    )
    *_, first, second = lines = capsys.readouterr().out.splitlines()
    assert first == name and all(figure in second for figure in figures)
    assert max(map(len, lines)) <= 80


def test_evals_tables_fit_in_80_columns(narrow, cli, scans):
    cli("train", *as_options(data=scans, out="run"))
    assert max(map(len, cli("eval", "run", "--corruptions", "--mistakes").splitlines())) <= 80

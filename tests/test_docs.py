import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import torch

import write_api
from pcgraph.config.registry import MODELS, imported
from pcgraph.study.design import Study

ROOT = Path(__file__).parents[1]


def examples(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_examples_on_reuse_run():
    names = {}
    exec("\n".join(examples("docs/layers.md", "python")), names)
    assert names["x"].grad.abs().sum() > 0


def test_the_api_page_is_what_the_docstrings_give():
    assert write_api.PAGE.read_text("utf-8") == write_api.page_text()


def test_the_table_of_models_has_their_parameters():
    page = (ROOT / "docs/models.md").read_text("utf-8")
    rows = re.findall(r"^\| `(\w+)` \|.* \| ([\d,]{7,}) \|$", page, re.MULTILINE)
    assert len(rows) == 11
    for name, count in rows:
        with torch.device("meta"):
            model = imported(MODELS[name].builders["classify"])(40)
        assert f"{sum(parameter.numel() for parameter in model.parameters()):,}" == count


def test_the_example_study_is_valid():
    (text,) = examples("docs/studies.md", "toml")
    assert len(Study.of(tomllib.loads(text)).cells()) == 4


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text()):
        assert (page.parent / target).exists(), target


@pytest.mark.slow
def test_the_example_of_data_from_python_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(examples("docs/data.md", "python")[1], names := {})
    assert names["run"].metrics["test"]["accuracy"] > 0.9


@pytest.mark.slow
def test_the_examples_of_a_users_own_code_run(tmp_path):
    plugin, script = examples("docs/extending.md", "python")
    (tmp_path / "mine.py").write_text(plugin)
    (tmp_path / "script.py").write_text(script)
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True)
    for command in examples("docs/extending.md", "sh")[0].splitlines():
        arguments = [sys.executable, "-m", "pcgraph_cli", *command.split()[1:]]
        subprocess.run(arguments, cwd=tmp_path, check=True)
    assert "k: 10 against 5" in (tmp_path / "studies/own/report.md").read_text()
    assert "channels: 32 against 16" in (tmp_path / "studies/channels/report.md").read_text()

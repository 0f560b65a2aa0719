import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from pcgraph.study.design import Study

ROOT = Path(__file__).parents[1]


def examples(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_examples_on_reuse_run():
    names = {}
    exec("\n".join(examples("docs/layers.md", "python")), names)
    assert names["x"].grad.abs().sum() > 0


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
def test_the_example_of_a_users_model_runs(tmp_path):
    (tmp_path / "own.py").write_text(examples("docs/training.md", "python")[1])
    subprocess.run([sys.executable, "own.py"], cwd=tmp_path, check=True)
    assert "k: 10 against 5" in (tmp_path / "studies/own/report.md").read_text()

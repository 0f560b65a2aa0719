import csv
import json
import os
import shutil
import sys

import pytest

from pcgraph.errors import InputError
from pcgraph.progress import SILENT
from pcgraph.reporting import tables
from pcgraph.runs.folder import Run, read_json, write_json
from pcgraph.study import summaries
from pcgraph.study.design import BUILT_IN, Study, read_study
from pcgraph.study.plan import make_plan
from pcgraph.study.report import write_report
from pcgraph_cli.app import run
from samples import TINY, as_options, resolved


def study(out, *arguments):
    return run(["study", "run", f"--out={out}", *arguments])


def test_designs(tmp_path):
    base, vary = (
        TINY | {"classes": "box,cone"},
        {"k": ["4", 5], "augment": ["none", "scale+jitter"]},
    )
    grid = make_plan(Study.of({"base": base, "vary": vary}), tmp_path, SILENT)
    assert len(grid.cells) == 4 and grid.cells[3].settings["augment"] == ["scale", "jitter"]
    assert grid.comparisons[0] == (
        "k: 5 against 4",
        [(f"k=4, augment={a}", f"k=5, augment={a}") for a in ("none", "scale+jitter")],
    )
    single = make_plan(
        Study.of({"base": base, "vary": vary, "design": "one-at-a-time"}), tmp_path, SILENT
    )
    assert [cell.name for cell in single.cells] == [
        "base",
        "k=5",
        "augment=none",
        "augment=scale+jitter",
    ]
    rows = [{"k": 3}, {"name": "wide", "embedding": 9}]
    assert Study.of({"rows": rows}).cells()["wide"] == {"embedding": 9}
    assert Study.of({"rows": rows, "design": "chain"}).cells()["wide"] == {"k": 3, "embedding": 9}


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize("quick", [False, True])
def test_built_in_studies_are_valid(name, quick):
    built = Study.of(read_study(name, quick))
    cells = {n: resolved(**built.base | c | {"data": "shapes"}) for n, c in built.cells().items()}
    assert built.protocol == ("quick" if quick else "full") and set(built.reported) <= set(cells)
    assert len({str(settings.given()) for settings in cells.values()}) == len(cells) > 3
    if "recipe" not in built.base:
        assert {settings.points for settings in cells.values()} == {96 if quick else 1024}


def test_the_chain_ends_at_dgcnn():
    *_, last = Study.of(read_study("pointnet-to-dgcnn")).cells().values()
    assert resolved(**last | {"jitter_clip": 0.02}) == resolved()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--vary=k=4,0", "--k"),
        ("--vary=colour=red", "--colour"),
        ("--vary=seed=1,2", "--seeds"),
        ("--vary=model=dgcnn,pointnet", "cell model=pointnet: pointnet has no --k"),
        ("--vary=points=32,999", "cell points=999"),
        ("--vary=strides=1,1+1+1", "cell strides=1+1+1"),
        ("--vary=k=3,4 --cluster=slurm --cluster-option=slurm_partiton=a", "mean slurm_partition?"),
        ("--vary=k", "NAME=VALUE"),
        ("--seeds=2", "Nothing varies"),
        ("--vary=k=1,2 --seeds=9000", "limit"),
        ("nothing.toml", "choose-k"),
    ],
)
def test_every_cell_is_checked_first(tmp_path, scans, capsys, arguments, message):
    if "cluster" in arguments:
        pytest.importorskip("submitit")
    assert study(tmp_path / "study", *as_options(data=scans), *arguments.split()) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "study").exists()


def test_the_default_points_give_way_to_small_clouds(tmp_path, scans):
    plan = make_plan(Study.of({"base": {"data": scans}, "vary": {"k": [3, 4]}}), tmp_path, SILENT)
    assert [cell.settings["points"] for cell in plan.cells] == [96, 96]


def test_a_dry_run_writes_nothing(tmp_path, scans, capsys):
    assert study(tmp_path / "study", *as_options(data=scans), "--vary=k=3,4", "--dry-run") == 0
    printed = capsys.readouterr().out
    assert printed.splitlines()[-1].split()[-2] == "6" and not (tmp_path / "study").exists()
    assert "With 3 seeds, expect intervals of" in printed


@pytest.fixture(scope="module")
def finished(tmp_path_factory, scans):
    """One seed, and a first cell that diverges."""
    out = tmp_path_factory.mktemp("study") / "lr"
    assert (
        study(
            out,
            *as_options(data=scans),
            "--vary=lr=1e30,0.01,0.001",
            "--seeds=1",
            "--jobs=2",
            "--corruptions",
            "--votes=2",
        )
        == 1
    )
    return out


def test_a_failed_run_does_not_stop_the_rest(finished):
    report = (finished / "report.md").read_text()
    assert (
        "failed. Training diverged" in report
        and "helps" not in report
        and "## Robustness" in report
    )
    assert [
        row["seeds"] for row in csv.DictReader((finished / "scores.csv").read_text().splitlines())
    ] == ["1", "1"]
    page = (finished / "report.html").read_text()
    assert (
        "data:image/png" in page
        and "http" not in page.split("base64")[0]
        and r"\begin{tabular}" in page
    )


def test_a_report_opens_with_its_answer_and_ends_with_the_settings(finished):
    _, _, first, *rest = (finished / "report.md").read_text().splitlines()
    assert "| with 2 votes % |" in "".join(rest) and "| one cloud, ms |" in "".join(rest)
    assert "on validation data" in first and "| 95% over clouds |" in "".join(rest)
    assert [line for line in rest if line.startswith("#")][-1] == "## Settings"
    assert (finished / "report.html").read_text().rpartition("<h2>")[2].startswith("Settings")


def test_published_figures_stand_only_beside_their_own_classes(finished, tmp_path):
    values = read_study("depth-activation", quick=True)
    plan = make_plan(Study.of(values | {"base": {"data": "shapes"}, "seeds": 1}), tmp_path, SILENT)
    write_json(tmp_path / "study.json", plan.model_dump(mode="json"))
    for cell in plan.cells:
        shutil.copytree(finished / "lr-0.01-seed0", tmp_path / cell.runs[0])
    write_report(tmp_path)
    report = (tmp_path / "report.md").read_text()
    assert "88.9" not in report and "ModelNet40" not in report and "ball, floor, pole" in report

    record = tmp_path / plan.cells[0].runs[0] / "run.json"
    write_json(record, read_json(record) | {"classes": Run("modelnet40").record.classes})
    assert write_report(tmp_path).reported == {"layers=4, act=leaky_relu": "88.9"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs a shell")
def test_a_login_node_submits_to_slurm(tmp_path, scans, monkeypatch, capsys):
    """Against an `sbatch` that keeps its script and refuses it."""
    pytest.importorskip("submitit")
    for name in ("sbatch", "srun"):
        (tmp_path / name).write_text(
            f'#!/bin/sh\ncp "$1" {tmp_path}/script\necho full >&2\nexit 1\n'
        )
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    options = "mem_gb=1.5", "slurm_setup=module load cuda", "slurm_partition=gpu"
    arguments = [*as_options(data=scans, device="cuda"), "--vary=k=3,4", "--cluster=slurm"]
    assert study(tmp_path / "out", *arguments, *(f"--cluster-option={o}" for o in options)) == 1
    assert capsys.readouterr().err.splitlines()[-1].startswith("Error: Cannot submit the runs")
    script = (tmp_path / "script").read_text()
    for line in ("mem=1536MB", "cpus-per-task=4", "gpus-per-node=1", "partition=gpu", "array=0-5"):
        assert f"#SBATCH --{line}" in script
    assert "\nmodule load cuda\n" in script


@pytest.mark.slow
def test_seeds_and_values_can_be_added(finished, tmp_path):
    out = shutil.copytree(finished, tmp_path / "copy")
    before = (out / "lr-0.01-seed0/metrics.json").stat().st_mtime_ns
    assert study(out, "--vary=lr=0.003", "--seeds=2") == 1
    assert (out / "lr-0.01-seed0/metrics.json").stat().st_mtime_ns == before
    assert (
        Run(out / "lr-0.003-seed1").settings.seed == 1
        and len(list(out.glob("*/metrics.json"))) == 6
    )
    wider = make_plan(Study.of({"vary": {"k": [3]}}), out, SILENT)
    assert wider.study.seeds == [0, 1] and wider.study.vary["k"] == [4, 3]
    assert "lr-0.003-seed1" in [folder for cell in wider.cells for folder in cell.runs.values()]
    with pytest.raises(InputError, match="another --epochs"):
        make_plan(Study.of({"base": {"epochs": 3}}), out, SILENT)


def test_ranking_is_on_validation_scores_alone(finished, tmp_path):
    out = shutil.copytree(finished, tmp_path / "copy")

    def rewrite(folder, val, test):
        metrics = Run(out / folder).metrics
        metrics["val"]["accuracy"], metrics["test"]["accuracy"] = val, test
        (out / folder / "metrics.json").write_text(
            json.dumps({k: v for k, v in metrics.items() if val or k != "val"})
        )

    rewrite("lr-0.01-seed0", val=0.5, test=1.0)
    rewrite("lr-0.001-seed0", val=0.9, test=0.1)
    assert summaries.conclusion(write_report(out)).startswith(
        "Best on validation data: lr=0.001. With one seed"
    )
    rewrite("lr-0.01-seed0", val=None, test=1.0)
    assert summaries.conclusion(write_report(out)).startswith("No winner")


@pytest.mark.slow
def test_through_submitit(tmp_path, scans):
    pytest.importorskip("submitit")
    (tmp_path / "rows.toml").write_text(
        'seeds = 1\n[[rows]]\nk = 3\n[[rows]]\nname = "<b>"\nselect = "best-test"\n'
    )
    assert (
        study(
            tmp_path / "out",
            str(tmp_path / "rows.toml"),
            *as_options(data=scans),
            "--cluster=local",
        )
        == 0
    )
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;b&gt; †" in page and "chosen on the test set" in page and "No winner" in page


def test_text_stays_text_in_tables():
    rows = [["a_b", "=1+1"], ["50% | <i>", -1.5]]
    assert tables.csv_text(rows) == "a_b,'=1+1\n50% | <i>,-1.5\n"
    assert r"| 50% \| \<i\> | -1.5 |" in tables.markdown_text(rows)
    assert r"a\_b & =1+1 \\" in tables.latex_text(rows) and r"50\% \textbar{}" in tables.latex_text(
        rows
    )

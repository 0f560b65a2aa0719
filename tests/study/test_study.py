import csv
import json
import shutil

import pytest

from pcgraph.config.settings import Settings
from pcgraph.errors import InputError
from pcgraph.progress import SILENT
from pcgraph.reporting import tables
from pcgraph.runs.folder import Run
from pcgraph.study import summaries
from pcgraph.study.design import BUILT_IN, Study, read_study
from pcgraph.study.plan import make_plan
from pcgraph.study.report import write_report
from pcgraph.training.defaults import resolve
from pcgraph_cli.app import run
from samples import TINY, as_options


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
    cells = {
        n: resolve(Settings.of(built.base | c | {"data": "shapes"}))
        for n, c in built.cells().items()
    }
    assert built.protocol == ("quick" if quick else "full") and set(built.reported) <= set(cells)
    assert len(set(cells.values())) == len(cells) > 3
    assert {settings.points for settings in cells.values()} == {96 if quick else 1024}


def test_the_chain_ends_at_dgcnn():
    *_, last = Study.of(read_study("pointnet-to-dgcnn")).cells().values()
    assert resolve(Settings.of(last | {"jitter_clip": 0.02})) == resolve(Settings())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--vary=k=4,0", "--k"),
        ("--vary=colour=red", "--colour"),
        ("--vary=seed=1,2", "--seeds"),
        ("--vary=model=dgcnn,pointnet", "cell model=pointnet: pointnet has no --k"),
        ("--vary=points=32,999", "cell points=999"),
        ("--vary=k", "NAME=VALUE"),
        ("--seeds=2", "Nothing varies"),
        ("--vary=k=1,2 --seeds=9000", "limit"),
        ("nothing.toml", "choose-k"),
    ],
)
def test_every_cell_is_checked_first(tmp_path, scans, capsys, arguments, message):
    assert study(tmp_path / "study", *as_options(data=scans), *arguments.split()) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "study").exists()


def test_a_dry_run_writes_nothing(tmp_path, scans, capsys):
    assert study(tmp_path / "study", *as_options(data=scans), "--vary=k=3,4", "--dry-run") == 0
    assert (
        capsys.readouterr().out.splitlines()[-1].split()[-2] == "6"
        and not (tmp_path / "study").exists()
    )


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

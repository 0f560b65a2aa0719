import pytest

import write_page
from kept_tables import keep_table, kept_names, read_table
from pcgraph.study.design import Study, read_study
from pcgraph.study.report import write_report
from pcgraph.study.running import run_study
from pcgraph.study.statistics import Effect


def test_the_page_is_what_its_tables_give():
    studies = {name: read_table(name) for name in kept_names()}
    assert write_page.PAGE.read_text("utf-8") == write_page.page_text(studies)


@pytest.mark.parametrize("name", kept_names())
def test_a_table_is_whole_and_of_the_studys_present_form(name):
    results = read_table(name)
    study = results.plan.study
    assert all(list(cell.runs) == study.seeds for cell in results.cells.values())
    present = Study.of(read_study(name, quick=study.protocol == "quick"))
    assert study.base == present.base | {"data": study.base["data"]}


@pytest.mark.parametrize(
    ("interval", "helps", "matters_little"),
    [
        ((0.001, 0.009), "holds", "holds"),
        ((-0.005, 0.005), "fails", "holds"),
        ((-0.03, 0.005), "fails", "cannot be told"),
        ((-0.005, 0.02), "cannot be told", "cannot be told"),
        ((0.005, 0.03), "holds", "cannot be told"),
        ((0.02, 0.03), "holds", "fails"),
        ((-0.03, -0.02), "fails", "fails"),
        ((-0.03, 0.03), "cannot be told", "cannot be told"),
        (None, "cannot be told", "cannot be told"),
    ],
)
def test_verdicts(interval, helps, matters_little):
    p = 0.01 if interval and interval[0] * interval[1] > 0 else 0.5
    effect = Effect(sum(interval or (0.1,)) / 2, 3, interval, p)
    assert (write_page.helps(effect), write_page.matters_little(effect)) == (helps, matters_little)


def test_a_gain_that_only_the_correction_hides_does_not_fail():
    assert write_page.helps(Effect(0.005, 5, (0.001, 0.009), p=0.2)) == "cannot be told"


def test_undoing_a_harm_helps():
    gain = write_page.undone(Effect(-0.02, 5, (-0.03, -0.01), p=0.01))
    assert (gain.mean, gain.interval, gain.verdict) == (0.02, (0.01, 0.03), "helps")


@pytest.mark.slow
def test_a_table_keeps_a_studys_scores(tmp_path, scans):
    values = read_study("depth-activation", quick=True)
    values["base"] |= {"data": str(scans), "points": 32, "epochs": 1, "embedding": 8}
    run_study(Study.of(values | {"seeds": 2, "corruptions": True}), tmp_path / "study")
    keep_table(tmp_path / "study", tmp_path)
    kept, results = read_table("depth-activation", tmp_path), write_report(tmp_path / "study")
    assert kept.plan.comparisons == results.plan.comparisons
    assert kept.plan.study.protocol == "quick" and kept.plan.study.base["points"] == 32
    for name, cell in results.cells.items():
        for figure in ("val_accuracy", "test_accuracy", "corrupted_accuracy"):
            expected = pytest.approx(cell.by_seed(figure), abs=1e-6)
            assert len(cell.by_seed(figure)) == 2 and kept.cells[name].by_seed(figure) == expected

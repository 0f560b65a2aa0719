"""The built-in studies' results as they are kept here: a CSV each, with a row a run.

python docs/findings/kept_tables.py studies/choose-k  # keeps that study's table
"""

import csv
import sys
from pathlib import Path
from statistics import mean
from typing import Any

from pcgraph import files
from pcgraph.config.settings import Settings
from pcgraph.reporting import tables
from pcgraph.study.design import BUILT_IN, Study, read_study
from pcgraph.study.plan import Plan
from pcgraph.study.results import COSTS, CellResult, Results, figure_of, read_results
from pcgraph.training.defaults import resolve
from pcgraph.transforms.corruption import CORRUPTIONS

HERE = Path(__file__).parent
_SIZES = ("points", "epochs", "embedding")
_SCORES = ("val_accuracy", "test_accuracy", "test_mean_class_accuracy", "voted_accuracy")
_FIGURES = (*_SCORES, *COSTS)


def keep_table(out: Path, folder: Path = HERE) -> None:
    results = read_results(out)
    study = results.plan.study
    for problem in results.problems:
        print(f"Left out: {problem}", file=sys.stderr)
    name = {read_study(name)["title"]: name for name in BUILT_IN}[study.title]
    rows: list[list[object]] = [
        ["cell", "seed", "protocol", "data", *_SIZES, *_FIGURES, *CORRUPTIONS]
    ]
    for cell in results.finished:
        protocol = [study.protocol, Path(cell.settings.data).name]
        protocol += [getattr(cell.settings, size) for size in _SIZES]
        for seed, run in cell.runs.items():
            levels = run.get("corruptions", {}).get("accuracy", {})
            scores = [figure_of(run, score) for score in _FIGURES]
            scores += [mean(levels[kind]) if levels else None for kind in CORRUPTIONS]
            rows.append([cell.name, seed, *protocol, *(s and round(s, 6) for s in scores)])
    files.write(folder / f"{name}.csv", tables.csv_text(rows))


def kept_names() -> list[str]:
    """The built-in studies that have a table."""
    return [name for name in BUILT_IN if (HERE / f"{name}.csv").exists()]


def read_table(name: str, folder: Path = HERE) -> Results:
    """The scores and the protocol are the table's, and the design is the built-in study's."""
    rows = list(csv.DictReader((folder / f"{name}.csv").read_text("utf-8").splitlines()))
    study = Study.of(read_study(name, quick=rows[0]["protocol"] == "quick"))
    study.base |= {size: int(rows[0][size]) for size in _SIZES if size in study.base}
    study.seeds = sorted({int(row["seed"]) for row in rows})
    changes = study.cells()
    cells = {
        cell: CellResult(cell, resolve(Settings.of(study.base | change))[0])
        for cell, change in changes.items()
    }
    study.base["data"] = rows[0]["data"]  # only now, as the copy need not be on this machine
    for row in rows:
        cells[row["cell"]].runs[int(row["seed"])] = _run(row)
    return Results(Plan(study=study, cells=[], comparisons=study.comparisons(changes)), cells)


def _run(row: dict[str, str]) -> dict[str, Any]:
    scores = {key: float(row[key]) for key in (*_FIGURES, *CORRUPTIONS) if row.get(key)}
    run: dict[str, Any] = {
        "val": {"accuracy": scores.get("val_accuracy")},
        "test": {key: scores[f"test_{key}"] for key in ("accuracy", "mean_class_accuracy")},
        "voted": {"accuracy": scores.get("voted_accuracy")},
        **{cost: scores.get(cost) for cost in COSTS},
    }
    if corrupted := {kind: [scores[kind]] for kind in CORRUPTIONS if kind in scores}:
        run["corruptions"] = {
            "accuracy": corrupted,
            "mean": mean(scores[kind] for kind in CORRUPTIONS),
        }
    return run


if __name__ == "__main__":
    for study_folder in sys.argv[1:]:
        keep_table(Path(study_folder))

"""What a study's finished runs say, read from their folders."""

import csv
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pcgraph.config.settings import Settings
from pcgraph.errors import InputError
from pcgraph.runs.folder import HISTORY, METRICS, Run
from pcgraph.study.job import error_log, read_measures
from pcgraph.study.plan import Plan, read_plan
from pcgraph.study.statistics import Effect, mean_and_spread, paired_effect
from pcgraph.training.data import data_key

# Each takes a run's metrics and measures, and gives None where the run has no such figure.
FIGURES: dict[str, Callable[[dict[str, Any]], float | None]] = {
    "val_accuracy": lambda run: run.get("val", {}).get("accuracy"),
    "test_accuracy": lambda run: run["test"]["accuracy"],
    "test_mean_class_accuracy": lambda run: run["test"]["mean_class_accuracy"],
    "corrupted_accuracy": lambda run: run.get("corruptions", {}).get("mean"),
    "parameters": lambda run: run["parameters"],
    "train_seconds": lambda run: run["train_seconds"],
    "latency_seconds": lambda run: run.get("latency_seconds"),
}


@dataclass
class CellResult:
    """`runs` has each finished seed's metrics, measures, `history` and data `fingerprint`."""

    name: str
    settings: Settings
    runs: dict[int, dict[str, Any]] = field(default_factory=dict)

    @property
    def chosen_on_test(self) -> bool:
        return self.settings.select == "best-test"

    @property
    def title(self) -> str:
        return f"{self.name} †" if self.chosen_on_test else self.name

    def by_seed(self, figure: str) -> dict[int, float]:
        values = {seed: FIGURES[figure](run) for seed, run in self.runs.items()}
        return {seed: value for seed, value in values.items() if value is not None}

    def mean(self, figure: str) -> float | None:
        return mean_and_spread(self.by_seed(figure))[0]


@dataclass
class Results:
    """`problems` has a line for each run that has no result."""

    plan: Plan
    cells: dict[str, CellResult]
    problems: list[str] = field(default_factory=list)

    @property
    def finished(self) -> list[CellResult]:
        return [cell for cell in self.cells.values() if cell.runs]

    def effect(self, pairs: list[tuple[str, str]], figure: str) -> Effect | None:
        return paired_effect(
            [(self.cells[a].by_seed(figure), self.cells[b].by_seed(figure)) for a, b in pairs]
        )

    @property
    def data_changed(self) -> bool:
        """Whether runs that asked for the same data were given different data."""
        asked = {
            (data_key(c.settings), run["fingerprint"])
            for c in self.finished
            for run in c.runs.values()
        }
        return len(asked) > len({key for key, _ in asked})

    @property
    def why_unranked(self) -> str | None:
        if any(not cell.by_seed("val_accuracy") for cell in self.finished):
            return "some runs have no validation split, and test scores must not choose"
        if (
            len({(c.settings.data, c.settings.classes, c.settings.val) for c in self.finished}) > 1
            or self.data_changed
        ):
            return "the cells were validated on different data"
        return None

    @property
    def ranked(self) -> list[CellResult]:
        """By mean validation accuracy where that is fair, and else in the study's own order."""
        if self.why_unranked:
            return self.finished
        return sorted(self.finished, key=lambda cell: -(cell.mean("val_accuracy") or 0))


def read_results(out: Path) -> Results:
    results = Results(read_plan(out), {})
    for cell in results.plan.cells:
        result = results.cells[cell.name] = CellResult(cell.name, Settings.of(cell.settings))
        for seed, folder in cell.runs.items():
            try:
                result.runs[seed] = _read_run(out / folder)
            except (InputError, OSError) as error:
                results.problems.append(f"{folder}: {error}")
    return results


def _read_run(path: Path) -> dict[str, Any]:
    if not (path / METRICS).exists():
        log = error_log(path)
        cause = log.read_text("utf-8").partition("\n")[0] if log.exists() else None
        raise InputError(f"failed. {cause}" if cause else "not finished")
    run = Run(path)
    history = list(csv.DictReader((path / HISTORY).read_text().splitlines()))
    extras = {"history": history, "fingerprint": run.record.fingerprint}
    return run.metrics | read_measures(path) | extras

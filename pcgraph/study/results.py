"""What a study's finished runs say, read from their folders."""

import csv
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pcgraph.cache import digest
from pcgraph.config.data_names import MODELNET10
from pcgraph.config.settings import Settings
from pcgraph.errors import InputError
from pcgraph.reporting.intervals import Interval
from pcgraph.runs.folder import HISTORY, METRICS, Run
from pcgraph.runs.migrations import SHIPPED
from pcgraph.study.job import error_log, read_measures
from pcgraph.study.plan import Plan, built_in, read_plan
from pcgraph.study.statistics import Effect, mean_and_spread, paired_effect
from pcgraph.tasks import Task, task_class
from pcgraph.training.data import data_key, split_key

COSTS = ("parameters", "train_seconds", "latency_seconds")


def figure_of(run: dict[str, Any], figure: str) -> float | None:
    """One of `COSTS`, or a score after `val_`, `test_`, `voted_` or `corrupted_`, or None."""
    split, _, score = figure.partition("_")
    if split == "corrupted":
        return run.get("corruptions", {}).get("mean")
    return run.get(figure) if figure in COSTS else run.get(split, {}).get(score)


@dataclass
class CellResult:
    """`runs` has each finished seed's scores, costs, `history`, `classes` and `fingerprints`."""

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
        """A figure, named as for `figure_of`, of each run that has it."""
        values = {seed: figure_of(run, figure) for seed, run in self.runs.items()}
        return {seed: value for seed, value in values.items() if value is not None}

    def mean(self, figure: str) -> float | None:
        return mean_and_spread(self.by_seed(figure))[0]

    @property
    def test_interval(self) -> Interval | None:
        """The main test score's interval over the test clouds, as a mean over the seeds."""
        task, tests = task_class(self.settings), [run["test"] for run in self.runs.values()]
        if not all("clouds" in test for test in tests):
            return None
        low, high = np.mean([task.interval(test, task.score) for test in tests], axis=0)
        return float(low), float(high)


@dataclass
class Results:
    """`problems` has a line for each run that has no result."""

    plan: Plan
    cells: dict[str, CellResult]
    problems: list[str] = field(default_factory=list)

    @property
    def finished(self) -> list[CellResult]:
        return [cell for cell in self.cells.values() if cell.runs]

    @property
    def task(self) -> type[Task]:
        return task_class(next(iter(self.cells.values())).settings)

    @property
    def val_score(self) -> str:
        """The figure that cells are ranked on."""
        return f"val_{self.task.score}"

    @property
    def test_score(self) -> str:
        return f"test_{self.task.score}"

    @property
    def reported(self) -> dict[str, str]:
        """Published figures by cell. A built-in study's are kept only beside their own classes."""
        study = self.plan.study
        if not study.reported or (original := built_in(study)) is None:
            return study.reported
        modelnet40, changes = Run(SHIPPED / "modelnet40").record.classes, original.cells()

        def same_classes(name: str) -> bool:
            published = MODELNET10 if changes.get(name, {}).get("classes") else modelnet40
            runs = self.cells[name].runs.values()
            return all(set(run.get("classes", published)) == set(published) for run in runs)

        cells = self.cells.keys() & study.reported.keys()
        return {name: study.reported[name] for name in cells if same_classes(name)}

    def effect(self, pairs: list[tuple[str, str]], figure: str) -> Effect | None:
        """On `figure`, of the second cell of each pair against the first."""
        return paired_effect(
            [(self.cells[a].by_seed(figure), self.cells[b].by_seed(figure)) for a, b in pairs]
        )

    @property
    def data_changed(self) -> bool:
        """Whether runs that asked for the same data were given different data."""
        asked = {
            ((data_key(cell.settings), split_key(cell.settings), kind), fingerprint)
            for cell in self.finished
            for run in cell.runs.values()
            for kind, fingerprint in run.get("fingerprints", {}).items()
        }
        return len(asked) > len({key for key, _ in asked})

    @property
    def why_unranked(self) -> str | None:
        if any(not cell.by_seed(self.val_score) for cell in self.finished):
            return "some runs have no validation split, and test scores must not choose"
        settings = [cell.settings for cell in self.finished]
        validated_on = {(s.data, s.labels, s.classes, s.val, split_key(s)) for s in settings}
        if len(validated_on) > 1 or self.data_changed:
            return "the cells were validated on different data"
        return None

    @property
    def ranked(self) -> list[CellResult]:
        """By mean validation accuracy where that is fair, and else in the study's own order."""
        if self.why_unranked:
            return self.finished
        return sorted(self.finished, key=lambda cell: -(cell.mean(self.val_score) or 0))


def read_results(out: Path) -> Results:
    """What the study in `out` has found so far."""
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
    # Each format has its own kind of fingerprint. The training clouds' hashes are common to all.
    record = run.record
    fingerprints = {record.format: record.fingerprint, "trained_on": digest(record.trained_on)}
    extras = {"history": history, "classes": record.classes, "fingerprints": fingerprints}
    return run.metrics | read_measures(path) | extras

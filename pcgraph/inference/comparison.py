"""Compare runs: the settings that differ, and a paired test on the clouds that they share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from pcgraph.errors import InputError
from pcgraph.inference.held_out import OtherData, load_held_out
from pcgraph.inference.predictor import Predictor
from pcgraph.progress import SILENT, Progress
from pcgraph.reporting.intervals import holm
from pcgraph.runs.folder import OUTCOMES, Run
from pcgraph.runs.outcomes import read_outcomes
from pcgraph.tasks import Task, task_class
from pcgraph.tasks.base import PairedTest, Summary


@dataclass(frozen=True)
class RunComparison:
    """Each list has an item for each run, in the order that they were given.

    Attributes:
        task: The first run's.
        settings: For each setting that differs, its values. None stands for no value.
        summaries: The scores on the distinct test clouds that all the runs share.
        tested: The number of each run's own test clouds.
        tests: Each run after the first against it. The p-values have Holm's correction.
    """

    task: Task
    settings: dict[str, list[Any]]
    summaries: list[Summary]
    tested: list[int]
    tests: list[PairedTest]


def compare(
    paths: Sequence[str | Path],
    other: OtherData | None = None,
    device: str = "auto",
    progress: Progress = SILENT,
) -> RunComparison:
    """Compare two or more runs with the first of them.

    Args:
        paths: The runs' folders.
        other: Data to score them all on. By default each has its own test set.
        device: Where to score them, if that is needed.
        progress: Hears what is going on.
    """
    runs = [Run(path) for path in paths]
    if len(runs) < 2 or len({run.settings.task for run in runs}) > 1:
        raise InputError("Expected at least two runs of the same task to compare.")
    tasks = [task_class(run.settings)(run.settings, run.record.classes) for run in runs]
    scored = [_outcomes(run, other or OtherData(), device, progress) for run in runs]

    shared = reduce(np.intersect1d, (origins for origins, _ in scored))
    if len(shared) == 0:
        raise InputError("These runs share no test cloud. Score them on the same with --data.")
    outcomes = [
        rows[np.intersect1d(origins, shared, return_indices=True)[1]] for origins, rows in scored
    ]
    truths = [task.truths(rows) for task, rows in zip(tasks, outcomes, strict=True)]
    for run, truth in zip(runs, truths, strict=True):
        if differing := sum(a != b for a, b in zip(truths[0], truth, strict=True)):
            raise InputError(
                f"{runs[0].path} and {run.path} have other labels for {differing:,} of the clouds "
                "that they share. Score them against the same with --data."
            )
    summaries = [
        task.summary(rows) | {"chosen_on_test": task.settings.select == "best-test"}
        for task, rows in zip(tasks, outcomes, strict=True)
    ]
    tests = [tasks[0].paired_test(outcomes[0], rows) for rows in outcomes[1:]]
    tests = [test._replace(p=p) for test, p in zip(tests, holm([t.p for t in tests]), strict=True)]
    tested = [len(origins) for origins, _ in scored]
    return RunComparison(tasks[0], _differences(runs), summaries, tested, tests)


def _outcomes(
    run: Run, other: OtherData, device: str, progress: Progress
) -> tuple[np.ndarray, Tensor]:
    if other == OtherData() and run.finished and (run.path / OUTCOMES).exists():
        return read_outcomes(run)
    held_out = load_held_out(Predictor(run.path, device, progress=progress), other, progress)
    return held_out.origins, held_out.outcomes()


def _differences(runs: Sequence[Run]) -> dict[str, list[Any]]:
    given = [run.settings.given() for run in runs]
    names = dict.fromkeys(name for settings in given for name in settings)
    values = {name: [settings.get(name) for settings in given] for name in names}
    return {name: each for name, each in values.items() if each.count(each[0]) < len(each)}

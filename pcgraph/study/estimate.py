"""How long the rest of a study would take, from timing a few steps, and what it could show."""

import time
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pcgraph.config.settings import Settings
from pcgraph.progress import SILENT, Progress
from pcgraph.runs.weights import network_for
from pcgraph.study.design import Study
from pcgraph.study.job import Job
from pcgraph.study.plan import Plan, make_plan
from pcgraph.study.running import missing_jobs
from pcgraph.study.statistics import resolution
from pcgraph.tasks import task_class
from pcgraph.training.data import RunData, source_for
from pcgraph.training.devices import choose_device
from pcgraph.training.loop import Trainer
from pcgraph.training.recording import new_record
from pcgraph.transforms.corruption import CORRUPTIONS, LEVELS

# Scoring a cloud costs about this share of training on one.
_SCORING_SHARE = 0.4
_TIMED_STEPS = 4
# The share of test clouds that one of two similar runs gets right and the other wrong.
_DISAGREEMENT = 0.05


class Estimate(NamedTuple):
    """`times` has each cell's name, its number of runs to do, and their seconds on this machine.

    `power` says what size of effect the seeds can show.
    """

    times: list[tuple[str, int, float]]
    power: str


def estimate(study: Study, out: Path, progress: Progress = SILENT, here: bool = True) -> Estimate:
    """Unless the study is to run `here`, this machine's best device stands in for the study's."""
    plan, rows = make_plan(study, out, progress, here), []
    missing = {job.path.name: job for job in missing_jobs(plan, out)}
    for done, cell in enumerate(plan.cells, 1):
        jobs = [missing.pop(folder) for folder in cell.runs.values() if folder in missing]
        rows.append((cell.name, len(jobs), _seconds(jobs, here) if jobs else 0.0))
        progress.advance("Timing", done, len(plan.cells))
    return Estimate(rows, _power(plan))


def _power(plan: Plan) -> str:
    seeds, settings = len(plan.study.seeds), Settings.of(plan.cells[0].settings)
    if seeds == 1:
        return "With one seed, no effect can be told from noise."
    if settings.task != "classify" or not plan.comparisons:
        return ""
    splits = RunData.read(source_for(settings), settings).split(settings)
    clouds = len(splits.test) or len(splits.train)  # folds test every cloud
    margin, least = resolution(seeds, len(plan.comparisons), (_DISAGREEMENT / clouds) ** 0.5)
    return (
        f"With {seeds} seeds, expect intervals of {100 * margin:.1f} points either way. An effect "
        f"of {100 * least:.1f} points will be shown four times in five. That is if two runs "
        f"disagree on {_DISAGREEMENT:.0%} of the {clouds:,} test clouds."
    )


def _seconds(jobs: list[Job], here: bool) -> float:
    settings = jobs[0].settings.replace(compile=False)
    if not here:
        settings = settings.replace(device="auto", backend=None)
    data = RunData.read(source_for(settings), settings)
    splits = data.split(settings)
    network = network_for(settings, new_record(settings, data, splits))
    network.model.to(choose_device(settings.device, settings.backend))
    trainer = Trainer(network, task_class(settings)(settings, data.clouds.classes), splits.fit)
    steps, batches = [], (batch for _ in range(_TIMED_STEPS) for batch in trainer.loader)
    for batch in islice(batches, _TIMED_STEPS):
        started = time.perf_counter()
        trainer.step(batch)[0].item()
        steps.append(time.perf_counter() - started)

    # In clouds trained on. N folds, each on all but a part, and a last run add up to N whole runs.
    tested, runs = len(splits.test), 1 if settings.fold else settings.folds or 1
    watched = len(splits.val or ()) + tested * (settings.select == "best-test")
    epoch = runs * (
        len(trainer.loader) * trainer.loader.batch_size * (1 + settings.refit)
        + _SCORING_SHARE * watched
    )
    tests = jobs[0].votes + jobs[0].corruptions * len(CORRUPTIONS) * len(LEVELS)
    finish = _SCORING_SHARE * tested * tests
    clouds = sum(epoch * ((settings.epochs or 0) - job.epochs_done) + finish for job in jobs)
    return clouds * min(steps) / trainer.loader.batch_size

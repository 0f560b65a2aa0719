"""Run what is missing of a study, or estimate how long that would take."""

import time
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from pcgraph.config.settings import Settings
from pcgraph.errors import InputError
from pcgraph.progress import SILENT, Progress
from pcgraph.runs import folder as run_folder
from pcgraph.study import executors
from pcgraph.study.design import Study
from pcgraph.study.job import Job, error_log
from pcgraph.study.plan import PLAN, Plan, make_plan
from pcgraph.training.build import build_model
from pcgraph.training.data import prepare_data
from pcgraph.training.devices import choose_device
from pcgraph.training.distributed import SINGLE_PROCESS
from pcgraph.training.loader import Loader
from pcgraph.training.loop import Trainer
from pcgraph.transforms.corruption import CORRUPTIONS, LEVELS

# Scoring a cloud costs about this share of training on one.
_SCORING_SHARE = 0.4


def _missing(plan: Plan, out: Path) -> list[Job]:
    """Seed by seed, so that a study that is stopped early has whole pairs to compare."""
    jobs = {
        cell.runs[seed]: Job.of(
            Settings.of(cell.settings | {"seed": seed}),
            out.resolve() / cell.runs[seed],
            plan.study.corruptions,
        )
        for seed in plan.study.seeds
        for cell in plan.cells
    }
    return [job for job in jobs.values() if not job.done]


def run_study(
    study: Study,
    out: str | Path,
    jobs: int | None = None,
    cluster: str | None = None,
    cluster_options: dict[str, Any] | None = None,
    progress: Progress = SILENT,
) -> dict[str, str]:
    """Start a study in `out`, or add to the one there. Returns the error of each run that failed.

    Segments are trained in other processes, so call this under `if __name__ == "__main__"`.
    """
    if cluster and not find_spec("submitit"):
        raise InputError("A cluster needs pcgraph's 'slurm' extra: pip install submitit")
    out = Path(out)
    plan, failures = make_plan(study, out, progress), {}
    with run_folder.locked(out):
        run_folder.write_json(out / PLAN, plan.model_dump(mode="json"))
        missing = _missing(plan, out)
        progress.note(
            f"{len(plan.cells)} cells, {len(plan.study.seeds)} seeds: "
            f"{len(missing)} runs to do, in {out}"
        )
        for job in missing:
            error_log(job.path).unlink(missing_ok=True)
        for job, error in _followed(
            missing, _start(missing, out, jobs, cluster, cluster_options or {}), progress
        ):
            if error and not error_log(job.path).exists():
                error_log(job.path).write_text(f"{error}\n", "utf-8")
            if error:
                failures[job.path.name] = error
    return failures


def _start(
    missing: list[Job], out: Path, jobs: int | None, cluster: str | None, options: dict[str, Any]
) -> Iterator[executors.Event]:
    if cluster and missing:
        return executors.run_submitted(missing, cluster, options, jobs, out / "submitit")
    return executors.run_locally(missing, jobs or 1)


def _epochs_done(job: Job) -> int:
    history = job.path / run_folder.HISTORY
    return (
        min(history.read_text().count("\n") - 1, job.settings.epochs or 0)
        if history.exists()
        else 0
    )


def _followed(
    jobs: list[Job], events: Iterator[executors.Event], progress: Progress
) -> Iterator[tuple[Job, str | None]]:
    total, ended = sum(job.settings.epochs or 0 for job in jobs), set()
    for event in events:
        if event is not None:
            job, error = event
            ended.add(job.path)
            outcome = f"failed. {error}" if error else "done"
            progress.note(f"[{len(ended)}/{len(jobs)}] {job.path.name}: {outcome}")
            yield event
        done = sum(
            (job.settings.epochs or 0) if job.path in ended else _epochs_done(job) for job in jobs
        )
        progress.advance("Study", done, total, f"{done:,}/{total:,} epochs")


def estimate(study: Study, out: Path, progress: Progress = SILENT) -> list[tuple[str, int, float]]:
    """Each cell's name, runs to do and their seconds, from timing a few steps."""
    plan, rows = make_plan(study, out, progress), []
    missing = {job.path.name: job for job in _missing(plan, out)}
    for done, cell in enumerate(plan.cells, 1):
        jobs = [missing.pop(folder) for folder in cell.runs.values() if folder in missing]
        rows.append((cell.name, len(jobs), _seconds(jobs) if jobs else 0.0))
        progress.advance("Timing", done, len(plan.cells))
    return rows


def _seconds(jobs: list[Job]) -> float:
    settings = jobs[0].settings.model_copy(update={"compile": False})
    data, device = prepare_data(settings, SILENT), choose_device(settings.device, settings.backend)
    loader = Loader(data.fit, settings, device)
    trainer, steps = (
        Trainer(build_model(settings, data.fit.num_classes).to(device), loader, SINGLE_PROCESS),
        [],
    )
    for points, y in islice((batch for _ in range(4) for batch in loader), 4):
        started = time.perf_counter()
        trainer.step(points, y).tolist()
        steps.append(time.perf_counter() - started)

    tested = len(data.splits.test)
    watched = len(data.val or ()) + tested * (settings.select == "best-test")
    epoch = len(data.fit) * (1 + settings.refit) + _SCORING_SHARE * watched
    finish = _SCORING_SHARE * tested * (1 + jobs[0].corruptions * len(CORRUPTIONS) * len(LEVELS))
    clouds = sum(epoch * ((settings.epochs or 0) - _epochs_done(job)) + finish for job in jobs)
    return clouds * min(steps) / loader.batch_size

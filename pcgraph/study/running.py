"""Run what is missing of a study."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pcgraph import files
from pcgraph.config.settings import Settings
from pcgraph.progress import SILENT, Progress
from pcgraph.runs import folder as run_folder
from pcgraph.study.cluster import Cluster
from pcgraph.study.design import Study
from pcgraph.study.job import Job, error_log
from pcgraph.study.local import Event, run_locally
from pcgraph.study.plan import PLAN, Plan, make_plan


def missing_jobs(plan: Plan, out: Path) -> list[Job]:
    """Seed by seed, so that a study that is stopped early has whole pairs to compare."""
    jobs = {
        cell.runs[seed]: Job.of(
            Settings.of(cell.settings | {"seed": seed}),
            out.resolve() / cell.runs[seed],
            plan.study.corruptions,
            plan.study.votes,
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
    """Start a study, or add to one.

    Runs are trained in other processes, so call this under `if __name__ == "__main__"`.

    Args:
        study: The design.
        out: Its folder: new, empty, or one that holds the study already.
        jobs: How many runs to train at once. By default one, or on a cluster all.
        cluster: `"slurm"` or `"local"`, to submit the runs through submitit.
        cluster_options: Parameters of submitit's executor.
        progress: Hears what is going on. By default nothing is shown.

    Returns:
        The error of each run that failed, by the name of its folder.
    """
    out = Path(out)
    submitter = Cluster(cluster, cluster_options or {}, jobs) if cluster else None
    plan, failures = make_plan(study, out, progress, here=cluster != "slurm"), {}
    with run_folder.locked(out):
        run_folder.write_json(out / PLAN, plan.model_dump(mode="json"))
        missing = missing_jobs(plan, out)
        progress.note(
            f"{len(plan.cells)} cells, {len(plan.study.seeds)} seeds: "
            f"{len(missing)} runs to do, in {out}"
        )
        for job in missing:
            error_log(job.path).unlink(missing_ok=True)
        if submitter and missing:
            events = submitter.run(missing, out / "submitit")
        else:
            events = run_locally(missing, jobs or 1)
        for job, error in _followed(missing, events, progress):
            if error and not error_log(job.path).exists():
                files.write(error_log(job.path), f"{error}\n")
            if error:
                failures[job.path.name] = error
    return failures


def _followed(
    jobs: list[Job], events: Iterator[Event], progress: Progress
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
            (job.settings.epochs or 0) if job.path in ended else job.epochs_done for job in jobs
        )
        progress.advance("Study", done, total, f"{done:,}/{total:,} epochs")

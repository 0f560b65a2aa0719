"""`pcgraph study run` and `pcgraph study report`."""

from datetime import timedelta
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from pcgraph.config.checks import check_names
from pcgraph.config.settings import Settings
from pcgraph.errors import InputError
from pcgraph.runs.folder import Run
from pcgraph.study.design import BUILT_IN, Study, read_study
from pcgraph.training.allocator import keep_freed_pages
from pcgraph_cli import terminal
from pcgraph_cli.options import given
from pcgraph_cli.progress import shown
from pcgraph_cli.terminal import say, show_table

HELP = "Find out which choices matter, over several seeds."


class Cluster(StrEnum):
    slurm = "slurm"
    local = "local"


def _assignments(option: str, texts: list[str] | None) -> dict[str, str]:
    found = {}
    for name, _, value in (text.partition("=") for text in texts or ()):
        if not value or name in found:
            raise InputError(f"{option}: expected NAME=VALUE, once for each name, got {name!r}.")
        found[name] = value
    return found


def run(
    source: Annotated[
        str | None, typer.Argument(help=f"A TOML file, or one of {', '.join(BUILT_IN)}.")
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=A,B", help="A factor. Join a list's items with +."),
    ] = None,
    one_at_a_time: Annotated[
        bool,
        typer.Option("--one-at-a-time", help="Change one factor from the base, not all together."),
    ] = False,
    seeds: Annotated[int | None, typer.Option(min=1, help="Runs per cell (3).")] = None,
    out: Annotated[
        Path | None, typer.Option(help="The study's folder, new or to add to (studies/NAME).")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="The study's form for a CPU.")] = False,
    corruptions: Annotated[
        bool, typer.Option("--corruptions", help="Also score robustness.")
    ] = False,
    votes: Annotated[
        int | None, typer.Option(min=1, help="Also score with this many votes.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check every cell, and estimate the time and power.")
    ] = False,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Runs at once, over the cores or GPUs (1).")
    ] = None,
    cluster: Annotated[
        Cluster | None, typer.Option(help="Submit the runs through submitit.")
    ] = None,
    cluster_option: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="For submitit, such as gpus_per_node=1."),
    ] = None,
    **options: Any,
) -> None:
    """Train each cell with each seed, then report.

    \b
      pcgraph study run --vary k=10,20 --vary act=relu,gelu --data my_scans

    The options of `train` set the base.
    """
    if quick and not source:
        raise InputError("--quick needs a built-in study, or a file with a [quick] table.")
    values = read_study(source, quick) if source else {}
    levels = {name: text.split(",") for name, text in _assignments("--vary", vary).items()}
    values |= {
        "base": values.get("base", {}) | given(options),
        "vary": values.get("vary", {}) | levels,
    }
    design = "one-at-a-time" if one_at_a_time else None
    extras = {"seeds": seeds, "design": design, "corruptions": corruptions or None, "votes": votes}
    study = Study.of(values | given(extras))
    name = Path(source).stem + "-quick" * quick if source else "-".join(study.vary)
    out = out or Path("studies") / (name or "study")
    cluster_options = _assignments("--cluster-option", cluster_option)
    _check_names(study)

    if dry_run:
        _show_estimate(study, out, here=cluster != Cluster.slurm)
        return

    from pcgraph.study.running import run_study

    with shown(terminal.out) as progress:
        failures = run_study(study, out, jobs, cluster and cluster.value, cluster_options, progress)
    report(out)
    if failures:
        raise InputError(f"{len(failures)} runs failed. See the .error.txt files in {out}.")


def _check_names(study: Study) -> None:
    """Before torch is loaded, so that a slip of the finger fails at once."""
    changes = [{name: level} for name, levels in study.vary.items() for level in levels]
    for change in changes + study.rows or [{}]:
        values = {key: value for key, value in (study.base | change).items() if key != "name"}
        check_names(settings := Settings.of(values))
        if settings.init is not None:
            Run(settings.init)


def _show_estimate(study: Study, out: Path, here: bool) -> None:
    from pcgraph.study.estimate import estimate

    keep_freed_pages()
    with shown(terminal.out) as progress:
        rows, power = estimate(study, out, progress, here)
    rows.append(("in all, one at a time", sum(row[1] for row in rows), sum(row[2] for row in rows)))
    timed = [(cell, runs, timedelta(seconds=round(seconds))) for cell, runs, seconds in rows]
    if power:
        say(power)
    show_table([("cell", "runs to do", "time"), *timed])


def report(
    study: Annotated[Path, typer.Argument(exists=True, help="A study's folder.")],
) -> None:
    """Write the report on the runs that have finished."""
    from pcgraph.study import summaries
    from pcgraph.study.report import PAGE, write_report

    results = write_report(study)
    say("")
    for line in summaries.answer(results):
        say(line, "bold")
    for line in summaries.caveats(results):
        say(line)
    for table in (summaries.scores_table(results), summaries.effects_table(results)):
        if len(table) > 1:
            say("")
            show_table(table)
    say("")
    say(f"Report: {study / PAGE}", "bold")

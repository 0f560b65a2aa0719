"""`pcgraph study run` and `pcgraph study report`."""

from datetime import timedelta
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from pcgraph.errors import InputError
from pcgraph.study.design import BUILT_IN, Study, read_study
from pcgraph.training.allocator import keep_freed_pages
from pcgraph_cli import terminal
from pcgraph_cli.options import given, takes_settings
from pcgraph_cli.progress import shown
from pcgraph_cli.terminal import say, show_table

app = typer.Typer(help="Find out which choices matter, over several seeds.", rich_markup_mode=None)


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


@app.command()
@takes_settings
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
    seeds: Annotated[int | None, typer.Option(min=1, help="Segments a cell (3).")] = None,
    out: Annotated[
        Path | None, typer.Option(help="The study's folder, new or to add to (studies/NAME).")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="The study's form for a CPU.")] = False,
    corruptions: Annotated[
        bool, typer.Option("--corruptions", help="Also score robustness.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check every cell and estimate the time.")
    ] = False,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Segments at once, over the cores or GPUs (1).")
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
    """Train each cell with each seed, then report. The options of `train` set the base."""
    if quick and not source:
        raise InputError("--quick needs a built-in study, or a file with a [quick] table.")
    values = read_study(source, quick) if source else {}
    levels = {name: text.split(",") for name, text in _assignments("--vary", vary).items()}
    values |= {
        "base": values.get("base", {}) | given(options),
        "vary": values.get("vary", {}) | levels,
    }
    design = "one-at-a-time" if one_at_a_time else None
    study = Study.of(
        values | given({"seeds": seeds, "design": design, "corruptions": corruptions or None})
    )
    name = Path(source).stem + "-quick" * quick if source else "-".join(study.vary)
    out = out or Path("studies") / (name or "study")
    settings = {
        key: int(v) if v.isdigit() else v
        for key, v in _assignments("--cluster-option", cluster_option).items()
    }

    from pcgraph.study.running import estimate, run_study

    with shown(terminal.out) as progress:
        if dry_run:
            keep_freed_pages()
            rows = estimate(study, out, progress)
        else:
            failures = run_study(study, out, jobs, cluster, settings, progress)
    if dry_run:
        rows.append(
            ("in all, one at a time", sum(row[1] for row in rows), sum(row[2] for row in rows))
        )
        show_table(
            ["cell", "runs to do", "time"],
            [(c, n, timedelta(seconds=round(t))) for c, n, t in rows],
        )
        return
    report(out)
    if failures:
        raise InputError(f"{len(failures)} runs failed. See the .error.txt files in {out}.")


@app.command()
def report(study: Annotated[Path, typer.Argument(help="A study's folder.")]) -> None:
    """Write the report on the runs that have finished."""
    from pcgraph.study import summaries
    from pcgraph.study.report import PAGE, write_report

    results = write_report(study)
    for headings, *rows in (summaries.scores_table(results), summaries.effects_table(results)):
        if rows:
            say("")
            show_table([str(heading) for heading in headings], rows)
    say("")
    for line in summaries.summary(results)[:-1]:
        say(line)
    say(f"Report: {study / PAGE}", "bold")

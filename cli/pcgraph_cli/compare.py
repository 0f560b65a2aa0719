"""`pcgraph compare`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pcgraph.config.checks import check_data
from pcgraph.errors import InputError
from pcgraph.reporting.intervals import interval_text
from pcgraph.runs.folder import Run
from pcgraph.study.design import label
from pcgraph_cli import options
from pcgraph_cli.progress import shown
from pcgraph_cli.terminal import err, say, show_table

if TYPE_CHECKING:
    from pcgraph.inference.comparison import RunComparison


def compare(
    runs: Annotated[
        list[Path], typer.Argument(help="Two or more runs. The first is the baseline.")
    ],
    data: options.OtherData = None,
    labels: options.Labels = None,
    columns: options.Columns = None,
    up: options.Up = None,
    skip_bad: options.SkipBad = False,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Say how runs differ, and whether one is better on the test clouds that they share."""
    if len([Run(run) for run in runs]) < 2:
        raise InputError("Expected at least two runs to compare.")
    check_data(data, labels)

    from pcgraph.inference import comparison
    from pcgraph.inference.held_out import OtherData

    with shown(err) as progress:
        other = OtherData(data, labels, columns, up, skip_bad)
        found = comparison.compare(runs, other, device, progress)
    names = [str(run) for run in runs]
    if not as_json:
        _show(names, found)
        return
    tests = [None, *(test._asdict() for test in found.tests)]
    rows = zip(names, found.summaries, tests, strict=True)
    scored = [{"run": name, "test": summary, "against_first": test} for name, summary, test in rows]
    print(json.dumps({"settings": found.settings, "runs": scored}, indent=1))


def _show(names: list[str], found: "RunComparison") -> None:
    from pcgraph.tasks.base import selection_note

    task, numbers = found.task, [f"run {number}" for number in range(1, len(names) + 1)]
    if found.settings:
        rows = [
            [name, *("-" if value is None else label(value) for value in values)]
            for name, values in found.settings.items()
        ]
        show_table([["setting", *numbers], *rows], left=1 + len(names))
    else:
        say("Their settings are the same.")

    say("")
    table = [["run", task.scores[task.score], "95% interval", "own test clouds"]]
    for number, (name, summary) in enumerate(zip(names, found.summaries, strict=True)):
        interval = interval_text(task.interval(summary, task.score))
        title = f"{number + 1}  {name}{selection_note(summary)}"
        table.append([title, f"{summary[task.score]:.2%}", interval, f"{found.tested[number]:,}"])
    say(f"On the {found.summaries[0]['clouds']:,} distinct test clouds that they share:")
    show_table(table)

    for other, test in zip(numbers[1:], found.tests, strict=True):
        verdict = "is better than" if test.difference > 0 else "is worse than"
        low, high = (f"{100 * end:+.1f}" for end in test.interval)
        say("")
        say(
            f"{other.capitalize()} {verdict if test.p < 0.05 else 'cannot be told from'} run 1.",
            "bold",
        )
        say(f"{100 * test.difference:+.2f} points (95% interval {low} to {high}), p = {test.p:.2g}")
        say(f"It wins on {test.wins:,} clouds and loses on {test.losses:,}.")
    say("")
    say("This covers the choice of test clouds. For the noise of seeds, run a study.")

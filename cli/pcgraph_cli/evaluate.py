"""`pcgraph eval`."""

import json
from pathlib import Path
from statistics import mean, stdev
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pcgraph.config.checks import check_data
from pcgraph.errors import InputError
from pcgraph.reporting.intervals import interval_text, wilson_interval
from pcgraph.runs.folder import Run
from pcgraph_cli import options
from pcgraph_cli.progress import shown
from pcgraph_cli.terminal import err, say, show_table

if TYPE_CHECKING:
    from pcgraph.tasks import Task


def show_headline(task: "Task", scores: dict[str, Any]) -> None:
    """The main lines of `scores`, which has `test` and perhaps `cross_validation`."""
    test, folds = scores["test"], scores.get("cross_validation")
    parts = {"Test": test}
    if folds:
        say(
            f"Over {len(folds['folds'])} folds: {mean(folds['folds']):.2%}, with a standard "
            f"deviation of {100 * stdev(folds['folds']):.2f} points"
        )
        only_folds = all(folds.get(key, value) == value for key, value in test.items())
        parts = {"Cross-validated": folds} | ({} if only_folds else parts)
    for subject, summary in parts.items():
        first, *rest = task.headline(summary, subject)
        say(first, "bold")
        for line in rest:
            say(line)


def evaluate(
    run: options.RunName,
    data: options.OtherData = None,
    labels: options.Labels = None,
    columns: options.Columns = None,
    up: options.Up = None,
    outliers: options.Outliers = None,
    skip_bad: options.SkipBad = False,
    mistakes: Annotated[
        bool, typer.Option("--mistakes", help="Also list the clouds that it gets wrong.")
    ] = False,
    votes: options.Votes = 1,
    corruptions: Annotated[
        bool, typer.Option("--corruptions", help="Also score seven corruptions at five levels.")
    ] = False,
    modelnet_c: Annotated[
        Path | None,
        typer.Option(exists=True, help="ModelNet-C's folder: its corruptions, and the mCE."),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Where to draw the corruptions (RUN/corruptions.png).")
    ] = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Score a run on its test set, overall and by class."""
    if Run(run).settings.task == "segment" and (corruptions or modelnet_c):
        raise InputError("Corruptions are for classifiers.")
    check_data(data, labels)
    options.check_plot(plot)

    from pcgraph.inference import robustness
    from pcgraph.inference.held_out import OtherData, load_held_out
    from pcgraph.inference.loading import predictor_for

    with shown(err) as progress:
        predictor = predictor_for(run, device, None, progress, outliers)
        other, task = OtherData(data, labels, columns, up, skip_bad), predictor.task
        held_out = load_held_out(predictor, other, progress)
        outcomes = held_out.outcomes()
        found: dict[str, Any] = {"test": held_out.summary(outcomes)}
        flag = {"chosen_on_test": found["test"]["chosen_on_test"]}
        if mistakes:
            wrong, names = task.mistakes(outcomes), held_out.names
            headings, *rows = task.predictions_table([names[n] for n in wrong], outcomes[wrong])
            found["mistakes"] = [dict(zip(headings, row, strict=True)) for row in rows]
        if votes > 1:
            voted = robustness.voted_outcomes(held_out, votes)
            found["voting"] = held_out.summary(voted) | {"votes": votes}
        outliers = outliers or predictor.settings.outliers
        if modelnet_c:
            found["corruptions"] = (
                robustness.modelnet_c(predictor, modelnet_c, outliers, progress) | flag
            )
        elif corruptions:
            found["corruptions"] = robustness.under_corruption(held_out, outliers, progress) | flag

    if as_json:
        print(json.dumps(found, indent=1))
    else:
        _show(task, found, "Test" if len(held_out.parts) == 1 else "Cross-validated")
    if "corruptions" in found:
        folder = run if run == predictor.run.path else Path()  # not inside the package
        _plot(task, found["corruptions"], plot or folder / "corruptions.png")


def _show(task: "Task", found: dict[str, Any], subject: str) -> None:
    if wrong := found.get("mistakes"):
        show_table([list(wrong[0]), *(list(row.values()) for row in wrong)], left=3)
        say("")
    elif "mistakes" in found:
        say("There are no mistakes.")
    show_table(task.breakdown_table(found["test"]))
    say("")
    for number, line in enumerate(task.headline(found["test"], subject)):
        say(line, "" if number else "bold")
    if voting := found.get("voting"):
        for line in task.headline(voting, f"With {voting['votes']} votes:")[: len(task.scores)]:
            say(line)
    if corrupted := found.get("corruptions"):
        say("")
        _show_corruptions(task, corrupted)


def _show_corruptions(task: "Task", corrupted: dict[str, Any]) -> None:
    """Each row of scores has their 95% intervals under it."""
    table, clouds = [["corruption", *"12345", "mean"]], corrupted["clouds"]
    for name, by_level in corrupted[task.score].items():
        shares = [*by_level, mean(by_level)]
        intervals = [wilson_interval(share, clouds) for share in shares]
        table.append([name, *(f"{share:.1%}" for share in shares)])
        table.append(["", *(f"({100 * low:.0f}-{100 * high:.0f})" for low, high in intervals)])
    show_table(table)
    interval = interval_text(wilson_interval(corrupted["mean"], clouds))
    error = f", mCE {corrupted['mCE']:.3f}" if "mCE" in corrupted else ""
    name = task.scores[task.score]
    say(
        f"Mean {name} under corruption {corrupted['mean']:.2%} (95% interval {interval}){error}",
        "bold",
    )
    say(f"The corrupted clouds were scored with --outliers {corrupted['outliers']}.")


def _plot(task: "Task", corrupted: dict[str, Any], path: Path) -> None:
    from pcgraph.reporting.plots import plot_corruptions
    from pcgraph.tasks.base import selection_note

    name = task.scores[task.score]
    title = f"{name.capitalize()} under corruption{selection_note(corrupted)}"
    plot_corruptions(corrupted["clean"], corrupted[task.score], name, title, path)
    err.print(f"Drawn in {path}")

"""`pcgraph eval`."""

import json
from pathlib import Path
from statistics import mean
from typing import Annotated, Any

import typer

from pcgraph_cli.options import Device, Json, Up, check_plot
from pcgraph_cli.progress import shown
from pcgraph_cli.terminal import err, say, show_table


def headline(scores: dict[str, Any], name: str = "Test") -> str:
    from pcgraph.tasks.classification import selection_note

    return (
        f"{name} accuracy {scores['accuracy']:.2%}, mean class accuracy "
        f"{scores['mean_class_accuracy']:.2%}, on {scores['clouds']:,} clouds"
        f"{selection_note(scores['chosen_on_test'])}"
    )


def evaluate(
    run: Annotated[Path, typer.Argument(help="A run's folder, or modelnet40.")],
    data: Annotated[
        str | None, typer.Option(help="Other data, with classes matched by name.")
    ] = None,
    up: Up = None,
    skip_bad: Annotated[
        bool, typer.Option("--skip-bad", help="Leave out unreadable files.")
    ] = False,
    votes: Annotated[
        int, typer.Option(min=1, help="Also score the mean over this many views.")
    ] = 1,
    corruptions: Annotated[
        bool, typer.Option("--corruptions", help="Also score seven corruptions at five levels.")
    ] = False,
    modelnet_c: Annotated[
        Path | None, typer.Option(help="ModelNet-C's folder: its corruptions, and the mCE.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Where to draw the corruptions (RUN/corruptions.png).")
    ] = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Score a run on its test set, overall and by class."""
    from pcgraph.inference import test_sets as evaluation
    from pcgraph.inference.predictor import Predictor
    from pcgraph.reporting import plots
    from pcgraph.tasks.classification import selection_note

    predictor = Predictor(run, device)
    check_plot(plot)
    flag = {"chosen_on_test": predictor.settings.select == "best-test"}
    with shown(err) as progress:
        if not predictor.run.finished:
            progress.note("The run has not finished. These are its best weights so far.")
        dataset = evaluation.load_test_set(predictor, data, up, skip_bad, progress)
        found = {"test": evaluation.evaluate(predictor, dataset).summary(predictor.classes) | flag}
        if votes > 1:
            voted = evaluation.evaluate(predictor, dataset, votes)
            found["voting"] = voted.summary(predictor.classes) | flag | {"votes": votes}
        if modelnet_c:
            found["corruptions"] = evaluation.modelnet_c(predictor, modelnet_c, progress) | flag
        elif corruptions:
            found["corruptions"] = evaluation.robustness(predictor, dataset, progress) | flag

    if as_json:
        print(json.dumps(found, indent=1))
    else:
        _show(found)
    if "corruptions" in found:
        folder = run if run == predictor.run.path else Path()  # not inside the package
        plot, title = plot or folder / "corruptions.png", "Accuracy under corruption"
        plots.plot_corruptions(
            found["corruptions"], title + selection_note(flag["chosen_on_test"]), plot
        )
        err.print(f"Drawn in {plot}")


def _show(found: dict[str, Any]) -> None:
    test = found["test"]
    classes = zip(test["class_accuracy"].items(), test["confusion"], strict=True)
    rows = [(name, sum(row), f"{share:.1%}") for (name, share), row in classes if share is not None]
    show_table(["class", "clouds", "accuracy"], rows)
    say("")
    say(headline(test), "bold")
    if voting := found.get("voting"):
        say(headline(voting, f"With {voting['votes']} votes:"))
    if corrupted := found.get("corruptions"):
        say("")
        levels = corrupted["accuracy"].items()
        table = [
            [name, *(f"{share:.1%}" for share in (*shares, mean(shares)))]
            for name, shares in levels
        ]
        show_table(["corruption", *"12345", "mean"], table)
        error = f", mCE {corrupted['mCE']:.3f}" if "mCE" in corrupted else ""
        say(f"Mean accuracy under corruption {corrupted['mean']:.2%}{error}", "bold")

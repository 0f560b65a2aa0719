"""`pcgraph predict`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from pcgraph import files
from pcgraph.errors import InputError, listing
from pcgraph.reporting.tables import Table, csv_text
from pcgraph.reporting.text import printable
from pcgraph.runs.folder import Run
from pcgraph_cli.label import show_counts, summarised
from pcgraph_cli.options import Category, Columns, Device, Json, Outliers, RunName, Up, Votes
from pcgraph_cli.progress import shown
from pcgraph_cli.terminal import err, say, show_table, warn


def predict(
    run: RunName,
    inputs: Annotated[
        list[Path], typer.Argument(help="Files, and folders and archives to search.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(help="A folder to write each file in again, with its points' labels."),
    ] = None,
    category: Category = None,
    top: Annotated[int, typer.Option(min=1, help="How many classes to list.")] = 3,
    columns: Columns = None,
    up: Up = None,
    outliers: Outliers = None,
    votes: Votes = 1,
    as_json: Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, not a table.")] = False,
    embeddings: Annotated[
        Path | None, typer.Option(help="Save 'files' and 'embeddings' to this new .npz file.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Classify files, or label their points. They are read as the run's training read them."""
    if as_json and as_csv:
        raise InputError("Choose one of --json and --csv.")
    if embeddings and (embeddings.exists() or not embeddings.parent.is_dir()):
        raise InputError(
            f"--embeddings: expected a new file in a folder that exists, got {embeddings}."
        )
    labels_points = Run(run).settings.task == "segment"
    if labels_points and (embeddings or outliers):
        raise InputError(
            "--embeddings and --outliers are for classifiers. This run labels each point."
        )
    if not labels_points and (out or category):
        raise InputError(
            "--out and --category are for runs of --task segment. This one classifies."
        )
    if not any(path.exists() for path in inputs):  # at once, before torch is loaded
        raise InputError(f"There is no {listing([str(path) for path in inputs])}.")

    import numpy as np

    from pcgraph.inference.predictor import Predictor
    from pcgraph.inference.segmenter import Segmenter

    if labels_points:
        with shown(err) as progress:
            segmenter = Segmenter(run, device, None, progress)
            options = {"up": up, "columns": columns, "votes": votes, "category": category}
            counts, errors = summarised(segmenter.label_files(inputs, out, progress, **options))
        show_counts(counts, segmenter.classes, top, as_json, as_csv)
        if counts:
            warn(f"Written in {out}" if out else "Pass --out FOLDER to keep the labels.", "")
        return _report(errors)

    with shown(err) as progress:
        predictor = Predictor(run, device, None, progress, outliers)
        found, errors = predictor.predict_files(inputs, up, progress, columns, votes)
    rows = [_as_object(path, prediction, top) for path, prediction in found.items()]
    if as_json:
        print(json.dumps(rows, indent=1))
    elif as_csv:
        sys.stdout.write(csv_text(_as_csv(rows)))
    elif rows:
        _show(rows, with_up=predictor.up_finder is not None and up is None)
    if embeddings and found:
        with files.replacing(embeddings) as file:
            np.savez(
                file,
                files=list(map(str, found)),
                embeddings=np.stack([p.embedding for p in found.values()]),
            )
    return _report(errors)


def _report(errors: list[InputError]) -> None:
    for error in errors:
        warn(printable(f"Error: {error}"), "red")
    if errors:
        raise typer.Exit(1)


def _as_object(file: Path, prediction: Any, top: int) -> dict[str, Any]:
    best = list(prediction.probabilities.items())[:top]
    first, *rest = ({"label": label, "probability": share} for label, share in best)
    verdict = {"known": prediction.known, "up": prediction.up}
    return {"file": str(file), **first, **verdict, "runners_up": rest}


def _as_csv(rows: list[dict[str, Any]]) -> Table:
    others = range(2, 2 + len(rows[0]["runners_up"]) if rows else 0)
    ranks = [f"{heading}_{n}" for n in others for heading in ("label", "probability")]
    table: Table = [["file", "label", "probability", *ranks, "known", "up"]]
    for row in rows:
        best = (row, *row["runners_up"])
        cells = [cell for one in best for cell in (printable(one["label"]), one["probability"])]
        known = "" if row["known"] is None else json.dumps(row["known"])
        table.append([printable(row["file"]), *cells, known, row["up"]])
    return table


def _show(rows: list[dict[str, Any]], with_up: bool) -> None:
    table: Table = [["file", "class", "runners-up", "up"]]
    for row in rows:
        best = [f"{one['label']} {one['probability']:.1%}" for one in (row, *row["runners_up"])]
        first, *rest = ["unknown", *best] if row["known"] is False else best
        table.append([row["file"], first, ", ".join(rest), row["up"]])
    show_table([row[: 3 + with_up] for row in table], left=4)
    if any(row["known"] is False for row in rows):
        say("An unknown cloud is like nothing in training, so its runners-up mean little.")

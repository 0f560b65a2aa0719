"""`pcgraph predict`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from pcgraph import files
from pcgraph.errors import InputError, listing
from pcgraph.reporting.tables import csv_text
from pcgraph.reporting.text import printable
from pcgraph.runs.folder import Run
from pcgraph_cli.options import Columns, Device, Json, RunName, Up
from pcgraph_cli.progress import shown
from pcgraph_cli.terminal import err, show_table, warn


def predict(
    run: RunName,
    inputs: Annotated[
        list[Path], typer.Argument(help="Files, and folders and archives to search.")
    ],
    top: Annotated[int, typer.Option(min=1, help="How many classes to list.")] = 3,
    columns: Columns = None,
    up: Up = None,
    as_json: Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, not a table.")] = False,
    embeddings: Annotated[
        Path | None, typer.Option(help="Save 'files' and 'embeddings' to this new .npz file.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Classify files, read as the run's training read them."""
    if as_json and as_csv:
        raise InputError("Choose one of --json and --csv.")
    if embeddings and (embeddings.exists() or not embeddings.parent.is_dir()):
        raise InputError(
            f"--embeddings: expected a new file in a folder that exists, got {embeddings}."
        )
    Run(run)
    if not any(path.exists() for path in inputs):  # at once, before torch is loaded
        raise InputError(f"There is no {listing([str(path) for path in inputs])}.")

    import numpy as np

    from pcgraph.inference.predictor import Predictor

    with shown(err) as progress:
        predictor = Predictor(run, device, progress=progress)
        found, errors = predictor.predict_files(inputs, up, progress, columns)
    ranked = {str(path): list(p.probabilities.items())[:top] for path, p in found.items()}
    if as_json:
        print(json.dumps([_as_object(*item) for item in ranked.items()], indent=1))
    elif as_csv:
        places = range(2, 1 + max(map(len, ranked.values()), default=1))
        headings = [
            "file",
            "label",
            "probability",
            *(f"{h}_{n}" for n in places for h in ("label", "probability")),
        ]
        rows = [
            [printable(f), *(c for label, p in best for c in (printable(label), p))]
            for f, best in ranked.items()
        ]
        sys.stdout.write(csv_text([headings, *rows]))
    elif ranked:
        cells = {
            file: [f"{label} {share:.1%}" for label, share in best] for file, best in ranked.items()
        }
        table = [(file, first, ", ".join(rest)) for file, (first, *rest) in cells.items()]
        show_table([("file", "class", "runners-up"), *table], left=3)
    if embeddings and found:
        with files.replacing(embeddings) as file:
            np.savez(
                file, files=list(ranked), embeddings=np.stack([p.embedding for p in found.values()])
            )
    for error in errors:
        warn(printable(f"Error: {error}"), "red")
    if errors:
        raise typer.Exit(1)


def _as_object(file: str, best: list[tuple[str, float]]) -> dict[str, Any]:
    first, *rest = ({"label": label, "probability": share} for label, share in best)
    return {"file": file, **first, "runners_up": rest}

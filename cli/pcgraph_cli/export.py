"""`pcgraph export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from pcgraph.errors import InputError
from pcgraph.runs.folder import Run
from pcgraph_cli.options import Outliers, RunName
from pcgraph_cli.progress import shown
from pcgraph_cli.terminal import err, say


def export(
    run: RunName,
    out: Annotated[Path, typer.Argument(help="A .onnx file, or a .pt2 torch.export program.")],
    up: Annotated[
        Literal["x", "y", "z"] | None,
        typer.Option(help="The up axis of the model's input (y; modelnet40 finds it)."),
    ] = None,
    outliers: Outliers = None,
    prepared: Annotated[
        bool,
        typer.Option("--prepared", help="Take clouds that are thinned and normalised already."),
    ] = False,
) -> None:
    """Write a model that takes raw scans, and loads without pcgraph."""
    Run(run)
    if not out.parent.is_dir():  # at once, before torch is loaded
        raise InputError(f"There is no folder {out.parent} to write {out.name} in.")

    from pcgraph.inference.export import export_run

    with shown(err) as progress:
        export_run(run, out, progress, up, outliers, prepared)
    say(f"Wrote {out}")

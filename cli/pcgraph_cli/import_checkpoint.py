"""`pcgraph import`."""

from pathlib import Path
from typing import Annotated

import typer

from pcgraph_cli.terminal import say


def import_checkpoint(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A .t7 or .pth file.")],
    out: Annotated[Path | None, typer.Option(help="The new run's folder (runs/NAME-N).")] = None,
    k: Annotated[
        int | None,
        typer.Option(min=1, help="The neighbours that it was trained with (20; parts: 40)."),
    ] = None,
    classes: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="A classifier's classes, in order (ModelNet40's)."),
    ] = None,
) -> None:
    """Make a run of a checkpoint of DGCNN's authors. No pickled code is run."""
    from pcgraph.runs import importing

    run = importing.import_checkpoint(file, out, k, None if classes is None else classes.split(","))
    settings, count = run.settings, len(run.record.classes)
    say(f"{settings.model}, to {settings.task} with {count} classes and k = {settings.k}")
    say(f"Saved in {run.path}")

"""`pcgraph show`."""

from pathlib import Path
from typing import Annotated

import typer

from pcgraph_cli.options import Up
from pcgraph_cli.progress import shown
from pcgraph_cli.terminal import err, say


def show(
    source: Annotated[
        str, typer.Argument(help="A file, a folder of files, or anything --data takes.")
    ],
    out: Annotated[
        Path | None, typer.Option(help="A .png picture or a rotatable .html page (NAME.html).")
    ] = None,
    run: Annotated[
        Path | None, typer.Option(help="Also show what this run makes of each cloud.")
    ] = None,
    count: Annotated[
        int | None, typer.Option(min=1, max=100, help="Clouds to draw (12; with --run 4).")
    ] = None,
    points: Annotated[
        int | None, typer.Option(min=1, help="Points a cloud without --run (1024).")
    ] = None,
    up: Up = None,
) -> None:
    """Draw clouds as a model sees them."""
    from pcgraph.inference import viewing

    with shown(err) as progress:
        say(f"Drawn in {viewing.show(source, out, run, count, points, up, progress)}")

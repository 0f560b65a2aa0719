"""`pcgraph show`."""

from pathlib import Path
from typing import Annotated

import typer

from pcgraph.config.checks import check_data
from pcgraph.errors import InputError
from pcgraph.runs.folder import RECORD, Run
from pcgraph_cli import options
from pcgraph_cli.progress import shown
from pcgraph_cli.terminal import err, say


def show(
    source: Annotated[
        str | None, typer.Argument(help="A file, a folder of files, or anything --data takes.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A .png picture or a rotatable .html page (NAME.html).")
    ] = None,
    run: Annotated[
        Path | None, typer.Option(help="Also show what this run makes of each cloud.")
    ] = None,
    mistakes: Annotated[
        bool,
        typer.Option("--mistakes", help="Draw the test clouds that a run gets wrong, worst first."),
    ] = False,
    count: Annotated[
        int | None, typer.Option(min=1, max=100, help="Clouds to draw (12; with --run 4).")
    ] = None,
    points: Annotated[
        int | None, typer.Option(min=1, help="Points per cloud without --run (1024).")
    ] = None,
    labels: options.Labels = None,
    columns: options.Columns = None,
    up: options.Up = None,
    outliers: options.Outliers = None,
    category: options.Category = None,
) -> None:
    """Draw clouds as a model sees them, or a run's mistakes: pcgraph show RUN --mistakes"""
    if source is None and labels is not None:
        source = str(Path(labels).parent)
    if mistakes and run is None and source is not None:
        run = Path(source)
        source = None
    if (run if mistakes else source) is None:
        raise InputError("Expected a run." if mistakes else "Expected a file or a folder to draw.")
    if source is not None and (Path(source) / RECORD).is_file():
        raise InputError(f"{source} is a run. Pass it as --run, or add --mistakes.")
    if run is not None:
        Run(run)
    check_data(source, labels)

    from pcgraph.inference import viewing
    from pcgraph.inference.held_out import OtherData

    with shown(err) as progress:
        data = OtherData(source, labels, columns, up)
        if path := viewing.show(
            data, out, run, count, points, mistakes, progress, outliers, category
        ):
            say(f"Drawn in {path}")

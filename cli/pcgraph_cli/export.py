"""`pcgraph export`."""

from pathlib import Path
from typing import Annotated

import typer

from pcgraph.errors import InputError
from pcgraph.runs.folder import Run
from pcgraph_cli.options import RunName
from pcgraph_cli.progress import shown
from pcgraph_cli.terminal import err, say


def export(
    run: RunName,
    out: Annotated[Path, typer.Argument(help="A .onnx file, or a .pt2 torch.export program.")],
) -> None:
    """Write a model that loads without pcgraph."""
    Run(run)
    if not out.parent.is_dir():  # at once, before torch is loaded
        raise InputError(f"There is no folder {out.parent} to write {out.name} in.")

    from pcgraph.inference.export import export_run

    with shown(err) as progress:
        export_run(run, out, progress)
    say(f"Wrote {out}")

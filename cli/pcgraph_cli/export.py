"""`pcgraph export`."""

from pathlib import Path
from typing import Annotated

import typer

from pcgraph_cli.terminal import say


def export(
    run: Annotated[Path, typer.Argument(help="A run's folder, or modelnet40.")],
    out: Annotated[Path, typer.Argument(help="A .onnx file, or a .pt2 torch.export program.")],
) -> None:
    """Write a model that loads without pcgraph."""
    from pcgraph.inference.export import export_run

    export_run(run, out)
    say(f"Wrote {out}")

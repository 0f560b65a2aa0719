"""`pcgraph run`."""

import runpy
import sys
from pathlib import Path
from typing import Annotated

import typer

from pcgraph.errors import InputError


def run_script(
    script: Annotated[Path, typer.Argument(help="A Python file.")],
    arguments: Annotated[list[str] | None, typer.Argument(help="The script's own.")] = None,
) -> None:
    """Run an unchanged PyG script on pcgraph's search and layers."""
    if not script.is_file():
        raise InputError(f"There is no script {script}.")

    from pcgraph.nn.patching import patch_pyg

    patch_pyg()
    sys.argv = [str(script), *(arguments or ())]
    sys.path.insert(0, str(script.resolve().parent))
    runpy.run_path(str(script), run_name="__main__")

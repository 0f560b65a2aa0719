"""The entry point. Commands import the library when they run, so that `--help` is quick."""

import sys

import typer

from pcgraph.errors import InputError
from pcgraph_cli.bench import bench
from pcgraph_cli.terminal import warn

app = typer.Typer(
    help="Classify 3D point clouds with DGCNN and PointNet.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(bench)
app.command("x")(bench)


def main() -> None:
    try:
        app(prog_name="pcgraph")
    except (InputError, OSError) as error:
        warn(f"Error: {error}", "red")
        sys.exit(1)

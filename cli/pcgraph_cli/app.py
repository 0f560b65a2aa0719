"""The entry point. Commands import the library when they run, so that `--help` is quick."""

import sys

import typer

from pcgraph.errors import InputError
from pcgraph_cli import study
from pcgraph_cli.bench import bench
from pcgraph_cli.evaluate import evaluate
from pcgraph_cli.export import export
from pcgraph_cli.predict import predict
from pcgraph_cli.recipes import recipes
from pcgraph_cli.show import show
from pcgraph_cli.terminal import warn
from pcgraph_cli.train import train

# Typer does not export the class of its usage errors, only this child of it.
_UsageError = typer.BadParameter.__base__

app = typer.Typer(
    help="Classify 3D point clouds with DGCNN, PointNet, PointNet++ and RS-CNN.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(train)
app.command()(recipes)
app.command("eval")(evaluate)
app.command()(predict)
app.command()(show)
app.command()(export)
app.command()(bench)
app.add_typer(study.app, name="study")


def run(arguments: list[str]) -> int:
    """Run a command and return its exit status. A user's mistake is one line."""
    try:
        return app(arguments or ["--help"], prog_name="pcgraph", standalone_mode=False) or 0
    except (InputError, OSError) as error:
        warn(f"Error: {error}", "red")
        return 1
    except _UsageError as error:  # type: ignore[misc]
        warn(f"Error: {error.format_message()}", "red")
        return 2


def main() -> None:
    sys.exit(run(sys.argv[1:]))

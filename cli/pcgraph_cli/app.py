"""The entry point. Commands import the library when they run, so that `--help` is quick."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from pcgraph import __version__
from pcgraph.config.plugins import load_plugin
from pcgraph.errors import InputError
from pcgraph_cli import study
from pcgraph_cli.bench import bench
from pcgraph_cli.check import check
from pcgraph_cli.compare import compare
from pcgraph_cli.evaluate import evaluate
from pcgraph_cli.export import export
from pcgraph_cli.import_checkpoint import import_checkpoint
from pcgraph_cli.options import GroupedHelp, with_settings
from pcgraph_cli.predict import predict
from pcgraph_cli.recipes import recipes
from pcgraph_cli.run_script import run_script
from pcgraph_cli.show import show
from pcgraph_cli.terminal import warn
from pcgraph_cli.train import train

# Typer does not export the class of its usage errors, only this child of it.
_UsageError = typer.BadParameter.__base__


def _print_version(asked: bool) -> None:
    if asked:
        print(f"pcgraph {__version__}")
        raise typer.Exit


def _top(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Classify and segment 3D point clouds with DGCNN, PointNet, PointNet++ and RS-CNN.

    Every command takes --plugin FILE, a Python file that registers your own models, losses and
    augmentations.
    """


def build_app() -> typer.Typer:
    """The commands, with an option for everything that is registered by now."""
    app = typer.Typer(
        callback=_top,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.command(cls=GroupedHelp)(with_settings(train))
    app.command("eval")(evaluate)
    app.command("import")(import_checkpoint)
    for command in (predict, compare, show, export, recipes, bench, check):
        app.command()(command)
    app.command("run", context_settings={"ignore_unknown_options": True})(run_script)
    studies = typer.Typer(help=study.HELP, rich_markup_mode=None)
    studies.command(cls=GroupedHelp)(with_settings(study.run))
    studies.command()(study.report)
    app.add_typer(studies, name="study")
    return app


def _load_plugins(arguments: list[str]) -> list[str]:
    """Load each `--plugin FILE` and return the other arguments, which may be a plugin's options."""
    rest, remaining = [], iter(arguments)
    for argument in remaining:
        name, equals, path = argument.partition("=")
        if name == "--plugin":
            load_plugin(path if equals else next(remaining, ""))
        else:
            rest += [argument, *(remaining if argument == "--" else ())]
    return rest


def run(arguments: list[str]) -> int:
    """Run a command and return its exit status. A user's mistake is one line."""
    if arguments[:1] == ["run"] and arguments[1:] and Path(arguments[1]).is_file():
        run_script(Path(arguments[1]), arguments[2:])  # whose options and errors are its own
        return 0
    try:
        arguments = _load_plugins(arguments) or ["--help"]
        return build_app()(arguments, prog_name="pcgraph", standalone_mode=False) or 0
    except (InputError, OSError) as error:
        warn(f"Error: {error}", "red")
        return 1
    except _UsageError as error:  # type: ignore[misc]
        message = error.format_message()
        if message.startswith("No such option") and any("--model" in a for a in arguments):
            message += " (a model of your own needs --plugin FILE)"
        warn(f"Error: {message}", "red")
        return 2


def main() -> None:
    for stream in (sys.stdout, sys.stderr):  # redirected, Windows would give them its code page
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    sys.exit(run(sys.argv[1:]))

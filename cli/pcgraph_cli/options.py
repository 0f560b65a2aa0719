"""Command-line options made from `Settings`, so that a setting is written in one place."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import typer

from pcgraph.config.settings import Settings, option_name
from pcgraph.errors import InputError

Command = TypeVar("Command", bound=Callable[..., None])

Device = Annotated[str, typer.Option(help=Settings.model_fields["device"].description)]
Up = Annotated[
    Literal["x", "y", "z"] | None,
    typer.Option(help="The files' up axis (as in training, or the format's)."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, not tables.")]


def _parameter(name: str) -> inspect.Parameter:
    """Values stay text, for `Settings` to check. None means that the option was not given."""
    field = Settings.model_fields[name]
    kind: Any = field.annotation
    kind = get_args(kind)[0] if type(None) in get_args(kind) else kind
    flag, text = option_name(name), str(field.description)
    if kind is bool:
        option = typer.Option(f"{flag}/--no-{flag[2:]}", help=text, show_default=False)
    else:
        shape = {int: "N", float: "X", str: "TEXT"}.get(kind, "A,B")
        shape = "|".join(get_args(kind)) if get_origin(kind) is Literal else shape
        text += "" if field.default is None else f" Default: {field.default}."
        option = typer.Option(flag, help=text, metavar=shape, show_default=False)
    annotation = Annotated[(bool if kind is bool else str) | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def takes_settings(command: Command) -> Command:
    """Give a command that ends in `**settings` an option for each setting."""
    own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
    parameters = own + [
        _parameter(name) for name in dict.fromkeys(["recipe", "model", *Settings.model_fields])
    ]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def given(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def check_plot(plot: Path | None) -> None:
    """Before the work, which a bad path would waste."""
    if plot and not (plot.parent.is_dir() and plot.suffix in (".png", ".svg", ".pdf")):
        raise InputError(
            f"--plot: expected a .png, .svg or .pdf in a folder that exists, got {plot}."
        )

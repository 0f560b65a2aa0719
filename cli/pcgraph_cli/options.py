"""Command-line options made from `Settings`, so that a setting is written in one place."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from typer.core import TyperCommand

from pcgraph.config.options import Option, option_name
from pcgraph.config.registry import AUGMENTATIONS, LOSSES, MODELS, all_options
from pcgraph.config.settings import Settings
from pcgraph.errors import InputError

_FIELDS = Settings.model_fields
_GROUPS = (
    "Data",
    "Segmentation",
    "Split",
    "Model",
    "Model options",
    "Training",
    "Augmentation",
    "Hardware",
)

RunName = Annotated[Path, typer.Argument(help="A run's folder, or modelnet40.")]
Device = Annotated[str, typer.Option(help=_FIELDS["device"].description, metavar="TEXT")]
Up = Annotated[
    Literal["x", "y", "z"] | None,
    typer.Option(help="The files' up axis (as in training, or the format's)."),
]
Columns = Annotated[
    str | None,
    typer.Option(
        help=f"{_FIELDS['columns'].description} By default, as in training.", metavar="A,B"
    ),
]
OtherData = Annotated[
    str | None, typer.Option(help="Other data, with classes matched by name.", metavar="PATH")
]
Labels = Annotated[str | None, typer.Option(help=_FIELDS["labels"].description, metavar="FILE")]
Outliers = Annotated[
    Literal["drop", "keep"] | None,
    typer.Option(help="A scan's missing returns and stray points (drop, or as in training)."),
]
Votes = Annotated[
    int, typer.Option(min=1, help="Average over this many copies, scaled or turned as in training.")
]
Category = Annotated[
    str | None, typer.Option(help="For a run on parts, the kind of shape.", metavar="NAME")
]
SkipBad = Annotated[bool, typer.Option("--skip-bad", help=_FIELDS["skip_bad"].description)]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, not tables.")]


class GroupedHelp(TyperCommand):
    """Lists options under their groups' headings, as plain text."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[Any]] = {name: [] for name in ("Options", *_GROUPS)}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                groups[getattr(parameter, "rich_help_panel", None) or "Options"].append(record)
        groups["Options"].append(("--plugin FILE", "Python that registers your own models."))
        for name, records in groups.items():
            with formatter.section(name):
                formatter.write_dl(records, col_max=22)


def _plain_type(kind: Any) -> Any:
    """Without `Annotated` and `| None`."""
    while get_origin(kind) is Annotated or type(None) in get_args(kind):
        kind = get_args(kind)[0]
    return kind


def _parameter(name: str, option: Option, group: str) -> inspect.Parameter:
    """Values stay text, for `Settings` to check. None means that the option was not given."""
    kind, flag = _plain_type(option.type), option_name(name)
    shared: dict[str, Any] = {"help": option.help, "show_default": False, "rich_help_panel": group}
    if kind is bool:
        declared = typer.Option(f"{flag}/--no-{flag[2:]}", **shared)
    else:
        shape = {int: "N", float: "X"}.get(kind, "A,B" if get_origin(kind) is tuple else "TEXT")
        shape = "|".join(map(str, get_args(kind))) if get_origin(kind) is Literal else shape
        declared = typer.Option(flag, metavar=shape, **shared)
    annotation = Annotated[(bool if kind is bool else str) | None, declared]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _setting_parameters() -> dict[str, inspect.Parameter]:
    parameters = {}
    for name, field in _FIELDS.items():
        default = "" if field.default in (None, False) else f" Default: {field.default}."
        option = Option(field.annotation, f"{field.description}{default.replace('True', 'on')}")
        parameters[name] = _parameter(name, option, str(field.title))
    registries = {"Model options": MODELS, "Training": LOSSES, "Augmentation": AUGMENTATIONS}
    for group, registry in registries.items():
        for name, option in all_options(registry).items():  # type: ignore[arg-type]
            parameters.setdefault(name, _parameter(name, option, group))
    return parameters


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """A command that ends in `**settings`, with an option for each setting."""
    signature = inspect.signature(command)
    own = {name: p for name, p in signature.parameters.items() if p.kind != p.VAR_KEYWORD}
    parameters = own | {name: p for name, p in _setting_parameters().items() if name not in own}

    @functools.wraps(command)
    def full(**values: Any) -> None:
        command(**values)

    full.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    full.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    return full


def given(settings: dict[str, Any]) -> dict[str, Any]:
    """The options that were given."""
    return {name: value for name, value in settings.items() if value is not None}


def check_plot(plot: Path | None) -> None:
    """Before the work, which a bad path would waste."""
    if plot and not (plot.parent.is_dir() and plot.suffix in (".png", ".svg", ".pdf")):
        raise InputError(
            f"--plot: expected a .png, .svg or .pdf in a folder that exists, got {plot}."
        )

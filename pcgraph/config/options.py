"""Typed options: the settings that a model, a loss or an augmentation brings with it."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from pcgraph.errors import InputError


def _split(value: Any) -> Any:
    """Lists are written `a,b` or `a+b`, and `none` is the empty one."""
    if isinstance(value, str):
        separator = "," if "," in value else "+"
        return [part.strip() for part in value.split(separator) if value not in ("none", "")]
    return [value] if isinstance(value, int | float) else value


Item = TypeVar("Item")
Listed = Annotated[tuple[Item, ...], BeforeValidator(_split)]
NonEmpty = Annotated[Listed[Item], Field(min_length=1)]

# Training is in float32, which larger numbers would overflow.
MAX_FLOAT = 1e30

_SCALARS = (bool, int, float, str)
_UNTYPED = Annotated[int | float | bool | str, Field(union_mode="left_to_right")]


class Option(NamedTuple):
    """`type` is anything that pydantic validates, and `help` is its line in `--help`."""

    type: Any
    help: str = ""

    def parse(self, name: str, value: Any) -> Any:
        """`value`, which may be text from the command line, as the option's type."""
        try:
            adapter = TypeAdapter(self.type, config=ConfigDict(allow_inf_nan=False))
            return adapter.validate_python(value)
        except ValidationError as error:
            raise invalid(name, error) from None


def option_name(setting: str) -> str:
    """`batch_size` as `--batch-size`."""
    return "--" + setting.replace("_", "-")


def invalid(setting: str, error: ValidationError) -> InputError:
    """pydantic's first complaint, as one line."""
    mistake = error.errors()[0]
    return InputError(f"{option_name(setting)}: {mistake['msg']}, got {mistake['input']!r}.")


def keywords(function: Callable[..., Any], positional: int) -> dict[str, inspect.Parameter]:
    """The named parameters of `function` that follow its first `positional` ones."""
    signature = inspect.signature(function)
    with suppress(NameError):  # an annotation may name a type that only a type checker imports
        signature = inspect.signature(function, eval_str=True)
    rest = list(signature.parameters.values())[positional:]
    return {p.name: p for p in rest if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def options_of(function: Callable[..., Any], positional: int, help: str) -> dict[str, Option]:
    """An option for each of the `keywords` whose annotation or default a setting can hold."""
    types = {
        name: _from_annotation(parameter.annotation) or _from_default(parameter.default)
        for name, parameter in keywords(function, positional).items()
    }
    return {name: Option(kind, help) for name, kind in types.items() if kind}


def _from_annotation(annotation: Any) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation in _SCALARS or origin is Literal:
        return annotation
    if origin is Annotated:
        inner = _from_annotation(arguments[0])
        return inner and Annotated[inner, *arguments[1:]]
    if origin in (Union, UnionType):
        return next(filter(None, map(_from_annotation, arguments)), None)
    if origin in (tuple, list, Sequence) and arguments:
        item = _from_annotation(arguments[0])
        return item and Listed[item]  # type: ignore[valid-type]
    return None


def _from_default(default: Any) -> Any:
    if isinstance(default, tuple | list):
        item = _from_default(default[0] if default else None)
        return item and Listed[item]  # type: ignore[valid-type]
    if type(default) in (int, NoneType) or default is inspect.Parameter.empty:
        return _UNTYPED  # `gain=1` is not a promise that the gain is a whole number
    return type(default) if type(default) in _SCALARS else None

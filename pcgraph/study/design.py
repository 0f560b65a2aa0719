"""What a study varies, and which of its cells are compared. This module does not load torch."""

from contextlib import suppress
from itertools import pairwise, product
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
)

from pcgraph.config.data_names import absolute, is_path
from pcgraph.config.options import option_name
from pcgraph.config.registry import MODELS, all_options
from pcgraph.config.settings import Settings, read_toml
from pcgraph.errors import InputError
from pcgraph.runs.folder import find_run

BUILT_IN = {path.stem: path for path in sorted((Path(__file__).parent / "builtin").glob("*.toml"))}
MAX_RUNS = 10_000

Values = dict[str, Any]


def _counted(seeds: Any) -> Any:
    return list(range(min(seeds, MAX_RUNS + 1))) if isinstance(seeds, int) else seeds


class Comparison(NamedTuple):
    """An effect is the mean, over these pairs of cells, of the second's score less the first's."""

    name: str
    pairs: list[tuple[str, str]]


class Study(BaseModel):
    """A design of runs. Make one with `Study.of`, from a dict laid out like a study's TOML file.

    Attributes:
        title: The report's heading.
        about: What the study asks, for the report.
        protocol: Which form is run, of a study that has a quick one.
        design: `grid` runs every combination of `vary`, and `one-at-a-time` changes one factor from
            `base`. `rows` runs each of `rows`, and `chain` adds each row to those before it.
        base: Settings for every cell.
        vary: Each factor's levels.
        rows: Each holds settings, and perhaps a `name`.
        seeds: A list, or a count from 0.
        corruptions: Whether to score each run under the corruptions too.
        votes: If above 1, each run is also scored with this many votes.
        reported: Published figures to show, by cell name.
        quick: What the quick form changes in `base`.
    """

    model_config = ConfigDict(extra="forbid")

    title: str = ""
    about: str = ""
    protocol: Literal["full", "quick"] | None = None
    design: Literal["grid", "one-at-a-time", "rows", "chain"] = "grid"
    base: Values = {}
    vary: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    rows: list[Values] = []
    seeds: Annotated[list[NonNegativeInt], BeforeValidator(_counted), Field(min_length=1)] = [
        0,
        1,
        2,
    ]
    corruptions: bool = False
    votes: PositiveInt = 1
    reported: dict[str, str] = {}
    quick: Values = {}

    @staticmethod
    def of(values: Values) -> "Study":
        """Validate, and write each setting in one way, so that equal values compare equal."""
        if values.get("rows"):
            values = {"design": "rows"} | values
        try:
            study = Study.model_validate(values)
        except ValidationError as error:
            mistake = error.errors()[0]
            raise InputError(f"The study's {mistake['loc'][0]!r}: {mistake['msg']}.") from None
        if study.rows and (study.vary or study.design not in ("rows", "chain")):
            raise InputError(
                "A study has either 'vary' or 'rows', and 'rows' need the design rows or chain."
            )
        if study.vary and study.design in ("rows", "chain"):
            raise InputError(f"The design {study.design} needs 'rows', not 'vary'.")
        study.base = _checked(study.base)
        if "seeds" in study.model_fields_set:
            study.seeds = sorted(set(study.seeds))
        study.vary = {
            name.replace("-", "_"): _distinct(
                [v for level in levels for v in _checked({name: level}).values()]
            )
            for name, levels in study.vary.items()
        }
        study.rows = [_named_row(row) for row in study.rows]
        return study

    def extended(self, addition: "Study", earlier: list[Values]) -> "Study":
        """With the further seeds, values, factors or rows of another run of the command.

        `earlier` has each cell's full settings so far. They give a new factor its first level.
        """
        given = addition.model_fields_set
        for name, value in addition.base.items():
            if name != "device" and self.base.get(name) != value:
                raise InputError(
                    f"This study began with another {option_name(name)} than "
                    f"{label(value)}. Choose another --out."
                )
        for name in given & {"design", "protocol"}:
            if getattr(self, name) != getattr(addition, name):
                raise InputError(
                    f"This study's {name} is {getattr(self, name)}. Choose another --out."
                )
        vary = dict(self.vary)
        for name, levels in addition.vary.items():
            vary[name] = vary.get(name, [cell[name] for cell in earlier if name in cell]) + levels
        return Study.of(
            self.model_dump()
            | {
                "base": self.base | addition.base,
                "vary": vary,
                "rows": _distinct(self.rows + addition.rows),
                "seeds": self.seeds + (addition.seeds if "seeds" in given else []),
                "corruptions": self.corruptions or addition.corruptions,
                "votes": addition.votes if "votes" in given else self.votes,
            }
        )

    def cells(self) -> dict[str, Values]:
        """What each cell changes in `base`, by the cell's name."""
        if not self.rows and not self.vary:
            raise InputError(
                "Nothing varies. Pass --vary NAME=A,B, a TOML file or a built-in study."
            )
        if self.design == "grid":
            count = len(self.seeds)
            for levels in self.vary.values():
                count *= len(levels)
            if count > MAX_RUNS:
                raise InputError(f"That is {count:,} runs. The limit is {MAX_RUNS:,}.")
            changes = [
                dict(zip(self.vary, levels, strict=True)) for levels in product(*self.vary.values())
            ]
            return {cell_name(change): change for change in changes}
        if self.design == "one-at-a-time":
            changes = [{name: level} for name, levels in self.vary.items() for level in levels]
            return {"base": {}} | {cell_name(change): change for change in changes}

        cells: dict[str, Values] = {}
        carried: Values = {}
        for row in self.rows:
            if row["name"] in cells:
                raise InputError(f"Two different rows are named {row['name']!r}.")
            change = {key: value for key, value in row.items() if key != "name"}
            if "model" in change:  # the last model's options may not be this one's
                carried = {key: v for key, v in carried.items() if key not in all_options(MODELS)}
            cells[row["name"]] = carried = (carried if self.design == "chain" else {}) | change
        return cells

    def comparisons(self, cells: dict[str, Values]) -> list[Comparison]:
        """The effects that the design measures among `cells`."""
        names = list(cells)
        if self.design == "chain":
            return [
                Comparison(f"{b}, against the step before", [(a, b)]) for a, b in pairwise(names)
            ]
        if self.design != "grid":
            return [
                Comparison(f"{name} against {names[0]}", [(names[0], name)]) for name in names[1:]
            ]
        found = []
        for factor, (first, *others) in self.vary.items():
            for level in others:
                pairs = [
                    (cell_name(c | {factor: first}), n)
                    for n, c in cells.items()
                    if c[factor] == level
                ]
                found.append(Comparison(f"{factor}: {label(level)} against {label(first)}", pairs))
        return found


def read_study(source: str, quick: bool = False) -> Values:
    """A built-in study by name, or a TOML file."""
    path = BUILT_IN.get(source, Path(source))
    if not path.is_file():
        raise InputError(
            f"There is no {source}. Expected a TOML file, or one of {', '.join(BUILT_IN)}."
        )
    values = {"title": path.stem} | read_toml(path)
    study = Study.of(values)
    if quick and not study.quick:
        raise InputError(f"{source} has no [quick] table.")
    if study.quick:
        values["protocol"] = "quick" if quick else "full"
        values["base"] = study.base | (study.quick if quick else {})
    return values


def label(value: Any) -> str:
    """A setting's value as `--vary` takes it."""
    if isinstance(value, list | tuple):
        return "+".join(map(label, value)) or "none"
    return str(value).lower() if isinstance(value, bool) else str(value)


def cell_name(change: Values) -> str:
    return ", ".join(f"{name}={label(value)}" for name, value in change.items()) or "base"


def _checked(values: Values) -> Values:
    if "seed" in values:
        raise InputError("A study sets each run's seed itself. Use --seeds.")
    settings, options = Settings.of(values).given(), all_options()
    checked = {name: settings.get(name) for name in (key.replace("-", "_") for key in values)}
    for name, value in checked.items():
        if value is None:
            continue
        if name == "init":  # paths are absolute, so that the study can go on from any folder
            checked[name] = str(find_run(Path(value).expanduser()).resolve())
        elif name == "labels" or (name == "data" and is_path(value)):
            checked[name] = absolute(value)
        elif name in options:
            with suppress(InputError):  # it may be another model's, of another type
                parsed = options[name].parse(name, value)
                checked[name] = list(parsed) if isinstance(parsed, tuple) else parsed
    return checked


def _named_row(row: Values) -> Values:
    change = _checked({key: value for key, value in row.items() if key != "name"})
    return {"name": str(row.get("name") or cell_name(change))} | change


def _distinct(items: list[Any]) -> list[Any]:
    return [item for number, item in enumerate(items) if item not in items[:number]]

"""Complete a user's settings, from the `--init` run, the data and the recipe."""

from typing import Any

from pcgraph.config.checks import check_names
from pcgraph.config.data_names import FROM_PYTHON, absolute, is_path
from pcgraph.config.precedence import default_recipe, with_defaults
from pcgraph.config.registry import MODELS, all_options
from pcgraph.config.settings import Settings
from pcgraph.datasets import find_source
from pcgraph.datasets.sources.base import Source
from pcgraph.datasets.sources.pyg import PyGData, PyGSource
from pcgraph.errors import InputError, did_you_mean
from pcgraph.io.columns import Columns
from pcgraph.progress import SILENT, Progress
from pcgraph.runs.folder import Run
from pcgraph.transforms.point_preparation import ABOVE_GROUND, PLACE

_INHERITED = ("model", "points", "normalize", "features", "scale_features", "task", "grid")


def resolve(
    settings: Settings,
    progress: Progress = SILENT,
    data: PyGData | None = None,
    choose_recipe: bool = True,
) -> tuple[Settings, Source]:
    """Settings with every choice made, and their data, recognised but not yet read.

    Args:
        settings: What the user gave.
        progress: Hears of an archive's unpacking.
        data: Clouds from Python, in place of `settings.data`.
        choose_recipe: Whether the `default_recipe` applies. A study chooses once for all its cells.
    """
    given = settings.model_dump(exclude_unset=True, exclude_none=True)
    named = set(given)
    if data is not None:
        if "labels" in given or not given.get("data", FROM_PYTHON).startswith(FROM_PYTHON):
            raise InputError("Pass either data=, or the settings 'data' and 'labels'. Not both.")
        given["data"] = FROM_PYTHON
    if "labels" in given:
        given["labels"] = absolute(given["labels"])
        given.setdefault("data", absolute(f"{given['labels']}/.."))
    if is_path(given.get("data", settings.data)):
        check_names(settings)  # while the message can still show the path as it was typed
        given["data"] = absolute(given["data"])
    if settings.init is not None:
        earlier = Run(settings.init)
        if given.get("task", earlier.settings.task) != earlier.settings.task:
            raise InputError(f"--init: {earlier.path} was trained to {earlier.settings.task}.")
        given = _inherited(earlier) | given | {"init": str(earlier.path.resolve())}
        if sorted(given["features"]) == sorted(earlier.settings.features or ()):
            given["features"] = earlier.settings.features  # in the order that its weights expect
    settings = Settings.of(given)
    check_names(settings)
    Columns.parse(settings.columns)

    task = given.get("task")
    if task is None and "model" in given and len(tasks := MODELS[settings.model].builders) == 1:
        (task,) = tasks
    source = (
        find_source(settings.data, settings.labels, progress, task)
        if data is None
        else PyGSource(data, task)
    )
    given = _suited(source, given)
    if choose_recipe and (recipe := default_recipe(named, source.any_heading, source.task)):
        given["recipe"] = recipe
    return with_defaults(given, source.any_heading), source


def _suited(source: Source, given: dict[str, Any]) -> dict[str, Any]:
    """`given`, over what the data suggests."""
    suggested = source.suggested(given)
    for name in given.get("categories", ()):
        if name not in (known := suggested.get("categories", ())):
            hint = did_you_mean(name, known) if known else "Only ShapeNetPart has categories."
            raise InputError(f"The data has no category {name!r}. {hint}")
    given = {"task": source.task} | suggested | given
    features = given.get("features", ())
    if given.get("grid") and not {ABOVE_GROUND, PLACE} & set(features):
        given["features"] = *features, ABOVE_GROUND
    return given


def _inherited(earlier: Run) -> dict[str, Any]:
    """The model and the preprocessing that an earlier run's weights need."""
    saved = earlier.settings.given()
    names = {*_INHERITED, *all_options(MODELS)}
    if "" not in earlier.record.axes or earlier.record.up:  # these described the user's own data
        names |= {"up", "columns"}
    if not saved["features"]:
        names.remove("scale_features")
    return {name: value for name, value in saved.items() if name in names}

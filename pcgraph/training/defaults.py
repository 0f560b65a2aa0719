"""Fill in what the user left open, and refuse what cannot work."""

from importlib.util import find_spec
from inspect import Parameter
from pathlib import Path
from typing import Any

from pcgraph import datasets
from pcgraph.config.data_names import NAMED_DATA
from pcgraph.config.recipes import RECIPES
from pcgraph.config.settings import ModelOptions, Settings, option_name, overridden
from pcgraph.errors import InputError
from pcgraph.models import BUILT_IN
from pcgraph.progress import SILENT, Progress
from pcgraph.runs.folder import Run
from pcgraph.training.build import build_model, model_parameters

_OPTIMIZERS: dict[str, dict[str, Any]] = {
    "sgd": {"lr": 0.1, "weight_decay": 1e-4},
    "adam": {"lr": 1e-3, "weight_decay": 0.0},
    "adamw": {"lr": 1e-3, "weight_decay": 0.01},
    "muon": {"lr": 8e-3, "weight_decay": 0.1},
}
_INHERITED = ("model", "points", "normalize", "features", *ModelOptions.model_fields)


def resolve(settings: Settings, progress: Progress = SILENT) -> Settings:
    """Settings with every choice made, so that a saved run does not depend on defaults."""
    given = settings.model_dump(exclude_unset=True, exclude_none=True)
    if settings.init is not None:
        earlier = Run(settings.init)
        inherited = {key: v for key, v in earlier.settings.given().items() if key in _INHERITED}
        if earlier.settings.up and "" not in earlier.record.axes:  # it described the user's files
            inherited["up"] = earlier.settings.up
        given = inherited | given | {"init": str(earlier.path.resolve())}
    recipe = _recipe(given.pop("recipe", None), given)
    name = (recipe | given)["model"]

    defaults = _model_defaults(name, recipe | given)
    defaults |= {"normalize": "sphere", "features": ()}
    defaults |= _OPTIMIZERS[(recipe | given)["optimizer"]] | recipe
    defaults["val"] = 0.1 if (recipe | given).get("select", settings.select) == "best-val" else 0.0
    if settings.init is not None:
        defaults["lr"] /= 10  # the full rate would wash out what was learnt
    if settings.data == "shapes" and settings.recipe is None:
        defaults |= {"points": 256, "epochs": 12}
    if settings.data not in NAMED_DATA:
        given["data"] = str(Path(settings.data).expanduser().resolve())
    if datasets.find_source(given.get("data", settings.data), progress).any_heading:
        defaults["augment"] = tuple(dict.fromkeys([*defaults["augment"], "rotate"]))
    if given.get("normalize") == "center":  # random scaling would hide the size that was kept
        defaults["augment"] = tuple(
            a for a in defaults["augment"] if a not in ("scale", "translate")
        )

    resolved = Settings.of(defaults | given)
    _check(resolved)
    return resolved


def _recipe(name: str | None, given: dict[str, Any]) -> dict[str, Any]:
    """The recipe's settings, less those that the given ones replace or make unsuitable."""
    if name is None:  # a user's own model has none
        name = given["model"] if given.get("model") in BUILT_IN else "dgcnn"
    if name not in RECIPES:
        raise InputError(f"--recipe: expected one of {', '.join(RECIPES)}, got {name!r}.")
    recipe = RECIPES[name].settings
    if "init" in given or given.get("model", recipe["model"]) != recipe["model"]:
        recipe = {key: v for key, v in recipe.items() if key not in ModelOptions.model_fields}
    if "select" not in given and given.get("refit"):
        recipe = {key: v for key, v in recipe.items() if key != "select"}
    depth = len(given["widths"]) if "widths" in given else given.get("layers")
    if "strides" in recipe:
        recipe = recipe | {"strides": recipe["strides"][:depth]}
    kept = overridden(recipe | {"layers": len(recipe.get("widths", ()))}, given)
    return {key: value for key, value in recipe.items() if key in kept}


def _model_defaults(name: str, given: dict[str, Any]) -> dict[str, Any]:
    parameters = model_parameters(name)
    options = [option for option in ModelOptions.model_fields if option in parameters]
    for option in given.keys() & ModelOptions.model_fields.keys() - set(options):
        raise InputError(f"{name} has no {option_name(option)}.")
    defaults = {option: parameters[option].default for option in options}
    for option in defaults.keys() - given.keys():
        if defaults[option] is Parameter.empty:
            raise InputError(f"{name} needs {option_name(option)}.")
    if name not in BUILT_IN:  # its defaults need not be values that a setting can hold
        return {}
    if "widths" in given:
        defaults["layers"] = len(given["widths"])
        if given.get("layers", defaults["layers"]) != defaults["layers"]:
            raise InputError(
                f"--widths lists {defaults['layers']} layers, but --layers is {given['layers']}."
            )
    return defaults


def _check(settings: Settings) -> None:
    if settings.select == "best-val" and not settings.val:
        raise InputError("--select best-val needs --val above 0. --select final needs none.")
    if settings.refit and settings.select != "best-val":
        raise InputError(
            "--refit tunes the number of epochs on validation data: use --select best-val."
        )
    if (
        settings.normalize == "center"
        and settings.radii is not None
        and len(settings.radii) < (settings.layers or 0)
    ):
        raise InputError(
            f"The radii of {settings.model} are for the unit sphere. With --normalize center, "
            f"give --radii in the data's units, for all {settings.layers} layers."
        )
    if settings.batch_size == 1 and settings.batch_norm is not False:
        raise InputError("BatchNorm needs a --batch-size of at least 2.")
    if settings.features and len(set(settings.features)) < len(settings.features):
        raise InputError("--features names a feature twice.")
    if settings.tensorboard and not find_spec("tensorboard"):
        raise InputError("--tensorboard needs TensorBoard: pip install tensorboard")
    build_model(settings, classes=2, device="meta")

"""Which value a setting gets: the user's, else the `--init` run's, the recipe's or a default."""

from collections.abc import Mapping
from typing import Any

from pcgraph.config.options import keywords, option_name
from pcgraph.config.recipes import RECIPES, recipe_named
from pcgraph.config.registry import MODELS, all_options, imported
from pcgraph.config.settings import Settings
from pcgraph.errors import InputError

Values = dict[str, Any]

_OPTIMIZERS: dict[str, Values] = {
    "sgd": {"lr": 0.1, "weight_decay": 1e-4},
    "adam": {"lr": 1e-3, "weight_decay": 0.0},
    "adamw": {"lr": 1e-3, "weight_decay": 0.01},
    "muon": {"lr": 8e-3, "weight_decay": 0.1},
}
# Settings whose saved values suit only one value of another setting.
_DEPENDENTS = {
    "optimizer": ("lr", "weight_decay"),
    "select": ("val", "refit"),
    "widths": ("layers",),
    "layers": ("widths",),
    "folds": ("test", "fold"),
}


def overridden(saved: Values, changes: Values) -> Values:
    """Apply `changes` to `saved` settings.

    Changing the optimiser also drops the saved `lr` and `weight_decay`, and likewise for the other
    `_DEPENDENTS`. Naming a recipe drops every setting that a recipe or a model decides.
    """
    stale = {
        dependent
        for key in _DEPENDENTS.keys() & changes.keys()
        if str(saved.get(key)) != str(changes[key])
        for dependent in _DEPENDENTS[key]
    }
    if "recipe" in changes:
        stale |= {key for recipe in RECIPES.values() for key in recipe.settings}
        stale |= {*all_options(MODELS), *_DEPENDENTS["optimizer"], *_DEPENDENTS["select"]}
    return {key: value for key, value in saved.items() if key not in stale} | changes


def with_defaults(given: Mapping[str, Any], any_heading: bool) -> Settings:
    """Settings with every choice made, so that a saved run does not depend on later defaults.

    Args:
        given: The user's settings, over those that come from the `--init` run.
        any_heading: Whether the data's shapes face any way, so that training should rotate them.
    """
    given = dict(given)
    recipe_name = given.pop("recipe", None)
    recipe = _recipe_settings(recipe_name or MODELS[given.get("model", "dgcnn")].recipe, given)
    chosen = Settings.of(recipe | given)

    defaults: Values = _model_defaults(chosen) | {"normalize": "sphere", "features": ()}
    defaults |= _OPTIMIZERS[str(chosen.optimizer)] | recipe
    defaults["val"] = 0.1 if chosen.select == "best-val" else 0.0
    if chosen.init is not None:
        defaults["lr"] /= 10  # the full rate would wash out what was learnt
    if chosen.data == "shapes" and recipe_name is None:
        defaults |= {"points": 256, "epochs": 12}
    if any_heading:
        defaults["augment"] = tuple(dict.fromkeys([*defaults["augment"], "rotate"]))
    if chosen.normalize == "center":  # random scaling would hide the size that was kept
        defaults["augment"] = [a for a in defaults["augment"] if a not in ("scale", "translate")]
    return Settings.of(defaults | given)


def _recipe_settings(name: str, given: Values) -> Values:
    """The recipe's settings, without those that clash with the `given` ones."""
    recipe = dict(recipe_named(name).settings)
    if "init" in given or given.get("model", recipe["model"]) != recipe["model"]:
        recipe = {key: value for key, value in recipe.items() if key not in all_options(MODELS)}
    if given.get("refit"):  # which needs the default, best-val
        recipe.pop("select", None)
    if "strides" in recipe:
        depth = len(given["widths"]) if "widths" in given else given.get("layers")
        recipe["strides"] = recipe["strides"][:depth]
    kept = overridden(recipe | {"layers": len(recipe.get("widths", ()))}, given)
    return {key: value for key, value in recipe.items() if key in kept}


def _model_defaults(settings: Settings) -> Values:
    """The defaults of the model's options, read from its signature."""
    entry, defaults = MODELS[settings.model], {}
    builder = imported(entry.builders[settings.task])
    parameters = keywords(imported(entry.input), 1) | keywords(builder, 1)
    for name in entry.options.keys() - settings.options.keys():
        default = parameters[name].default
        if default is parameters[name].empty:
            raise InputError(f"{settings.model} needs {option_name(name)}.")
        if settings.model in MODELS.built_in or _fits(settings.model, name, default):
            defaults[name] = default
    if hasattr(builder, "default_layers") and "layers" in entry.options:
        defaults["layers"] = len(settings.widths or ()) or builder.default_layers
    return dict(sorted(defaults.items()))


def _fits(model: str, option: str, default: Any) -> bool:
    """Whether a setting would hand a user's default back unchanged. A list or a module is not."""
    try:
        parsed = MODELS[model].options[option].parse(option, default)
    except InputError:
        return False
    return type(parsed) is type(default) and parsed == default

"""Which value a setting gets: the user's, else the `--init` run's, the recipe's or a default."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from inspect import Parameter
from typing import Any

from pcgraph.config.options import Option, keywords, option_name
from pcgraph.config.recipes import RECIPES, recipe_named
from pcgraph.config.registry import AUGMENTATIONS, LOSSES, MODELS, all_options, imported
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
    "encoder": ("lr",),
    "widths": ("layers",),
    "layers": ("widths",),
    "folds": ("test", "fold"),
    "test": ("folds", "fold"),
}


def overridden(saved: Values, changes: Values) -> Values:
    """Apply `changes` to `saved` settings.

    Changing the optimiser also drops the saved `lr` and `weight_decay`, and likewise for the other
    `_DEPENDENTS` and for the options of a loss. Naming a recipe drops every setting that a recipe
    or a model decides.
    """
    stale = _dependents(saved, changes)
    if "recipe" in changes:
        stale |= {key for recipe in RECIPES.values() for key in recipe.settings}
        if saved.get("task") == "segment":
            stale |= {*RECIPES["fast"].settings_for("segment", has_scenes=True)}
        stale |= {*all_options(MODELS), *_DEPENDENTS["optimizer"], *_DEPENDENTS["select"]}
    if changes.keys() & {"loss", "augment"}:
        stale |= unused_options(Settings.of(saved | changes))
    return {key: value for key, value in saved.items() if key not in stale} | changes


def _dependents(saved: Values, changes: Values) -> set[str]:
    """The settings that depend on one that `changes` gives another value."""
    changed = (
        k for k in _DEPENDENTS.keys() & changes.keys() if str(saved.get(k)) != str(changes[k])
    )
    return {dependent for key in changed for dependent in _DEPENDENTS[key]}


def unused_options(settings: Settings) -> set[str]:
    """The options that `settings` have of losses and augmentations that they do not choose."""
    used = {
        option
        for registry in (LOSSES, AUGMENTATIONS)
        for name in settings.chosen(registry)
        for option in registry[name].options
    }
    return settings.options.keys() & all_options(LOSSES, AUGMENTATIONS).keys() - used


def default_recipe(named: Collection[str], own_data: bool, task: str) -> str | None:
    """The recipe for a user who has `named` these settings. None means theirs or the model's."""
    if "recipe" in named or "model" in named:
        return None
    if task == "segment":
        return "fast"
    if "init" in named:
        return "scans"
    return "scans" if own_data and all_options(MODELS).keys().isdisjoint(named) else None


def with_defaults(given: Mapping[str, Any], any_heading: bool) -> Settings:
    """Settings with every choice made, so that a saved run does not depend on later defaults.

    Only `epochs` can be left open, by a recipe that sizes them to the data.

    Args:
        given: The user's settings, over those that come from the `--init` run.
        any_heading: Whether the data's shapes face any way, so that training should rotate them.
    """
    given = dict(given)
    recipe_name = given.pop("recipe", None)
    recipe = _recipe_settings(recipe_name or MODELS[given.get("model", "dgcnn")].recipe, given)
    chosen = Settings.of(recipe | given)
    if chosen.task not in (tasks := MODELS[chosen.model].builders):
        raise InputError(
            f"{chosen.model} cannot do the task {chosen.task}, only {', '.join(tasks)}."
        )

    defaults: Values = _option_defaults(chosen) | {"normalize": "sphere", "features": ()}
    defaults["val"] = 0.1 if chosen.select == "best-val" else 0.0
    defaults |= _OPTIMIZERS[str(chosen.optimizer)] | recipe
    from_imagenet = chosen.model in MODELS.built_in and chosen.encoder not in (None, "none")
    if chosen.init is not None or from_imagenet:
        defaults["lr"] /= 10  # the full rate would wash out what was learnt
    if chosen.data == "shapes" and (recipe_name is None or chosen.task == "segment"):
        defaults |= {"points": 256, "epochs": 12}
    if any_heading:
        defaults["augment"] = tuple(dict.fromkeys([*defaults["augment"], "rotate"]))
    if (
        chosen.normalize == "center" and not chosen.grid
    ):  # random scaling would hide the size that was kept
        defaults["augment"] = [a for a in defaults["augment"] if a not in ("scale", "translate")]
    return Settings.of(defaults | given)


def _recipe_settings(name: str, given: Values) -> Values:
    """The recipe's settings, without those that clash with the `given` ones."""
    named, task = recipe_named(name), given.get("task", "classify")
    recipe = dict(named.settings_for(task, bool(given.get("grid"))))
    if (model := given.get("model", recipe["model"])) != recipe["model"]:
        recipe = _without_model_options(recipe)
        recipe |= (named.for_models or {}).get(model, {}) if task == "classify" else {}
    if "init" in given:
        recipe = _without_model_options(recipe)
    if given.get("refit"):  # which needs the default, best-val
        recipe.pop("select", None)
    if given.get("normalize") == "center":  # its radii are for the unit sphere
        recipe.pop("radii", None)
    for key in recipe.keys() & {"strides", "depths", "radii"}:
        recipe[key] = recipe[key][
            : len(given["widths"]) if "widths" in given else given.get("layers")
        ]
    stale = _dependents(recipe | {"layers": len(recipe.get("widths", ()))}, given)
    return {key: value for key, value in recipe.items() if key not in stale}


def _without_model_options(values: Values) -> Values:
    return {key: value for key, value in values.items() if key not in all_options(MODELS)}


def _option_defaults(settings: Settings) -> Values:
    """The defaults of the chosen model's, loss's and augmentations' options, from their code."""
    model = MODELS[settings.model]
    builder = imported(model.builders[settings.task])
    parameters = keywords(imported(model.input), 1) | keywords(builder, 1)
    defaults = _defaults_of(settings.model, model.options_for(settings.task), parameters, settings)
    if hasattr(builder, "default_layers") and "layers" in model.options:
        defaults["layers"] = (
            defaults.get("layers") or len(settings.widths or ()) or builder.default_layers
        )
    for registry, positional in ((LOSSES, 2), (AUGMENTATIONS, 1)):
        for name in settings.chosen(registry):
            parameters = keywords(imported(registry[name].code), positional)
            defaults |= _defaults_of(name, registry[name].options, parameters, settings)
    return defaults


def _defaults_of(
    owner: str, options: Mapping[str, Option], parameters: Mapping[str, Parameter], given: Settings
) -> Values:
    """Only those that a setting would hand back unchanged: a list or a module is left alone."""
    defaults = {}
    for name, option in options.items():
        default = parameters[name].default
        if default is Parameter.empty and name not in given.options:
            raise InputError(f"{owner} needs {option_name(name)}.")
        with suppress(InputError):
            parsed = option.parse(name, default)
            if owner in MODELS.built_in or (type(parsed), parsed) == (type(default), default):
                defaults[name] = parsed
    return defaults

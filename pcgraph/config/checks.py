"""Refuse settings that cannot work, before any time is spent on them."""

from importlib.util import find_spec
from pathlib import Path

from pcgraph.config.data_names import require_data
from pcgraph.config.options import option_name
from pcgraph.config.precedence import unused_options
from pcgraph.config.recipes import recipe_named
from pcgraph.config.registry import AUGMENTATIONS, LOSSES, MODELS, REGISTRIES, all_options
from pcgraph.config.settings import Settings
from pcgraph.errors import InputError, did_you_mean


def check_names(settings: Settings) -> None:
    """Raise an `InputError` for a name or a path that does not exist. Settings may be partial."""
    if settings.recipe is not None:
        recipe_named(settings.recipe)
    for registry in REGISTRIES.values():
        for name in settings.chosen(registry):
            registry[name]
    for name in settings.options.keys() - all_options().keys():
        known = [option_name(key) for key in (*Settings.model_fields, *all_options())]
        hint = did_you_mean(option_name(name), known)
        raise InputError(f"There is no setting {option_name(name)}. {hint}")
    check_data(settings.data, settings.labels)


def check_data(data: str | None, labels: str | None) -> None:
    """Before torch is loaded, so that a mistyped path fails at once."""
    if data is not None:
        require_data(data)
    if labels is not None and not Path(labels).expanduser().is_file():
        raise InputError(f"--labels: there is no file {labels}.")


def check_together(settings: Settings) -> None:
    """Raise an `InputError` for complete settings that contradict each other."""
    _check_model(settings)
    _check_split(settings)
    _check_segmentation(settings)
    if settings.features and len(set(settings.features)) < len(settings.features):
        raise InputError("--features names a feature twice.")
    if settings.tensorboard and not find_spec("tensorboard"):
        raise InputError("--tensorboard needs TensorBoard: pip install tensorboard")


def _check_model(settings: Settings) -> None:
    for name in unused_options(settings):
        raise InputError(
            f"{option_name(name)} is an option of a loss or an augmentation that is not in use."
        )
    allowed = {
        *MODELS[settings.model].options_for(settings.task),
        *all_options(LOSSES, AUGMENTATIONS),
    }
    for name in settings.options.keys() - allowed:
        raise InputError(f"{settings.model} has no {option_name(name)}.")
    if (
        settings.model in MODELS.built_in
        and settings.layers
        and len(settings.widths or ()) not in (0, settings.layers)
    ):
        raise InputError(
            f"--widths lists {len(settings.widths)} layers, but --layers is {settings.layers}."
        )
    if settings.k and settings.points and settings.k > settings.points:
        raise InputError(
            f"--k is {settings.k}, but a cloud has only {settings.points} points. "
            "Lower --k, or raise --points."
        )
    radii, layers = settings.radii, settings.layers or 0
    layers = layers or len(settings.widths or ())
    if (
        settings.normalize == "center"
        and not settings.grid
        and radii is not None
        and len(radii) < layers
    ):
        raise InputError(
            f"The radii of {settings.model} are for the unit sphere. With --normalize center, "
            f"give --radii in the data's units, for all {layers} layers."
        )
    if settings.model == "ecc" and settings.compile:
        raise InputError("Compiled, ecc would store a matrix for each edge. Leave out --compile.")
    if settings.batch_size == 1 and settings.batch_norm is not False:
        raise InputError("BatchNorm needs a --batch-size of at least 2.")


def _check_segmentation(settings: Settings) -> None:
    for name in ("target", "ignore", "grid", "categories"):
        if settings.task != "segment" and getattr(settings, name) is not None:
            raise InputError(f"{option_name(name)} is for --task segment.")
    if settings.grid and (settings.normalize == "sphere" or settings.sampling != "fixed"):
        raise InputError(
            "Scenes keep their size, and are cropped afresh for each step. "
            "--normalize and --sampling are for objects, which have --grid 0."
        )
    if settings.grid and settings.categories:
        raise InputError("ShapeNetPart's shapes are objects, so they take no --grid.")
    if settings.task == "segment" and not settings.grid:
        if settings.balance == "draw":
            raise InputError("--balance draw chooses crops of scenes. For objects use weigh.")
        if "above_ground" in (settings.features or ()):
            raise InputError("The feature above_ground is for scenes, which have a --grid.")


def _check_split(settings: Settings) -> None:
    if settings.select == "best-val" and not settings.val:
        raise InputError("--select best-val needs --val above 0. --select final needs none.")
    if settings.refit and settings.select != "best-val":
        raise InputError(
            "--refit tunes the number of epochs on validation data: use --select best-val."
        )
    if settings.folds and settings.test:
        raise InputError("Choose one of --test and --folds, which tests on every cloud in turn.")
    if settings.folds and settings.select == "best-test":
        raise InputError("--folds cannot choose the epoch on the test set: use --select best-val.")
    if settings.fold and settings.fold > (settings.folds or 0):
        raise InputError(f"--fold {settings.fold} needs --folds of at least {settings.fold}.")

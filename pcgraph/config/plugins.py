"""Users' own models, losses and augmentations: registering them, and carrying them to workers."""

import importlib.util
import pickle
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pcgraph.config.options import Option, keywords, options_of
from pcgraph.config.recipes import recipe_named
from pcgraph.config.registry import (
    AUGMENTATIONS,
    LOSSES,
    MODELS,
    REGISTRIES,
    SHARED_OPTIONS,
    Entry,
    ModelEntry,
    Registry,
)
from pcgraph.config.settings import Settings
from pcgraph.errors import InputError

_loaded: list[Path] = []


def register_model(
    name: str,
    model: Callable[..., Any],
    *,
    recipe: str = "dgcnn",
    input: Callable[..., tuple[Any, ...]] | None = None,
) -> None:
    """Make `name` a value of the `model` setting, in this process and in the studies that it runs.

    Args:
        name: Letters, digits, - and _. Registering a name again replaces its model.
        model: Builds a `PointClassifier` from the number of classes. It is also given `features`
            (the width of `x`) and `backend` if it names them. Its other arguments become settings.
            A subclass of `PointSegmenter` is for `--task segment`.
        recipe: How it is trained unless another recipe is named.
        input: Turns a `CloudBatch` into the model's arguments, such as a voxel grid. Its other
            arguments become settings too. By default the model gets `(pos, clouds, x)`.
    """
    _check(MODELS, name, model)
    recipe_named(recipe)
    options: dict[str, Option] = {}
    for function in filter(None, (model, input)):
        options |= _own_options(name, function, positional=1)
        options |= {k: SHARED_OPTIONS[k] for k in keywords(function, 1) if k in SHARED_OPTIONS}
    _check_clashes(MODELS, name, options.keys() - SHARED_OPTIONS.keys())
    MODELS[name] = ModelEntry(
        {getattr(model, "task", "classify"): model}, options, recipe, input or ModelEntry.input
    )


def register_loss(name: str, loss: Callable[..., Any]) -> None:
    """Make `name` a value of the `loss` setting.

    Args:
        name: Letters, digits, - and _.
        loss: Takes `[clouds, classes]` logits and `[clouds]` classes. It returns each cloud's
            loss, `[clouds]`, or their mean. Its other arguments become settings.
    """
    _check(LOSSES, name, loss)
    options = _own_options(name, loss, positional=2)
    _check_clashes(LOSSES, name, options)
    LOSSES[name] = Entry(loss, options)


def register_augmentation(name: str, augmentation: Callable[..., Any]) -> None:
    """Make `name` a value of the `augment` setting.

    Args:
        name: Letters, digits, - and _.
        augmentation: Takes a `CloudBatch` and returns one with the same clouds. Its other arguments
            become settings. If it draws from torch's generator, runs repeat and resume exactly.
    """
    _check(AUGMENTATIONS, name, augmentation)
    options = _own_options(name, augmentation, positional=1)
    _check_clashes(AUGMENTATIONS, name, options)
    AUGMENTATIONS[name] = Entry(augmentation, options)


def _check(registry: Registry[Any], name: str, code: Any) -> None:
    if not (isinstance(name, str) and name.replace("-", "_").isidentifier() and callable(code)):
        raise InputError(
            f"Expected a name of letters, digits, - and _, and then a class or a function, "
            f"got {name!r} and {code!r}."
        )
    if name in registry.built_in:
        raise InputError(f"{name!r} is built in, and saved runs rely on it. Choose another name.")


def _check_clashes(registry: Registry[Any], name: str, options: Iterable[str]) -> None:
    """Entries that one run can use together must not share an option: it has only one value."""
    for other in REGISTRIES.values():
        for owner, entry in other.items():
            together = other is not registry or (registry is AUGMENTATIONS and owner != name)
            for option in entry.options.keys() & set(options) if together else ():
                raise InputError(
                    f"{name}'s argument {option!r} is an option of {owner} too. Rename it."
                )


def _own_options(name: str, function: Callable[..., Any], positional: int) -> dict[str, Option]:
    options = options_of(function, positional, f"An option of {name}.")
    return {
        key: SHARED_OPTIONS.get(key, option)
        for key, option in options.items()
        if key not in Settings.model_fields
    }


def load_plugin(path: str | Path) -> None:
    """Import a Python file for its registrations. Like a script, it can import its neighbours."""
    path = Path(path).expanduser().resolve()
    if path.suffix != ".py" or not path.is_file():
        raise InputError(f"--plugin: expected a .py file that exists, got {path}.")
    if path in _loaded:
        return
    spec: Any = importlib.util.spec_from_file_location(f"pcgraph_plugin_{len(_loaded)}", path)
    sys.path.append(str(path.parent))
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    _loaded.append(path)


def pack_registrations(settings: Settings) -> bytes:
    """The user's entries that `settings` name, for `unpack_registrations` in another process."""
    import cloudpickle

    entries = [
        (registry.setting, name, registry[name])
        for registry in REGISTRIES.values()
        for name in settings.chosen(registry)
        if name not in registry.built_in
    ]
    return pickle.dumps((_loaded, cloudpickle.dumps(entries)))


def unpack_registrations(packed: bytes) -> None:
    """Register what the study's own process packed. Nothing from a run's folder comes here."""
    plugins, entries = pickle.loads(packed)
    for path in plugins:  # first, because their classes are pickled by name
        load_plugin(path)
    for setting, name, entry in pickle.loads(entries):
        REGISTRIES[setting].pop(name, None)  # augmentations apply in the order of their entries
        REGISTRIES[setting][name] = entry

"""`pcgraph recipes`."""

import json

from pcgraph.config.options import option_name
from pcgraph.config.recipes import RECIPES
from pcgraph.study.design import label
from pcgraph_cli.options import Json
from pcgraph_cli.terminal import say


def _as_option(name: str, value: object) -> str:
    if isinstance(value, bool):
        return option_name(name if value else f"no_{name}")
    return f"{option_name(name)} {label(value).replace('+', ',')}"


def recipes(as_json: Json = False) -> None:
    """List what `train --recipe` takes, each as the options that it stands for."""
    if as_json:
        print(json.dumps({name: recipe._asdict() for name, recipe in RECIPES.items()}, indent=1))
        return
    for name, recipe in RECIPES.items():
        say(f"{name}: {recipe.about}", "bold")
        forms = {"": recipe.settings, "for parts: ": recipe.for_objects}
        forms["for scenes: "] = recipe.for_scenes
        forms |= {
            f"with --model {model}: ": own for model, own in (recipe.for_models or {}).items()
        }
        for use, settings in forms.items():
            if settings:
                say(f"  {use}" + " ".join(_as_option(*setting) for setting in settings.items()))

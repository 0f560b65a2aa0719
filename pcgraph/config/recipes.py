"""Named sets of settings."""

from typing import Any, NamedTuple

from pcgraph.errors import InputError, did_you_mean


class Recipe(NamedTuple):
    """`about` is its line in `pcgraph recipes`."""

    about: str
    settings: dict[str, Any]


_FULL_SIZE = {"points": 1024, "epochs": 250}
_POINTNET_FAMILY = {"optimizer": "adam", "schedule": "step", "loss": "ce", "jitter_clip": 0.05}

RECIPES = {
    "fast": Recipe(
        "The most accuracy for the time: a small DGCNN that thins its points.",
        {
            "model": "dgcnn",
            "k": 16,
            "widths": (64, 128, 256),
            "strides": (4, 2, 2),
            "embedding": 256,
            "head": (256,),
            "dropout": 0.3,
            "points": 512,
            "sampling": "varied",
            "augment": ("scale", "translate"),
            "scale_limit": 1.25,
            "translate_limit": 0.1,
            "jitter_clip": 0.02,
            "loss": "smooth",
            "optimizer": "muon",
            "schedule": "cosine",
            "epochs": 80,
            "batch_size": 64,
            "select": "final",
        },
    ),
    "dgcnn": Recipe(
        "As published by Wang et al., 2019.",
        {
            "model": "dgcnn",
            "optimizer": "sgd",
            "schedule": "cosine",
            "loss": "smooth",
            "jitter_clip": 0.02,
            "augment": ("scale", "translate", "shuffle"),
            **_FULL_SIZE,
        },
    ),
    "pointnet": Recipe(
        "As published by Qi et al., 2017.",
        {"model": "pointnet", **_POINTNET_FAMILY, "augment": ("rotate", "jitter"), **_FULL_SIZE},
    ),
    "pointnet2": Recipe(
        "After Qi et al., 2017, but scaled axis by axis and never tilted.",
        {
            "model": "pointnet2",
            **_POINTNET_FAMILY,
            "augment": ("rotate", "scale", "translate", "jitter", "shuffle"),
            "scale_limit": 1.25,
            "translate_limit": 0.1,
            **_FULL_SIZE,
        },
    ),
    "rscnn": Recipe(
        "After Liu et al., 2019, with PointNet's schedule.",
        {
            "model": "rscnn",
            **_POINTNET_FAMILY,
            "augment": ("scale", "translate", "shuffle"),
            **_FULL_SIZE,
        },
    ),
}


def recipe_named(name: str) -> Recipe:
    """Raises an `InputError` with the closest name if there is none such."""
    if name not in RECIPES:
        raise InputError(f"--recipe: there is no {name!r}. {did_you_mean(name, RECIPES)}")
    return RECIPES[name]

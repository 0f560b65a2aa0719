"""Named sets of settings."""

from typing import Any, NamedTuple

from pcgraph.errors import InputError, did_you_mean


class Recipe(NamedTuple):
    """`about` is its line in `pcgraph recipes`."""

    about: str
    settings: dict[str, Any]


_FULL_SIZE = {"points": 1024, "epochs": 250}
_POINTNET_FAMILY = {"optimizer": "adam", "schedule": "step", "loss": "ce", "jitter_clip": 0.05}

_FAST = {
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
    "select": "final",
}
_AS_SCANNED = ("view", "occlude", "rings", "sparse", "clutter", "rotate", "tilt", "scale", "noise")

RECIPES = {
    "fast": Recipe(
        "The most accuracy for the time: a small DGCNN that thins its points.",
        _FAST | {"epochs": 80, "batch_size": 64},
    ),
    "scans": Recipe(
        "For real scans: trains on partial, sparse and noisy copies, for epochs to suit the data.",
        _FAST | {"augment": _AS_SCANNED, "val": 0.1},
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


def epochs_for(clouds: int) -> int:
    """For a recipe that names none. On two cores, 100 clouds take a minute or a little more."""
    return max(10, min(400, round(1800 / max(clouds, 1) ** (1 / 3))))


def recipe_named(name: str) -> Recipe:
    """Raises an `InputError` with the closest name if there is none such."""
    if name not in RECIPES:
        raise InputError(f"--recipe: there is no {name!r}. {did_you_mean(name, RECIPES)}")
    return RECIPES[name]

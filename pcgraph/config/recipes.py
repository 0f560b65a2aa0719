"""Named sets of settings."""

from typing import Any, NamedTuple

from pcgraph.config.fast_sizes import FAST_SIZES, LIGHT_SIZES
from pcgraph.errors import InputError, did_you_mean


class Recipe(NamedTuple):
    """`about` is its line in `pcgraph recipes`. To segment, `for_objects` or `for_scenes` replace
    `settings`. Where a recipe has none, `settings` are adapted. `for_models` has what changes
    in `settings` for a classifier other than the recipe's own."""

    about: str
    settings: dict[str, Any]
    for_objects: dict[str, Any] | None = None
    for_scenes: dict[str, Any] | None = None
    for_models: dict[str, dict[str, Any]] | None = None

    def settings_for(self, task: str, has_scenes: bool) -> dict[str, Any]:
        if task != "segment":
            return self.settings
        if has_scenes:
            return self.for_scenes or self.settings | _CROPS
        return self.for_objects or self.settings | _PARTS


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
_PARTS = {"points": 2048, "epochs": 200}
_CROPS = {
    "points": 4096,
    "epochs": 100,
    "batch_size": 16,
    "normalize": "center",
    "augment": ("rotate", "mirror", "scale"),
    "scale_limit": 1.1,
    "balance": "draw",
    "select": "final",
}
_UNET = {
    "model": "unet",
    "jitter_clip": 0.02,
    "loss": "ce",
    "optimizer": "muon",
    "schedule": "cosine",
    "select": "final",
}
_FAST_OBJECTS = _UNET | {
    "k": 12,
    "widths": (32, 96, 160),
    "depths": (0, 2, 1),
    "points": 1024,
    "augment": ("scale", "translate"),
    "scale_limit": 1.2,
    "translate_limit": 0.05,
}
_FAST_SCENES = (
    _UNET
    | {key: value for key, value in _CROPS.items() if key != "epochs"}
    | {
        "k": 12,
        "widths": (32, 48, 64, 96, 128),
        "depths": (0, 1, 1, 1, 1),
        "batch_size": 8,
    }
)
_NARROW_DELA = {
    "model": "dela",
    "code_width": 32,
    "act": "relu",
    "drop_path": 0.1,
    "side_loss": 0.0,
}
_ACCURATE = {
    **_FAST,
    **FAST_SIZES["dela"],
    **_NARROW_DELA,
    "widths": (64, 96, 160),
    "depths": (1, 2, 1),
    "strides": (4, 3, 2),
    "embedding": 384,
    "points": 768,
    "scale_limit": 1.4,
    "epochs": 96,
    "batch_size": 64,
}
_NARROW_SEGMENTER = _NARROW_DELA | {
    "widths": (32, 64, 96, 160),
    "depths": (1, 2, 2, 2),
    "embedding": 64,
}
_DGCNN = {
    "model": "dgcnn",
    "optimizer": "sgd",
    "schedule": "cosine",
    "loss": "smooth",
    "jitter_clip": 0.02,
    "augment": ("scale", "translate", "shuffle"),
    **_FULL_SIZE,
}
_DELA = {
    "model": "dela",
    "optimizer": "adamw",
    "lr": 2e-3,
    "weight_decay": 0.05,
    "schedule": "cosine",
    "loss": "smooth",
    "jitter_clip": 0.02,
    "augment": ("scale", "shuffle"),
    "points": 1024,
    "epochs": 600,
}
_TURNED = {"loss": "ce", "jitter_clip": 0.02, "augment": ("rotate",), **_FULL_SIZE}
_TURNED_SGD = _TURNED | {"optimizer": "sgd", "weight_decay": 5e-4, "schedule": "cosine"}
_TURNED_ADAMW = _TURNED | {"optimizer": "adamw", "schedule": "cosine"}
_VIEWS = _TURNED_ADAMW | {"augment": ("scale",)}

_AS_SCANNED = ("view", "occlude", "rings", "sparse", "clutter", "rotate", "tilt", "scale", "noise")

RECIPES = {
    "fast": Recipe(
        "Good accuracy in minutes: a small DGCNN that thins its points, or a U-Net.",
        _FAST | {"epochs": 80, "batch_size": 64},
        _FAST_OBJECTS,
        _FAST_SCENES,
        FAST_SIZES,
    ),
    "light": Recipe(
        "As fast, but it sizes PointNet, PointNet++ and RS-CNN for a CPU too.",
        _FAST | {"epochs": 80, "batch_size": 64},
        _FAST_OBJECTS,
        _FAST_SCENES,
        LIGHT_SIZES,
    ),
    "accurate": Recipe(
        "The most accuracy for about four times as long: a narrow DeLA.",
        _ACCURATE,
        _FAST_OBJECTS | _NARROW_SEGMENTER,
        _FAST_SCENES | _NARROW_SEGMENTER,
    ),
    "scans": Recipe(
        "For real scans: trains on partial, sparse and noisy copies, for epochs to suit the data.",
        _FAST | {"augment": _AS_SCANNED, "val": 0.1},
        _FAST_OBJECTS | {"augment": ("view", "occlude", "rotate", "tilt", "scale", "noise")},
        _FAST_SCENES,
    ),
    "dgcnn": Recipe(
        "As published by Wang et al., 2019.",
        _DGCNN,
        for_scenes=_DGCNN | _CROPS | {"k": 20, "head": (512, 256), "tnets": False},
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
    "dela": Recipe("After Chen et al., 2023, with no warm-up.", _DELA),
    "ecc": Recipe(
        "After Simonovsky and Komodakis, 2017, but with AdamW, which is steadier in short runs.",
        _TURNED_ADAMW | {"model": "ecc", "lr": 2e-3, "epochs": 100},
    ),
    "3dshapenets": Recipe(
        "After Wu et al., 2015, at a lower rate and without the pretraining.",
        _TURNED_SGD | {"model": "3dshapenets", "lr": 0.03},
    ),
    "voxnet": Recipe(
        "After Maturana and Scherer, 2015, but with AdamW, as their SGD needs far more steps.",
        _TURNED_ADAMW
        | {"model": "voxnet", "lr": 6e-4, "translate_limit": 0.1}
        | {"augment": ("rotate", "mirror", "translate")},
    ),
    "subvolume": Recipe(
        "After Qi et al., 2016, with a cosine schedule.",
        _TURNED_SGD | {"model": "subvolume", "lr": 0.01, "batch_size": 64},
    ),
    "3d2seqviews": Recipe(
        "Ours, for a network after Han et al., 2019.", _VIEWS | {"model": "3d2seqviews"}
    ),
    "mlvcnn": Recipe("Ours, for a network after Jiang et al., 2019.", _VIEWS | {"model": "mlvcnn"}),
}


def epochs_for(clouds: int) -> int:
    """For a recipe that names none. On two cores, 100 clouds take a minute or a little more."""
    return max(10, min(400, round(1800 / max(clouds, 1) ** (1 / 3))))


def epochs_for_points(points: int) -> int:
    """Likewise, for segmenting data of this many points. 300,000 take about eight minutes."""
    return max(10, min(400, round(200 * (300_000 / max(points, 1)) ** 0.6)))


def recipe_named(name: str) -> Recipe:
    """Raises an `InputError` with the closest name if there is none such."""
    if name not in RECIPES:
        raise InputError(f"--recipe: there is no {name!r}. {did_you_mean(name, RECIPES)}")
    return RECIPES[name]

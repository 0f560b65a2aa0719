"""Every model, task, loss and augmentation, by name.

A built-in entry names its code as `"module:attribute"`, so that settings can be checked without
loading torch. To add one, write its file and give it an entry here.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Annotated, Any, TypeAlias, TypeVar

from pydantic import Field, PositiveFloat, PositiveInt

from pcgraph.config.options import MAX_FLOAT, Listed, NonEmpty, Option
from pcgraph.errors import InputError, did_you_mean

Code: TypeAlias = str | Callable[..., Any]


def imported(code: Code) -> Any:
    """The class or function itself."""
    return resolve_name(code) if isinstance(code, str) else code


@dataclass(frozen=True)
class Entry:
    """A task, a loss or an augmentation, with the options that only it has."""

    code: Code
    options: Mapping[str, Option] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelEntry:
    """A model.

    Attributes:
        builders: For each task that it can do, what builds it from the number of classes.
        options: The settings that it takes, by the name of its argument.
        recipe: How it is trained unless another recipe is named.
        input: Turns a `CloudBatch` into the model's arguments.
    """

    builders: Mapping[str, Code]
    options: Mapping[str, Option]
    recipe: str
    input: Code = "pcgraph.models.inputs:as_points"


Kind = TypeVar("Kind")


class Registry(dict[str, Kind]):
    """The values of the setting `setting`."""

    def __init__(self, setting: str, built_in: Mapping[str, Kind]) -> None:
        super().__init__(built_in)
        self.setting, self.built_in = setting, frozenset(built_in)

    def __missing__(self, name: str) -> Kind:
        raise InputError(
            f"--{self.setting}: there is no {name!r}. {did_you_mean(name, self)} "
            "To use one of your own, register it first, or pass --plugin FILE."
        )


# Options that mean the same in every model that has them.
SHARED_OPTIONS = {
    "k": Option(PositiveInt, "Neighbours per point (DGCNN: 20), or the limit in a ball."),
    "layers": Option(
        Annotated[int, Field(ge=1, le=64)], "Layers before the embedding (4; pointnet2, rscnn: 2)."
    ),
    "widths": Option(NonEmpty[PositiveInt], "Each layer's width, in place of --layers."),
    "strides": Option(Listed[PositiveInt], "The first layers each keep one point in this many."),
    "radii": Option(Listed[PositiveFloat], "The balls of pointnet2's and rscnn's layers."),
    "embedding": Option(PositiveInt, "The width that is pooled (1024)."),
    "head": Option(Listed[PositiveInt], "The classifier's hidden widths (512,256)."),
    "act": Option(str, "The activation: relu, leaky_relu, gelu, silu, elu..."),
    "negative_slope": Option(
        Annotated[float, Field(ge=-MAX_FLOAT, le=MAX_FLOAT)], "The slope of leaky_relu (0.2)."
    ),
    "dropout": Option(Annotated[float, Field(ge=0, lt=1)], "Dropout in the head."),
    "batch_norm": Option(bool, "BatchNorm in the hidden layers (on)."),
    "tnets": Option(bool, "PointNet's alignment networks (on)."),
    "aggr": Option(NonEmpty[str], "Aggregations over neighbours (max)."),
    "pool": Option(NonEmpty[str], "Aggregations over a cloud, such as max,mean."),
    "dynamic": Option(bool, "Rebuild DGCNN's graph before each layer (on)."),
    "edge_features": Option(bool, "Give DGCNN [x_i, x_j - x_i], not x_j alone (on)."),
    "skip": Option(bool, "Pool all of DGCNN's layers, not only the last (on)."),
}


def _classifier(code: str, recipe: str, options: str) -> ModelEntry:
    names = f"layers widths embedding head act negative_slope dropout batch_norm pool {options}"
    return ModelEntry(
        {"classify": f"pcgraph.models.{code}"},
        {name: SHARED_OPTIONS[name] for name in names.split()},
        recipe,
    )


MODELS = Registry(
    "model",
    {
        "dgcnn": _classifier("dgcnn:DGCNN", "dgcnn", "k strides aggr dynamic edge_features skip"),
        "pointnet": _classifier("pointnet:PointNet", "pointnet", "tnets"),
        "pointnet2": _classifier("pointnet2:PointNet2", "pointnet2", "k strides radii"),
        "rscnn": _classifier("rscnn:RSCNN", "rscnn", "k strides radii"),
    },
)

TASKS = Registry("task", {"classify": Entry("pcgraph.tasks.classification:Classification")})

LOSSES = Registry(
    "loss",
    {
        "ce": Entry("pcgraph.tasks.losses:cross_entropy"),
        "smooth": Entry("pcgraph.tasks.losses:smooth_cross_entropy"),
    },
)

_Share = Annotated[float, Field(ge=0, le=1)]

# The augmentations that imitate a sensor. Each has the share of the clouds that it changes.
SCANNING = {
    name: Entry(
        f"pcgraph.transforms.scanning:{name}",
        {f"{name}_share": Option(_Share, f"The share of clouds that {what}.")},
    )
    for name, what in {
        "view": "view shows from one side (0.5)",
        "occlude": "occlude cuts a part off (0.2)",
        "rings": "rings gives a LiDAR's lines (0.25)",
        "sparse": "sparse thins at random (0.15)",
        "clutter": "clutter gives a floor or a wall (0.1)",
    }.items()
}


def _augmentation(name: str, **options: Option) -> dict[str, Entry]:
    return {name: Entry(f"pcgraph.transforms.augmentation:{name}", options)}


# They are applied in this order, and users' own come after them.
AUGMENTATIONS = Registry(
    "augment",
    SCANNING
    | _augmentation("rotate")
    | _augmentation(
        "tilt",
        tilt_limit=Option(
            Annotated[float, Field(gt=0, le=180)],
            "The largest tilt in degrees (10; any pose: 180).",
        ),
    )
    | _augmentation("scale")
    | _augmentation("translate")
    | _augmentation("jitter")
    | _augmentation(
        "noise", noise_limit=Option(_Share, "The largest sigma of noise, in radii (0.02).")
    )
    | _augmentation("shuffle"),
)

REGISTRIES: dict[str, Registry[Any]] = {
    registry.setting: registry for registry in (MODELS, TASKS, LOSSES, AUGMENTATIONS)
}


def all_options(*registries: Registry[Any]) -> dict[str, Option]:
    """The options of every entry of these registries, or of all."""
    return {
        name: option
        for registry in registries or REGISTRIES.values()
        for entry in registry.values()
        for name, option in entry.options.items()
    }

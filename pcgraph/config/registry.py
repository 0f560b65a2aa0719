"""Every model, task, loss and augmentation, by name.

A built-in entry names its code as `"module:attribute"`, so that settings can be checked without
loading torch. To add one, write its file and give it an entry here.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from pcgraph.config.options import MAX_FLOAT, Listed, NonEmpty, Option
from pcgraph.errors import InputError, did_you_mean

type Code = str | Callable[..., Any]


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
        taken: For a task whose builder takes only some of the options, their names.
    """

    builders: Mapping[str, Code]
    options: Mapping[str, Option]
    recipe: str
    input: Code = "pcgraph.models.inputs:as_points"
    taken: Mapping[str, frozenset[str]] = field(default_factory=dict)

    def options_for(self, task: str) -> dict[str, Option]:
        names = self.taken.get(task, self.options)
        return {name: option for name, option in self.options.items() if name in names}


class Registry[Kind](dict[str, Kind]):
    """The values of the setting `setting`."""

    def __init__(self, setting: str, built_in: Mapping[str, Kind]) -> None:
        super().__init__(built_in)
        self.setting, self.built_in = setting, frozenset(built_in)

    def __missing__(self, name: str) -> Kind:
        raise InputError(
            f"--{self.setting}: there is no {name!r}. {did_you_mean(name, self)} "
            "To use one of your own, register it first, or pass --plugin FILE."
        )


_Rate = Annotated[float, Field(ge=0, lt=1)]

# Options that mean the same in every model that has them.
SHARED_OPTIONS = {
    "k": Option(PositiveInt, "Neighbours per point (DGCNN: 20), or the limit in a ball."),
    "layers": Option(
        Annotated[int, Field(ge=1, le=64)], "Layers before the embedding (4; pointnet2, rscnn: 2)."
    ),
    "widths": Option(NonEmpty[PositiveInt], "Each layer's width, in place of --layers."),
    "depths": Option(Listed[NonNegativeInt], "The residual steps of each of the first levels."),
    "strides": Option(Listed[PositiveInt], "The first layers each keep one point in this many."),
    "radii": Option(Listed[PositiveFloat], "The balls of pointnet2's and rscnn's layers."),
    "embedding": Option(PositiveInt, "The width that is pooled (1024)."),
    "head": Option(Listed[PositiveInt], "The classifier's hidden widths (512,256)."),
    "act": Option(str, "The activation: relu, leaky_relu, gelu, silu, elu..."),
    "negative_slope": Option(
        Annotated[float, Field(ge=-MAX_FLOAT, le=MAX_FLOAT)], "The slope of leaky_relu (0.2)."
    ),
    "dropout": Option(_Rate, "Dropout in the head."),
    "batch_norm": Option(bool, "BatchNorm in the hidden layers (on)."),
    "tnets": Option(bool, "PointNet's alignment networks (on)."),
    "aggr": Option(NonEmpty[str], "Aggregations over neighbours (max)."),
    "pool": Option(NonEmpty[str], "Aggregations over a cloud, such as max,mean."),
    "dynamic": Option(bool, "Rebuild DGCNN's graph before each layer (on)."),
    "edge_features": Option(bool, "Give DGCNN [x_i, x_j - x_i], not x_j alone (on)."),
    "skip": Option(bool, "Pool all of DGCNN's layers, not only the last (on)."),
}


# Options of only a few models. A user's own model may use these names for anything.
_PARTICULAR_OPTIONS = {
    "resolution": Option(
        Annotated[int, Field(ge=1, le=512)], "Voxels along a grid's side, or pixels along a view's."
    ),
    "views": Option(Annotated[int, Field(ge=1, le=360)], "Depth images (12; mlvcnn: 24)."),
    "encoder": Option(str, "A timm model for the views, with its ImageNet weights, or none."),
    "pretraining": Option(
        Listed[NonNegativeInt], "3dshapenets' epochs for each layer alone (published: 15,30,50,80)."
    ),
    "reach": Option(Listed[PositiveFloat], "The radii of ecc's levels, in their voxels (2,3,3)."),
    "filter_widths": Option(NonEmpty[PositiveInt], "Those of ecc's filter networks (16,32)."),
    "code_width": Option(PositiveInt, "The width of dela's position code (48)."),
    "drop_path": Option(_Rate, "The chance that a cloud skips dela's last step (0.15)."),
    "side_loss": Option(
        Annotated[float, Field(ge=0, le=MAX_FLOAT)], "The first weight of dela's offset loss (1/3)."
    ),
}


def _entry(recipe: str, input: str = "as_points", **tasks: tuple[str, str]) -> ModelEntry:
    """Each task has its builder, and the names of that one's options."""
    taken = {task: frozenset(names.split()) for task, (_, names) in tasks.items()}
    return ModelEntry(
        {task: f"pcgraph.models.{code}" for task, (code, _) in tasks.items()},
        {
            name: option
            for name, option in (SHARED_OPTIONS | _PARTICULAR_OPTIONS).items()
            if any(name in t for t in taken.values())
        },
        recipe,
        f"pcgraph.models.inputs:{input}",
        taken,
    )


_ANY = "widths head act negative_slope dropout batch_norm"
_CLASSIFIER = f"{_ANY} layers embedding pool"
_VOXELS = f"{_ANY} resolution"
_VIEWS = "views resolution encoder widths depths act negative_slope dropout"
_DELA = "k widths depths strides code_width embedding act negative_slope drop_path side_loss"

MODELS = Registry(
    "model",
    {
        "dgcnn": _entry(
            "dgcnn",
            classify=("dgcnn:DGCNN", f"{_CLASSIFIER} k strides aggr dynamic edge_features skip"),
            segment=("published_segmenters:DGCNNSegmenter", f"{_ANY} embedding k tnets dynamic"),
        ),
        "pointnet": _entry(
            "pointnet",
            classify=("pointnet:PointNet", f"{_CLASSIFIER} tnets"),
            segment=("published_segmenters:PointNetSegmenter", f"{_ANY} embedding tnets"),
        ),
        "pointnet2": _entry(
            "pointnet2",
            classify=("pointnet2:PointNet2", f"{_CLASSIFIER} k strides radii"),
            segment=(
                "published_segmenters:PointNet2Segmenter",
                f"{_ANY} embedding k strides radii",
            ),
        ),
        "rscnn": _entry("rscnn", classify=("rscnn:RSCNN", f"{_CLASSIFIER} k strides radii")),
        "dela": _entry(
            "dela",
            classify=("dela:DeLA", f"{_DELA} head dropout pool"),
            segment=("dela:DeLASegmenter", _DELA),
        ),
        "ecc": _entry("ecc", classify=("ecc:ECC", f"{_VOXELS} reach filter_widths")),
        "3dshapenets": _entry(
            "3dshapenets", "as_voxels", classify=("shapenets:ShapeNets", f"{_VOXELS} pretraining")
        ),
        "voxnet": _entry("voxnet", "as_signed_voxels", classify=("voxnet:VoxNet", _VOXELS)),
        "subvolume": _entry("subvolume", "as_voxels", classify=("subvolume:Subvolume", _VOXELS)),
        "3d2seqviews": _entry("3d2seqviews", "as_ring", classify=("seqviews:SeqViews", _VIEWS)),
        "mlvcnn": _entry(
            "mlvcnn", "as_loops", classify=("mlvcnn:MLVCNN", f"{_VIEWS} embedding head")
        ),
        "unet": _entry("fast", segment=("unet:UNet", f"{_ANY} k depths")),
        "dgcnn_s3dis": _entry(
            "dgcnn",
            "with_z_up",
            segment=("published_segmenters:dgcnn_for_s3dis", "k"),
        ),
    },
)

TASKS = Registry(
    "task",
    {
        "classify": Entry("pcgraph.tasks.classification:Classification"),
        "segment": Entry("pcgraph.tasks.segmentation:Segmentation"),
    },
)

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
    | _augmentation("mirror")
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

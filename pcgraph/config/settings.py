"""Everything that describes a run. The command line, a study and a saved run all go through it."""

import tomllib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from pcgraph.config.options import MAX_FLOAT, Listed, NonEmpty, invalid, keywords
from pcgraph.config.recipes import RECIPES
from pcgraph.config.registry import (
    AUGMENTATIONS,
    MODELS,
    REGISTRIES,
    SHARED_OPTIONS,
    Code,
    Registry,
    all_options,
    imported,
)
from pcgraph.errors import InputError


def columns_text(columns: Any) -> Any:
    """A list or a mapping of column names, written as on the command line."""
    if isinstance(columns, Mapping):
        columns = [f"{name}={heading}" for name, heading in columns.items()]
    return ",".join(map(str, columns)) if isinstance(columns, list | tuple) else columns


_Columns = Annotated[str, BeforeValidator(columns_text)]
_PathText = Annotated[str, BeforeValidator(lambda p: str(p) if isinstance(p, Path) else p)]
_Positive = Annotated[float, Field(gt=0, le=MAX_FLOAT)]


def _setting(group: str, help: str, default: Any = None, **limits: Any) -> Any:
    return Field(default, title=group, description=help, **limits)


# The groups of `--help`.
_data, _split, _model = (partial(_setting, group) for group in ("Data", "Split", "Model"))
_training, _augmentation = (partial(_setting, group) for group in ("Training", "Augmentation"))
_hardware, _points = (partial(_setting, group) for group in ("Hardware", "Segmentation"))


class Settings(BaseModel):
    """A run's settings, named as in `pcgraph train --help`. None leaves a choice to the recipe.

    It also takes the options of the registered models, losses and
    augmentations, such as `k` and `widths`.
    """

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)

    data: _PathText = _data(
        "A folder, an archive, an HDF5 file, modelnet10, modelnet40 or shapes.", "shapes"
    )
    labels: _PathText | None = _data("A table of file and label, and perhaps group and split.")
    columns: _Columns | None = _data(
        "Name a table's columns in order (_,intensity,x,y,z), or map its header (x=east,y=north)."
    )
    features: Listed[str] | None = _data(
        "Extra inputs: normals, color, intensity, size, or any column, PLY property or LAS field."
    )
    scale_features: bool = _data("Standardise features by the training data's statistics.", True)
    classes: NonEmpty[str] | None = _data(
        "The classes to keep: modelnet10, or names. Points' can be merged: ground=2,plants=3+4+5."
    )
    points: int | None = _data(
        "Points per cloud (1024; shapes: 256), or per crop of a scene.", ge=1, le=1_000_000
    )
    up: Literal["x", "y", "z"] | None = _data("The files' up axis (the layout's or the format's).")
    normalize: Literal["sphere", "center"] | None = _data("Fit the unit sphere, or keep real size.")
    outliers: Literal["drop", "keep"] = _data("A scan's missing returns and stray points.", "drop")
    skip_bad: bool = _data("Leave out files that cannot be read.", False)
    legacy_reading: bool = _data("Read the data as pcgraph 0.2 did, to repeat a run of it.", False)

    target: str | None = _points("The field with each point's label (label, class, or LAS's own).")
    ignore: Listed[str] | None = _points("Labels that are neither learnt nor scored (LAS: 0).")
    grid: float | None = _points(
        "The cells that scenes are thinned on, or 0 for objects (chosen from the data).",
        ge=0,
        le=MAX_FLOAT,
    )
    categories: NonEmpty[str] | None = _points("ShapeNetPart's categories to keep (all).")

    test: float | None = _split(
        "The share to hold out, if the data has no test split (0.2).", gt=0, lt=1
    )
    val: float | None = _split(
        "The share of training data for validation (best-val: 0.1).", ge=0, lt=1
    )
    folds: int | None = _split("Cross-validate over this many folds.", ge=2, le=1000)
    fold: int | None = _split("Train only this one of the --folds, from 1.", ge=1)
    grouped: bool = _split("Keep a group, and copies of a cloud, on one side of a split.", True)

    recipe: str | None = _model(
        f"{', '.join(RECIPES)} (the model's own; with no model, on your data: scans)."
    )
    model: str = _model(f"{', '.join(MODELS)}, or one of your own.", "dgcnn")
    init: _PathText | None = _model(
        "A run to fine-tune, or modelnet40, with its model and preprocessing."
    )
    task: str = _model("A class for each cloud, or for each point: segment.", "classify")

    epochs: int | None = _training(
        "Passes over the data (250; shapes: 12; scans: by its size).", ge=1
    )
    batch_size: int = _training("Clouds per step, over all processes.", 32, ge=1)
    loss: str | None = _training("ce, smooth (label-smoothed), or one of your own.")
    balance: Literal["none", "weigh", "draw"] = _training(
        "Help rare classes: weigh their loss more, or draw them more often.", "none"
    )
    optimizer: Literal["sgd", "adam", "adamw", "muon"] | None = _training("The optimiser.")
    lr: _Positive | None = _training(
        "The first learning rate (sgd: 0.1; adam, adamw: 0.001; muon: 0.008)."
    )
    weight_decay: float | None = _training(
        "Weight decay (sgd: 1e-4; adam: 0; adamw: 0.01; muon: 0.1).", ge=0, le=MAX_FLOAT
    )
    schedule: Literal["cosine", "step", "constant"] | None = _training(
        "How the learning rate falls."
    )
    select: Literal["best-val", "final", "best-test"] = _training(
        "Which epoch's weights to keep.", "best-val"
    )
    refit: bool = _training("Retrain on all training data for the best number of epochs.", False)
    seed: int = _training(
        "Seeds the weights, the validation split and the augmentation.", 0, ge=0, lt=2**63
    )
    tensorboard: bool = _training("Also log to TensorBoard, in the run's folder.", False)

    augment: Listed[str] | None = _augmentation(
        f"Of {', '.join(AUGMENTATIONS)} and your own; or none."
    )
    scale_limit: _Positive = _augmentation("The largest factor of scale, up or down.", 1.5, gt=1)
    translate_limit: _Positive = _augmentation("The largest shift of translate.", 0.2)
    jitter_clip: _Positive | None = _augmentation("The largest jitter.")
    sampling: Literal["fixed", "resampled", "varied"] = _augmentation(
        "The same points each epoch, fresh ones, or fresh ones of varying number and evenness.",
        "fixed",
    )

    device: str = _hardware("cpu, cuda, cuda:1, mps or auto.", "auto")
    backend: str | None = _hardware(
        "numba, torch, triton or torch_cluster (the best for the device)."
    )
    precision: Literal["fp32", "bf16"] = _hardware("bf16 trains under autocast.", "fp32")
    compile: bool = _hardware("Train under torch.compile.", False)

    if TYPE_CHECKING:

        def __init__(self, **values: Any) -> None: ...

    def model_post_init(self, _: Any) -> None:
        """Options that nothing has registered stay as they are, so that any saved run opens."""
        entries = [
            registry[name]
            for registry in REGISTRIES.values()
            for name in self.chosen(registry)
            if name in registry
        ]
        known = SHARED_OPTIONS | {k: o for entry in entries for k, o in entry.options.items()}
        self.__pydantic_extra__ = {
            name: known[name].parse(name, value) if name in known else value
            for name, value in self.options.items()
            if value is not None
        }

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and name in all_options():
            return self.options.get(name)
        return super().__getattr__(name)  # type: ignore[misc]

    @staticmethod
    def of(values: Mapping[str, Any]) -> "Settings":
        """Validate `values`, and raise the first mistake as an `InputError` of one line."""
        try:
            return Settings.model_validate({key.replace("-", "_"): v for key, v in values.items()})
        except ValidationError as error:
            mistake = error.errors()[0]
            if not mistake["loc"]:  # from an option
                raise mistake["ctx"]["error"] from None
            raise invalid(str(mistake["loc"][0]), error) from None

    @property
    def options(self) -> dict[str, Any]:
        """The values that belong to a model, a loss or an augmentation."""
        return self.model_extra or {}

    def given(self) -> dict[str, Any]:
        """The settings that have a value, as JSON and TOML hold them."""
        values = self.model_dump(exclude_none=True)
        return {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}

    def replace(self, **changes: Any) -> "Settings":
        """A copy with `changes`, which are not validated."""
        return self.model_copy(update=changes)

    def chosen(self, registry: Registry[Any]) -> tuple[str, ...]:
        """The names that these settings choose from `registry`."""
        value = getattr(self, registry.setting)
        return (value,) if isinstance(value, str) else value or ()

    def bind(self, code: Code, positional: int) -> Callable[..., Any]:
        """A function, with the settings that it names after its `positional` arguments."""
        function, values = imported(code), self.model_dump(exclude_none=True)
        named = keywords(function, positional).keys() & values.keys()
        return partial(function, **{name: values[name] for name in named})


def read_toml(path: Path) -> dict[str, Any]:
    """The table in a TOML file."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error

"""Everything that describes a run. The command line, a study and a saved run all go through it.

This module does not load torch.
"""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from pcgraph.config.recipes import RECIPES
from pcgraph.errors import InputError


def _split(value: Any) -> Any:
    """Lists are written `a,b` or `a+b`, and `none` is the empty one."""
    if isinstance(value, str):
        separator = "," if "," in value else "+"
        return [part.strip() for part in value.split(separator) if value not in ("none", "")]
    return [value] if isinstance(value, int | float) else value


Item = TypeVar("Item")
Listed = Annotated[tuple[Item, ...], BeforeValidator(_split)]

Augmentation = Literal["scale", "translate", "jitter", "rotate", "shuffle"]
Feature = Literal["normals", "color", "intensity"]


def _option(text: str, default: Any = None, **limits: Any) -> Any:
    return Field(default, description=text, **limits)


class ModelOptions(BaseModel):
    """Passed to the model by name. One that the model lacks is an error."""

    k: int | None = _option("Neighbours a point (DGCNN: 20), or the most in a ball.", ge=1)
    layers: int | None = _option(
        "Layers before the embedding (4; pointnet2, rscnn: 2).", ge=1, le=64
    )
    widths: Listed[PositiveInt] | None = _option(
        "One width a layer, in place of --layers.", min_length=1
    )
    strides: Listed[PositiveInt] | None = _option(
        "The first layers each keep one point in this many."
    )
    radii: Listed[PositiveFloat] | None = _option("The balls of pointnet2's and rscnn's layers.")
    embedding: int | None = _option("The width that is pooled (1024).", ge=1)
    head: Listed[PositiveInt] | None = _option("The classifier's hidden widths (512,256).")
    act: str | None = _option("The activation: relu, leaky_relu, gelu, silu, elu...")
    negative_slope: float | None = _option("The slope of leaky_relu (0.2).")
    dropout: float | None = _option("Dropout in the head.", ge=0, lt=1)
    batch_norm: bool | None = _option("BatchNorm in the hidden layers (on).")
    tnets: bool | None = _option("PointNet's alignment networks (on).")
    aggr: Listed[str] | None = _option("Aggregations over neighbours (max).", min_length=1)
    pool: Listed[str] | None = _option("Aggregations over a cloud, such as max,mean.", min_length=1)
    dynamic: bool | None = _option("Rebuild DGCNN's graph before each layer (on).")
    edge_features: bool | None = _option("Feed DGCNN [x_i, x_j - x_i], not x_j alone (on).")
    skip: bool | None = _option("Pool all of DGCNN's layers, not only the last (on).")


class Settings(ModelOptions):
    """None leaves a choice to the recipe or to the data."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    recipe: str | None = _option(f"{', '.join(RECIPES)} (the model's own).")
    model: str = _option("dgcnn, pointnet, pointnet2 or rscnn.", "dgcnn")
    init: str | None = _option(
        "A run to fine-tune, or modelnet40, with its model and preprocessing."
    )

    data: str = _option("A folder, an archive, modelnet10, modelnet40 or shapes.", "shapes")
    classes: Listed[str] | None = _option(
        "The classes to keep: modelnet10, or names.", min_length=1
    )
    points: int | None = _option("Points a cloud (1024; shapes: 256).", ge=1, le=1_000_000)
    sampling: Literal["fixed", "resampled", "varied"] = _option(
        "The same points each epoch, fresh ones, or fresh ones of varying number and evenness.",
        "fixed",
    )
    up: Literal["x", "y", "z"] | None = _option(
        "The files' up axis (the layout's or the format's)."
    )
    normalize: Literal["sphere", "center"] | None = _option(
        "Fit the unit sphere, or keep real size."
    )
    features: Listed[Feature] | None = _option("Extra inputs: normals, color, intensity.")
    skip_bad: bool = _option("Leave out files that cannot be read.", False)

    augment: Listed[Augmentation] | None = _option(
        "Of scale, translate, jitter, rotate, shuffle; or none."
    )
    scale_limit: float = _option("The largest factor of scale, up or down.", 1.5, gt=1)
    translate_limit: float = _option("The largest shift of translate.", 0.2, gt=0)
    jitter_clip: float | None = _option("The largest jitter.", gt=0)
    loss: Literal["ce", "smooth"] | None = _option("Cross-entropy, plain or label-smoothed.")
    select: Literal["best-val", "final", "best-test"] = _option(
        "Which epoch's weights to keep.", "best-val"
    )
    val: float | None = _option(
        "The share of training data for validation (best-val: 0.1).", ge=0, lt=1
    )
    refit: bool = _option("Retrain on all training data for the best number of epochs.", False)
    optimizer: Literal["sgd", "adam", "adamw", "muon"] | None = _option("The optimiser.")
    lr: float | None = _option(
        "The first learning rate (sgd: 0.1; adam, adamw: 0.001; muon: 0.008).", gt=0
    )
    weight_decay: float | None = _option(
        "Weight decay (sgd: 1e-4; adam: 0; adamw: 0.01; muon: 0.1).", ge=0
    )
    schedule: Literal["cosine", "step", "constant"] | None = _option("How the learning rate falls.")
    epochs: int | None = _option("Passes over the data (250; shapes: 12).", ge=1)
    batch_size: int = _option("Clouds a step, over all processes.", 32, ge=1)
    seed: int = _option(
        "Seeds the weights, the validation split and the augmentation.", 0, ge=0, lt=2**63
    )

    device: str = _option("cpu, cuda, cuda:1, mps or auto.", "auto")
    backend: str | None = _option(
        "numba, torch, triton or torch_cluster (the best for the device)."
    )
    precision: Literal["fp32", "bf16"] = _option("bf16 trains under autocast.", "fp32")
    compile: bool = _option("Train under torch.compile.", False)
    tensorboard: bool = _option("Also log to TensorBoard, in the run's folder.", False)

    @staticmethod
    def of(values: Mapping[str, Any]) -> "Settings":
        """Validate, with the first mistake as one line."""
        try:
            return Settings.model_validate({key.replace("-", "_"): v for key, v in values.items()})
        except ValidationError as error:
            mistake = error.errors()[0]
            name = option_name(str(mistake["loc"][0]))
            if mistake["type"] == "extra_forbidden":
                raise InputError(f"There is no setting {name}.") from None
            raise InputError(f"{name}: {mistake['msg']}, got {mistake['input']!r}.") from None

    def given(self) -> dict[str, Any]:
        """The settings that have a value, as JSON and TOML hold them."""
        return self.model_dump(mode="json", exclude_none=True)


def overridden(saved: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Saved settings with changes, less those that only suited a choice that is now another."""
    followers = {
        "optimizer": ("lr", "weight_decay"),
        "select": ("val", "refit"),
        "widths": ("layers",),
        "layers": ("widths",),
    }
    if "recipe" in changes:
        replaced = {key for recipe in RECIPES.values() for key in recipe.settings}
        replaced |= {*ModelOptions.model_fields, *followers["optimizer"], *followers["select"]}
        saved = {key: value for key, value in saved.items() if key not in replaced}
    changed = [
        key for key in followers.keys() & changes.keys() if str(saved.get(key)) != str(changes[key])
    ]
    stale = {follower for key in changed for follower in followers[key]}
    return {key: value for key, value in saved.items() if key not in stale} | changes


def option_name(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error

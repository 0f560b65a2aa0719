"""Write a run as ONNX or as a `torch.export` program. Both load without pcgraph."""

import io
import json
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pcgraph import files
from pcgraph.errors import InputError
from pcgraph.inference.predictor import Predictor
from pcgraph.inference.up_axis import AXES
from pcgraph.models.base import Outputs
from pcgraph.nn import Clouds, SharedMLP
from pcgraph.nn.fused_conv import FusedConv
from pcgraph.progress import SILENT, Progress
from pcgraph.transforms import CloudBatch, Field
from pcgraph.transforms.dense_preparation import prepare_dense
from pcgraph.transforms.point_preparation import ABOVE_GROUND, PLACE
from pcgraph.transforms.preparation import SIZE, turned


class _Dense(torch.nn.Module):
    """A run's preparation and network, for clouds of one size: `[clouds, points, channels]`."""

    def __init__(self, predictor: Predictor, up: str | None, prepared: bool) -> None:
        super().__init__()
        self.model, self.confidence = predictor.model, predictor.confidence
        self.predictor, self.up, self.prepared = predictor, up, prepared

    def forward(self, pos: Tensor, features: Tensor | None = None) -> Tensor:
        network, preparation = self.predictor.network, self.predictor.preparation
        values = pos if features is None else torch.cat([pos, features], 2)
        if not self.prepared:
            values = prepare_dense(values, preparation)
        if self.up is not None:
            return network.outputs(turned(self._batch(values), self.up)).logits
        # As one batch, so that the graph holds the network only once.
        batch, tripled = self._batch(values), self._batch(values.repeat(len(AXES), 1, 1))
        turns = [turned(batch, axis) for axis in AXES]
        fields = {name: torch.cat([turn[name] for turn in turns]) for name in batch.fields}
        logits, embedding, penalty = network.outputs(tripled.with_values(**fields))
        logits, embedding = (x.view(len(AXES), values.size(0), -1) for x in (logits, embedding))
        assert self.predictor.up_finder is not None
        best = self.predictor.up_finder.best(
            Outputs(logits[n], embedding[n], penalty) for n in range(len(AXES))
        )
        return logits[best, torch.arange(best.size(0))]

    def _batch(self, values: Tensor) -> CloudBatch:
        clouds = Clouds.uniform(values.size(0), values.size(1), values.device)
        return self.predictor.preparation.batch(values.flatten(0, 1), clouds)


class _DenseSegmenter(torch.nn.Module):
    """A run's network, with a row of logits for each point that it is given."""

    def __init__(self, predictor: Predictor, up: str) -> None:
        super().__init__()
        self.model, self.predictor, self.up = predictor.model, predictor, up

    def forward(
        self, pos: Tensor, features: Tensor | None = None, category: Tensor | None = None
    ) -> Tensor:
        network, preparation = self.predictor.network, self.predictor.preparation
        values = pos if features is None else torch.cat([pos, features], 2)
        clouds = Clouds.uniform(pos.size(0), pos.size(1), pos.device)
        batch = preparation.normalized(
            turned(preparation.batch(values.flatten(0, 1), clouds), self.up)
        )
        if category is not None:
            batch = replace(batch, fields=batch.fields | {"category": Field(category, per="cloud")})
        logits = self.predictor.task.allowed(network.outputs(batch).logits, batch)  # type: ignore[attr-defined]
        return logits.view(pos.size(0), pos.size(1), -1)


def export_run(
    run: str | Path,
    out: str | Path,
    progress: Progress = SILENT,
    up: str | None = None,
    outliers: str | None = None,
    prepared: bool = False,
) -> None:
    """Write a model that takes `pos`, and `features` if the run has any, and gives `logits`.

    Args:
        run: A run's folder, or `"modelnet40"`.
        out: The file to write. Its suffix chooses the format: `.onnx` or `.pt2`.
        progress: Hears which axis is up, and if the run has not finished.
        up: The up axis of `pos`. By default it is y, or is found by a run that can find it.
        outliers: As in `pcgraph.load`.
        prepared: Whether to leave out cleaning, thinning, normalising and finding the up axis.

    Shapes:
        `pos` is `[clouds, points, 3]`, `features` is `[clouds, points, width]` in the data's own
        units, and `logits` is `[clouds, classes]`. A segmenter's are `[clouds, points, classes]`,
        and one for parts also takes `category`, `[clouds]`.
    """
    out = Path(out)
    if out.suffix not in (".onnx", ".pt2") or not out.parent.is_dir():
        raise InputError(f"Expected a .onnx or .pt2 file in a folder that exists, got {out}.")
    if out.suffix == ".onnx" and not find_spec("onnxscript"):
        raise InputError("ONNX needs pcgraph's 'onnx' extra: pip install onnx onnxscript")
    predictor = Predictor(run, "cpu", "torch", progress, outliers)
    settings = predictor.settings
    prepared = prepared or settings.task == "segment"
    if up is None and (prepared or predictor.up_finder is None):
        up, usual = "y", predictor.run.up_axis("")
        hint = f" For scans that are {usual} up like the run's, pass --up {usual}."
        progress.note("The model takes y to be up." + hint * (usual != "y"))
    layer: Any
    for layer in predictor.model.modules():  # a user's model may not pass the back end on
        if isinstance(layer, FusedConv | SharedMLP):
            layer.backend = "torch"
    thinning = math.prod(predictor.model.strides)
    if (thinning > 1 or not prepared) and torch.__version__ < "2.15":
        raise InputError(
            "Sampling is a loop, whose export needs torch 2.15. A model with no strides can be "
            "exported with --prepared."
        )
    width, free = predictor.run.record.features, torch.export.Dim.DYNAMIC
    width -= SIZE in predictor.preparation.features and not prepared
    # Sizes that equal nothing else in the model, so that the tracer ties them to nothing.
    points = 301 * thinning
    count = 1 if settings.grid else 5  # a scene is one tile at a time
    pos = torch.randn(count, points, 3) * (10 * settings.grid if settings.grid else 1)
    example = {"pos": pos, "features": torch.randn(count, points, width)} if width else {"pos": pos}
    if settings.categories:
        example["category"] = torch.zeros(count, dtype=torch.int64)
    shapes = {
        name: dict.fromkeys(range(count == 1, min(2, x.dim())), free) for name, x in example.items()
    }
    dense = (
        _DenseSegmenter(predictor, up or "y")
        if settings.task == "segment"
        else _Dense(predictor, up, prepared)
    )
    named = {"category": example.pop("category")} if settings.categories else {}
    with quietly():
        program = torch.export.export(
            dense.eval(), tuple(example.values()), named, dynamic_shapes=shapes, strict=False
        )
        for node in program.graph.nodes:  # which would name this machine's folders
            node.meta.pop("stack_trace", None)
        content = (_as_onnx if out.suffix == ".onnx" else _as_program)(
            program, _metadata(predictor, up, prepared)
        )
    files.write(out, content)


def _metadata(predictor: Predictor, up: str | None, prepared: bool) -> dict[str, str]:
    preparation = predictor.preparation
    preprocessing: dict[str, Any] = {
        "points": preparation.points,
        "sampling": "meshes by area, then farthest points",
        "up": up or "found",
        "built_in": not prepared,
        "outliers": preparation.outliers,
        "center": "mean",
        "normalize": preparation.normalize,
        "features": ["normals" if name == "normal" else name for name in preparation.attributes]
        + [SIZE] * (SIZE in preparation.features and prepared),
    }
    if (settings := predictor.settings).task == "segment":
        made = [name for name in (ABOVE_GROUND, PLACE) if name in preparation.features]
        preprocessing |= {
            "sampling": "a point for each cell of the grid" if settings.grid else "farthest points",
            "outliers": "keep",
            "center": "none" if settings.grid else "mean",
            "features": [*preprocessing["features"], *made],
            "grid": settings.grid,
            "categories": settings.categories,
            "codes": predictor.scheme.written_codes,
        }
    return {"classes": json.dumps(predictor.classes), "preprocessing": json.dumps(preprocessing)}


def _as_program(program: torch.export.ExportedProgram, metadata: dict[str, str]) -> bytes:
    buffer = io.BytesIO()
    torch.export.save(
        program, buffer, extra_files={f"{key}.json": text for key, text in metadata.items()}
    )
    return buffer.getvalue()


def _as_onnx(program: torch.export.ExportedProgram, metadata: dict[str, str]) -> bytes:
    converted = torch.onnx.export(
        program, dynamo=True, output_names=["logits"], opset_version=18, verbose=False
    )
    assert converted is not None
    model = converted.model_proto
    names = {
        size.dim_param: name
        for size, name in zip(
            model.graph.input[0].type.tensor_type.shape.dim, ("clouds", "points"), strict=False
        )
        if size.dim_param
    }
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        for size in value.type.tensor_type.shape.dim:
            if size.dim_param in names:
                size.dim_param = names[size.dim_param]
    for node in model.graph.node:
        node.ClearField("metadata_props")
    for key, text in metadata.items():
        model.metadata_props.add(key=key, value=text)
    return model.SerializeToString()


@contextmanager
def quietly() -> Iterator[None]:
    """The exporters warn of their own internals, about which a user can do nothing."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)

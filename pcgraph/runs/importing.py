"""Make a run of a checkpoint of DGCNN's authors (`WangYueFt/dgcnn`, `antao97/dgcnn.pytorch`)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pcgraph.config.precedence import with_defaults
from pcgraph.datasets.sources import published_scenes, shapenet_part
from pcgraph.errors import InputError
from pcgraph.runs import folder, tensor_files
from pcgraph.runs.folder import METRICS, RECORD, WEIGHTS, Run
from pcgraph.runs.record import Record
from pcgraph.runs.weights import misfit, network_for
from pcgraph.version import __version__

# Each of their modules, and ours. `convN.0` is a linear map, and `convN.1` its BatchNorm.
_CLASSIFIER = {f"conv{n + 1}": f"convs.{n}.nn" for n in range(4)} | {
    "conv5": "pool.nn",
    "linear1": "head.0.0", "bn6": "head.0.1", "linear2": "head.2.0",
    "bn7": "head.2.1", "linear3": "head.4",
}  # fmt: skip
_BACKBONE = {
    "conv1": "backbone.convs.0.nn", "conv2": "backbone.convs.0.nn.3",
    "conv3": "backbone.convs.1.nn", "conv4": "backbone.convs.1.nn.3",
    "conv5": "backbone.convs.2.nn", "conv6": "backbone.pool.nn",
}  # fmt: skip
_ROOMS = _BACKBONE | {"conv7.1": "join.finish.0", "conv8": "head.1.nn", "conv9": "head.3.nn"}
_PARTS = _BACKBONE | {
    "conv7": "category", "conv8.1": "join.finish.0", "conv9": "head.1.nn", "conv10": "head.3.nn",
    "conv11": "head.5.nn",
    "transform_net.conv1": "tnet.conv.nn.0", "transform_net.conv2": "tnet.conv.nn.1",
    "transform_net.conv3": "tnet.pool.nn", "transform_net.transform": "tnet.head.2",
    "transform_net.linear1": "tnet.head.0.0", "transform_net.bn3": "tnet.head.0.1",
    "transform_net.linear2": "tnet.head.1.0", "transform_net.bn4": "tnet.head.1.1",
}  # fmt: skip
_ON_EDGES = "convs.0.nn.0", "convs.1.nn.0", "convs.2.nn.0", "convs.3.nn.0", "tnet.conv.nn.0.0"
# On this grid, 4,096 points of a room cover about one of the authors' blocks of a square metre.
_ROOM_GRID = 0.03


def import_checkpoint(
    path: str | Path,
    out: str | Path | None = None,
    k: int | None = None,
    classes: Sequence[str] | None = None,
) -> Run:
    """Make a run of a classifier, a part network or a network for S3DIS.

    Args:
        path: The checkpoint. No pickled code in it is run.
        out: A new or empty folder. By default, `runs/<name>-<number>`.
        k: The neighbours that it was trained with, which it does not record (20; parts: 40).
        classes: A classifier's class names, in its order. By default, ModelNet40's, or numbers.
    """
    path = Path(path)
    out = Path(out or folder.unused_path(path.stem))
    folder.require_unused(out)
    theirs = _read(path)
    given, names, modules = _recognised(theirs, path)
    if classes is not None:
        if len(set(classes)) != len(classes) or len(classes) != len(names) or "task" in given:
            raise InputError(
                f"--classes is for a classifier, and needs {len(names)} distinct names."
            )
        names = list(classes)
    given |= {"data": str(path.resolve()), "recipe": "dgcnn"} | ({"k": k} if k else {})
    settings = with_defaults(given, any_heading=False)
    up = "z" if settings.grid else "y"
    record = Record(
        settings=settings.given(),
        classes=names,
        codes=[[code] for code in range(len(names))] if "task" in given else None,
        imported=path.name,
        axes={"": up},
        up=up,
        features=6 if settings.grid else 0,
        fingerprint="",
        versions={"pcgraph": __version__},
        threads=1,
        trained_on="",
        inherited="",
    )
    model = network_for(settings, record).model
    weights = _renamed(theirs, modules)
    # Checkpoints from before torch 0.4.1 do not count their batches.
    weights = {key: v for key, v in model.state_dict().items() if "num_batches" in key} | weights
    if key := misfit(model, weights):
        raise InputError(f"{path} is not one of the authors' networks: {key} differs.")
    with folder.locked(out):
        folder.write_json(out / RECORD, record.model_dump())
        tensor_files.save(out / WEIGHTS, weights)
        Run(out).write_settings()
        size = sum(parameter.numel() for parameter in model.parameters())
        folder.write_json(
            out / METRICS,
            {"epoch": 0, "test": {"clouds": 0}, "parameters": size, "train_seconds": 0},
        )
    return Run(out)


def _read(path: Path) -> dict[str, Tensor]:
    with path.open("rb") as file:
        try:
            saved = torch.load(file, "cpu", weights_only=True)
        except Exception as error:  # unpickling a damaged file can raise anything
            raise InputError(
                f"{path} is damaged, or holds more than tensors. pcgraph never runs pickled code."
            ) from error
    if not isinstance(saved, dict) or not all(isinstance(v, Tensor) for v in saved.values()):
        raise InputError(f"Expected {path} to hold a model's state_dict.")
    return {str(key).removeprefix("module."): tensor for key, tensor in saved.items()}


def _recognised(
    theirs: dict[str, Tensor], path: Path
) -> tuple[dict[str, Any], list[str], dict[str, str]]:
    """Its settings, its classes, and its modules' names here."""
    if "linear3.weight" in theirs and "conv5.0.weight" in theirs:
        names = Run("modelnet40").record.classes
        if (count := len(theirs["linear3.weight"])) != len(names):
            names = list(map(str, range(count)))
        return {"embedding": len(theirs["conv5.0.weight"])}, names, _CLASSIFIER
    if "conv11.weight" in theirs and "conv6.0.weight" in theirs:
        given = {"task": "segment", "grid": 0, "categories": shapenet_part.CATEGORIES}
        return (
            given | {"embedding": len(theirs["conv6.0.weight"])},
            shapenet_part.SCHEME.classes,
            _PARTS,
        )
    if "conv9.weight" in theirs:
        given = {"task": "segment", "model": "dgcnn_s3dis", "grid": _ROOM_GRID}
        return (
            given | {"features": ("color", "place"), "scale_features": False},
            published_scenes.S3DIS.classes,
            _ROOMS,
        )
    raise InputError(f"{path} is not the DGCNN authors' classifier, part network or S3DIS network.")


def _renamed(theirs: dict[str, Tensor], modules: dict[str, str]) -> dict[str, Tensor]:
    weights = {}
    for key, tensor in theirs.items():
        tensor = tensor.flatten(1) if tensor.dim() > 2 else tensor
        module = next((name for name in modules if key.startswith(f"{name}.")), None)
        if module is not None:
            name = modules[module] + key.removeprefix(module)
            if name.removeprefix("backbone.").removesuffix(".weight") in _ON_EDGES:
                tensor = tensor.roll(tensor.size(1) // 2, 1)  # they put x_j - x_i first
            weights[name] = tensor
        elif key.endswith(".0.weight"):  # the map of [the cloud's embedding, the point's features]
            weights["join.of_cloud.weight"] = tensor[:, :-192]
            weights["join.of_point.nn.weight"] = tensor[:, -192:]
    return weights

"""Cases for preparing meshes, and for the training loop around the model."""

import os
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.datasets import ModelNet
from torch_geometric.transforms import SamplePoints

from pcgraph.config.settings import Settings
from pcgraph.datasets import find_source
from pcgraph.datasets.sources.base import Request
from pcgraph.datasets.sources.folders import FolderSource
from pcgraph.errors import InputError
from pcgraph.models.network import build_network
from pcgraph.progress import SILENT
from pcgraph.tasks import task_class
from pcgraph.training.data import RunData
from pcgraph.training.defaults import resolve
from pcgraph.training.loop import Trainer
from pcgraph.transforms import Preparation
from pcgraph_bench.case import OURS, Case, Setup, Suite

_MODELNET40_CLOUDS = 9843


class _LocalModelNet(ModelNet):
    """PyG's data set on whichever classes are there, and never from the network."""

    has_download = False


def _write_meshes(folder: Path) -> Path:
    import trimesh

    for number in range(200):
        mesh = trimesh.creation.icosphere(2 + number % 3).apply_scale(1 + torch.rand(3).numpy())
        name, split = ("ball", "egg")[number % 2], "train" if number % 5 else "test"
        path = folder / f"{name}/{split}/{name}_{number:04}.off"
        path.parent.mkdir(parents=True, exist_ok=True)
        mesh.export(path, digits=6)
    return folder


def _prepare_case(setup: Setup) -> Case:
    """From OFF files to cached clouds. Ours also thins its samples by farthest points."""
    made = TemporaryDirectory()
    source = find_source(setup.data or _write_meshes(Path(made.name)))
    if not isinstance(source, FolderSource) or source.up != "z":
        raise InputError("This case needs meshes laid out as ModelNet's are.")

    def ours(kept: Any = made) -> list[Tensor]:
        with TemporaryDirectory() as cache, patch.dict(os.environ, PCGRAPH_CACHE=cache):
            store = source.read(Request(Preparation(setup.points, "center"), up="y")).store
            return list(map(torch.from_numpy, store.read(range(len(store.index)))))

    def theirs() -> list[Tensor]:
        with TemporaryDirectory() as root, patch("sys.stderr"):
            (Path(root) / "raw").symlink_to(source.root.resolve())
            sample = SamplePoints(setup.points)
            parts = [
                _LocalModelNet(root, train=train, pre_transform=sample) for train in (True, False)
            ]
        return [data.pos for part in parts for data in part]

    def sizes(clouds: list[Tensor]) -> list[Tensor]:
        return [torch.stack([(c.amax(0) - c.amin(0)).norm().log() for c in clouds]).sort()[0]]

    return Case({OURS: ours, "PyG's ModelNet": theirs}, {"clouds": len(source.files)}, sizes, 0.05)


def _trainer(setup: Setup, options: dict[str, Any], count: int) -> Trainer:
    """On `count` random clouds."""
    values = {"points": setup.points, "batch_size": setup.clouds, "backend": setup.backend}
    clouds = [Data(pos=torch.randn(setup.points, 3), y=number % 40) for number in range(count)]
    settings, source = resolve(Settings.of(values | {"lr": 1e-3} | options), data=clouds)
    with (
        TemporaryDirectory(ignore_cleanup_errors=True) as cache,
        patch.dict(os.environ, PCGRAPH_CACHE=cache),
    ):
        dataset = RunData.read(source, settings).clouds
    network = build_network(settings, len(dataset.classes))
    network.model.to(setup.device)
    return Trainer(network, task_class(settings)(settings, dataset.classes), dataset)


def _input_case(setup: Setup, model: str) -> Case:
    """Making a batch's voxels or views, against the whole step of the fast recipe."""
    trainer = _trainer(setup, {"model": model, "recipe": "fast"}, setup.clouds)
    batch = next(iter(trainer.loader))
    calls = {OURS: lambda: trainer.network.inputs(batch), "the step": lambda: trainer.step(batch)}
    return Case(calls, {"clouds": setup.clouds}, digest=None)


def _epoch_case(setup: Setup, options: dict[str, Any]) -> Case:
    """An epoch of `pcgraph train`, against its steps on one ready batch."""
    count = _MODELNET40_CLOUDS if setup.device.type == "cuda" else 4 * setup.clouds
    trainer = _trainer(setup, {"k": setup.k} | options, count)
    loader, batch = trainer.loader, next(iter(trainer.loader))
    calls = {
        OURS: partial(trainer.epoch, 1, 1, SILENT),
        "its steps alone": lambda: [trainer.step(batch) for _ in range(len(loader))],
    }
    return Case(calls, {"clouds": len(loader) * loader.batch_size}, digest=None)  # type: ignore[arg-type]


def prepare_suite(setup: Setup) -> Suite:
    return {"preparing meshes": partial(_prepare_case, setup)}


def inputs_suite(setup: Setup) -> Suite:
    models = "3dshapenets", "voxnet", "subvolume", "3d2seqviews", "mlvcnn"
    return {f"{model}'s input": partial(_input_case, setup, model) for model in models}


def epoch_suite(setup: Setup) -> Suite:
    fast = {"points": setup.points // 2, "k": min(setup.k, 16), "batch_size": 2 * setup.clouds}
    variants: dict[str, dict[str, Any]] = {
        "DGCNN epoch": {},
        "DGCNN epoch, bf16": {"precision": "bf16"},
        "the fast recipe's epoch": {"recipe": "fast", **fast},
    }
    return {name: partial(_epoch_case, setup, options) for name, options in variants.items()}

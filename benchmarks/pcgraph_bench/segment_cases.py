"""Cases for labelling each point."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data

import pcgraph
from pcgraph import io
from pcgraph.models import DGCNNSegmenter
from pcgraph.nn import Clouds
from pcgraph_bench import peers
from pcgraph_bench.case import OURS, Case, Setup, Suite
from pcgraph_bench.model_cases import TOLERANCE, call_of

_PARTS, _CATEGORIES = 50, 16
# As France's LiDAR HD has, for each square metre.
_AIRBORNE_DENSITY = 28


class _DenseParts(nn.Module):
    """The part network as its authors compute it, on a copy of our model's layers."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def convolve(self, conv: Any, x: Tensor) -> Tensor:
        table = peers.flat_table(peers.dense_knn(x, conv.k))
        return peers.dense_edge_conv(conv.nn, x.flatten(0, 1), table).view(*x.shape[:2], -1)

    def pooled(self, pool: Any, x: Tensor) -> Tensor:
        return pool.nn(x.flatten(0, 1)).view(*x.shape[:2], -1).max(1)[0]

    def forward(self, pos: Tensor, category: Tensor) -> Tensor:
        model, tnet = self.model, self.model.tnet
        layers = [
            pos @ tnet.head(self.pooled(tnet.pool, self.convolve(tnet.conv, pos))).view(-1, 3, 3)
        ]
        for conv in model.backbone.convs:
            layers.append(self.convolve(conv, layers[-1]))
        x, code = torch.cat(layers[1:], 2), F.one_hot(category, _CATEGORIES).float()
        context = torch.cat([self.pooled(model.backbone.pool, x), model.category(code)], 1)
        x = model.join.finish(
            (model.join.of_point.nn(x) + model.join.of_cloud(context)[:, None]).flatten(0, 1)
        )
        for layer in model.head:
            x = getattr(layer, "nn", layer)(x)
        return x


def _parts_case(setup: Setup) -> Case:
    count, points = max(2, setup.clouds // 4), 2 * setup.points
    pos, category = (
        torch.randn(count, points, 3).to(setup.device),
        torch.arange(count).to(setup.device) % _CATEGORIES,
    )

    def model(backend: str | None = None) -> nn.Module:
        torch.manual_seed(0)
        return DGCNNSegmenter(_PARTS, 2 * setup.k, categories=_CATEGORIES, backend=backend).to(
            setup.device
        )

    calls, clouds = {}, Clouds.uniform(count, points, setup.device)
    for name, backend in setup.backends.items():
        ours = model(backend)
        calls[name] = call_of(ours, partial(ours, pos.flatten(0, 1), clouds, None, category), True)
    for form in setup.peer("dense", model):
        dense = _DenseParts(model())
        calls[form] = call_of(dense, partial(setup.peer("dense", dense)[form], pos, category), True)
    return Case(calls, {"clouds": count, "points": count * points}, tolerance=3 * TOLERANCE)


def _segmenter(setup: Setup, folder: str, classes: int, grid: float, features: list[str]) -> Any:
    """The fast recipe for scenes, after a step on noise. Weights do not change its time."""
    fields = {name: torch.rand(500) for name in features}
    data = [
        Data(pos=9 * torch.rand(500, 3), y=torch.arange(500) % classes, **fields) for _ in range(2)
    ]
    settings = pcgraph.Settings(grid=grid, features=features, epochs=1, device=str(setup.device))
    with patch.dict("os.environ", PCGRAPH_CACHE=folder):
        run = pcgraph.train(settings, Path(folder) / "run", data=data)
    return pcgraph.load(run.path, str(setup.device), setup.backend)


def _street(points: int) -> np.ndarray:
    """What a spinning sensor of 64 beams sees of a road between rough walls."""
    random = np.random.default_rng(0)
    pitch = np.radians(np.linspace(2, -24, 64)).repeat(points // 64)
    heading = np.resize(np.linspace(0, 2 * np.pi, points // 64), len(pitch))
    rays = np.stack([np.cos(heading), np.sin(heading), np.tan(pitch)], 1)
    wall = (12 + random.exponential(1, len(rays))) / np.abs(rays[:, 1]).clip(min=0.16)
    reach = np.minimum(wall, 1.7 / (-rays[:, 2]).clip(min=1e-3))
    return np.column_stack([rays * reach[:, None], random.random(len(rays))]).astype(np.float32)


def _frame_case(setup: Setup) -> Case:
    frame = _street(max(64, 117 * setup.points))
    if setup.data is not None:
        data = io.read(setup.data, features=["intensity"])
        frame = torch.column_stack([data.pos.float(), data.intensity]).numpy()
    with TemporaryDirectory() as folder:
        segmenter = _segmenter(setup, folder, 19, 0.25, ["intensity"])
    return Case({OURS: partial(segmenter.predict, frame)}, {"points": len(frame)}, digest=None)


def _write_tile(path: Path, points: int) -> None:
    """Rolling ground, with roofs and woods, in the strips that an aircraft scans."""
    import laspy

    header = laspy.LasHeader(point_format=3)
    header.offsets, header.scales = np.array([770e3, 6277e3, 0]), np.full(3, 0.001)
    random, side, strips = np.random.default_rng(0), (points / _AIRBORNE_DENSITY) ** 0.5, 40
    with laspy.open(path, "w", header=header) as writer:
        for strip in range(strips):
            rows = laspy.ScaleAwarePointRecord.zeros(points // strips, header=header)
            x, y = (
                (strip + random.random(len(rows))) * side / strips,
                np.sort(random.random(len(rows))) * side,
            )
            cover = np.sin(x / 9) * np.sin(y / 7)
            above = np.select([cover > 0.3, cover < -0.3], [7, 15 * random.random(len(rows))])
            rows.x, rows.y, rows.z = x + 770e3, y + 6277e3, above + 5 * np.sin(x / 80)
            rows.intensity = random.integers(2000, size=len(rows))
            writer.write_points(rows)


def _tile_case(setup: Setup) -> Case:
    folder, points = TemporaryDirectory(), 20_000_000 * setup.clouds * setup.points // (32 * 1024)
    segmenter = _segmenter(
        setup, folder.name, 6, 0.2, ["intensity", "return_number", "number_of_returns"]
    )
    _write_tile(Path(folder.name) / "tile.laz", points)

    def label(kept: Any = folder) -> None:
        with TemporaryDirectory() as out:
            for error in segmenter.predict_files([Path(kept.name) / "tile.laz"], out=out)[1]:
                raise error

    return Case({OURS: label}, {"points": points}, digest=None, once=True)


def segment_suite(setup: Setup) -> Suite:
    return {
        "labelling a LiDAR frame, from an array": partial(_frame_case, setup),
        "labelling a LAZ tile, file to file": partial(_tile_case, setup),
        "DGCNN for parts, training step": partial(_parts_case, setup),
    }

"""What to draw: coloured copies of a cloud."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from matplotlib import colormaps
from torch import Tensor

from pcgraph.inference.predictor import Predictor
from pcgraph.models import MLVCNN, Level, SeqViews
from pcgraph.models.grids import GridClassifier
from pcgraph.models.inputs import as_points
from pcgraph.nn import SharedMLP, knn
from pcgraph.nn.stages import read_reductions
from pcgraph.reporting.text import printable
from pcgraph.transforms import CloudBatch

GREY, RED = (0.72, 0.75, 0.8), (0.85, 0.1, 0.1)


@dataclass(frozen=True)
class Panel:
    """`colors` is `[points, 3]` from 0 to 1, and `sizes` are radii, with 1 for a plain point.

    `legend` names some colours, given in hexadecimal. A panel of no points shows `image`,
    `[height, width, 3]` from 0 to 1.
    """

    title: str
    caption: str
    pos: np.ndarray
    colors: np.ndarray
    sizes: np.ndarray
    legend: dict[str, str] = field(default_factory=dict)
    image: np.ndarray | None = None


def make_panel(
    title: str, caption: str, cloud: np.ndarray, colors: np.ndarray, sizes: np.ndarray
) -> Panel:
    pos = cloud[:, :3] / (np.linalg.norm(cloud[:, :3], axis=1).max() or 1)
    return Panel(printable(title), printable(caption), pos, colors[:, :3], sizes)


def plain_panel(title: str, cloud: np.ndarray, caption: str | None = None) -> Panel:
    """Coloured by height."""
    height = (cloud[:, 1] - cloud[:, 1].min()) / (np.ptp(cloud[:, 1]) or 1)
    colors = colormaps["viridis"](0.9 * height)
    return make_panel(
        title, caption or f"{len(cloud):,} points", cloud, colors, np.ones(len(cloud))
    )


@torch.no_grad()
def explain(title: str, cloud: CloudBatch, predictor: Predictor) -> list[Panel]:
    """One cloud's prediction, the points that decide the max pooling, and distances by layer."""
    network, pos = predictor.network, cloud.pos.numpy()
    (prediction,) = predictor.predict_batch(cloud)
    verdict = "unknown; nearest is" if prediction.known is False else "predicted"
    panels = [plain_panel(title, pos, f"{verdict} {prediction.label} {prediction.probability:.0%}")]
    if isinstance(network.model, GridClassifier):
        ((grid,),) = network.inputs(cloud)
        draw = _views if isinstance(network.model, SeqViews | MLVCNN) else _voxels
        return [*panels, draw(grid.numpy())]
    if network.to_inputs.func is not as_points:  # type: ignore[attr-defined]
        return panels
    levels = network.model.forward_intermediates(*network.inputs(cloud))
    pool = network.model.pool if levels else None
    if isinstance(pool, SharedMLP) and "max" in (read_reductions(pool.aggr_module) or ()):
        panels.append(_deciding_points(cloud.pos, levels[-1].pos, pool.nn(levels[-1].x)))
    if len(levels) > 1:
        spaces = [Level(cloud.pos, cloud.pos, cloud.clouds), *levels[:-1]]
        panels += [_distances(s.pos.numpy(), s.x, depth) for depth, s in enumerate(spaces)]
    return panels


def _voxels(grid: np.ndarray) -> Panel:
    """`grid` is `[channels, x, y, z]`."""
    side = grid.shape[1]
    cells = np.argwhere(grid[0] > 0) - (side - 1) / 2
    panel = plain_panel("voxels", cells, f"{len(cells):,} of {side} x {side} x {side} cells")
    return replace(panel, sizes=1.8 * panel.sizes)


def _views(views: np.ndarray) -> Panel:
    """`views` is `[views, channels, height, width]`. They are laid out row by row."""
    count, _, side, _ = views.shape
    across = math.ceil(math.sqrt(count))
    cells = np.pad(views[:, 0], [(0, across**2 - count), (0, 0), (0, 0)])
    depth = cells.reshape(across, across, side, side).swapaxes(1, 2).reshape(across * side, -1)
    image = np.where(depth[..., None] > 0, colormaps["viridis"](depth)[..., :3], 1)
    caption, none = f"{count} of {side} x {side}; yellow is near", np.empty((0, 3))
    return Panel("views", caption, none, none, np.empty(0), image=image)


def _deciding_points(pos: Tensor, pooled_pos: Tensor, pooled: Tensor) -> Panel:
    """`pooled` is `[points, channels]`, at the points `pooled_pos` that are left of `pos`."""
    varies = pooled.amax(0) > pooled.amin(0)  # no point decides a channel that is the same for all
    rows = knn(pos, pooled_pos, 1)[1]
    wins = np.bincount(rows[pooled.argmax(0)[varies]].numpy(), minlength=len(pos))
    share = np.sqrt(wins / wins.max(initial=1))
    colors = np.array(GREY) + np.sqrt(share)[:, None] * (np.array(RED) - GREY)
    caption = f"{np.count_nonzero(wins)} points win; larger win more"
    return make_panel("max pooling", caption, pos.numpy(), colors, 0.7 + 1.8 * share)


def _distances(cloud: np.ndarray, space: Tensor, depth: int) -> Panel:
    """From the first point, which farthest-point order puts at an extremity."""
    ranks = (space - space[0]).norm(dim=1).argsort().argsort().numpy() / max(len(cloud) - 1, 1)
    colors, sizes = colormaps["viridis_r"](np.sqrt(ranks)), np.ones(len(cloud))
    colors[0, :3], sizes[0] = RED, 3
    return make_panel(
        f"after layer {depth}" if depth else "in space",
        "yellow is near the red point",
        cloud,
        colors,
        sizes,
    )

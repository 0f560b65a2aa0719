"""What to draw: coloured copies of a cloud."""

from dataclasses import dataclass

import numpy as np
import torch
from matplotlib import colormaps
from torch import Tensor

from pcgraph.inference.predictor import Predictor
from pcgraph.models import DGCNN
from pcgraph.nn import SharedMLP, downsample
from pcgraph.nn.stages import read_reductions

_GREY, _RED = (0.72, 0.75, 0.8), (0.85, 0.1, 0.1)


@dataclass(frozen=True)
class Panel:
    """`colors` is `[points, 3]` from 0 to 1, and `sizes` are radii, with 1 for a plain point."""

    title: str
    caption: str
    pos: np.ndarray
    colors: np.ndarray
    sizes: np.ndarray


def _panel(
    title: str, caption: str, cloud: np.ndarray, colors: np.ndarray, sizes: np.ndarray
) -> Panel:
    pos = cloud[:, :3] / (np.linalg.norm(cloud[:, :3], axis=1).max() or 1)
    return Panel(title, caption, pos, colors[:, :3], sizes)


def plain_panel(title: str, cloud: np.ndarray, caption: str | None = None) -> Panel:
    """Coloured by height."""
    height = (cloud[:, 1] - cloud[:, 1].min()) / (np.ptp(cloud[:, 1]) or 1)
    colors = colormaps["viridis"](0.9 * height)
    return _panel(title, caption or f"{len(cloud):,} points", cloud, colors, np.ones(len(cloud)))


@torch.no_grad()
def explain(title: str, cloud: np.ndarray, predictor: Predictor) -> list[Panel]:
    """The prediction, the points that decide the max pooling, and distances layer by layer."""
    model = predictor.model
    pool, spaces, pooled = getattr(model, "pool", None), [torch.from_numpy(cloud[:, :3])], []
    convs = model.convs if isinstance(model, DGCNN) else ()
    hooks = [conv.register_forward_hook(lambda _, __, out: spaces.append(out)) for conv in convs]
    if isinstance(pool, SharedMLP) and "max" in (read_reductions(pool.aggr_module) or ()):
        hooks.append(
            pool.register_forward_pre_hook(lambda layer, inputs: pooled.append(layer.nn(inputs[0])))
        )
    try:
        (prediction,) = predictor.classify([cloud])
    finally:
        for hook in hooks:
            hook.remove()

    panels = [
        plain_panel(title, cloud, f"predicted {prediction.label} {prediction.probability:.0%}")
    ]
    pos, levels = torch.from_numpy(cloud[:, :3]), [np.arange(len(cloud))]
    for stride in getattr(model, "strides", ()):  # the points that are left after each layer
        levels.append(levels[-1][downsample(pos[levels[-1]], stride)[0].numpy()])
    panels += [_deciding_points(cloud, levels[-1], w) for w in pooled if len(w) == len(levels[-1])]
    if len(spaces) > 1:
        panels += [_distances(cloud[levels[n]], space, n) for n, space in enumerate(spaces)]
    return panels


def _deciding_points(cloud: np.ndarray, kept: np.ndarray, wide: Tensor) -> Panel:
    varies = wide.amax(0) > wide.amin(0)  # no point decides a channel that is the same for all
    wins = np.bincount(kept[wide.argmax(0)[varies].numpy()], minlength=len(cloud))
    share = np.sqrt(wins / max(wins.max(), 1))
    colors = np.array(_GREY) + np.sqrt(share)[:, None] * (np.array(_RED) - _GREY)
    caption = f"{np.count_nonzero(wins)} points win; larger win more"
    return _panel("max pooling", caption, cloud, colors, 0.7 + 1.8 * share)


def _distances(cloud: np.ndarray, space: Tensor, depth: int) -> Panel:
    """From the first point, which farthest-point order puts at an extremity."""
    ranks = (space - space[0]).norm(dim=1).argsort().argsort().numpy() / max(len(cloud) - 1, 1)
    colors, sizes = colormaps["viridis_r"](np.sqrt(ranks)), np.ones(len(cloud))
    colors[0, :3], sizes[0] = _RED, 3
    return _panel(
        f"after layer {depth}" if depth else "in space",
        "yellow is near the red point",
        cloud,
        colors,
        sizes,
    )

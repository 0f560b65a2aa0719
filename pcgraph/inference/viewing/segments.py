"""Panels that colour each point by its class: the truth, a run's prediction, and its errors."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex, to_rgb

from pcgraph import io
from pcgraph.datasets.point_dataset import PointDataset
from pcgraph.datasets.scheme import IGNORED
from pcgraph.inference.segmenter import Segmenter
from pcgraph.inference.viewing.panels import GREY, RED, Panel, make_panel
from pcgraph.io.formats import suffix_of
from pcgraph.io.labels import NoLabelsError, read_labelled
from pcgraph.reporting.text import printable
from pcgraph.transforms.preparation import turn_y_up

# More would make a page slow to turn.
_MAX_POINTS = 60_000
_PALETTE = np.array(colormaps["tab20"].colors)[[*range(0, 14, 2), 16, 18, *range(1, 14, 2), 17, 19]]  # type: ignore[attr-defined]
_NATURAL = {
    "ground": "#c9a66b", "low_vegetation": "#c5e384", "medium_vegetation": "#6dbf4b",
    "high_vegetation": "#1e7a34", "vegetation": "#1e7a34", "building": "#c8553d", "road": "#55565c",
}  # fmt: skip


def _colors(classes: list[str]) -> np.ndarray:
    """`[classes + 1, 3]`. The last is for points with no class."""
    usual = (_NATURAL.get(name, _PALETTE[n % len(_PALETTE)]) for n, name in enumerate(classes))
    return np.array([*map(to_rgb, usual), GREY])


def class_panels(
    title: str,
    pos: np.ndarray,
    classes: list[str],
    truth: np.ndarray | None,
    given: np.ndarray | None,
) -> list[Panel]:
    """`truth` and `given` are `[points]` places in `classes`, where they are known."""
    rows = np.sort(np.random.default_rng(0).permutation(len(pos))[:_MAX_POINTS])
    drawn, colors = pos[rows, :3] - np.median(pos[rows, :3], 0), _colors(classes)
    # A sensor's farthest returns would leave the rest tiny.
    reach = np.quantile(np.linalg.norm(drawn, axis=1), 0.98 if len(pos) > _MAX_POINTS else 1)
    inside = np.linalg.norm(drawn, axis=1) <= reach
    rows, drawn, sizes = rows[inside], drawn[inside], np.ones(inside.sum())

    # Lighter with height, so that a surface of one class still shows its form.
    shade = 0.7 + 0.3 * drawn[:, 1].argsort().argsort()[:, None] / len(drawn)

    def by_class(y: np.ndarray, caption: str) -> Panel:
        present = np.unique(y[y != IGNORED]).tolist()
        legend = {printable(classes[n]): to_hex(colors[n]) for n in present}
        return replace(
            make_panel(title, caption, drawn, shade * colors[y[rows]], sizes), legend=legend
        )

    panels = [
        by_class(y, caption)
        for y, caption in ((truth, "truth"), (given, "prediction"))
        if y is not None
    ]
    if truth is None or given is None:
        return panels
    wrong = (truth != given) & (truth != IGNORED)
    caption = f"errors: {wrong.sum() / max((truth != IGNORED).sum(), 1):.1%} of the points"
    return [
        *panels,
        make_panel(title, caption, drawn, np.where(wrong[rows, None], RED, GREY), sizes),
    ]


def stored_panels(clouds: PointDataset, place: int, segmenter: Segmenter | None) -> list[Panel]:
    """For one cloud of a data set."""
    cloud, given = clouds.cloud(place), None
    if segmenter is not None:
        category = clouds.y[place : place + 1] if clouds.catalog.categories else None
        given = segmenter.labeller()([cloud[:, :-1]], category)[0].best()[1].numpy()
    truth = clouds.scheme.classes_of(cloud[:, -1])
    return class_panels(clouds.names[place], cloud, clouds.classes, truth, given)


def file_panels(
    path: Path, segmenter: Segmenter, up: str | None, columns: str | None, category: str | None
) -> list[Panel]:
    """For a file, with the truth if it has labels."""
    found, scheme = segmenter.predict(path, up, columns, category=category), segmenter.scheme
    reading, truth = replace(segmenter.columns(columns), features=()), None
    try:
        data = read_labelled(path, reading, segmenter.settings.target)
        truth = scheme.classes_of(data.y.numpy())
    except NoLabelsError:
        data = io.read(path, reading)
    pos = (data.pos - data.pos[0]).numpy() * np.asarray(getattr(data, "metres_per_unit", 1))
    pos = turn_y_up(pos, up or segmenter.run.up_axis(suffix_of(path.name)))
    truth = None if truth is None or (truth == IGNORED).all() else truth
    return class_panels(
        path.name, pos, scheme.classes, truth, scheme.classes_of(found.labels[found.labels >= 0])
    )

"""Panels as a picture, or as a page on which they can be turned."""

from base64 import b64encode
from io import BytesIO
from pathlib import Path

import numpy as np
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.image import imsave
from matplotlib.patches import Patch

from pcgraph import files
from pcgraph.inference.viewing.panels import Panel
from pcgraph.reporting import pages
from pcgraph.reporting.figures import save_figure

# From the front right, in radians.
_YAW = 0.7


def _pitch(panel: Panel) -> float:
    """From a little above or, for a labelled stretch of land, from well above."""
    width, height, depth = np.ptp(panel.pos, axis=0)
    return 0.8 if panel.legend and height < min(width, depth) / 2 else 0.35


def _radius(panel: Panel) -> float:
    """A plain point's, as a share of the panel's width: sparse clouds get larger dots."""
    return float(np.clip(0.25 / np.sqrt(len(panel.pos) or 1), 0.002, 0.014))


def draw_picture(rows: list[list[Panel]], title: str, path: Path) -> None:
    """Rows of panels as a PNG."""
    columns = max(map(len, rows))
    inches = 5.0 if columns == 1 else 4.0 if rows[0][0].legend else 2.6
    figure = Figure(figsize=(inches * columns, (inches + 0.6) * len(rows)), layout="constrained")
    for row, panels in enumerate(rows):
        pitch = _pitch(panels[0])
        for column, panel in enumerate(panels):
            x, y, z = panel.pos.T
            right, toward = x * np.cos(_YAW) + z * np.sin(_YAW), z * np.cos(_YAW) - x * np.sin(_YAW)
            up, depth = (
                y * np.cos(pitch) - toward * np.sin(pitch),
                toward * np.cos(pitch) + y * np.sin(pitch),
            )
            order = np.argsort(depth + 10 * (panel.sizes >= 3))
            areas = (2 * 72 * inches * _radius(panel) * panel.sizes) ** 2
            axes = figure.add_subplot(len(rows), columns, row * columns + column + 1)
            axes.scatter(right[order], up[order], areas[order], panel.colors[order], linewidths=0)
            if panel.image is not None:
                axes.imshow(panel.image, extent=(-1, 1, -1, 1), interpolation="nearest")
            axes.set(xlim=(-1.05, 1.05), ylim=(-1.05, 1.05), aspect="equal")
            axes.set_title(f"{panel.title[-36:]}\n{panel.caption[:36]}", size=10, parse_math=False)
            axes.set_axis_off()
            if panel.legend:
                marks = [
                    Patch(color=color, label=name[:24]) for name, color in panel.legend.items()
                ]
                key = axes.legend(
                    handles=marks, loc="lower center", ncols=3, fontsize=7, frameon=False
                )
                for text in key.get_texts():
                    text.set_parse_math(False)
    save_figure(figure, path)


def _as_data_url(image: np.ndarray) -> str:
    imsave(png := BytesIO(), image, format="png")
    return f"data:image/png;base64,{b64encode(png.getvalue()).decode()}"


def draw_page(rows: list[list[Panel]], title: str, path: Path) -> None:
    """Rows of panels as one self-contained HTML page."""
    drawn = [
        {
            "pos": panel.pos.astype(float).round(4).tolist(),
            "colors": [to_hex(color) for color in panel.colors],
            "radii": (panel.sizes * _radius(panel)).round(4).tolist(),
            "image": None if panel.image is None else _as_data_url(panel.image),
        }
        for panels in rows
        for panel in panels
    ]
    files.write(
        path,
        pages.render(
            "clouds.html", title=title, rows=rows, drawn=drawn, yaw=_YAW, pitch=_pitch(rows[0][0])
        ),
    )

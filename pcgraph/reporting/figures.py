"""Saving Matplotlib figures."""

import io
import warnings
from pathlib import Path

from matplotlib.figure import Figure

from pcgraph import files


def figure_bytes(figure: Figure, kind: str) -> bytes:
    """`kind` is `"png"`, `"svg"` or `"pdf"`."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a class name in another script
        figure.savefig(buffer, format=kind, dpi=110)
    return buffer.getvalue()


def save_figure(figure: Figure, path: Path) -> None:
    """The suffix of `path` chooses the format."""
    files.write(path, figure_bytes(figure, path.suffix[1:].lower()))

"""Saving Matplotlib figures."""

import warnings
from pathlib import Path

from matplotlib.figure import Figure

from pcgraph import files


def save_figure(figure: Figure, path: Path) -> None:
    with files.replacing(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a class name in another script
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=130)

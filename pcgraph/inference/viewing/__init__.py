"""Draw clouds as a model sees them."""

from itertools import count, zip_longest
from pathlib import Path

import numpy as np

from pcgraph import io
from pcgraph.datasets import find_source
from pcgraph.datasets.sources.base import Request
from pcgraph.datasets.workers import prepare_file
from pcgraph.errors import InputError
from pcgraph.inference.predictor import Predictor
from pcgraph.inference.viewing.drawing import draw_page, draw_picture
from pcgraph.inference.viewing.panels import explain, plain_panel
from pcgraph.progress import SILENT, Progress
from pcgraph.transforms import Preparation

_COLUMNS = 4


def show(
    source: str | Path,
    out: str | Path | None = None,
    run: str | Path | None = None,
    most: int | None = None,
    points: int | None = None,
    up: str | None = None,
    progress: Progress = SILENT,
) -> Path:
    """Draw up to `most` clouds of a file, a folder or a data set to a `.png` or `.html` file."""
    path = _unused(Path(source).stem or "clouds") if out is None else Path(out)
    if path.suffix.lower() not in (".png", ".html") or not path.parent.is_dir():
        raise InputError(f"Expected a .png or .html file in a folder that exists, got {path}.")
    if run is not None and points is not None:
        raise InputError(
            "A run sees the number of points that it was trained on. Leave out --points."
        )
    predictor = None if run is None else Predictor(run, "cpu")
    base = Preparation() if predictor is None else predictor.preparation
    request = Request(
        Preparation(points or base.points, base.normalize, base.features),
        up=up,
        skip_bad=True,
        progress=progress,
        file_axis=io.usual_up_axis if predictor is None else predictor.up_axis,
    )
    clouds = _clouds(source, request, most or (12 if predictor is None else 4), predictor)
    if predictor is None:
        panels = [plain_panel(name, cloud) for name, cloud in clouds]
        rows = [panels[start : start + _COLUMNS] for start in range(0, len(panels), _COLUMNS)]
    else:
        rows = [explain(name, cloud, predictor) for name, cloud in clouds]
    (draw_page if path.suffix.lower() == ".html" else draw_picture)(rows, str(source), path)
    return path


def _unused(stem: str) -> Path:
    names = (Path(f"{stem}-{n}.html" if n > 1 else f"{stem}.html") for n in count(1))
    return next(path for path in names if not path.exists())


def _clouds(
    source: str | Path, request: Request, most: int, predictor: Predictor | None
) -> list[tuple[str, np.ndarray]]:
    path = Path(source)
    loose = [path] if path.suffix.lower() in io.SUFFIXES and not path.is_dir() else []
    if not loose:
        try:
            found = find_source(source, request.progress)
        except InputError:
            if not path.is_dir() or not (loose := io.find_files(path)):
                raise
    if loose:
        return [
            (
                file.name,
                prepare_file(file, request.preparation, request.up or request.file_axis(file)),
            )
            for file in loose[:most]
        ]

    splits = found.load(request)
    dataset = splits.test if len(splits.test) else splits.train
    if predictor is not None and len(known := dataset.relabelled(predictor.classes)):
        dataset = known
    # One of each class in turn.
    by_class = [(dataset.y == label).nonzero()[:, 0].tolist() for label in dataset.y.unique()]
    chosen = [index for turn in zip_longest(*by_class) for index in turn if index is not None][
        :most
    ]
    view = dataset.view(request.preparation)
    clouds = view.values.split(view.clouds.segments.sizes.tolist())
    return [(dataset.classes[dataset.y[index]], clouds[index].numpy()) for index in chosen]

"""Draw clouds as a model sees them."""

from contextlib import suppress
from dataclasses import replace
from itertools import count as count_from
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from pcgraph import io
from pcgraph.config.data_names import usual_up_axis
from pcgraph.config.settings import Settings
from pcgraph.datasets import CloudDataset, find_source
from pcgraph.datasets.archives import is_archive, unpack
from pcgraph.datasets.sources.base import Request, Source
from pcgraph.datasets.sources.hdf5 import holds_a_set
from pcgraph.errors import InputError
from pcgraph.inference.held_out import OtherData, load_held_out
from pcgraph.inference.loading import predictor_for
from pcgraph.inference.predictor import Predictor
from pcgraph.inference.segmenter import Segmenter
from pcgraph.inference.viewing.drawing import draw_page, draw_picture
from pcgraph.inference.viewing.panels import Panel, explain, plain_panel
from pcgraph.inference.viewing.segments import file_panels, stored_panels
from pcgraph.io.columns import Columns
from pcgraph.io.formats import suffix_of
from pcgraph.io.labels import is_sidecar
from pcgraph.progress import SILENT, Progress
from pcgraph.training.data import RunData, request_for
from pcgraph.training.defaults import resolve
from pcgraph.transforms import CloudBatch, Preparation
from pcgraph.transforms.preparation import turned

_COLUMNS = 4


def show(
    source: OtherData,
    out: str | Path | None = None,
    run: str | Path | None = None,
    count: int | None = None,
    points: int | None = None,
    mistakes: bool = False,
    progress: Progress = SILENT,
    outliers: str | None = None,
    category: str | None = None,
) -> Path | None:
    """Draw clouds to a `.png` or `.html` file.

    Args:
        source: Its `data` is a file, a folder of files, or anything that `--data` takes.
        out: The file to write. By default, a new page named after the data.
        run: Adds what this run makes of each cloud.
        count: How many clouds to draw.
        points: How many points of each, without `run`.
        mistakes: Whether to draw the test clouds that `run` gets wrong, the worst first.
        progress: Hears what is going on.
        outliers: `"drop"` or `"keep"`. By default, as the run does, or else dropped.
        category: The kind of shape that a file is, for a run on parts.

    Returns:
        The file, or None if there were no mistakes to draw.
    """
    title = "mistakes" if mistakes else source.data or ""
    path = _unused(Path(title).stem or "clouds") if out is None else Path(out)
    if path.suffix.lower() not in (".png", ".html") or not path.parent.is_dir():
        raise InputError(f"Expected a .png or .html file in a folder that exists, got {path}.")
    if run is not None and points is not None:
        raise InputError(
            "A run sees the number of points that it was trained on. Leave out --points."
        )
    predictor = None if run is None else predictor_for(run, "cpu", None, progress, outliers)

    if isinstance(predictor, Segmenter):
        rows = _segmented(predictor, source, count or 4, mistakes, category, progress)
    elif mistakes and predictor is not None:
        rows = _in_rows(_mistakes(predictor, source, count or 12, progress))
    elif predictor is not None:
        clouds = _clouds(source, _request(source, progress, predictor), count or 4, predictor)
        rows = [explain(name, cloud, predictor) for name, cloud in clouds]
    elif (labelled := _labelled_points(source, progress)) is not None:
        places = _spread(len(labelled), count or 12)
        rows = _in_rows([stored_panels(labelled, place, None)[0] for place in places])
    else:
        preparation = Preparation(points or 1024, outliers=outliers or "drop")
        request = replace(_request(source, progress), preparation=preparation)
        clouds = _clouds(source, request, count or 12)
        rows = _in_rows([plain_panel(name, cloud.pos.numpy()) for name, cloud in clouds])
    if not rows:
        return None
    (draw_page if path.suffix.lower() == ".html" else draw_picture)(rows, title, path)
    return path


def _unused(stem: str) -> Path:
    names = (Path(f"{stem}-{n}.html" if n > 1 else f"{stem}.html") for n in count_from(1))
    return next(path for path in names if not path.exists())


def _in_rows(panels: list[Panel]) -> list[list[Panel]]:
    return [panels[start : start + _COLUMNS] for start in range(0, len(panels), _COLUMNS)]


def _mistakes(
    predictor: Predictor, source: OtherData, count: int, progress: Progress
) -> list[Panel]:
    held_out = load_held_out(predictor, source, progress)
    outcomes, panels = held_out.outcomes(), []
    wrong = predictor.task.mistakes(outcomes)
    progress.note(f"{len(wrong):,} of {len(held_out):,} test clouds are wrong.")
    for place in wrong[:count].tolist():
        cloud = held_out.part_of(place)[1]
        caption = predictor.task.caption(outcomes[place])
        panels.append(plain_panel(cloud.names[0], cloud.view([0]).pos.numpy(), caption))
    return panels


def _segmented(
    segmenter: Segmenter,
    source: OtherData,
    count: int,
    mistakes: bool,
    category: str | None,
    progress: Progress,
) -> list[list[Panel]]:
    path = Path(source.data or "")
    if not mistakes and _is_one_cloud(path):
        return [file_panels(path, segmenter, source.up, source.columns, category)]
    try:
        held_out = load_held_out(segmenter, source, progress)
    except InputError:  # perhaps files that have no labels, or that it was trained on
        if mistakes or not (names := [n for n in io.list_folder(path).names if not is_sidecar(n)]):
            raise
        return [
            file_panels(path / n, segmenter, source.up, source.columns, category)
            for n in names[:count]
        ]
    places = _spread(len(held_out), count)
    if mistakes:
        places = segmenter.task.mistakes(held_out.outcomes())[:count].tolist()
    parts: list[tuple[Any, Any]] = list(map(held_out.part_of, places))
    return [stored_panels(clouds, 0, own) for own, clouds in parts]


def _spread(total: int, count: int) -> list[int]:
    """Up to `count` places, evenly from the first of `total` to the last."""
    return np.unique(np.linspace(0, total - 1, count).astype(int)).tolist()


def _labelled_points(source: OtherData, progress: Progress) -> Any:
    """The data set, if its layout has a label for each point."""
    given = {"data": source.data, "up": source.up, "columns": source.columns, "features": ()}
    with suppress(InputError):  # drawing it as plain clouds will name the cause
        if (
            not source.labels
            and find_source(str(source.data), None, progress, None).task == "segment"
        ):
            settings, found = resolve(Settings.of(given), progress)
            return RunData.read(found, settings, request_for(settings, progress)).clouds
    return None


def _is_one_cloud(path: Path) -> bool:
    return suffix_of(path.name) in io.SUFFIXES and not path.is_dir() and not holds_a_set(path)


def _request(source: OtherData, progress: Progress, predictor: Predictor | None = None) -> Request:
    if predictor is None:
        preparation, file_axis = Preparation(), usual_up_axis
        columns = Columns.parse(source.columns)
    else:
        preparation, file_axis = predictor.preparation, predictor.run.up_axis
        columns = predictor.columns(source.columns)
    return Request(preparation, None, source.up, columns, True, progress, file_axis)


def _clouds(
    source: OtherData, request: Request, count: int, predictor: Predictor | None = None
) -> list[tuple[str, CloudBatch]]:
    """Up to `count` clouds, each with its title."""
    path = Path(str(source.data))
    if _is_one_cloud(path):
        return [_file(path, request, predictor)]
    try:
        found = find_source(str(source.data), source.labels, request.progress)
    except InputError:  # perhaps files that have no classes
        folder = unpack(path, request.progress) if is_archive(path) else path
        if source.labels or not (names := io.list_folder(folder).names):
            raise
        return [_file(folder / name, request, predictor) for name in names[:count]]
    return _examples(found, request, count, predictor)


def _file(path: Path, request: Request, predictor: Predictor | None) -> tuple[str, CloudBatch]:
    data = io.read(path, request.reading)
    prepared = request.preparation(data, request.up or request.file_axis(suffix_of(path.name)))
    cloud = request.preparation.pack([prepared.values])
    return _upright(path.name, cloud, None if request.up else predictor)


def _upright(title: str, cloud: CloudBatch, predictor: Predictor | None) -> tuple[str, CloudBatch]:
    if predictor is None or predictor.up_finder is None:
        return title, cloud
    (axis,) = predictor.up_finder.axes(cloud)
    return f"{title}, {axis} up", turned(cloud, axis)


def _examples(
    source: Source, request: Request, count: int, predictor: Predictor | None
) -> list[tuple[str, CloudBatch]]:
    """Test clouds, one of each class in turn."""
    clouds = CloudDataset(source.read(request), request.preparation)
    is_test = source.default_test(clouds)
    clouds = clouds.subset(is_test) if is_test.any() else clouds
    if predictor is not None and len(known := clouds.with_classes(predictor.classes)):
        clouds = known
    y = clouds.y.numpy()
    by_class = [np.flatnonzero(y == label)[:count] for label in np.unique(y)]
    chosen = [place for turn in zip_longest(*by_class) for place in turn if place is not None]
    finder = None if request.up or source.up else predictor
    return [_upright(clouds.classes[y[n]], clouds.view([n]), finder) for n in chosen[:count]]

"""From what the user passed as `--data` to a source."""

from collections.abc import Callable
from pathlib import Path

from pcgraph.config.data_names import FROM_PYTHON, is_path, require_data
from pcgraph.datasets.archives import is_archive, unpack
from pcgraph.datasets.dataset import Catalog
from pcgraph.datasets.download import DOWNLOADS
from pcgraph.datasets.sources import folders, hdf5, kitti, points, published_scenes, shapenet_part
from pcgraph.datasets.sources.base import Request, Source
from pcgraph.datasets.sources.files import FileSource
from pcgraph.datasets.sources.labels_table import LabelsTableSource
from pcgraph.datasets.sources.pyg import SavedSource
from pcgraph.datasets.sources.shapes import JoinedShapesSource, ShapesSource
from pcgraph.errors import InputError
from pcgraph.io.listing import is_hidden
from pcgraph.progress import SILENT, Progress


def _wrapped(path: Path) -> Path | None:
    """An archive usually holds one folder that holds everything."""
    entries = path.iterdir() if path.is_dir() else ()
    inner = [entry for entry in entries if entry.is_dir() and not is_hidden(entry.name)]
    return inner[0] if len(inner) == 1 and not inner[0].is_symlink() else None


def _find_wrapped(path: Path) -> Source | None:
    if (inner := _wrapped(path)) is None:
        return None
    source = _recognise(inner)
    beside = any(
        e.suffix.lower() in hdf5.SUFFIXES and not is_hidden(e.name) for e in path.iterdir()
    )
    # Unless the one folder holds several classes, it is only an annex to the HDF5 files.
    if beside and not (isinstance(source, FileSource) and source.label_count > 1):
        return hdf5.find_hdf5(path)
    return source


# Each returns a source if the path has its layout. The first that does so wins.
LAYOUTS: list[Callable[[Path], Source | None]] = [
    hdf5.find_scan_objects,
    hdf5.find_modelnet_release,
    kitti.find_kitti,
    folders.find_resampled,
    _find_wrapped,
    folders.find_folders,
    hdf5.find_hdf5,
]


# These have a label for each point, and so need no --task.
POINT_LAYOUTS: list[Callable[[Path], Source | None]] = [
    shapenet_part.find_shapenet_part,
    published_scenes.find_semantic_kitti,
    published_scenes.find_s3dis,
    points.find_split_files,
]


def _recognise_points(path: Path, asked: bool) -> Source | None:
    """If segmentation was `asked` for, any files will do."""
    folder: Path | None = path
    while folder is not None:
        if source := next(filter(None, (find(folder) for find in POINT_LAYOUTS)), None):
            return source
        folder = _wrapped(folder)
    if not asked:
        return None
    return shapenet_part.find_labelled_hdf5(path) or points.find_point_files(path)


def _recognise(path: Path) -> Source | None:
    return next(filter(None, (find(path) for find in LAYOUTS)), None)


class _Downloaded(Source):
    """Fetched only when it is read, after the settings have been checked."""

    def __init__(self, name: str) -> None:
        self.name, self.title = name, f"{name}, from {DOWNLOADS[name].url}"

    def read(self, request: Request) -> Catalog:
        archive = DOWNLOADS[self.name].fetch(request.progress)
        return find_source(archive, progress=request.progress).read(request)


def find_source(
    data: str | Path,
    labels: str | Path | None = None,
    progress: Progress = SILENT,
    task: str | None = "classify",
) -> Source:
    """Recognise data, without preparing it.

    Args:
        data: A name, a folder, an archive or an HDF5 file.
        labels: A table that labels the files of a folder or an archive.
        progress: Hears of an archive's unpacking.
        task: What its labels are for. With None, the layout decides.
    """
    if task == "segment" and (labels is not None or data in DOWNLOADS):
        given = "--labels" if labels else data
        raise InputError(f"{given} has a class for each cloud, so it is not for --task segment.")
    if isinstance(data, str) and not is_path(data):
        if labels is not None:
            raise InputError(f"--labels is for a folder or an archive, not for {data}.")
        if data.startswith(FROM_PYTHON):
            return SavedSource(data, task or "classify")
        if data == "shapes":
            return JoinedShapesSource() if task == "segment" else ShapesSource()
        return _Downloaded(data)

    require_data(str(data))
    given = Path(data).expanduser()
    path = unpack(given, progress) if is_archive(given) else given
    if labels is not None and not path.is_dir():
        raise InputError(f"--labels is for a folder or an archive, not for {data}.")
    source: Source | None = None if labels is None else LabelsTableSource(path, Path(labels))
    if source is None and task in (None, "segment"):
        source = _recognise_points(path, asked=task == "segment")
    if source is None and task == "segment":
        raise InputError(f"Found no clouds in {given}.")
    source = source or _recognise(path)
    if source is None:
        raise InputError(
            f"Found no labelled clouds in {given}. Expected a folder of files for each class, "
            "HDF5 files of 'data' and 'label', or the layout of ModelNet, ScanObjectNN or KITTI. "
            "For a table of labels, pass --labels FILE. To label each point, pass --task segment."
        )
    source.title = source.title.replace(str(path), str(given))
    return source

"""From what the user passed as `--data` to a source."""

from pathlib import Path

from pcgraph.config.data_names import NAMED_DATA
from pcgraph.datasets.archives import ARCHIVE_SUFFIXES, unpack
from pcgraph.datasets.download import DOWNLOADS
from pcgraph.datasets.sources.base import Request, Source, Splits
from pcgraph.datasets.sources.folders import find_folders, find_resampled
from pcgraph.datasets.sources.hdf5 import find_hdf5
from pcgraph.datasets.sources.kitti import find_kitti
from pcgraph.datasets.sources.shapes import ShapesSource
from pcgraph.errors import InputError
from pcgraph.io.formats import is_hidden
from pcgraph.progress import SILENT, Progress


class _Downloaded(Source):
    """Fetched only when it is loaded, after the settings have been checked."""

    def __init__(self, name: str) -> None:
        self.name, self.title = name, f"{name}, from {DOWNLOADS[name].url}"

    def load(self, request: Request) -> Splits:
        return find_source(DOWNLOADS[self.name].fetch(request.progress), request.progress).load(
            request
        )


def find_source(data: str | Path, progress: Progress = SILENT) -> Source:
    """`data` is a name, a folder, an archive or one of ScanObjectNN's training files."""
    if isinstance(data, str) and data in NAMED_DATA:
        return ShapesSource() if data == "shapes" else _Downloaded(data)
    path = given = Path(data).expanduser()
    if not path.exists():
        raise InputError(
            f"There is no {path}. Expected a folder, an archive, or {', '.join(NAMED_DATA)}."
        )
    if path.is_file() and path.name.lower().endswith(ARCHIVE_SUFFIXES):
        path = unpack(path, progress)
    source = _recognise(path)
    if source is None:
        raise InputError(
            f"Found no labelled clouds in {given}. Expected a folder of files for each class, "
            "or the layout of ModelNet, ScanObjectNN or KITTI."
        )
    if given.is_file() and path.is_dir():
        source.title = source.title.replace(str(path), str(given))
    return source


def _recognise(path: Path) -> Source | None:
    if source := find_hdf5(path) or find_kitti(path) or find_resampled(path):
        return source
    if not path.is_dir():
        return None
    # An archive usually holds one folder that holds everything.
    inner = [entry for entry in path.iterdir() if entry.is_dir() and not is_hidden(entry.name)]
    wraps = len(inner) == 1 and not inner[0].is_symlink()
    return (_recognise(inner[0]) if wraps else None) or find_folders(path)

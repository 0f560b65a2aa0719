"""HDF5 files of `data` and `label`: ModelNet40's release, ScanObjectNN, and users' own."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import torch

from pcgraph.cache import file_stamp
from pcgraph.datasets.dataset import SPLITS, TEST, TRAIN, Catalog
from pcgraph.datasets.shards import fill_store, stamp
from pcgraph.datasets.sources.base import Request, Source, check_widths, number_groups
from pcgraph.datasets.store import NO_CLOUD, StoredCloud, short_hash
from pcgraph.errors import InputError
from pcgraph.io.cloud import to_data
from pcgraph.io.limits import MAX_POINTS
from pcgraph.io.listing import is_hidden
from pcgraph.io.text import read_lines
from pcgraph.io.unnamed import from_array
from pcgraph.nn import Clouds
from pcgraph.ops.search import thin
from pcgraph.transforms.preparation import SIZE, turn_y_up

_SCAN_OBJECTS = (  # noqa: SIM905
    "bag bin box cabinet chair desk display door shelf table bed pillow sink sofa toilet"
).split()
_HARDEST_VARIANT = "training_objectdataset_augmentedrot_scale75.h5"
SUFFIXES = (".h5", ".hdf5", ".hdf")
_CLASS_LISTS = ("shape_names.txt", "classes.txt")
# A block of clouds that is read, and prepared, at once.
_VALUES_PER_BLOCK = 1 << 20
# A cloud whose first few points are each the farthest from those before is taken to be in order.
_POINTS_CHECKED = 5


class _Block(NamedTuple):
    path: Path
    start: int
    stop: int


class _Names(Sequence[str]):
    """`a.h5[0]`, `a.h5[1]` and so on, made when they are asked for: a set may have millions."""

    def __init__(self) -> None:
        self.files: list[str] = []
        self.starts = [0]

    def add(self, file: str, clouds: int) -> None:
        self.files.append(file)
        self.starts.append(self.starts[-1] + clouds)

    def __len__(self) -> int:
        return self.starts[-1]

    def __getitem__(self, number: Any) -> Any:
        file = bisect_right(self.starts, number) - 1
        return f"{self.files[file]}[{number - self.starts[file]}]"


@contextmanager
def opened(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, locking=False) as file:
            yield file
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def array_of(file: h5py.File, key: str) -> h5py.Dataset:
    if not isinstance(found := file.get(key), h5py.Dataset):
        raise InputError(f"It has no {key!r} array. It has {', '.join(file) or 'nothing'}.")
    return found


def _shape(file: h5py.File) -> tuple[int, int, int]:
    """Clouds, points and columns. A file may also hold one cloud, as `[points, columns]`."""
    data = array_of(file, "data")
    shape = (1, *data.shape) if data.ndim == 2 else data.shape
    if len(shape) != 3 or not shape[1] or shape[2] < 3 or data.dtype.kind not in "fiu":
        raise InputError(
            f"Expected 'data' to be numbers of shape [clouds, points, 3 or more], got "
            f"{data.dtype} {list(data.shape)}."
        )
    if shape[1] <= 10 and shape[2] > 16:
        raise InputError(f"Expected a row a point, got shape {list(data.shape)}. Transpose it.")
    if max(shape[0], shape[1] * shape[2] // 3) > MAX_POINTS:
        raise InputError(f"It claims more than {MAX_POINTS:,} clouds, or points in a cloud.")
    return shape[0], shape[1], shape[2]


def _per_cloud(file: h5py.File, key: str) -> np.ndarray:
    """`[clouds]` whole numbers or strings, from an array of them or from one-hot rows."""
    clouds, points, _ = _shape(file)
    array = array_of(file, key)
    if array.size != clouds:
        if array.ndim == 2 and len(array) == clouds and array.shape[1] != points:
            rows = array[()]
            if np.isin(rows, (0, 1)).all() and (rows.sum(1) == 1).all():
                return rows.argmax(1)
        raise InputError(
            f"Expected one {key} for each of {clouds} clouds, got {list(array.shape)}."
        )
    if h5py.check_string_dtype(array.dtype):
        return np.char.strip(np.array(array.asstr("utf-8", "backslashreplace")[()], str).ravel())
    values = np.ravel(array[()])
    if values.dtype.kind not in "fiub" or not (np.isfinite(values) & (values % 1 == 0)).all():
        raise InputError(f"Expected {key!r} to hold whole numbers or text.")
    return values.astype(np.int64)


def holds_a_set(path: Path) -> bool:
    """Whether this is an HDF5 file with labels of its own, and not just one cloud."""
    if path.suffix.lower() not in SUFFIXES or not h5py.is_hdf5(path):
        return False
    with opened(path) as file:
        return "label" in file and "data" in file


def count_clouds(path: Path) -> int:
    """The number of clouds in an HDF5 file's `data` if that is `[clouds, ...]`, and else 0."""
    if path.suffix.lower() not in SUFFIXES or not h5py.is_hdf5(path):
        return 0
    with opened(path) as file:
        return _shape(file)[0] if getattr(file.get("data"), "ndim", 0) == 3 else 0


def read_cloud(path: Path, number: int) -> np.ndarray:
    """One of them, `[points, columns]`."""
    with opened(path) as file:
        return file["data"][number]


def read_labelled(path: Path, classes: int) -> tuple[torch.Tensor, torch.Tensor]:
    """A whole file as it is: `[clouds, points, 3]`, and `[clouds]` labels below `classes`."""
    with opened(path) as file:
        y = _per_cloud(file, "label")
        _check_range(y, classes)
        return torch.from_numpy(file["data"][:, :, :3]).float(), torch.from_numpy(y)


def _check_range(labels: np.ndarray, classes: int) -> None:
    if labels.dtype.kind != "i" or not ((labels >= 0) & (labels < classes)).all():
        raise InputError(f"It has labels outside 0 to {classes - 1}, the classes that are named.")


class HDF5Source(Source):
    """Users' own files. Their clouds are prepared as any scan is.

    Args:
        root: The folder that the clouds' names start from.
        splits: Each file, and its split if it has one.
        classes: The names of the labels 0, 1 and so on, if they have any.
        title: What it is.
    """

    any_heading = True

    def __init__(
        self, root: Path, splits: dict[Path, int | None], classes: list[str] | None, title: str
    ) -> None:
        self.root, self.splits, self.classes, self.title = root, splits, classes, title

    def read(self, request: Request) -> Catalog:
        blocks, names, labels, splits = [], _Names(), [], []
        groups: list[object] = []
        for path, split in self.splits.items():
            with opened(path) as file:
                clouds, points, columns = _shape(file)
                labels.append(_per_cloud(file, "label"))
                if self.classes is not None and labels[-1].dtype.kind == "i":
                    _check_range(labels[-1], len(self.classes))
                    labels[-1] = np.array(self.classes)[labels[-1]]
                groups += _per_cloud(file, "group").tolist() if "group" in file else [None] * clouds
            step = max(1, _VALUES_PER_BLOCK // (points * columns))
            blocks += [_Block(path, n, min(n + step, clouds)) for n in range(0, clouds, step)]
            names.add(path.relative_to(self.root).as_posix(), clouds)
            splits += [split] * clouds

        up = request.up or self.up or request.file_axis(".h5")
        store, problems = fill_store(
            (self.root.resolve(), type(self), list(self.splits)[:1], self._key(request), up),
            [
                stamp(str(b.path.relative_to(self.root)), b.start, file_stamp(b.path))
                for b in blocks
            ],
            lambda number: self._read_block(blocks[number], request, up),
            request.progress,
            [block.stop - block.start for block in blocks],
        )
        if problems:
            raise InputError(next(iter(problems.values())))
        empty = store.index["size"] == 0
        unusable = [f"{names[n]}: It has no finite points." for n in np.flatnonzero(empty)]
        request.report(unusable, len(names), "clouds")
        check_widths(names, store)

        y, classes = self._numbered(np.concatenate(labels))
        catalog = Catalog(
            store,
            names,
            np.where(empty, -1, y),
            classes,
            {"": up},
            None if len(set(splits)) < 2 else np.array(splits, np.int8),
            None if set(groups) <= {None} else number_groups(groups),
        )
        return catalog.with_classes(request.choose_classes(classes))

    def _numbered(self, labels: np.ndarray) -> tuple[np.ndarray, list[str]]:
        distinct, y = np.unique(labels, return_inverse=True)
        found = [str(label) for label in distinct]
        classes = list(dict.fromkeys([*(self.classes or ()), *found]))
        return np.array([classes.index(name) for name in found], np.int64)[y], classes

    def _key(self, request: Request) -> object:
        """The part of `request` that the stored clouds depend on."""
        return request.preparation, request.columns

    def _read_block(self, block: _Block, request: Request, up: str) -> list[StoredCloud]:
        with opened(block.path) as file:
            rows = slice(block.start, block.stop) if file["data"].ndim == 3 else ()
            data = file["data"][rows].reshape(-1, *_shape(file)[1:])
            beside = {}  # features that have arrays of their own
            for name in request.preparation.attributes:
                if key := next((key for key in (name, f"{name}s") if key in file), None):
                    if (
                        array_of(file, key).shape[: file["data"].ndim - 1]
                        != file["data"].shape[:-1]
                    ):
                        raise InputError(f"Expected {key!r} to have a row for each point.")
                    beside[name] = file[key][rows].reshape(*data.shape[:2], -1)
            return self._prepare(data, beside, request, up)

    def _prepare(
        self, data: np.ndarray, beside: dict[str, np.ndarray], request: Request, up: str
    ) -> list[StoredCloud]:
        clouds = []
        for number, values in enumerate(data):
            cloud = from_array(values, request.reading)
            cloud.attributes |= {name: array[number] for name, array in beside.items()}
            if np.isfinite(cloud.pos).all(1).any():
                read = to_data(cloud, request.reading)
                clouds.append(StoredCloud.of(read, request.preparation, up, short_hash(values)))
            else:
                clouds.append(NO_CLOUD)
        return clouds


class ReleaseSource(HDF5Source):
    """A published set. All its points are kept, with the farthest first, as ModelNet has them."""

    any_heading, up = False, "y"

    def _key(self, request: Request) -> object:
        if SIZE in request.preparation.features:
            raise InputError("A published HDF5 set has no sizes to use as a feature.")
        return request.preparation.attributes, request.columns.legacy

    def _prepare(
        self, data: np.ndarray, beside: dict[str, np.ndarray], request: Request, up: str
    ) -> list[StoredCloud]:
        for name in set(request.preparation.attributes) - beside.keys():
            raise InputError(f"It has no {name!r} array.")
        arrays = {"pos": data[:, :, :3]} | beside
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise InputError("It holds NaN or infinity.")
        if data.dtype == np.float64:  # perhaps map coordinates
            arrays["pos"] = arrays["pos"] - arrays["pos"].mean(1, keepdims=True)
        arrays = {name: array.astype(np.float32) for name, array in arrays.items()}
        arrays |= {name: turn_y_up(arrays[name], up) for name in arrays.keys() & {"pos", "normal"}}
        values = np.concatenate(list(arrays.values()), 2)
        if not request.columns.legacy:
            _put_farthest_first(values)
        return list(map(StoredCloud, values, map(short_hash, data)))


def _put_farthest_first(values: np.ndarray) -> None:
    """Reorder each cloud of `[clouds, points, columns]` that is not in farthest-point order."""
    pos, size = torch.from_numpy(values[:, :, :3]), values.shape[1]
    checked = min(size, _POINTS_CHECKED) - 1
    # [clouds, checked, points]: each point's distance from the first 1, 2, ... points
    gaps = torch.cdist(pos[:, :checked].double(), pos.double()).cummin(1).values
    taken = gaps[:, :, 1 : checked + 1].diagonal(dim1=1, dim2=2)
    unordered = (taken < 0.9 * gaps.amax(2)).any(1).numpy()  # the rest allows for rounding
    if unordered.any():
        clouds, rows = Clouds.uniform(int(unordered.sum()), size), values[unordered]
        order = thin(torch.from_numpy(rows[:, :, :3]).flatten(0, 1), clouds, clouds)
        values[unordered] = rows.reshape(-1, rows.shape[2])[order.numpy()].reshape(rows.shape)


def find_scan_objects(path: Path) -> HDF5Source | None:
    """`path` is ScanObjectNN's folder, or one of its training files to choose that variant."""
    for folder in (path / "main_split", path):
        variants = sorted(folder.glob("training_objectdataset*.h5"))
        if path.is_file() and path.name.startswith("training_objectdataset"):
            variants = [path]
        if variants:
            train = next((v for v in variants if v.name == _HARDEST_VARIANT), variants[0])
            splits = _splits([train], [train.with_name(train.name.replace("training_", "test_"))])
            return ReleaseSource(train.parent, splits, _SCAN_OBJECTS, f"ScanObjectNN ({train})")
    return None


def find_modelnet_release(path: Path) -> HDF5Source | None:
    """`ply_data_train*.h5` and `ply_data_test*.h5`, with `shape_names.txt`."""
    trains, tests = (sorted(path.glob(f"ply_data_{split}*.h5")) for split in ("train", "test"))
    if not (trains and tests and (path / "shape_names.txt").is_file()):
        return None
    return ReleaseSource(path, _splits(trains, tests), _classes(path), f"the HDF5 set in {path}")


def find_hdf5(path: Path) -> HDF5Source | None:
    """One file, or all below a folder. A file's path may name its split."""
    if path.is_file():
        if path.suffix.lower() not in SUFFIXES:
            return None
        return HDF5Source(path.parent, {path: None}, _classes(path.parent), f"the clouds in {path}")
    found = (file for file in path.rglob("*") if file.suffix.lower() in SUFFIXES)
    files = sorted(file for file in found if not any(map(is_hidden, file.relative_to(path).parts)))
    splits = {file: _split_named(file.relative_to(path).as_posix()) for file in files}
    loose = [file.name for file, split in splits.items() if split is None]
    if 0 < len(loose) < len(files):
        raise InputError(
            f"Some HDF5 files in {path} have train, val or test in their names, but not {loose[0]}."
        )
    return HDF5Source(path, splits, _classes(path), f"the HDF5 files in {path}") if files else None


def _splits(trains: Sequence[Path], tests: Sequence[Path]) -> dict[Path, int | None]:
    return {**dict.fromkeys(trains, TRAIN), **dict.fromkeys(tests, TEST)}


def _split_named(name: str) -> int | None:
    """From `train0.h5`, `myTest.h5`, `valset.h5` or `test/a.h5`, but not from `latest.h5`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = [re.sub(r"(data|set)+$", "", word) for word in re.findall(r"[a-z]+", spaced)]
    return next((SPLITS[word] for word in words if word in SPLITS), None)


def _classes(folder: Path) -> list[str] | None:
    for path in (folder / name for name in _CLASS_LISTS):
        if path.is_file():
            return [line.strip() for line in read_lines(path.read_bytes()) if line.strip()]
    return None

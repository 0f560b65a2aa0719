"""ModelNet40's HDF5 release, ScanObjectNN, and anything laid out like them."""

from pathlib import Path

import h5py
import numpy as np

from pcgraph.datasets.dataset import CloudDataset
from pcgraph.datasets.sources.base import Request, Source, Splits
from pcgraph.errors import InputError
from pcgraph.io.limits import MAX_POINTS
from pcgraph.io.text import read_lines
from pcgraph.transforms.preparation import turn_y_up

_SCAN_OBJECTS = [
    "bag",
    "bin",
    "box",
    "cabinet",
    "chair",
    "desk",
    "display",
    "door",
    "shelf",
    "table",
    "bed",
    "pillow",
    "sink",
    "sofa",
    "toilet",
]
_HARDEST_VARIANT = "training_objectdataset_augmentedrot_scale75.h5"


def read_hdf5(path: Path, classes: int, request: Request) -> tuple[np.ndarray, np.ndarray]:
    """`[clouds, points, 3 + features]` and `[clouds]` labels."""
    if set(request.preparation.features) - {"normals"}:
        raise InputError("HDF5 sets have no colour or intensity.")
    keys = ["data", *request.preparation.attributes]
    try:
        with h5py.File(path) as file:
            if missing := [key for key in (*keys, "label") if key not in file]:
                raise InputError(f"{path} has no '{missing[0]}' array.")
            shape = file["data"].shape
            if len(shape) != 3 or shape[2] != 3 or not shape[1] or file["label"].size != shape[0]:
                raise InputError(
                    f"{path}: expected [clouds, points, 3] and a label a cloud, got {shape}."
                )
            if shape[0] * shape[1] > MAX_POINTS:
                raise InputError(f"{path} has more than {MAX_POINTS:,} points.")
            arrays, labels = (
                [file[key][:] for key in keys],
                file["label"][:].ravel().astype(np.int64),
            )
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    if not all(np.isfinite(array).all() for array in arrays):
        raise InputError(f"{path} holds NaN or infinity.")
    if len(labels) and not 0 <= labels.min() <= labels.max() < classes:
        raise InputError(
            f"{path} has labels outside 0 to {classes - 1}, the classes that are named."
        )
    if arrays[0].dtype == np.float64:  # perhaps map coordinates
        arrays[0] -= arrays[0].mean(1, keepdims=True)
    turned = [
        turn_y_up(array.astype(np.float32, copy=False), request.up or "y") for array in arrays
    ]
    return np.concatenate(turned, 2) if len(turned) > 1 else turned[0], labels


class HDF5Source(Source):
    def __init__(self, train: list[Path], test: list[Path], classes: list[str], title: str) -> None:
        self.train, self.test, self.classes, self.title = train, test, classes, title

    def load(self, request: Request) -> Splits:
        classes = request.choose_classes(self.classes)
        numbers = np.array([classes.index(c) if c in classes else -1 for c in self.classes])

        def split(paths: list[Path]) -> CloudDataset:
            clouds, y, names = [], [], []
            for path in paths:
                values, labels = read_hdf5(path, len(self.classes), request)
                kept = np.flatnonzero(numbers[labels] >= 0)
                clouds += [values[index] for index in kept]
                y += numbers[labels[kept]].tolist()
                names += [f"{path.name}[{index}]" for index in kept]
            return CloudDataset.of(clouds, y, classes, names)

        return Splits(split(self.train), split(self.test), {"": request.up or "y"})


def find_hdf5(path: Path) -> HDF5Source | None:
    """`path` is a folder, or one of ScanObjectNN's training files to choose its variant."""
    for folder in (path / "main_split", path):
        variants = sorted(folder.glob("training_objectdataset*.h5"))
        if path.is_file() and path.name.startswith("training_objectdataset"):
            variants = [path]
        if variants:
            train = next((v for v in variants if v.name == _HARDEST_VARIANT), variants[0])
            test = train.with_name(train.name.replace("training_", "test_"))
            return HDF5Source([train], [test], _SCAN_OBJECTS, f"ScanObjectNN ({train})")

    trains, tests = (sorted(path.glob(f"ply_data_{split}*.h5")) for split in ("train", "test"))
    if not trains and not tests:
        return None
    names = path / "shape_names.txt"
    if not trains or not tests or not names.is_file():
        raise InputError(f"{path} needs ply_data_train*.h5, ply_data_test*.h5 and shape_names.txt.")
    classes = [line.strip() for line in read_lines(names.read_bytes()) if line.strip()]
    return HDF5Source(trains, tests, classes, f"the HDF5 set in {path}")

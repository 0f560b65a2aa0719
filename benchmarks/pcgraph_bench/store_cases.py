"""Cases for data sets that are large: in points, or in files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import h5py
import numpy as np

import pcgraph
from pcgraph_bench.case import OURS, Case, Setup, Suite

# For each of `--clouds`. With the defaults that is 3.1 GB of HDF5, and 20,000 files.
_HDF5_CLOUDS, _FILES = 8000, 625
# A model so small that the data's own costs show.
_MODEL = {"model": "pointnet", "tnets": False, "widths": "16,16", "embedding": 64, "head": "32"}


@contextmanager
def _cached_in(folder: Path) -> Iterator[None]:
    with patch.dict(os.environ, PCGRAPH_CACHE=str(folder / "cache")):
        yield


def _write_hdf5(path: Path, clouds: int, points: int) -> None:
    random = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        file["label"] = np.arange(clouds) % 4
        data = file.create_dataset("data", (clouds, points, 3), "f4")
        for start in range(0, clouds, 1000):
            shape = min(1000, clouds - start), points, 3
            data[start : start + 1000] = random.standard_normal(shape, np.float32)


def _memory_case(setup: Setup) -> Case:
    """A whole run of one epoch, from an HDF5 file that is not in the cache yet."""
    made, count = TemporaryDirectory(), _HDF5_CLOUDS * setup.clouds
    sizes = {OURS: count, "a tenth of the clouds": count // 10}
    for clouds in sizes.values():
        _write_hdf5(Path(made.name, f"{clouds}.h5"), clouds, setup.points)

    def train(clouds: int) -> None:
        data, device = Path(made.name, f"{clouds}.h5"), str(setup.device)
        settings = pcgraph.Settings(**_MODEL, data=data, epochs=1, device=device)
        with TemporaryDirectory(dir=made.name) as folder, _cached_in(Path(folder)):
            pcgraph.train(settings, Path(folder, "run"))

    train(count // 10)  # so that neither pays for imports and kernels
    calls = {name: partial(train, clouds) for name, clouds in sizes.items()}
    return Case(calls, digest=None, once=True)  # type: ignore[arg-type]


def _changed_file_case(setup: Setup) -> Case:
    """Loading a folder again once one of its files has changed, against once all have."""
    made, random = TemporaryDirectory(), np.random.default_rng(0)
    paths = [Path(made.name, f"data/{n % 4}/{n}.npy") for n in range(_FILES * setup.clouds)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, random.standard_normal((setup.points, 3), np.float32))

    def load(changed: list[Path]) -> None:
        for path in changed:
            path.touch()
        with _cached_in(Path(made.name)):
            pcgraph.datasets.load(Path(made.name, "data"), points=setup.points)

    load([])
    return Case({OURS: partial(load, paths[:1]), "all files": partial(load, paths)}, digest=None)


def store_suite(setup: Setup) -> Suite:
    return {
        "a run on a large HDF5 file": partial(_memory_case, setup),
        "a folder in which one file has changed": partial(_changed_file_case, setup),
    }

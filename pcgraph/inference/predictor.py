"""A trained run, ready to predict for files and arrays."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from torch import Tensor
from torch_geometric.data import Batch, Data

from pcgraph import io
from pcgraph.datasets.archives import is_archive, unpack
from pcgraph.datasets.dataset import POINTS_PER_BATCH, Provenance
from pcgraph.datasets.sources.hdf5 import count_clouds, read_cloud
from pcgraph.datasets.workers import on_all_cores
from pcgraph.errors import InputError
from pcgraph.io.cloud import from_data, to_data
from pcgraph.io.columns import ColumnNames, Columns
from pcgraph.io.formats import suffix_of
from pcgraph.io.unnamed import from_array
from pcgraph.models import PointClassifier
from pcgraph.progress import SILENT, Progress
from pcgraph.runs.folder import Run
from pcgraph.runs.weights import load_weights, network_for, read_weights
from pcgraph.tasks import task_class
from pcgraph.training.devices import choose_device
from pcgraph.transforms.preparation import Preparation, Prepared

Input: TypeAlias = str | Path | np.ndarray | Tensor | Data
# A file and, in an HDF5 file of many clouds, the number of one.
_Place = tuple[Path, int | None]

_FILES_AT_ONCE = 256


class Predictor:
    """A run's model with its class names and its preprocessing. See `load` for the arguments.

    Attributes:
        run: The run's folder and record.
        classes: The name of each of the model's outputs.
        model: The `torch.nn.Module`, in evaluation mode.
    """

    def __init__(
        self,
        run: str | Path,
        device: str = "auto",
        backend: str | None = None,
        progress: Progress = SILENT,
    ) -> None:
        self.run = Run(run)
        # Not the run's own device and back end, which this machine may lack.
        self.settings = self.run.settings.replace(backend=backend)
        self.device, self.classes = choose_device(device, backend), self.run.record.classes
        self.task = task_class(self.settings)(self.settings, self.classes)
        self.preparation = Preparation.of(self.settings)
        self.network = network_for(self.settings, self.run.record)
        load_weights(self.model, read_weights(self.run), self.run)
        self.model.to(self.device).eval()
        if self.caveat:
            progress.note(self.caveat)

    @property
    def model(self) -> PointClassifier:
        return self.network.model

    @property
    def caveat(self) -> str | None:
        """Why these may not be the weights that the user expects."""
        if self.run.finished:
            return None
        which = "from before its refit" if self.settings.refit else "so far"
        return f"{self.run.path} has not finished. These are its best weights {which}."

    def columns(self, given: ColumnNames = None) -> Columns:
        """The `given` columns or, without them, those that the run remembers."""
        if given is not None:
            return Columns.parse(given)
        # New files get 0.2's guesses only if the model has learnt from features that were guessed.
        legacy = self.settings.legacy_reading and bool(self.settings.features)
        return replace(Columns.parse(self.settings.columns), remembered=True, legacy=legacy)

    def prepare(
        self, source: Input, up: str | None = None, columns: ColumnNames = None
    ) -> Prepared:
        """One cloud as the model sees it. The arguments are `predict`'s."""
        features = self.preparation.attributes
        reading = replace(self.columns(columns), features=features)
        if isinstance(source, Batch) or (
            isinstance(source, list) and source and isinstance(source[0], Data)
        ):
            raise InputError("Expected one cloud, got several. Call predict for each.")
        if isinstance(source, str | Path):
            data = io.read(source, reading)
        elif isinstance(source, Data):
            data = to_data(from_data(source, features), reading)
            data.path = getattr(source, "path", None)
        else:
            array = source.numpy(force=True) if isinstance(source, Tensor) else np.asarray(source)
            data = to_data(from_array(array, reading), reading)

        path = getattr(data, "path", None)
        up = up or ("y" if Provenance.of(source) else self.run.up_axis(suffix_of(path or "")))
        prepared = self.preparation(data, up)
        if (width := prepared.values.shape[1] - 3) != self.run.record.features:
            raise InputError(
                f"{path or 'The cloud'} has {width} feature columns, but the run was trained on "
                f"{self.run.record.features}."
            )
        return prepared

    def predict(self, source: Input, up: str | None = None, columns: ColumnNames = None) -> Any:
        """Classify one cloud or mesh.

        Args:
            source: A file, a `[points, 3 or more]` array or tensor, or a `Data` with `pos`.
            up: Its up axis. By default, as in training.
            columns: Names or maps its columns, as in `pcgraph.io.read`. By default, as in training.

        Returns:
            A `Prediction`, with `label`, `probability`, `probabilities` and `embedding`.
        """
        return self.predict_prepared([self.prepare(source, up, columns).values])[0]

    def predict_prepared(self, clouds: Sequence[np.ndarray]) -> list[Any]:
        """A prediction for each `[points, 3 + features]` cloud from `prepare`, made in batches."""
        step, found = max(1, POINTS_PER_BATCH // max(map(len, clouds), default=1)), []
        for start in range(0, len(clouds), step):
            batch = self.preparation.pack(clouds[start : start + step])
            found += self.task.decode(self.network(batch))
        return found

    def predict_files(
        self,
        inputs: Sequence[str | Path],
        up: str | None = None,
        progress: Progress = SILENT,
        columns: ColumnNames = None,
    ) -> tuple[dict[Path, Any], list[InputError]]:
        """Predict for files, and for all that are in folders and archives.

        Args:
            inputs: Their paths.
            up: As in `predict`.
            progress: Hears how far the work is.
            columns: As in `predict`.

        Returns:
            Each file's prediction, and an error for each that cannot be read. An archive's files
            are named as if it were a folder, and an HDF5 file's clouds as `name.h5[0]` and so on.
        """
        Columns.parse(columns)  # a mistake in them is no fault of each file
        paths, errors = _list_files(inputs, progress)
        suffixes = dict.fromkeys(suffix_of(path.name) for path, _ in paths.values())
        if axes := [f"{suffix} {up or self.run.up_axis(suffix)} up" for suffix in suffixes]:
            progress.note(f"Reading {', '.join(axes)}")

        found: dict[Path, Any] = {}
        waiting: dict[Path, np.ndarray] = {}

        def prepare(job: _Place) -> np.ndarray:
            path, number = job
            if number is None:
                return self.prepare(path, up, columns).values
            try:
                axis = up or self.run.up_axis(suffix_of(path.name))
                return self.prepare(read_cloud(path, number), axis, columns).values
            except InputError as error:
                raise InputError(f"{path}: {error}") from None

        outcomes = on_all_cores(prepare, [*paths.values()])
        for done, (name, outcome) in enumerate(zip(paths, outcomes, strict=True), 1):
            if isinstance(outcome, InputError):
                errors.append(InputError(str(outcome).replace(str(paths[name][0]), str(name))))
            else:
                waiting[name] = outcome
            if len(waiting) == _FILES_AT_ONCE or done == len(paths):
                found |= zip(waiting, self.predict_prepared([*waiting.values()]), strict=True)
                waiting = {}
            progress.advance("Classifying", done, len(paths), f"{done:,}/{len(paths):,} files")
        return found, errors


def _list_files(
    inputs: Sequence[str | Path], progress: Progress
) -> tuple[dict[Path, _Place], list[InputError]]:
    """Where each file is, by the name that it is reported under, and the inputs that have none."""
    paths, errors = {}, []
    for given in map(Path, inputs):
        try:
            place = unpack(given, progress) if is_archive(given) else given
        except InputError as error:
            errors.append(error)
            continue
        if not place.is_dir():
            paths[given] = place
        elif (found := io.list_folder(place)).names:
            paths |= {given / name: place / name for name in found.names}
            for note in found.notes:
                progress.note(note)
        else:
            errors.append(InputError(f"{given}: It holds no cloud or mesh."))

    places: dict[Path, _Place] = {}
    for name, path in paths.items():
        count = 0
        with suppress(InputError):  # reading it will name the cause
            count = count_clouds(path)
        numbered = {Path(f"{name}[{number}]"): (path, number) for number in range(count)}
        places |= numbered if count > 1 else {name: (path, None)}
    return places, errors


def load(run: str | Path, device: str = "auto", backend: str | None = None) -> Predictor:
    """Open a trained run. This runs no code from its folder.

    Args:
        run: Its folder, or `"modelnet40"` for the model that comes with pcgraph.
        device: Where the model runs. `"auto"` takes CUDA if there is one.
        backend: The back end. By default, the best for the device.
    """
    predictor = Predictor(run, device, backend)
    if predictor.caveat:
        warnings.warn(predictor.caveat, stacklevel=2)
    return predictor

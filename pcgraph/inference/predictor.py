"""A trained run, ready to predict for files and arrays."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch_geometric.data import Batch, Data

from pcgraph import io
from pcgraph.datasets.archives import is_archive, unpack
from pcgraph.datasets.dataset import POINTS_PER_BATCH, Provenance
from pcgraph.datasets.scheme import Scheme
from pcgraph.datasets.sources.hdf5 import count_clouds, read_cloud
from pcgraph.datasets.workers import on_all_cores
from pcgraph.errors import InputError
from pcgraph.inference.up_axis import UpFinder
from pcgraph.inference.voting import voted_logits
from pcgraph.io.cloud import from_data, to_data
from pcgraph.io.columns import ColumnNames, Columns
from pcgraph.io.formats import suffix_of
from pcgraph.io.unnamed import from_array
from pcgraph.models import PointClassifier
from pcgraph.progress import SILENT, Progress
from pcgraph.runs.confidence import Confidence
from pcgraph.runs.folder import Run
from pcgraph.runs.weights import load_weights, network_for, read_weights
from pcgraph.tasks import task_class
from pcgraph.training.devices import choose_device
from pcgraph.transforms import CloudBatch
from pcgraph.transforms.point_preparation import preparation_for

type Input = str | Path | np.ndarray | Tensor | Data
# A file and, in an HDF5 file of many clouds, the number of one.
_Place = tuple[Path, int | None]

_FILES_AT_ONCE = 256


class Ready(NamedTuple):
    """`[points, 3 + features]`, turned by the axis `up`. If that is None, it is yet to be found."""

    values: np.ndarray
    up: str | None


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
        outliers: str | None = None,
    ) -> None:
        self.run = Run(run)
        # Not the run's own device and back end, which this machine may lack.
        self.settings = self.run.settings.replace(backend=backend)
        self.device, self.classes = choose_device(device, backend), self.run.record.classes
        self.task = task_class(self.settings)(self.settings, self.classes)
        # Format 1 had no such setting, and its models are as helpless against a stray as any.
        usual = "drop" if self.run.record.format == 1 else self.settings.outliers
        self.preparation = replace(preparation_for(self.settings), outliers=outliers or usual)
        self.network = network_for(self.settings, self.run.record)
        load_weights(self.model, read_weights(self.run), self.run)
        self.model.to(self.device).eval()
        self.confidence, self.up_finder = Confidence.of(self.run), None
        if self.confidence is not None:
            self.network = replace(self.network, temperature=float(self.confidence.temperature))
            self.confidence.to(self.device)
            if self.run.finds_up_axis:
                self.up_finder = UpFinder(self.network, self.confidence)
        if self.caveat:
            progress.note(self.caveat)

    @property
    def model(self) -> PointClassifier:
        return self.network.model

    @property
    def scheme(self) -> Scheme:
        """For a run that labels points, the codes of each class."""
        return Scheme(dict(zip(self.classes, self.run.record.codes or (), strict=True)))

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

    def prepare(self, source: Input, up: str | None = None, columns: ColumnNames = None) -> Ready:
        """One cloud, ready for `predict_prepared`. The arguments are `predict`'s."""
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
        up = up or ("y" if Provenance.of(source) else self._up_axis(path or ""))
        values = self.preparation(data, up or "y").values
        self.check_width(values, path or "The cloud")
        return Ready(values, up)

    def check_width(self, values: np.ndarray, subject: str) -> None:
        """Raise an `InputError` unless prepared `values` have the run's number of features."""
        if (width := values.shape[1] - 3) != self.run.record.features:
            raise InputError(
                f"{subject} has {width} feature columns, but the run was trained on "
                f"{self.run.record.features}."
            )

    def _up_axis(self, name: str) -> str | None:
        """That of a file with this name, or None if it must be found."""
        return None if self.up_finder else self.run.up_axis(suffix_of(name))

    def predict(
        self, source: Input, up: str | None = None, columns: ColumnNames = None, votes: int = 1
    ) -> Any:
        """Classify one cloud or mesh.

        Args:
            source: A file, a `[points, 3 or more]` array or tensor, or a `Data` with `pos`.
            up: Its up axis. By default, as in training. A run on a published set finds it.
            columns: Names or maps its columns, as in `pcgraph.io.read`. By default, as in training.
            votes: Averages the probabilities of this many copies, scaled or turned as in training.

        Returns:
            A `Prediction`: `label`, `probability`, `probabilities`, `known`, `up` and `embedding`.
        """
        return self.predict_prepared([self.prepare(source, up, columns)], votes)[0]

    def predict_prepared(self, clouds: Sequence[Ready], votes: int = 1) -> list[Any]:
        """A prediction for each cloud from `prepare`, made in batches."""
        if votes < 1:
            raise InputError(f"Expected at least 1 vote, got {votes}.")
        # Votes are random. Alone in its batch, a cloud draws the same whatever comes with it.
        step = 1 if votes > 1 else max(1, POINTS_PER_BATCH // self.preparation.points)
        found: list[Any] = []
        for start in range(0, len(clouds), step):
            values, axes = zip(*self._upright(clouds[start : start + step]), strict=True)
            predictions = self.predict_batch(self.preparation.pack(values), votes)
            found += [replace(p, up=axis) for p, axis in zip(predictions, axes, strict=True)]
        return found

    def _upright(self, clouds: Sequence[Ready]) -> list[Ready]:
        clouds, places = list(clouds), [n for n, cloud in enumerate(clouds) if cloud.up is None]
        if places and self.up_finder:
            axes = self.up_finder.axes(self.preparation.pack([clouds[n].values for n in places]))
            for n, axis in zip(places, axes, strict=True):
                clouds[n] = Ready(self.preparation.turned(clouds[n].values, axis), axis)
        return clouds

    def predict_batch(self, batch: CloudBatch, votes: int = 1) -> list[Any]:
        """A prediction for each prepared, upright cloud."""
        outputs = self.network(batch)
        if votes > 1:
            (logits,) = voted_logits(self.network, self.settings, lambda: [batch], votes)
            outputs = outputs._replace(logits=logits)
        predictions = self.task.decode(outputs)
        if self.confidence is None:
            return predictions
        known = self.confidence.knows(batch, outputs.embedding)
        return [replace(p, known=k) for p, k in zip(predictions, known, strict=True)]

    def predict_files(
        self,
        inputs: Sequence[str | Path],
        up: str | None = None,
        progress: Progress = SILENT,
        columns: ColumnNames = None,
        votes: int = 1,
    ) -> tuple[dict[Path, Any], list[InputError]]:
        """Predict for files, and for all that are in folders and archives.

        Args:
            inputs: Their paths.
            up: As in `predict`.
            progress: Hears how far the work is.
            columns: As in `predict`.
            votes: As in `predict`.

        Returns:
            Each file's prediction, and an error for each that cannot be read. An archive's files
            are named as if it were a folder, and an HDF5 file's clouds as `name.h5[0]` and so on.
        """
        Columns.parse(columns)  # a mistake in them is no fault of each file
        paths, errors = list_files(inputs, progress)
        suffixes = dict.fromkeys(suffix_of(path.name) for path, _ in paths.values())
        if suffixes and (up or not self.up_finder):
            axes = [f"{suffix} {up or self.run.up_axis(suffix)} up" for suffix in suffixes]
            progress.note(f"Reading {', '.join(axes)}")

        found: dict[Path, Any] = {}
        waiting: dict[Path, Ready] = {}

        def prepare(job: _Place) -> Ready:
            path, number = job
            if number is None:
                return self.prepare(path, up, columns)
            try:
                axis = up or self._up_axis(path.name)
                return self.prepare(read_cloud(path, number), axis, columns)
            except InputError as error:
                raise InputError(f"{path}: {error}") from None

        outcomes = on_all_cores(prepare, [*paths.values()])
        for done, (name, outcome) in enumerate(zip(paths, outcomes, strict=True), 1):
            if isinstance(outcome, InputError):
                errors.append(InputError(str(outcome).replace(str(paths[name][0]), str(name))))
            else:
                waiting[name] = outcome
            if len(waiting) == _FILES_AT_ONCE or done == len(paths):
                predictions = self.predict_prepared([*waiting.values()], votes)
                found |= zip(waiting, predictions, strict=True)
                waiting = {}
            progress.advance("Classifying", done, len(paths), f"{done:,}/{len(paths):,} files")
        return found, errors


def list_files(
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

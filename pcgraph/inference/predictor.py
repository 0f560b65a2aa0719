"""A trained run, ready to classify files and arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from pcgraph import io
from pcgraph.datasets.workers import on_all_cores, prepare_file
from pcgraph.errors import InputError
from pcgraph.io.arrays import from_array
from pcgraph.io.cloud import finish
from pcgraph.nn import Clouds
from pcgraph.progress import SILENT, Progress
from pcgraph.runs import tensor_files
from pcgraph.runs.checkpoint import State
from pcgraph.runs.folder import CHECKPOINT, WEIGHTS, Run
from pcgraph.training.build import build_model, build_preparation
from pcgraph.training.devices import choose_device
from pcgraph.training.evaluation import batches
from pcgraph.transforms.batch import CloudBatch

Input: TypeAlias = str | Path | np.ndarray | Tensor | Data

_CLOUDS_AT_ONCE = 256


@dataclass(frozen=True)
class Prediction:
    """`probabilities` has every class, the most likely first."""

    probabilities: dict[str, float]
    embedding: np.ndarray

    @property
    def label(self) -> str:
        return next(iter(self.probabilities))

    @property
    def probability(self) -> float:
        return self.probabilities[self.label]

    def __repr__(self) -> str:
        return f"Prediction(label={self.label!r}, probability={self.probability:.3f})"


def read_weights(run: Run) -> dict[str, Tensor]:
    """The chosen weights or, of a run that has not finished, the best so far."""
    if run.finished:
        return tensor_files.load(run.path / WEIGHTS)[0]
    if not (run.path / CHECKPOINT).exists():
        raise InputError(f"{run.path} has not finished an epoch, so it has no weights.")
    return State.load(run.path / CHECKPOINT).best


class Predictor:
    """A run's model with its class names and its preprocessing. `pcgraph.load` makes one."""

    def __init__(self, run: str | Path, device: str = "auto", backend: str | None = None) -> None:
        self.run = Run(run)
        # Not the run's own device and back end, which this machine may lack.
        self.settings = self.run.settings.model_copy(update={"backend": backend})
        self.device, self.classes = choose_device(device, backend), self.run.record.classes
        self.preparation = build_preparation(self.settings)
        with torch.random.fork_rng([]):  # loading must not move the caller's random numbers
            self.model = build_model(self.settings, len(self.classes))
        self.model.load_state_dict(read_weights(self.run), assign=True)
        self.model.to(self.device).eval()

    def up_axis(self, path: Path | None) -> str:
        """The axis that training read such a file with. Arrays are taken to be like its data."""
        axes = self.run.record.axes
        if path is None:
            return next(iter(axes.values())) if len(set(axes.values())) == 1 else "z"
        chosen = None if "" in axes else self.settings.up
        return axes.get(path.suffix.lower()) or chosen or io.usual_up_axis(path)

    def prepare(self, source: Input, up: str | None = None) -> np.ndarray:
        """`[points, 3 + features]`, as the model sees it."""
        if isinstance(source, str | Path):
            return prepare_file(Path(source), self.preparation, up or self.up_axis(Path(source)))
        if not isinstance(source, Data):
            array = source.numpy(force=True) if isinstance(source, Tensor) else np.asarray(source)
            source = finish(from_array(array))
        path = Path(source.path) if "path" in source else None
        return self.preparation(source, up or self.up_axis(path))

    def predict(self, source: Input, up: str | None = None) -> Prediction:
        """Classify a file, a `[points, 3 or more]` array, or a `Data` from `pcgraph.io.read`."""
        return self.classify([self.prepare(source, up)])[0]

    def predict_files(
        self, inputs: Sequence[str | Path], up: str | None = None, progress: Progress = SILENT
    ) -> tuple[dict[Path, Prediction], list[InputError]]:
        """Classify files and those below folders, and list those that cannot be read."""
        paths, errors = [], []
        for given in map(Path, inputs):
            paths += (inside := io.find_files(given) if given.is_dir() else [given])
            if not inside:
                errors.append(InputError(f"{given}: It holds no cloud or mesh."))
        if axes := {path.suffix.lower(): up or self.up_axis(path) for path in paths}:
            progress.note(
                f"Reading {', '.join(f'{suffix} {axis} up' for suffix, axis in axes.items())}"
            )
        found: dict[Path, Prediction] = {}
        waiting: dict[Path, np.ndarray] = {}
        outcomes = on_all_cores(lambda path: self.prepare(path, up), paths)
        for done, (path, outcome) in enumerate(zip(paths, outcomes, strict=True), 1):
            if isinstance(outcome, InputError):
                errors.append(outcome)
            else:
                waiting[path] = outcome
            if len(waiting) == _CLOUDS_AT_ONCE or done == len(paths):
                found |= zip(waiting, self.classify(list(waiting.values())), strict=True)
                waiting = {}
            progress.advance("Classifying", done, len(paths), f"{done:,}/{len(paths):,} files")
        return found, errors

    @torch.no_grad()
    def classify(self, prepared: Sequence[np.ndarray]) -> list[Prediction]:
        """Classify clouds from `prepare`, in batches."""
        if not prepared:
            return []
        clouds, found = Clouds.from_sizes([len(cloud) for cloud in prepared]), []
        for _, batch in batches(
            CloudBatch(torch.from_numpy(np.concatenate(prepared)), clouds), self.device
        ):
            embeddings = self.model.forward_features(*batch.inputs)
            ranked: Any = (
                self.model.forward_head(embeddings).softmax(1).sort(descending=True, stable=True)
            )
            for shares, order, embedding in zip(
                *(t.tolist() for t in ranked), embeddings.cpu(), strict=True
            ):
                names = [self.classes[number] for number in order]
                found.append(Prediction(dict(zip(names, shares, strict=True)), embedding.numpy()))
        return found


def load(run: str | Path, device: str = "auto", backend: str | None = None) -> Predictor:
    return Predictor(run, device, backend)

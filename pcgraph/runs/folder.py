"""A run's folder: what is in it, and who may write there."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import tomli_w
from filelock import FileLock, Timeout
from pydantic import ValidationError

from pcgraph import files
from pcgraph.config.data_names import GLTF, usual_up_axis
from pcgraph.config.settings import Settings
from pcgraph.errors import InputError, did_you_mean
from pcgraph.runs.migrations import SHIPPED, migrate_record
from pcgraph.runs.record import FORMAT, Record

RECORD, METRICS, HISTORY = "run.json", "metrics.json", "history.csv"
WEIGHTS, CHECKPOINT = "weights.safetensors", "checkpoint.safetensors"
PREDICTIONS, OUTCOMES = "predictions.csv", "outcomes.safetensors"
CONFIDENCE = "confidence.safetensors"
_LOCK = ".lock"
_ALWAYS_SET = {"points", "normalize", "features", "epochs", "loss", "lr", "weight_decay", "val"}


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """A JSON object whose `format` this release can read."""
    content = read_json(path)
    if not isinstance(content.get("format"), int):
        raise InputError(f"{path} is damaged: it has no format version.")
    if content["format"] > newest:
        raise InputError(f"{path} has format {content['format']}, which needs a newer pcgraph.")
    return content


def damaged(path: Path, error: ValidationError) -> InputError:
    """The error for a JSON file that does not hold what it should."""
    mistake = error.errors()[0]
    return InputError(f"{path} is damaged: {'.'.join(map(str, mistake['loc']))}: {mistake['msg']}.")


def read_json(path: Path) -> dict[str, Any]:
    """A JSON object. Anything else is an `InputError`."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from error


def write_json(path: Path, content: Any) -> None:
    files.write(path, json.dumps(content, indent=1) + "\n")


def find_run(name: str | Path) -> Path:
    """A run's folder or, failing that, a model that comes with pcgraph."""
    path = Path(name)
    shipped = {folder.name: folder for folder in SHIPPED.iterdir()}
    return path if (path / RECORD).is_file() else shipped.get(str(name), path)


class Run:
    """A run that has begun. It is finished once it has `metrics.json`, which is written last.

    Args:
        path: Its folder, or the name of a model that comes with pcgraph.

    Attributes:
        record: The content of `run.json`.
        settings: Its complete settings.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = find_run(path)
        if not (self.path / RECORD).is_file():
            raise InputError(_not_a_run(self.path))
        try:
            self.record = Record(**migrate_record(read_versioned(self.path / RECORD, FORMAT)))
        except ValidationError as error:
            raise damaged(self.path / RECORD, error) from None
        self.settings = Settings.of(self.record.settings)
        if missing := _ALWAYS_SET - self.record.settings.keys():
            raise InputError(f"{self.path / RECORD} is damaged: it has no setting {min(missing)}.")

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def finished(self) -> bool:
        return (self.path / METRICS).is_file()

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        metrics = read_json(self.path / METRICS)
        missing = {"epoch", "test", "parameters", "train_seconds"} - metrics.keys()
        if missing or not isinstance(metrics["test"], dict) or "clouds" not in metrics["test"]:
            lacking = min(missing, default="test scores")
            raise InputError(f"{self.path / METRICS} is damaged: it has no {lacking}.")
        return metrics

    @property
    def fold_paths(self) -> list[Path]:
        """The folder of each fold's run, if this one cross-validates."""
        count = 0 if self.settings.fold else self.settings.folds or 0
        return [self.path / f"fold-{fold}" for fold in range(1, count + 1)]

    @property
    def is_calibrated(self) -> bool:
        """Whether it has a `Confidence` once it has finished."""
        return (
            self.record.format > 1 and self.settings.task != "segment" and not self.record.imported
        )

    @property
    def finds_up_axis(self) -> bool:
        """Whether it has seen none of a user's data, and so cannot know which way theirs is up."""
        return self.record.up is None and self.record.format > 1

    def up_axis(self, suffix: str) -> str:
        """The axis that is taken to be up in a file with this suffix or, for `""`, in an array.

        A run that `finds_up_axis` has its files read as they are, and turned afterwards.
        """
        if self.finds_up_axis and self.finished:
            return "y"
        axes = self.record.axes
        if suffix in GLTF:  # whose standard fixes its axis, unless the user knew better
            return axes.get(suffix, "y")
        if self.record.up:
            return self.record.up
        if not suffix:
            return next(iter(axes.values())) if len(set(axes.values())) == 1 else "z"
        typed = None if "" in axes else self.settings.up  # it described files, not arrays
        return axes.get(suffix) or typed or usual_up_axis(suffix)

    def lineage(self) -> list["Run"]:
        """This run, the one that it was fine-tuned from, and so on while they still exist."""
        runs = [self]
        while (init := runs[-1].settings.init) and (Path(init) / RECORD).is_file():
            if any(run.path.samefile(init) for run in runs):  # a run was moved onto its parent
                break
            runs.append(Run(init))
        return runs

    def write_settings(self) -> None:
        """Write `settings.toml`, which `--config` takes."""
        files.write(self.path / "settings.toml", tomli_w.dumps(self.settings.given()))


def _not_a_run(path: Path) -> str:
    if path.exists():
        return f"{path} is not a run: it has no {RECORD}."
    nearby = [str(record.parent) for record in path.parent.glob(f"*/{RECORD}")]
    shipped = [folder.name for folder in SHIPPED.iterdir()]
    return f"There is no run {path}. {did_you_mean(str(path), sorted(nearby) + shipped)}"


def require_unused(path: Path) -> None:
    """Raise an `InputError` unless `path` is new or empty: a run is never written over anything."""
    if (path / RECORD).exists():
        raise InputError(f"{path} already holds a run. Choose another --out, or use --resume.")
    if path.exists() and any(e.name != _LOCK and e.suffix != files.PARTIAL for e in path.iterdir()):
        raise InputError(f"{path} is not empty. Choose another --out.")


def unused_path(stem: str) -> Path:
    """The first `runs/<stem>-<number>` that does not exist."""
    return next(path for n in count(1) if not (path := Path("runs") / f"{stem}-{n}").exists())


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a folder, making it if need be. The system frees the lock if the process dies."""
    path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path / _LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another process is writing {path}.") from None
    try:
        for leftover in path.glob(f".*{files.PARTIAL}"):
            leftover.unlink()
        yield
    finally:
        lock.release()

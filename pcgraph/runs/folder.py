"""A run's folder: what is in it, and who may write there."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import tomli_w
from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from pcgraph import files
from pcgraph.errors import InputError
from pcgraph.reporting.tables import csv_text
from pcgraph.config.settings import Settings

FORMAT = 1

RECORD, METRICS, HISTORY = "run.json", "metrics.json", "history.csv"
WEIGHTS, CHECKPOINT = "weights.safetensors", "checkpoint.safetensors"
_LOCK = ".lock"

SHIPPED = Path(__file__).parents[1] / "pretrained"


class Record(BaseModel):
    """What is known before the first step.

    Attributes:
        axes: The up axis that each file suffix was read with. `""` stands for arrays.
        fingerprint: A hash of the clouds, their labels and the split.
        trained_on: The hashes of the training and validation clouds, with spaces between.
        inherited: Those of the run that it was fine-tuned from.
    """

    format: int = FORMAT
    settings: dict[str, Any]
    classes: list[str]
    axes: dict[str, str]
    fingerprint: str
    versions: dict[str, str]
    threads: int
    trained_on: str
    inherited: str

    @property
    def seen(self) -> set[str]:
        return {*self.trained_on.split(), *self.inherited.split()}


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """A JSON object whose `format` this release can read."""
    content = read_json(path)
    if not isinstance(content.get("format"), int):
        raise InputError(f"{path} is damaged: it has no format version.")
    if content["format"] > newest:
        raise InputError(f"{path} has format {content['format']}, which needs a newer pcgraph.")
    return content


def read_json(path: Path) -> dict[str, Any]:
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
    """A run that has begun. It is finished once it has `metrics.json`, which is written last."""

    def __init__(self, path: str | Path) -> None:
        self.path = find_run(path)
        if not (self.path / RECORD).is_file():
            raise InputError(f"{self.path} is not a run: it has no {RECORD}.")
        try:
            self.record = Record(**read_versioned(self.path / RECORD, FORMAT))
        except ValidationError as error:
            raise InputError(
                f"{self.path / RECORD} is damaged: {error.errors()[0]['loc']}"
            ) from None
        self.settings = Settings.of(self.record.settings)

    @property
    def finished(self) -> bool:
        return (self.path / METRICS).is_file()

    @property
    def metrics(self) -> dict[str, Any]:
        return read_json(self.path / METRICS)

    def lineage(self) -> list["Run"]:
        """This run, the one that it was fine-tuned from, and so on while they still exist."""
        runs = [self]
        while (init := runs[-1].settings.init) and (Path(init) / RECORD).is_file():
            if any(run.path.samefile(init) for run in runs):  # a run was moved onto its parent
                break
            runs.append(Run(init))
        return runs

    def write_settings(self) -> None:
        files.write(self.path / "settings.toml", tomli_w.dumps(self.settings.given()))

    def write_history(self, history: list[dict[str, Any]]) -> None:
        columns = list(dict.fromkeys(key for row in history for key in row))
        rows = [[row.get(key, "") for key in columns] for row in history]
        files.write(self.path / HISTORY, csv_text([columns, *rows]))


def require_unused(path: Path) -> None:
    """A run is never written over anything."""
    if (path / RECORD).exists():
        raise InputError(f"{path} already holds a run. Choose another --out, or use --resume.")
    if path.exists() and any(e.name != _LOCK and e.suffix != files.PARTIAL for e in path.iterdir()):
        raise InputError(f"{path} is not empty. Choose another --out.")


def unused_path(stem: str) -> Path:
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

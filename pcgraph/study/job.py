"""One run of a study, as another process or machine does it."""

import statistics
import time
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import torch

from pcgraph.config.settings import Settings
from pcgraph.datasets import CloudDataset
from pcgraph.inference import test_sets as evaluation
from pcgraph.inference.predictor import Predictor
from pcgraph.models import MODELS
from pcgraph.progress import SILENT
from pcgraph.runs.folder import METRICS, RECORD, read_json, write_json
from pcgraph.training import fit
from pcgraph.training.allocator import keep_freed_pages

MEASURES = "measures.json"


def error_log(run: Path) -> Path:
    return run.with_name(f"{run.name}.error.txt")


def read_measures(run: Path) -> dict[str, Any]:
    return read_json(run / MEASURES) if (run / MEASURES).exists() else {}


@dataclass(frozen=True)
class Job:
    """`model` is the pickled class, since only the first process knows what a user registered."""

    settings: Settings
    path: Path
    corruptions: bool
    model: bytes

    @staticmethod
    def of(settings: Settings, path: Path, corruptions: bool) -> "Job":
        return Job(settings, path, corruptions, cloudpickle.dumps(MODELS[settings.model]))

    @property
    def done(self) -> bool:
        wanted = "corruptions" if self.corruptions else "latency_seconds"
        return (self.path / METRICS).exists() and wanted in read_measures(self.path)

    def __call__(self) -> str | None:
        """Train or resume, and measure. Returns the error in one line, if there is one."""
        keep_freed_pages()
        try:
            MODELS[self.settings.model] = cloudpickle.loads(self.model)
            if (self.path / RECORD).exists():
                fit.resume(self.path, SILENT, self.settings.device)
            else:
                fit.train(self.settings, self.path)
            predictor = Predictor(self.path, self.settings.device, self.settings.backend)
            dataset = evaluation.load_test_set(predictor)
            measures: dict[str, Any] = {"latency_seconds": _latency(predictor, dataset)}
            if self.corruptions:
                measures["corruptions"] = evaluation.robustness(predictor, dataset)
            write_json(self.path / MEASURES, measures)
        except Exception as error:
            error_log(self.path).write_text(f"{error}\n\n{traceback.format_exc()}", "utf-8")
            return str(error).partition("\n")[0] or type(error).__name__
        return None

    def checkpoint(self) -> Any:
        """submitit calls this when Slurm stops the job, to queue it again."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _latency(predictor: Predictor, dataset: CloudDataset) -> float:
    """Seconds to classify the largest test cloud alone."""
    largest = dataset.subset(torch.arange(len(dataset)) == dataset.sizes.argmax())
    cloud, seconds = [largest.view(predictor.preparation).values.numpy()], []
    for _ in range(25):
        started = time.perf_counter()
        predictor.classify(cloud)
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)

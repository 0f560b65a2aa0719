"""One run of a study, as another process or machine does it."""

import statistics
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pcgraph import files
from pcgraph.config.plugins import pack_registrations, unpack_registrations
from pcgraph.config.settings import Settings
from pcgraph.inference.held_out import HeldOut, load_held_out
from pcgraph.inference.predictor import Predictor
from pcgraph.inference.robustness import under_corruption, voted_outcomes
from pcgraph.progress import SILENT
from pcgraph.runs.folder import HISTORY, METRICS, RECORD, read_json, write_json
from pcgraph.training import fit
from pcgraph.training.allocator import keep_freed_pages
from pcgraph.training.data import source_for

MEASURES = "measures.json"


def error_log(run: Path) -> Path:
    """Where the error of the run in this folder is kept."""
    return run.with_name(f"{run.name}.error.txt")


def read_measures(run: Path) -> dict[str, Any]:
    """What has been measured of a run's latency, and its scores with votes and corruptions."""
    return read_json(run / MEASURES) if (run / MEASURES).exists() else {}


@dataclass(frozen=True)
class Job:
    """`registrations` carries the user's own model, loss and augmentations to the worker."""

    settings: Settings
    path: Path
    corruptions: bool
    votes: int
    registrations: bytes

    @staticmethod
    def of(settings: Settings, path: Path, corruptions: bool, votes: int = 1) -> "Job":
        return Job(settings, path, corruptions, votes, pack_registrations(settings))

    @property
    def done(self) -> bool:
        wanted = "corruptions" if self.corruptions else "latency_seconds"
        measures = read_measures(self.path) if (self.path / METRICS).exists() else {}
        return wanted in measures and measures.get("voted", {}).get("votes", 1) == self.votes

    @property
    def epochs_done(self) -> int:
        """As far as its history says. On Windows that cannot be read while it is replaced."""
        with suppress(OSError):
            return min(
                (self.path / HISTORY).read_bytes().count(b"\n") - 1, self.settings.epochs or 0
            )
        return 0

    def __call__(self) -> str | None:
        """Train or resume, and measure. Returns the error in one line, if there is one."""
        keep_freed_pages()
        try:
            unpack_registrations(self.registrations)
            if (self.path / RECORD).exists():
                fit.resume(self.path, SILENT, self.settings.device)
            else:
                source = source_for(self.settings)
                fit.start(self.settings, source, self.path)
            predictor = Predictor(self.path, self.settings.device, self.settings.backend)
            held_out = load_held_out(predictor)
            measures: dict[str, Any] = {"latency_seconds": _latency(held_out)}
            if self.votes > 1:
                voted = held_out.summary(voted_outcomes(held_out, self.votes))
                score = predictor.task.score
                measures["voted"] = {score: voted[score], "votes": self.votes}
            if self.corruptions:
                measures["corruptions"] = under_corruption(held_out, self.settings.outliers)
            write_json(self.path / MEASURES, measures)
        except Exception as error:
            files.write(error_log(self.path), f"{error}\n\n{traceback.format_exc()}")
            return str(error).partition("\n")[0] or type(error).__name__
        return None

    def checkpoint(self) -> Any:
        """submitit calls this when Slurm stops the job, to queue it again."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _latency(held_out: HeldOut) -> float:
    """Seconds to predict for the largest test cloud alone."""
    predictor, clouds = held_out.parts[0]
    cloud, seconds = clouds.view([clouds.sizes.argmax()]), []
    for _ in range(25):
        started = time.perf_counter()
        predictor.task.decode(predictor.network(cloud))
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)

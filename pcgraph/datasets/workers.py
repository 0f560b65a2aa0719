"""Prepare many files on all cores, and remember the result."""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import current_process
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils.data import DataLoader

from pcgraph import io
from pcgraph.datasets.cache import cache_folder, digest, stamp
from pcgraph.datasets.dataset import CloudDataset
from pcgraph.datasets.sources.base import Request
from pcgraph.errors import InputError
from pcgraph.nn import fps
from pcgraph.runs import tensor_files
from pcgraph.transforms import Preparation

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")
# A prepared cloud, with its name and its class.
Labelled = tuple[str, str, np.ndarray]

# Raise this when the same files would be prepared, or the result stored, differently.
_PREPARATION_VERSION = 1
_MIN_FOR_WORKERS = 16


def prepare_file(path: Path, preparation: Preparation, up: str) -> np.ndarray:
    data = io.read(path)
    try:
        return preparation(data, up)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def on_all_cores(
    work: Callable[[Job], Outcome], jobs: Sequence[Job]
) -> Iterator[Outcome | InputError]:
    """Each job's outcome or error, in order. Only a few files are in memory at a time."""

    def attempt(job: Job) -> Outcome | InputError:
        try:
            return work(job)
        except InputError as error:
            return InputError(str(error))  # without the frames, which hold the file's content

    cores = torch.get_num_threads()
    if cores == 1 or len(jobs) < _MIN_FOR_WORKERS:
        yield from map(attempt, jobs)
    elif sys.platform == "linux" and not current_process().daemon:
        fps(torch.zeros(1, 3), random_start=False)  # load the kernel once, not in each worker
        with warnings.catch_warnings(action="ignore"):  # of more workers than it would suggest
            loader: Any = DataLoader(
                jobs,  # type: ignore[arg-type]
                batch_size=max(1, min(8, len(jobs) // (8 * cores))),
                collate_fn=lambda batch: [attempt(job) for job in batch],
                num_workers=cores,
                multiprocessing_context="fork",
                generator=torch.Generator(),
            )
            batches = iter(loader)
        for batch in batches:
            yield from batch
    else:  # a new process would spend seconds importing torch
        with ThreadPoolExecutor(cores) as pool:
            yield from pool.map(attempt, jobs)


def prepare_cached(
    work: Callable[[Job], list[Labelled]],
    jobs: Sequence[Job],
    inputs: Sequence[Path],
    root: Path,
    request: Request,
) -> list[Labelled]:
    """All the jobs' clouds. `inputs` are the files that they read, and `root` is their folder."""
    key = digest(str(root.resolve()), request.preparation, request.classes, request.up)
    path = cache_folder("clouds") / f"{key}.safetensors"
    current = digest(_PREPARATION_VERSION, jobs, stamp(inputs))
    clouds, failed = _recall(path, current) or ([], [])
    # A file that failed may read now, with a package installed or a permission granted.
    retried = list(on_all_cores(work, [jobs[number] for number in failed]))
    problems = [str(outcome) for outcome in retried if isinstance(outcome, InputError)]
    if not clouds or len(problems) < len(failed):
        clouds, problems = _prepare(work, jobs, request, path, current)
    if problems and not request.skip_bad:
        heading = (
            f"{len(problems)} of {len(jobs)} files cannot be used. Mend them, or pass --skip-bad."
        )
        raise InputError("\n  ".join([heading, *problems]))
    for problem in problems:
        request.progress.note(f"Skipped {problem}")
    return clouds


def _recall(path: Path, current: str) -> tuple[list[Labelled], list[int]] | None:
    """The cached clouds, and the numbers of the jobs that failed."""
    with suppress(InputError, OSError):  # a missing or damaged cache is made again
        tensors, notes = tensor_files.load(path)
        if notes["stamp"] == current:
            clouds = np.split(tensors["values"].numpy(), tensors["ends"].numpy())
            return list(zip(notes["names"], notes["labels"], clouds, strict=False)), notes["failed"]
    return None


def _prepare(
    work: Callable[[Job], list[Labelled]],
    jobs: Sequence[Job],
    request: Request,
    path: Path,
    current: str,
) -> tuple[list[Labelled], list[str]]:
    found: list[Labelled] = []
    problems = {}
    for done, outcome in enumerate(on_all_cores(work, jobs), 1):
        if isinstance(outcome, InputError):
            problems[done - 1] = str(outcome)
        else:
            found += outcome
        request.progress.advance("Preparing", done, len(jobs), f"{done:,}/{len(jobs):,} files")
    if found:
        names, labels, clouds = zip(*found, strict=True)
        ends = torch.tensor([len(cloud) for cloud in clouds]).cumsum(0)
        notes = {"stamp": current, "names": names, "labels": labels, "failed": list(problems)}
        tensor_files.save(
            path, {"values": torch.from_numpy(np.concatenate(clouds)), "ends": ends}, notes
        )
    return found, list(problems.values())


def as_dataset(clouds: Sequence[Labelled], classes: list[str]) -> CloudDataset:
    numbers = {name: number for number, name in enumerate(classes)}
    y, names = [numbers[label] for _, label, _ in clouds], [name for name, _, _ in clouds]
    return CloudDataset.of([cloud for _, _, cloud in clouds], y, classes, names)

"""Read many files on all cores."""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import current_process
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from pcgraph.errors import InputError
from pcgraph.nn import fps

_MIN_JOBS_FOR_WORKERS = 16
_JOBS_PER_MESSAGE = 8


def on_all_cores[Outcome](
    work: Callable[[Any], Outcome], jobs: Sequence[Any] | np.ndarray, small: bool = True
) -> Iterator[Outcome | InputError]:
    """Each job's outcome or error, in order. Only a few outcomes are in memory at a time.

    `small` outcomes, such as one cloud each, come back from the workers several at once.
    """

    def attempt(job: Any) -> Outcome | InputError:
        try:
            return work(job)
        except InputError as error:
            return InputError(str(error))  # without the frames, which hold the file's content

    cores = torch.get_num_threads()
    chunk = max(1, min(_JOBS_PER_MESSAGE, len(jobs) // (8 * cores))) if small else 1
    if cores == 1 or len(jobs) < _MIN_JOBS_FOR_WORKERS:
        yield from map(attempt, jobs)
    elif sys.platform == "linux" and not current_process().daemon:
        fps(torch.zeros(1, 3), random_start=False)  # load the kernel once, not in each worker
        with warnings.catch_warnings(action="ignore"):  # of more workers than it would suggest
            loader: Any = DataLoader(
                jobs,  # type: ignore[arg-type]
                batch_size=chunk,
                collate_fn=lambda batch: [attempt(job) for job in batch],
                num_workers=cores,
                multiprocessing_context="fork",
                generator=torch.Generator(),
            )
            batches = iter(loader)
        for batch in batches:
            yield from batch
    else:  # a new process would spend seconds importing torch
        window = 2 * cores * chunk
        with ThreadPoolExecutor(cores) as pool:
            for start in range(0, len(jobs), window):
                yield from pool.map(attempt, jobs[start : start + window])

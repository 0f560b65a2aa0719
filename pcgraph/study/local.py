"""Run a study's jobs in local processes."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool

import torch

from pcgraph.study.job import Job

# A job that has ended, with its error if it failed. None is a tick while all are still at work.
Event = tuple[Job, str | None] | None


def _start_worker(threads: int, gpu: str | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    torch.set_num_threads(threads)
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu

    def follow_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


def run_locally(jobs: list[Job], workers: int) -> Iterator[Event]:
    """Each worker has a pool of its own, so one that is killed loses only its own run."""
    workers, count = min(workers, len(jobs)), torch.cuda.device_count()
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")
    spread = count > 1 and all(job.settings.device in ("auto", "cuda") for job in jobs)

    def new_pool(slot: int) -> ProcessPoolExecutor:
        share = max(1, torch.get_num_threads() // workers), gpus[slot % count] if spread else None
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_worker, share)

    others = set(multiprocessing.active_children())
    pools, waiting = [new_pool(slot) for slot in range(workers)], list(jobs)
    running: dict[Future, tuple[int, Job]] = {}
    try:
        while waiting or running:
            for slot in sorted(set(range(workers)) - {slot for slot, _ in running.values()})[
                : len(waiting)
            ]:
                job = waiting.pop(0)
                running[pools[slot].submit(job)] = slot, job
            for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
                slot, job = running.pop(future)
                failure = future.exception()
                died = isinstance(failure, BrokenProcessPool)
                error = (
                    "Its process died, perhaps for lack of memory."
                    if died
                    else str(failure)
                    if failure
                    else future.result()
                )
                if error:  # a CUDA error would spoil all later work in that process
                    pools[slot].shutdown()
                    pools[slot] = new_pool(slot)
                yield job, error
            yield None
    finally:
        for process in set(multiprocessing.active_children()) - others:
            process.terminate()
        for pool in pools:
            pool.shutdown(cancel_futures=True)

"""Compile kernels and run them on torch's threads.

Numba's `parallel=True` is not used: its OpenMP layer kills forked DataLoader workers, and its
workqueue layer aborts when two threads call at once. A kernel here is serial code that claims
tasks from a shared counter, and every thread runs the same kernel.
"""

import ctypes
import logging
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from numba.core import event
from torch import Tensor

from pcgraph.ops.numba_backend.simd import VECTOR_BYTES

Array = np.ndarray

kernel = numba.njit(cache=True, nogil=True, error_model="numpy")
# Helpers never allocate, so they can do without the atomic reference counts on their arrays.
helper = numba.njit(error_model="numpy", forceinline=True, no_cpython_wrapper=True, _nrt=False)

# Waking the other threads costs about as much as this many vector lanes of work.
_WORK_A_THREAD = 100_000
_CACHE_LINE = 64
_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_IMPORTING_PROCESS = os.getpid()


def thread_count(work: float) -> int:
    """How many threads are worth waking for about `work` elementwise steps."""
    return max(1, min(torch.get_num_threads(), int(work // _WORK_A_THREAD)))


def launch(function: Callable[..., None], work: float, *arguments: Any) -> None:
    """Call `function(counter, *arguments)` on each thread. Tensors are passed as arrays."""
    counter = np.zeros(1, np.int64)
    arrays = [a.detach().contiguous().numpy() if isinstance(a, Tensor) else a for a in arguments]
    errors: list[BaseException] = []

    def run(_: object = None) -> None:
        try:
            function(counter, *arrays)
        except BaseException as error:  # ctypes would print it and carry on
            errors.append(error)

    # A kernel's first call compiles it, which Ctrl-C can only stop on the calling thread.
    if not function.signatures:  # type: ignore[attr-defined]
        counter[0] = 1 << 62
        with event.install_listener("numba:compile", _CompileNotice()):
            function(counter, *arrays)
        counter[0] = 0

    threads = thread_count(work)
    if threads == 1:
        run()
    elif (parallel := _openmp_parallel()) and os.getpid() == _IMPORTING_PROCESS:
        parallel(_CALLBACK(run), None, threads, 0)
    else:
        with ThreadPoolExecutor(threads) as pool:
            pool.map(run, range(threads))
    if errors:
        raise errors[0]


@cache
def _openmp_parallel() -> Any:
    """The entry to torch's OpenMP pool, whose idle threads spin and would starve a second pool."""
    return getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


class _CompileNotice(event.Listener):
    def on_start(self, _: object) -> None:
        _announce_compilation()

    def on_end(self, _: object) -> None:
        pass


@cache
def _announce_compilation() -> None:
    logging.getLogger("pcgraph").warning("Compiling pcgraph's CPU kernels. This happens once.")


def empty(like: Tensor, *shape: int) -> Tensor:
    """An uninitialised tensor. Large ones come from NumPy, which asks Linux for huge pages:
    filling fresh memory is then six times as fast as with torch's allocator."""
    size = math.prod(shape) * like.element_size()
    if size < 1 << 22:
        return like.new_empty(shape)
    block = np.empty(size + _CACHE_LINE, np.uint8)
    start = -block.ctypes.data % _CACHE_LINE
    dtype = like.new_empty(0).numpy(force=True).dtype
    return torch.from_numpy(block[start : start + size].view(dtype).reshape(shape))


def lane_count(like: Tensor) -> int:
    return VECTOR_BYTES // like.element_size()


@kernel
def scratch(like: Array, rows: int, columns: int) -> Array:
    """Zeros for one thread's use, aligned so that no vector straddles cache lines."""
    block = np.zeros(rows * columns + _CACHE_LINE, like.dtype)
    start = -np.int64(block.ctypes.data) % _CACHE_LINE // block.itemsize
    return block[start : start + rows * columns].reshape(rows, columns)


@helper
def blocks(count: int, size: int) -> int:
    """How many blocks of `size` cover `count`."""
    return (count + size - 1) // size

"""Compile kernels and run them on torch's threads.

Numba's `parallel=True` is not used: its OpenMP layer kills forked DataLoader workers, and its
workqueue layer aborts when two threads call at once. A kernel here is serial code that claims
tasks from a shared counter, and every thread runs the same kernel.
"""

import ctypes
import hashlib
import itertools
import logging
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numba.core import event
from numba.core.caching import FunctionCache
from torch import Tensor

from pcgraph.ops.forking import use_one_thread_if_forked
from pcgraph.ops.numba_backend.simd import VECTOR_BYTES

Array = np.ndarray

# Without Numba's run-time, a view of an array costs no atomic reference count. The price is that
# kernels cannot allocate: `launch` hands each thread its buffers.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
helper = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)

# Waking the other threads costs about as much as this many vector lanes of work.
_WORK_PER_THREAD = 100_000
CACHE_LINE = 64
_DTYPES = {getattr(torch, key): np.dtype(key) for key in ("float32", "float64", "int32", "int64")}
_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@cache
def _sources_hash() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


class _TolerantCache(FunctionCache):
    """A cache that is damaged, full or read-only only costs a compilation."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Numba watches only a kernel's own file, and not those of the helpers in it."""
        return super()._index_key(signature, codegen), _sources_hash()

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # unpickling a damaged file can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


def kernel(function: Callable[..., Any]) -> Any:
    """Numba caches it beside the package or, if that is read-only, in the user's cache folder."""
    compiled = numba.njit(function, nogil=True, **_OPTIONS)
    with suppress(RuntimeError):  # neither can be written, so each process compiles for itself
        compiled._cache = _TolerantCache(function)
    return compiled


def thread_count(work: float) -> int:
    """How many threads are worth waking for about `work` elementwise steps."""
    if work < 2 * _WORK_PER_THREAD:
        return 1
    use_one_thread_if_forked()
    return min(torch.get_num_threads(), int(work // _WORK_PER_THREAD))


def launch(
    function: Callable[..., None],
    work: float,
    *arguments: Any,
    buffers: Callable[[], tuple] = tuple,
) -> None:
    """Call `function(counter, *arguments, *buffers())` on each thread, with tensors as arrays."""
    counter = np.zeros(1, np.int64)
    arrays = [as_array(a) if isinstance(a, Tensor) else a for a in arguments]

    # A kernel's first call compiles it, which Ctrl-C can only stop on the calling thread.
    if not function.overloads:  # type: ignore[attr-defined]
        counter[0] = 1 << 62
        with event.install_listener("numba:compile", _CompileNotice()):
            function(counter, *arrays, *buffers())
        counter[0] = 0

    if (threads := thread_count(work)) == 1:
        function(counter, *arrays, *buffers())
        return
    errors: list[BaseException] = []
    arrivals = itertools.count()

    def run(_: object) -> None:
        try:
            if next(arrivals) < threads:
                function(counter, *arrays, *buffers())
        except BaseException as error:  # ctypes would print it and carry on
            errors.append(error)

    if parallel := _openmp_parallel():
        # Always all of them: for a smaller team, libgomp ends the others and makes them again.
        parallel(_CALLBACK(run), None, torch.get_num_threads(), 0)
    else:
        list(_pool(torch.get_num_threads(), os.getpid()).map(run, range(threads)))
    if errors:
        raise errors[0]


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """For systems where torch's own cannot be reached. A forked `process` has lost its parent's."""
    return ThreadPoolExecutor(threads)


def as_array(tensor: Tensor) -> Array:
    tensor = tensor.detach() if tensor.requires_grad else tensor
    if not tensor.is_contiguous():
        tensor = empty(tensor, *tensor.shape).copy_(tensor)
    return tensor.numpy()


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
    if math.prod(shape) * like.element_size() < 1 << 22:
        return like.new_empty(*shape)
    return torch.from_numpy(_aligned(np.empty, like, shape))


def scratch(like: Tensor, *shape: int) -> Array:
    """Zeros for one thread's use."""
    return _aligned(np.zeros, like, shape)


def _aligned(allocate: Callable[..., Array], like: Tensor, shape: tuple[int, ...]) -> Array:
    """So that no vector straddles cache lines."""
    block = allocate(math.prod(shape) * like.element_size() + CACHE_LINE, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(block.data)) % CACHE_LINE
    return np.ndarray(shape, _DTYPES[like.dtype], block, start)


def lane_count(like: Tensor) -> int:
    return VECTOR_BYTES // like.element_size()


def padded(count: int, like: Tensor) -> int:
    """`count`, rounded up to whole vectors."""
    return count + -count % lane_count(like)


@helper
def blocks(count: int, size: int) -> int:
    """How many blocks of `size` cover `count`."""
    return (count + size - 1) // size

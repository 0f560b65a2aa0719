"""From a user's `--device` to one that exists."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from pcgraph.errors import InputError
from pcgraph.ops.backends import check_runs_on, kernels


def choose_device(name: str, backend: str | None = None) -> torch.device:
    """The device `name`, or the best for `"auto"`. Checks that the back end runs there."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() and backend != "numba" else "cpu"
    try:
        device = _existing(torch.device(name))
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"Cannot use the device {name!r}: {str(error).splitlines()[0]}") from error
    if device.type == "meta":
        raise InputError("Cannot use the device 'meta': it holds no values.")
    if backend is not None:
        check_runs_on(backend, device)
        kernels(backend)
    return device


def _existing(device: torch.device) -> torch.device:
    """A GPU is only counted: a tensor would open a context on it, which takes its memory, and a
    study's parent and most of torchrun's processes never use GPU 0."""
    if device.type != "cuda" or not torch.cuda.is_available():
        return torch.empty(1, device=device).device
    if device.index is None:
        return torch.device(
            "cuda", torch.cuda.current_device() if torch.cuda.is_initialized() else 0
        )
    if device.index >= (count := torch.cuda.device_count()):
        raise RuntimeError(f"the GPUs here are numbered from 0 to {count - 1}.")
    return device


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Draw the same numbers every time, and leave the caller's as they were."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield

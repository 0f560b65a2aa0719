"""From a user's `--device` to one that exists."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from pcgraph.errors import InputError
from pcgraph.ops.backends import choose, kernels


def choose_device(name: str, backend: str | None = None) -> torch.device:
    """The device `name`, or the best for `"auto"`. Checks that the back end runs there."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() and backend != "numba" else "cpu"
    try:
        probe = torch.empty(1, device=name)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"Cannot use the device {name!r}: {str(error).splitlines()[0]}") from error
    if probe.is_meta:
        raise InputError("Cannot use the device 'meta': it holds no values.")
    kernels(choose(backend, probe))
    return probe.device


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Draw the same numbers every time, and leave the caller's as they were."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield

"""From a user's `--device` to one that exists."""

import torch

from pcgraph.errors import InputError
from pcgraph.ops.backends import choose, kernels


def choose_device(name: str, backend: str | None = None) -> torch.device:
    """Also checks that the back end is installed and runs there."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() and backend != "numba" else "cpu"
    try:
        probe = torch.empty(1, device=name)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"Cannot use the device {name!r}: {str(error).splitlines()[0]}") from error
    kernels(choose(backend, probe))
    return probe.device

"""OpenMP's threads do not survive a fork, and a child that calls on them waits for ever."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

_FORKED_WITHOUT_EXEC = 0x40  # a flag of Linux's, PF_FORKNOEXEC


def use_one_thread_if_forked() -> None:
    """As a DataLoader's workers do. The fork may have come before pcgraph was imported."""
    if (
        not torch.compiler.is_compiling()
        and _is_forked(os.getpid())
        and torch.get_num_threads() > 1
    ):
        torch.set_num_threads(1)


@cache
def _is_forked(process: int) -> bool:
    with suppress(OSError):  # other systems do not fork their workers
        after_name = Path("/proc/self/stat").read_bytes().rpartition(b")")[2]
        return bool(int(after_name.split()[6]) & _FORKED_WITHOUT_EXEC)
    return False

"""The process that tries the kernels, so that a fault in one cannot spoil its parent.

    python -m pcgraph.ops.self_check.child REPORT DEVICE BACKEND PRIMITIVE...

It adds a line to REPORT once it is ready, and then a `Finding` for each primitive, as JSON.
"""

import json
import sys
import time
from pathlib import Path

import torch
from torch import Tensor

from pcgraph.ops.backends import kernels
from pcgraph.ops.self_check.trials import TRIALS, Inputs, Trial, awkward_sizes, real_size
from pcgraph.ops.self_check.verdicts import Finding

# A race shows as a result that changes, most readily when the device is full.
_REPEATS = 5
_TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 3e-2}


def _difference(expected: Tensor, found: Tensor) -> float:
    """Relative to the norm. Integers must be equal."""
    if expected.shape != found.shape:
        return torch.inf
    expected, found = expected.detach(), found.detach().to(expected.device)
    if not expected.is_floating_point():
        return 0 if torch.equal(expected, found) else torch.inf
    gap = (expected.float() - found.float()).norm() / expected.float().norm().clamp(min=1e-30)
    return float(gap.nan_to_num(torch.inf))


def _fault(expected: list[Tensor], trial: Trial, backend: str, tolerance: float) -> str | None:
    for repeat in range(_REPEATS):
        gaps = list(map(_difference, expected, trial(backend)))
        if max(gaps, default=0) > tolerance:
            when = "in one of several runs" if repeat else "at once"
            return f"result {gaps.index(max(gaps)) + 1} of {len(gaps)} was wrong {when}"
    return None


def _seconds(trial: Trial, backend: str, device: torch.device) -> float:
    started = time.perf_counter()
    trial(backend)
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter() - started


def examine(primitive: str, backend: str, device: torch.device) -> Finding:
    """The torch back end itself is compared with its results on the CPU."""
    home = torch.device("cpu") if backend == "torch" else device
    for size in (*awkward_sizes(device), real_size(device)):
        plain, trials = (TRIALS[primitive](Inputs(size, where)) for where in (home, device))
        timed = len(set(size.clouds)) == 1
        for reference, trial in list(zip(plain, trials, strict=True))[: 1 if timed else None]:
            if fault := _fault(reference("torch"), trial, backend, _TOLERANCE[size.dtype]):
                return Finding(f"{fault}, for {sum(size.clouds):,} x {size.channels} {size.dtype}")
    pairs = [
        (_seconds(trials[0], backend, device), _seconds(plain[0], "torch", home))
        for _ in range(2 * _REPEATS)
    ]
    return Finding(None, *map(min, zip(*pairs, strict=True)))


def main(report: str, device_name: str, backend: str, *primitives: str) -> None:
    device = torch.device(device_name)
    kernels(backend)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    torch.ones(1, device=device).item()
    with Path(report).open("a", buffering=1) as lines:
        print("ready", file=lines)
        for primitive in primitives:
            print(json.dumps(examine(primitive, backend, device)), file=lines)


if __name__ == "__main__":
    main(*sys.argv[1:])

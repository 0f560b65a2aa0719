"""Check, time and weigh one case."""

import ctypes
import gc
import math
import os
import platform
import re
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pcgraph_bench.case import OURS, Case, Setup

_SECONDS_PER_CONTENDER = 0.6
# A call this slow has no warm-up effects that matter, so its first run also gives its memory.
_SLOW_SECONDS = 2.0
PAGES_KEPT = os.environ.get("MALLOC_MMAP_MAX_") == "0"


@dataclass
class Timing:
    """Seconds a call, with the fastest and slowest run, or the reason why there are none.

    Ours also get `speedup`, the fastest peer's median over their own.
    """

    name: str
    median: float | None = None
    low: float | None = None
    high: float | None = None
    runs: int = 0
    speedup: float | None = None
    peak_bytes: int | None = None
    per_second: dict[str, float] = field(default_factory=dict)
    disagreement: float | None = None
    error: str | None = None


@dataclass
class Result:
    case: str
    timings: list[Timing]
    fastest_peer: str | None = None

    @property
    def failed(self) -> bool:
        return any(timing.error for timing in self.timings)


def measure(name: str, build: Callable[[], Case], setup: Setup) -> Result:
    """A contender that fails or disagrees gets an error in place of a time."""
    torch.manual_seed(0)
    torch.compiler.reset()
    try:
        case = build()
    except Exception as error:
        return Result(name, [Timing(OURS, error=_one_line(error))])
    timings, expected = [], None
    for contender, call in case.contenders.items():
        timing = Timing(contender)
        timings.append(timing)
        try:
            with torch.autocast(setup.device.type, torch.bfloat16, setup.bf16, cache_enabled=False):
                to_beat = min((t.median for t in timings[1:] if t.median), default=math.inf)
                expected = _run(timing, call, case, expected, setup, to_beat)
        except Exception as error:
            timing.error = _one_line(error)
    peers = {t.name: t.median for t in timings if t.median and not t.name.startswith(OURS)}
    fastest = min(peers, key=peers.__getitem__, default=None)
    for timing in timings:
        if fastest and timing.median and timing.name not in peers:
            timing.speedup = peers[fastest] / timing.median
    return Result(name, timings, fastest)


def _run(
    timing: Timing,
    call: Callable[[], Any],
    case: Case,
    expected: list[Tensor] | None,
    setup: Setup,
    to_beat: float,
) -> list[Tensor] | None:
    """Fill in the timing. Returns the digest that later contenders must match."""
    torch.manual_seed(1)  # the same dropout for all
    started = time.perf_counter()
    result, timing.peak_bytes = _weighed(call, setup.device)
    first = time.perf_counter() - started
    compiles = timing.name.startswith(OURS) or timing.name.endswith("compiled")
    slow = case.once or (first > _SLOW_SECONDS and not compiles and setup.device.type == "cpu")
    if case.digest is not None:
        found = [part.detach().cpu().double() for part in case.digest(result)]
        if expected is None:
            expected = found
        else:
            timing.disagreement = _disagreement(expected, found)
            tolerance = max(case.tolerance, 0.2) if setup.bf16 else case.tolerance
            if not timing.disagreement <= tolerance:
                raise ValueError(f"its result is {timing.disagreement:.1e} from pcgraph's")
    del result
    if not slow:
        timing.peak_bytes = _weighed(call, setup.device)[1]

    # A slow peer that is well behind another is not worth more runs.
    outrun = case.once or (slow and not PAGES_KEPT and first > 1.3 * to_beat)
    seconds = (
        [first] if outrun else _repeated(call, 5 if PAGES_KEPT or not slow else 2, setup.device)
    )
    timing.median, timing.low, timing.high = statistics.median(seconds), min(seconds), max(seconds)
    timing.runs = len(seconds)
    timing.per_second = {unit: count / timing.median for unit, count in case.counts.items()}
    return expected


def _repeated(call: Callable[[], Any], fewest: int, device: torch.device) -> list[float]:
    for _ in range(3 * PAGES_KEPT):  # the heap takes a few calls to stop growing
        call()
    seconds = [_timed(call, device) for _ in range(fewest)]
    while sum(seconds) < _SECONDS_PER_CONTENDER and len(seconds) < 200:
        seconds.append(_timed(call, device))
    return seconds


def _disagreement(expected: list[Tensor], found: list[Tensor]) -> float:
    errors = [
        (a - b).norm() / a.norm().clamp(min=1e-30) for a, b in zip(expected, found, strict=True)
    ]
    return float(torch.stack(errors).max())


def _one_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]


def _timed(call: Callable[[], Any], device: torch.device) -> float:
    if device.type == "cuda":
        with torch.cuda.device(device):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            call()
            end.record()
            end.synchronize()
        return start.elapsed_time(end) / 1000
    started = time.perf_counter()
    call()
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter() - started


def _weighed(call: Callable[[], Any], device: torch.device) -> tuple[Any, int | None]:
    """The call's result, and how far memory rose above where it began."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        return call(), torch.cuda.max_memory_allocated(device) - before
    if device.type != "cpu" or platform.libc_ver()[0] != "glibc":
        return call(), None
    ctypes.CDLL(None).malloc_trim(0)  # or pages left from earlier calls would not be counted
    resettable = False
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
        resettable = True
    before = _peak_resident_bytes()
    return call(), _peak_resident_bytes() - before if resettable else None


def _peak_resident_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

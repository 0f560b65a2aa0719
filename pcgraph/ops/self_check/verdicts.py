"""Run the check in a child process, decide which kernels to use, and keep the verdict."""

import json
import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch
from filelock import FileLock

from pcgraph import files
from pcgraph.cache import cache_folder, digest
from pcgraph.version import __version__

CHILD = [sys.executable, "-m", "pcgraph.ops.self_check.child"]
# For starting, and then for each primitive. Nearly all of that time goes on compiling.
PATIENCE_SECONDS = 180.0
_log = logging.getLogger("pcgraph")


class Finding(NamedTuple):
    """What is wrong with a kernel or, if nothing is, its time and that of stock operators."""

    fault: str | None
    seconds: float | None = None
    torch_seconds: float | None = None

    @property
    def wins(self) -> bool:
        return self.fault is None and (self.seconds or 0) < (self.torch_seconds or 0)


Verdict = dict[str, Finding]


class CheckError(Exception):
    """The check could not be made. That says nothing of the kernels, so it is not kept."""


def circumstances(device: torch.device) -> dict[str, str]:
    """All that a verdict depends on."""
    found = {"pcgraph": __version__, "python": sys.version.split()[0], "torch": torch.__version__}
    if device.type != "cuda":
        name = torch.backends.cpu.get_cpu_capability() if device.type == "cpu" else device.type
        return {"device": name, **found, "numba": metadata.version("numba")}
    card = "{}, sm_{}{}".format(
        torch.cuda.get_device_name(device), *torch.cuda.get_device_capability(device)
    )
    found = {"device": card, **found, "triton": "none"}
    if find_spec("triton"):  # whose distribution goes by several names
        import triton

        found["triton"] = triton.__version__
    with suppress(OSError):
        found["driver"] = Path("/sys/module/nvidia/version").read_text().strip()
    return found


def _require_tools(backend: str) -> None:
    if backend != "triton":
        return
    if not find_spec("triton"):
        raise CheckError("Triton is not installed")
    # Triton builds its launchers with one of these. On Windows it brings its own.
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if sys.platform != "win32" and not any(map(shutil.which, compilers)):
        raise CheckError(f"Triton needs a C compiler, and there is no {' or '.join(compilers)}")


def _run_child(arguments: Sequence[str]) -> tuple[list[str], str]:
    """The lines that it reported, and why it stopped."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    with TemporaryDirectory() as folder, (Path(folder) / "log").open("w+b") as log:
        (report := Path(folder) / "report").touch()
        command, size = [*CHILD, str(report), *arguments], -1
        child = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        try:
            while child.poll() is None and report.stat().st_size > size:
                size = report.stat().st_size
                with suppress(subprocess.TimeoutExpired):
                    child.wait(PATIENCE_SECONDS)
            hung = child.poll() is None
        finally:
            child.kill()
        log.seek(0)
        errors = [
            line for line in log.read().decode(errors="replace").split("\n") if "Error" in line
        ]
        reason = errors[-1].strip()[:300] if errors else f"it crashed with status {child.wait()}"
        return report.read_text().splitlines(), "it did not finish" if hung else reason


def check(device: torch.device, backend: str, primitives: Sequence[str]) -> Verdict:
    """A kernel that stops the child is at fault, and a new child goes on with the rest."""
    _require_tools(backend)
    verdict: Verdict = {}
    while left := [name for name in primitives if name not in verdict]:
        lines, reason = _run_child([str(device), backend, *left])
        if not lines or "out of memory" in reason:
            raise CheckError(f"the check could not run: {reason}")
        findings = [Finding(*json.loads(line)) for line in lines[1:]]
        verdict |= dict(zip(left, [*findings, Finding(reason)], strict=False))
    return verdict


def kept_verdict(
    device: torch.device, backend: str, primitives: Sequence[str], afresh: bool = False
) -> Verdict:
    """From the cache, or else from a check. Processes that start together wait for the first."""
    _require_tools(backend)
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].glob("*/*.py")))
    key = digest(circumstances(device), backend, primitives, *sources)
    path = cache_folder("checks") / f"{key}.json"
    lock = FileLock(path.with_suffix(".lock"))
    with suppress(OSError):  # a cache that cannot be written only costs a check each time
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    try:
        if not afresh:
            with suppress(OSError, ValueError, TypeError, KeyError):
                kept = json.loads(path.read_text())
                return {name: Finding(*kept[name]) for name in primitives}
            _log.warning("Checking pcgraph's kernels on this GPU. This happens once.")
        verdict = check(device, backend, primitives)
        with suppress(OSError):
            files.write(path, json.dumps(verdict))
        return verdict
    finally:
        lock.release()


@cache
def proven_kernels(
    device: torch.device, backend: str, primitives: tuple[str, ...]
) -> tuple[str, ...]:
    """The primitives whose kernels agree with torch on this device, and are faster."""
    try:
        verdict = kept_verdict(device, backend, primitives)
    except (CheckError, OSError) as error:
        _log.warning(f"pcgraph is using its slower torch back end on {device}: {error}.")
        return ()
    if faulty := [name for name, finding in verdict.items() if finding.fault]:
        _log.warning(
            f"pcgraph is using its slower torch back end on {device} for {', '.join(faulty)}: "
            f"{verdict[faulty[0]].fault}. `pcgraph check` says more."
        )
    return tuple(name for name, finding in verdict.items() if finding.wins)

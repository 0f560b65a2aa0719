"""Run a study's jobs on a cluster, through submitit."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pcgraph.errors import InputError, did_you_mean
from pcgraph.study.job import Job
from pcgraph.study.local import Event

_COMMON = (  # noqa: SIM905
    "name timeout_min mem_gb nodes cpus_per_task gpus_per_node tasks_per_node stderr_to_stdout"
).split()
_LISTS = ("slurm_setup", "slurm_teardown", "slurm_srun_args", "local_setup")
# Slurm's own defaults are one core and little memory. Each of ours gives way to any option of the
# user's that has one of its words.
_RESOURCES = {
    "cpus_per_task": (4, ("cpus",)),
    "mem_gb": (16, ("mem",)),
    "gpus_per_node": (1, ("gpus", "gres")),
}


class Cluster:
    """Checks its options at once, so that a mistake costs no preparation of data.

    Args:
        kind: submitit's `"slurm"` or `"local"`.
        options: Its executor's parameters. Text is read as JSON where it can be, so `1.5` is a
            number.
        workers: How many jobs may run at once.
    """

    def __init__(self, kind: str, options: dict[str, Any], workers: int | None) -> None:
        if not find_spec("submitit"):
            raise InputError("A cluster needs pcgraph's 'slurm' extra: pip install submitit")
        from submitit import LocalExecutor, SlurmExecutor

        known = [*_COMMON, *(f"slurm_{n}" for n in SlurmExecutor._valid_parameters())]
        known += [f"local_{name}" for name in LocalExecutor._valid_parameters()]
        known += [f"{prefix}_{name}" for prefix in ("slurm", "local") for name in _COMMON]
        for name in options.keys() - set(known):
            hint = did_you_mean(name, sorted(known))
            raise InputError(f"--cluster-option: submitit has no {name!r}. {hint}")
        self.kind = kind
        self.options = {name: _parsed(name, value) for name, value in options.items()}
        if workers:
            self.options.setdefault("slurm_array_parallelism", workers)

    def run(self, jobs: list[Job], logs: Path) -> Iterator[Event]:
        """Submit `jobs` as one array, and wait for them. submitit's files go to `logs`."""
        import submitit

        try:
            executor = submitit.AutoExecutor(logs, cluster=self.kind)
            executor.update_parameters(**self._defaults(jobs) | self.options)
            running = dict(zip(executor.submit_array(jobs), jobs, strict=True))
        except (AssertionError, NameError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"Cannot submit the runs: {' '.join(str(error).split())}") from error
        try:
            while running:
                time.sleep(1)
                for handle in [handle for handle in running if handle.done()]:
                    failed = handle.exception()
                    outcome = (
                        f"Its job failed: see {handle.paths.stderr}" if failed else handle.result()
                    )
                    yield running.pop(handle), outcome
                yield None
        finally:
            for handle in running:
                handle.cancel(check=False)

    def _defaults(self, jobs: list[Job]) -> dict[str, Any]:
        defaults: dict[str, Any] = {"name": "pcgraph", "timeout_min": 24 * 60}
        if self.kind == "slurm":
            given = " ".join([*self.options, *self.options.get("slurm_additional_parameters", ())])
            for name, (amount, words) in _RESOURCES.items():
                if not any(word in given for word in words):
                    defaults[name] = amount
            if not any(job.settings.device.startswith("cuda") for job in jobs):
                defaults.pop("gpus_per_node", None)
        return defaults


def _parsed(name: str, value: Any) -> Any:
    if isinstance(value, str) and name != "name":
        with suppress(ValueError):
            value = json.loads(value)
    return [value] if name in _LISTS and isinstance(value, str) else value

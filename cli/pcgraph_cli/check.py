"""`pcgraph check`."""

import json
import platform
from typing import TYPE_CHECKING, Any

import typer

from pcgraph_cli.options import Device, Json
from pcgraph_cli.terminal import say, show_table, warn

if TYPE_CHECKING:
    from pcgraph.ops.self_check.verdicts import Finding


def check(device: Device = "auto", as_json: Json = False) -> None:
    """Try the kernels against stock torch on a device, and print a report fit for a bug report.

    On CUDA, those that agree and are faster become the default.
    """
    from pcgraph.ops.backends import CHECKED_PRIMITIVES
    from pcgraph.ops.self_check.verdicts import CheckError, circumstances, kept_verdict
    from pcgraph.training.devices import choose_device

    chosen = choose_device(device)
    backend = {"cpu": "numba", "cuda": "triton"}.get(chosen.type, "torch")
    about = circumstances(chosen) | {"system": platform.platform(), "backend": backend}
    if not as_json:
        for name, value in about.items():
            say(f"{name}: {value}")
    try:
        verdict, error = kept_verdict(chosen, backend, CHECKED_PRIMITIVES, afresh=True), None
    except CheckError as failure:
        verdict, error = {}, str(failure)

    def used(finding: "Finding") -> str:
        return "torch" if chosen.type == "cuda" and not finding.wins else backend

    if as_json:
        kernels = {name: f._asdict() | {"default": used(f)} for name, f in verdict.items()}
        print(json.dumps(about | {"error": error, "kernels": kernels}, indent=1))
    elif error:
        warn(f"Nothing was checked: {error}.", "red")
    else:
        reference = "CPU" if backend == "torch" else "torch"
        table: list[list[Any]] = [
            ["primitive", "result", "default", f"{backend} ms", f"{reference} ms"]
        ]
        for name, finding in verdict.items():
            times = (f"{1000 * seconds:.2f}" if seconds else "" for seconds in finding[1:])
            table.append([name, "FAULTY" if finding.fault else "agrees", used(finding), *times])
        say("")
        show_table(table, left=3)
        for name, finding in verdict.items():
            if finding.fault:
                say(f"{name}: {finding.fault}", "red")
    if error or any(finding.fault for finding in verdict.values()):
        raise typer.Exit(1)

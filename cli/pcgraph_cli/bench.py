"""`pcgraph bench`."""

import json
import shutil
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pcgraph.errors import InputError
from pcgraph_cli.options import Device, Json, check_plot
from pcgraph_cli.terminal import say, show_table, warn

if TYPE_CHECKING:
    from pcgraph_bench.measure import Result, Timing


class SuiteName(StrEnum):
    knn = "knn"
    edgeconv = "edgeconv"
    model = "model"
    hierarchy = "hierarchy"
    graphs = "graphs"
    reuse = "reuse"
    layers = "layers"
    segment = "segment"
    small = "small"
    scaling = "scaling"
    sweep = "sweep"
    epoch = "epoch"
    inputs = "inputs"
    prepare = "prepare"
    store = "store"


def bench(
    suite: Annotated[SuiteName, typer.Argument(help="What to time.")] = SuiteName.edgeconv,
    only: Annotated[str, typer.Option(help="Only the cases whose name contains this.")] = "",
    device: Device = "auto",
    backend: Annotated[str | None, typer.Option(help="pcgraph's back end.")] = None,
    clouds: Annotated[int, typer.Option(min=2, help="Clouds a batch.")] = 32,
    points: Annotated[int, typer.Option(min=1, help="Points a cloud.")] = 1024,
    k: Annotated[int, typer.Option(min=1, help="Neighbours a point.")] = 20,
    bf16: Annotated[bool, typer.Option("--bf16", help="Run everyone under autocast.")] = False,
    compiled_peers: Annotated[
        bool | None,
        typer.Option(help="Also time the peers under torch.compile. Default: if it can."),
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(exists=True, help="A scan for 'graphs' or 'segment'; meshes for 'prepare'."),
    ] = None,
    as_json: Json = False,
    out: Annotated[Path | None, typer.Option(help="Write JSON here, after each case.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the throughputs to this image.")] = None,
) -> None:
    """Time pcgraph beside its peers, after checking that their results agree."""
    from pcgraph.training.devices import choose_device
    from pcgraph_bench.case import Setup
    from pcgraph_bench.measure import measure
    from pcgraph_bench.suites import SUITES, hardware, record

    chosen = choose_device(device, backend)
    can_compile = chosen.type == "cuda" or (chosen.type == "cpu" and bool(shutil.which("g++")))
    compiled = can_compile if compiled_peers is None else compiled_peers
    setup = Setup(chosen, backend, clouds, points, k, bf16, compiled, data)
    cases = {name: build for name, build in SUITES[suite](setup).items() if only in name}
    if not cases:
        raise InputError(f"No case of '{suite}' has {only!r} in its name.")
    if out and not out.parent.is_dir():
        raise InputError(f"There is no folder {out.parent} to write {out.name} in.")
    check_plot(plot)
    if not as_json:
        say(f"{hardware(chosen)}. By default {clouds} clouds of {points:,} points, k = {k}.")

    results = []
    for name, build in cases.items():
        results.append(measure(name, build, setup))
        if out:
            out.write_text(json.dumps(record(setup, results), indent=1) + "\n")
        if not as_json:
            _show(results[-1])
        for timing in results[-1].timings:
            if timing.error:
                warn(f"{name}: {timing.name} failed. {timing.error}", "red")
    if as_json:
        print(json.dumps(record(setup, results), indent=1))
    if plot:
        from pcgraph_bench.plot import plot_results

        plot_results(results, hardware(chosen), plot)
    if any(result.failed for result in results):
        raise typer.Exit(1)


def _show(result: "Result") -> None:
    ratios = [
        f"{t.name} is {t.speedup:.3g}x as fast as {result.fastest_peer}"
        for t in result.timings
        if t.speedup
    ]
    say("")
    say(". ".join([result.case, *ratios]), "bold")
    units = list(dict.fromkeys(unit for timing in result.timings for unit in timing.per_second))
    headings = ["", "median ms", "range", "peak MB", *(f"{unit}/s" for unit in units)]
    show_table([headings, *(_row(timing) for timing in result.timings if not timing.error)])


def _row(timing: "Timing") -> list[str]:
    median, low, high = (_short(1000 * (t or 0)) for t in (timing.median, timing.low, timing.high))
    memory = "" if timing.peak_bytes is None else f"{timing.peak_bytes / 1e6:,.0f}"
    rates = [f"{_short(r / 1e6)}M" if r >= 1e6 else _short(r) for r in timing.per_second.values()]
    return [timing.name, median, f"{low}-{high}", memory, *rates]


def _short(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

"""Draw a suite's throughputs."""

from pathlib import Path

from matplotlib.figure import Figure

from pcgraph.reporting.figures import save_figure
from pcgraph_bench.measure import Result


def plot_results(results: list[Result], title: str, path: Path) -> None:
    """A row a case and a dot a contender, on a log scale, so that equal gaps are equal ratios."""
    figure = Figure(figsize=(10, 1.8 + 0.32 * len(results)), layout="constrained")
    axes = figure.subplots()
    dots: dict[str, list[tuple[float, int]]] = {}
    for row, result in enumerate(results):
        for timing in result.timings:
            if timing.median:
                rate = timing.per_second.get("points", 1 / timing.median)
                dots.setdefault(timing.name, []).append((rate, row))
    for name, places in dots.items():
        axes.scatter(*zip(*places, strict=True), label=name, zorder=2)
    axes.set_yticks(range(len(results)), [result.case for result in results])
    axes.set(xscale="log", ylim=(len(results) - 0.5, -0.5), title=title)
    axes.set_xlabel("points a second (calls, where a case counts no points)")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=4)
    save_figure(figure, path)

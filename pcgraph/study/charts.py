"""A study's figures."""

from collections import defaultdict
from statistics import mean
from typing import Any

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pcgraph.reporting.text import printable
from pcgraph.study.results import CellResult, Results
from pcgraph.study.statistics import Effect

_MAX_IN_A_LEGEND = 30


def _style(number: int, cell: CellResult) -> dict[str, Any]:
    return {
        "color": colormaps["tab10"](number % 10),
        "marker": "os^D"[number // 10 % 4],
        "label": printable(cell.title)[-60:],
    }


def _with_legend(figure: Figure) -> Figure:
    entries = {
        name: handle
        for axes in figure.axes
        for handle, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if len(entries) <= _MAX_IN_A_LEGEND:
        legend = figure.legend(
            entries.values(), entries, loc="outside lower center", ncols=2, fontsize=9
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
        figure.set_figheight(figure.get_figheight() + 0.11 * len(entries))
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    return figure


def effects_chart(effects: dict[str, dict[str, Effect]], score: str) -> Figure:
    """A row for each change, with a colour for each of the names that its effects have."""
    figure = Figure(figsize=(9, 1.3 + 0.45 * min(len(effects), 100)), layout="constrained")
    axes = figure.subplots()
    series = list(dict.fromkeys(name for by_name in effects.values() for name in by_name))
    for row, by_name in enumerate(effects.values()):
        for name, effect in by_name.items():
            number = series.index(name)
            place, color = row + 0.26 * (number - (len(series) - 1) / 2), f"C{number}"
            axes.plot(100 * effect.mean, place, "o", color=color, label=name)
            if effect.interval:
                axes.plot([100 * end for end in effect.interval], [place, place], color=color)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(
        range(len(effects)), [printable(name)[-60:] for name in effects], parse_math=False
    )
    axes.set(
        ylim=(len(effects) - 0.5, -0.5),
        xlabel=f"effect on {score}, in points, with its 95% interval",
    )
    return _with_legend(figure)


def curves_chart(results: Results) -> Figure:
    """Each cell's score by epoch, as a mean over seeds."""
    figure, score = Figure(figsize=(10, 4), layout="constrained"), results.task.score
    rows = [
        row for cell in results.finished for run in cell.runs.values() for row in run["history"]
    ]
    splits = [
        split
        for split in ("train", "val", "test")
        if any(row.get(f"{split}_{score}") for row in rows)
    ]
    for axes, split in zip(
        figure.subplots(1, len(splits), sharey=True, squeeze=False)[0], splits, strict=True
    ):
        for number, cell in enumerate(results.finished):
            by_epoch = defaultdict(list)
            for row in (row for run in cell.runs.values() for row in run["history"]):
                if row["phase"] == "train" and row.get(f"{split}_{score}"):
                    by_epoch[int(row["epoch"])].append(100 * float(row[f"{split}_{score}"]))
            axes.plot(
                list(by_epoch),
                list(map(mean, by_epoch.values())),
                markersize=3,
                **_style(number, cell),
            )
        axes.set(xlabel="epoch", title={"train": "training", "val": "validation"}.get(split, split))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.axes[0].set_ylabel(f"{results.task.scores[score]} %")
    return _with_legend(figure)


def costs_chart(results: Results) -> Figure:
    """Each cell's test score against its parameters, training time and latency."""
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    costs = {
        "parameters": ("parameters, millions", 1e-6),
        "train_seconds": ("training time, minutes", 1 / 60),
        "latency_seconds": ("latency for one cloud, ms", 1e3),
    }
    for axes, (cost, (name, factor)) in zip(
        figure.subplots(1, 3, sharey=True), costs.items(), strict=True
    ):
        for number, cell in enumerate(results.finished):
            if (spent := cell.mean(cost)) is not None:
                axes.plot(
                    factor * spent,
                    100 * (cell.mean(results.test_score) or 0),
                    linestyle="",
                    **_style(number, cell),
                )
        axes.set(xlabel=name, xlim=(0, 1.1 * axes.get_xlim()[1]))
    figure.axes[0].set_ylabel(f"test {results.task.scores[results.task.score]} %")
    return _with_legend(figure)

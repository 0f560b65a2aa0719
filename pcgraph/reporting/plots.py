"""A run's pictures."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pcgraph.reporting.figures import save_figure
from pcgraph.reporting.text import printable


def plot_curves(
    history: list[dict[str, Any]], score: str, chosen_epoch: int, title: str, path: Path
) -> None:
    """The `score` and the loss of each split in `history`, by epoch."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    curves = [("train", split, split) for split in ("train", "val", "test")]
    for axes, measure in zip(figure.subplots(1, 2), (score, "loss"), strict=True):
        for phase, split, label in [*curves, ("refit", "train", "refit")]:
            key = f"{split}_{measure}"
            if rows := [row for row in history if row["phase"] == phase and key in row]:
                axes.plot(
                    [row["epoch"] for row in rows], [row[key] for row in rows], ".-", label=label
                )
        axes.axvline(chosen_epoch, color="grey", linestyle=":", label="chosen")
        axes.set(xlabel="epoch", ylabel=measure)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
    figure.axes[0].yaxis.set_major_formatter(PercentFormatter(1))
    figure.axes[0].legend()
    figure.suptitle(title)
    save_figure(figure, path)


def plot_confusion(
    classes: Sequence[str], confusion: list[list[int]], title: str, path: Path
) -> None:
    """`confusion[true][predicted]` counts clouds."""
    names, counts = [printable(name)[:30] for name in classes], np.array(confusion)
    side = min(4 + 0.2 * len(names), 24)
    figure = Figure(figsize=(side, side), layout="constrained")
    axes = figure.subplots()
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    if len(names) <= 100:  # more could not be read
        axes.set_xticks(range(len(names)), names, rotation=90, parse_math=False)
        axes.set_yticks(range(len(names)), names, parse_math=False)
        for true, predicted in zip(*counts.nonzero(), strict=True):
            colour = "white" if shares[true, predicted] > 0.5 else "black"
            style: dict[str, Any] = {"ha": "center", "va": "center", "size": 7, "color": colour}
            axes.text(predicted, true, counts[true, predicted], **style).set_in_layout(False)
    axes.set(xlabel="predicted", ylabel="true")
    figure.suptitle(title, size=10, wrap=True)
    save_figure(figure, path)


def plot_shares(shares: Mapping[str, float], measure: str, title: str, path: Path) -> None:
    """A bar for each class."""
    figure = Figure(figsize=(7, min(1.5 + 0.22 * len(shares), 24)), layout="constrained")
    axes = figure.subplots()
    axes.barh(range(len(shares)), list(shares.values()))
    axes.set_yticks(range(len(shares)), [printable(n)[:30] for n in shares], parse_math=False)
    axes.set(xlabel=measure, xlim=(0, 1), ylim=(len(shares), -1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.suptitle(title, size=10, wrap=True)
    save_figure(figure, path)


def plot_corruptions(
    clean: float, by_level: Mapping[str, Sequence[float]], score: str, title: str, path: Path
) -> None:
    """A line for each corruption, from the `clean` score through its levels."""
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, levels in by_level.items():
        axes.plot([clean, *levels], ".-", label=name.replace("_", " "))
    axes.set(xlabel="level (0 is clean)", ylabel=score, ylim=(0, 1), title=title)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center")
    save_figure(figure, path)

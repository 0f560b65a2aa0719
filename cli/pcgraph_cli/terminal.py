"""The consoles. Markup is off and control characters are escaped: users' text stays text."""

import os
import textwrap
from collections.abc import Sequence
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from pcgraph.reporting.text import printable

_GAP = "   "


def _console(stderr: bool) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal and "COLUMNS" not in os.environ:
        console.width = 1000  # a pipe has no edge to wrap at
    return console


out, err = _console(False), _console(True)


def say(text: object, style: str = "") -> None:
    """Print one line."""
    out.print(Text(printable(text), style), soft_wrap=True)


def warn(text: object, style: str = "yellow") -> None:
    """Print lines to standard error."""
    for line in str(text).split("\n"):
        err.print(Text(printable(line), style), soft_wrap=True)


def show_table(table: Sequence[Sequence[object]], left: int = 1) -> None:
    """Print headings and rows. The first `left` columns are text, and the rest are figures.

    No name or figure is ever cut. If the table is too wide, first its headings are folded, and
    then each row's first cell gets a line of its own.
    """
    headings, *rows = ([printable(cell) for cell in row] for row in table)
    widths = [max(map(cell_len, column)) for column in zip(headings, *rows, strict=True)]

    def fits(widths: list[int]) -> bool:
        return sum(widths) + len(_GAP) * (len(widths) - 1) <= out.width

    if not fits(widths):
        longest_words = [max(heading.split() or [""], key=cell_len) for heading in headings]
        widths = [max(map(cell_len, column)) for column in zip(longest_words, *rows, strict=True)]
    stacked = not fits(widths)
    if stacked:
        headings[0], widths[0] = "", 0

    def line(cells: Sequence[str]) -> str:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True)]
        padded = [
            c + gap if n < left else gap + c
            for n, (c, gap) in enumerate(zip(cells, gaps, strict=True))
        ]
        return (_GAP[:2] if stacked else _GAP).join(padded).rstrip()

    folded = [
        textwrap.wrap(h, max(width, 1))[::-1] for h, width in zip(headings, widths, strict=True)
    ]
    for cells in reversed(list(zip_longest(*folded, fillvalue=""))):
        say(line(cells), "bold")
    lines = ["─" * min(out.width, cell_len(line(["x" * width for width in widths])))]
    for number, row in enumerate(rows):
        if stacked and row[0] and (number == 0 or row[0] != rows[number - 1][0]):
            lines.append(row[0])
        lines.append(line(["", *row[1:]] if stacked else row))
    print("\n".join(lines), file=out.file)

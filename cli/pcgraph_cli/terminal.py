"""The consoles. Markup is off and control characters are escaped: users' text stays text."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def _console(stderr: bool) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000  # a pipe has no edge to wrap at
    return console


out, err = _console(False), _console(True)


def printable(text: object) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def say(text: object, style: str = "") -> None:
    out.print(Text(printable(text), style), soft_wrap=True)


def warn(text: object, style: str = "yellow") -> None:
    for line in str(text).split("\n"):
        err.print(Text(printable(line), style), soft_wrap=True)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """The first `left` columns are text, and the rest figures."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for number, heading in enumerate(headings):
        justify = "left" if number < left else "right"
        table.add_column(printable(heading), justify=justify, overflow="fold")  # type: ignore[arg-type]
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    out.print(table)

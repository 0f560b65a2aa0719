"""Progress as bars on a terminal, and as plain lines in a pipe."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

import rich.progress as bars
from rich.console import Console
from rich.text import Text

from pcgraph.progress import SILENT, Progress
from pcgraph.reporting.text import printable

_SECONDS_BETWEEN_LINES = 30


class _Lines(Progress):
    def __init__(self, console: Console) -> None:
        self.console, self.last = console, time.monotonic()

    def note(self, text: str) -> None:
        self.console.print(Text(printable(text)), soft_wrap=True)
        self.last = time.monotonic()

    def advance(self, task: str, done: int, total: int, detail: str = "") -> None:
        if time.monotonic() - self.last > _SECONDS_BETWEEN_LINES:
            self.note(f"{task}: {done / max(total, 1):.0%} {detail}")


class _Bars(_Lines):
    def __init__(self, display: bars.Progress) -> None:
        super().__init__(display.console)
        self.display = display
        self.tasks: dict[str, bars.TaskID] = {}

    def advance(self, task: str, done: int, total: int, detail: str = "") -> None:
        if task not in self.tasks:
            self.tasks[task] = self.display.add_task(printable(task), completed=done, detail="")
        self.display.update(self.tasks[task], completed=done, total=total, detail=printable(detail))
        if done >= total:
            self.display.remove_task(self.tasks.pop(task))


def is_main() -> bool:
    """Of the processes that `torchrun` starts, only the first speaks."""
    return os.environ.get("RANK", "0") == "0" or "LOCAL_RANK" not in os.environ


@contextmanager
def shown(console: Console) -> Iterator[Progress]:
    if not is_main():
        yield SILENT
    elif not console.is_terminal:
        yield _Lines(console)
    else:
        columns = (
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TextColumn("{task.fields[detail]}", markup=False),
            bars.TimeRemainingColumn(),
        )
        options = {"transient": True, "redirect_stdout": False}
        with bars.Progress(*columns, console=console, refresh_per_second=4, **options) as display:  # type: ignore[arg-type]
            yield _Bars(display)

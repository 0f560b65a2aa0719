"""What a run tells its user as it goes: lines, the history, TensorBoard and plots."""

import math
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any

from pcgraph import files
from pcgraph.progress import Progress
from pcgraph.reporting.tables import csv_text
from pcgraph.runs.folder import HISTORY, Run
from pcgraph.tasks import Task

History = list[dict[str, Any]]

# A study reads the history for only a moment, so a few tries outlast it.
_TRIES, _SECONDS_BETWEEN_TRIES = 5, 0.1
# Epochs of under a second are printed only so often that there are about this many lines.
_MAX_LINES = 40


class Logger:
    """Only a logger that `writes` touches the run's folder."""

    def __init__(self, run: Run, task: Task, progress: Progress, writes: bool) -> None:
        self.run, self.task, self.progress, self.writes = run, task, progress, writes
        self.board: Any = None

    def begin(self, epochs_done: int) -> None:
        verb = f"Resuming after epoch {epochs_done}" if epochs_done else "Training"
        self.progress.note(f"{verb}: {self.run.settings.model}, in {self.run.path}")
        if self.writes and self.run.settings.tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self.board = SummaryWriter(self.run.path / "tensorboard", purge_step=epochs_done + 1)

    def epoch(self, history: History, epochs: int) -> None:
        """After each of `epochs`. The last row of `history` is new."""
        row, score = history[-1], self.task.score
        self._write_history(history, HISTORY)
        if self.board is not None:
            for key in row.keys() - {"phase", "epoch"}:
                self.board.add_scalar(key, row[key], len(history))
            self.board.flush()
        if row["epoch"] % math.ceil(epochs / _MAX_LINES) and row["seconds"] < 1:
            return
        splits = [split for split in ("train", "val", "test") if f"{split}_{score}" in row]
        scores = "  ".join(f"{split} {row[f'{split}_{score}']:6.1%}" for split in splits)
        left = timedelta(seconds=round(row["seconds"] * (epochs - row["epoch"])))
        self.progress.note(
            f"epoch {row['epoch']:{len(str(epochs))}}/{epochs}  loss {row['train_loss']:.3f}  "
            f"{scores}  {row['clouds_per_second']:,.0f} clouds/s  {left} left"
        )

    def end(self, history: History, metrics: dict[str, Any]) -> None:
        """Write the whole history and the plots."""
        from pcgraph.reporting.plots import plot_curves

        for _ in range(_TRIES):
            if self._write_history(history, HISTORY):
                break
            time.sleep(_SECONDS_BETWEEN_TRIES)
        else:
            self._write_history(history, "history-complete.csv")
            self.progress.note(f"{HISTORY} is open elsewhere. All of it is in history-complete.csv")
        title = self.task.headline(metrics["test"])[0]
        plot_curves(history, self.task.score, metrics["epoch"], title, self.run.path / "curves.png")
        self.task.plot(metrics["test"], title, self.run.path)
        if self.board is not None:
            self.board.close()

    def _write_history(self, history: History, name: str) -> bool:
        """False if the file cannot be replaced, as on Windows while another program has it open."""
        columns = list(dict.fromkeys(key for row in history for key in row))
        rows = [[row.get(key, "") for key in columns] for row in history]
        with suppress(PermissionError):
            files.write(self.run.path / name, csv_text([columns, *rows]))
            return True
        return False

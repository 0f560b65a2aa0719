"""What a run tells its user as it goes: lines, the history, TensorBoard and plots."""

from datetime import timedelta
from typing import Any

from pcgraph.progress import Progress
from pcgraph.reporting import plots
from pcgraph.runs.folder import Run


class Logger:
    def __init__(self, run: Run, progress: Progress, writes: bool) -> None:
        self.run, self.progress, self.writes = run, progress, writes
        self.board: Any = None

    def begin(self, epochs_done: int) -> None:
        verb = f"Resuming after epoch {epochs_done}" if epochs_done else "Training"
        self.progress.note(f"{verb}: {self.run.settings.model}, in {self.run.path}")
        if not self.writes:
            return
        self.run.write_settings()
        if self.run.settings.tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self.board = SummaryWriter(self.run.path / "tensorboard", purge_step=epochs_done + 1)

    def epoch(self, history: list[dict[str, Any]], epochs: int) -> None:
        row = history[-1]
        self.run.write_history(history)
        if self.board is not None:
            for key in row.keys() - {"phase", "epoch"}:
                self.board.add_scalar(key, row[key], len(history))
            self.board.flush()
        splits = [split for split in ("train", "val", "test") if f"{split}_accuracy" in row]
        accuracies = "  ".join(f"{split} {row[f'{split}_accuracy']:6.1%}" for split in splits)
        left = timedelta(seconds=round(row["seconds"] * (epochs - row["epoch"])))
        self.progress.note(
            f"epoch {row['epoch']:{len(str(epochs))}}/{epochs}  loss {row['train_loss']:.3f}  "
            f"{accuracies}  {row['clouds_per_second']:,.0f} clouds/s  {left} left"
        )

    def end(self, history: list[dict[str, Any]], metrics: dict[str, Any]) -> None:
        self.run.write_history(history)
        plots.plot_curves(history, metrics, self.run.path / "curves.png")
        plots.plot_confusion(metrics["test"], self.run.path / "confusion.png")
        if self.board is not None:
            self.board.close()

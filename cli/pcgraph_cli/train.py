"""`pcgraph train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pcgraph.config.settings import Settings, overridden, read_toml
from pcgraph.errors import InputError
from pcgraph.training.allocator import keep_freed_pages
from pcgraph_cli import terminal
from pcgraph_cli.evaluate import headline
from pcgraph_cli.options import given, takes_settings
from pcgraph_cli.progress import is_main, shown


@takes_settings
def train(
    out: Annotated[Path | None, typer.Option(help="The new run's folder (runs/MODEL-N).")] = None,
    config: Annotated[
        Path | None, typer.Option(help="Settings as TOML, such as a run's. Options override it.")
    ] = None,
    resume: Annotated[
        Path | None, typer.Option(help="A run that was stopped, to go on with.")
    ] = None,
    **options: Any,
) -> None:
    """Train a classifier. Whatever is not given follows --recipe, or the model's own."""
    values = given(options)
    if resume and (out or config or values.keys() - {"device"}):
        raise InputError("--resume uses the run's own settings. It takes no option but --device.")
    settings = Settings.of(overridden(read_toml(config) if config else {}, values))

    from pcgraph.training import fit

    keep_freed_pages()
    with shown(terminal.out) as progress:
        try:
            run = (
                fit.resume(resume, progress, values.get("device"))
                if resume
                else fit.train(settings, out, progress)
            )
        except KeyboardInterrupt:
            terminal.warn(f"Stopped. To go on: pcgraph train --resume {resume or out or 'RUN'}")
            raise
    if is_main():
        metrics = run.metrics
        terminal.say(
            f"{headline(metrics['test'])}, with the weights of epoch {metrics['epoch']}", "bold"
        )
        terminal.say(f"Saved in {run.path}")

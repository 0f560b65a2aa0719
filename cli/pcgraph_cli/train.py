"""`pcgraph train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pcgraph.config.checks import check_names
from pcgraph.config.precedence import overridden
from pcgraph.config.settings import Settings, read_toml
from pcgraph.errors import InputError
from pcgraph.runs.folder import Run, require_unused
from pcgraph.training.allocator import keep_freed_pages
from pcgraph_cli import terminal
from pcgraph_cli.evaluate import show_headline
from pcgraph_cli.options import given
from pcgraph_cli.progress import is_main, shown


def train(
    out: Annotated[
        Path | None, typer.Option(help="The new run's folder (runs/MODEL-N).", metavar="FOLDER")
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(
            help="Settings as TOML, such as a run's. Options override it.", metavar="FILE"
        ),
    ] = None,
    resume: Annotated[
        Path | None, typer.Option(help="A run that was stopped, to go on with.", metavar="RUN")
    ] = None,
    **options: Any,
) -> None:
    """Train a classifier or a segmenter, and score it on held-out clouds.

    \b
      pcgraph train --recipe fast --data my_scans --out runs/mine

    \b
    Give each class a folder, or list your files in --labels FILE:
      my_scans/chair/001.ply    or, with a split of your own,
      my_scans/chair/002.xyz    my_scans/chair/train/001.ply
      my_scans/table/001.las    my_scans/chair/test/002.xyz

    With --task segment, each point needs a label: a LAS class, a field or a file beside it.

    Whatever is not given follows --recipe, or the model's own recipe.
    """
    values = given(options)
    if resume and (out or config or values.keys() - {"device"}):
        raise InputError("--resume uses the run's own settings. It takes no option but --device.")
    settings = Settings.of(overridden(read_toml(config) if config else {}, values))
    # Before torch is loaded, so that a slip of the finger fails at once.
    check_names(settings)
    if earlier := resume or settings.init:
        Run(earlier)
    if out and is_main():
        require_unused(out)

    from pcgraph.tasks import task_class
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
        show_headline(task_class(run.settings)(run.settings, run.record.classes), run.metrics)
        terminal.say(f"Saved in {run.path}, with the weights of epoch {run.metrics['epoch']}")

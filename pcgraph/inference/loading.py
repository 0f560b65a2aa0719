"""Open a trained run, as the kind of predictor that its task needs."""

import warnings
from pathlib import Path
from typing import Any

from pcgraph.inference.predictor import Predictor
from pcgraph.inference.segmenter import Segmenter
from pcgraph.runs.folder import Run


def predictor_for(run: str | Path, *arguments: Any, **options: Any) -> Predictor:
    """The arguments are `Predictor`'s."""
    kind = Segmenter if Run(run).settings.task == "segment" else Predictor
    return kind(run, *arguments, **options)


def load(
    run: str | Path, device: str = "auto", backend: str | None = None, outliers: str | None = None
) -> Predictor:
    """Open a trained run. This runs no code from its folder.

    Args:
        run: Its folder, or `"modelnet40"` for the model that comes with pcgraph.
        device: Where the model runs. `"auto"` takes CUDA if there is one.
        backend: The back end. By default, the best for the device.
        outliers: `"drop"` or `"keep"` a scan's missing returns and stray points. By default they
            are dropped, unless the run was trained with `--outliers keep`. A segmenter
            labels every point.
    """
    predictor = predictor_for(run, device, backend, outliers=outliers)
    if predictor.caveat:
        warnings.warn(predictor.caveat, stacklevel=2)
    return predictor

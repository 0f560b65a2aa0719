"""Named sets, folders and archives as PyG datasets of `Data(pos, y)`."""

from collections.abc import Callable, Sequence
from pathlib import Path

from pcgraph.datasets.dataset import CloudDataset, identical_shapes
from pcgraph.datasets.layouts import find_source
from pcgraph.datasets.sources.base import Request
from pcgraph.transforms import Preparation

__all__ = ["CloudDataset", "find_source", "identical_shapes", "load"]


def load(
    data: str | Path = "shapes",
    train: bool = True,
    *,
    points: int = 1024,
    classes: Sequence[str] | None = None,
    features: Sequence[str] = (),
    normalize: str = "sphere",
    up: str | None = None,
    skip_bad: bool = False,
    transform: Callable | None = None,
) -> CloudDataset:
    """One split of anything that `pcgraph train --data` takes, as a model would see it.

    The arguments are the settings of the same names, and `transform` is PyG's.
    """
    preparation = Preparation(points, normalize, tuple(features))
    wanted = (classes,) if isinstance(classes, str) else tuple(classes or ())
    splits = find_source(data).load(Request(preparation, wanted or None, up, skip_bad))
    part = splits.train if train else splits.test
    view = part.view(preparation)
    return CloudDataset(
        view.values, view.clouds.segments.sizes, part.y, part.classes, part.names, transform
    )

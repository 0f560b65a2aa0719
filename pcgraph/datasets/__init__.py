"""Named sets, folders and archives as PyG datasets of `Data(pos, y)`."""

from collections.abc import Callable, Sequence
from pathlib import Path

from pcgraph.datasets.dataset import CloudDataset
from pcgraph.datasets.layouts import find_source
from pcgraph.datasets.sources.base import Request
from pcgraph.datasets.splits import identical_shapes
from pcgraph.io.columns import ColumnNames, Columns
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
    labels: str | Path | None = None,
    columns: ColumnNames = None,
    outliers: str = "drop",
    skip_bad: bool = False,
    transform: Callable | None = None,
) -> CloudDataset:
    """One split of anything that `pcgraph train --data` takes, prepared as for a model.

    Args:
        data: A name, a folder, an archive or an HDF5 file.
        train: Whether to give the training and validation clouds, and not the test clouds.
        points: The number of points to keep of each cloud.
        classes: The names of the classes to keep, or `"modelnet10"`. By default, all.
        features: The attributes or columns that make up `x`. They are not scaled.
        normalize: `"sphere"` fits each cloud to the unit sphere, and `"center"` keeps real size.
        up: The files' up axis. By default, the layout's or each format's.
        labels: A table of `file` and `label`, in place of a folder for each class.
        columns: Names or maps the files' columns, as in `pcgraph.io.read`.
        outliers: `"drop"` or `"keep"` a scan's missing returns and stray points.
        skip_bad: Whether to leave out files that cannot be read.
        transform: PyG's.

    Returns:
        A dataset of `Data` with `pos` (`[points, 3]`, y up), `y` (`[1]`) and, with `features`, `x`
        (`[points, width]`). Its `classes` names the values of `y`.
    """
    preparation = Preparation(points, normalize, _names(features), outliers)
    request = Request(preparation, _names(classes) or None, up, Columns.parse(columns), skip_bad)
    source = find_source(data, labels)
    dataset = CloudDataset(source.read(request), preparation, transform=transform)
    test = source.default_test(dataset)
    return dataset.subset(~test if train else test)


def _names(names: Sequence[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())

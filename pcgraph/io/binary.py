"""BIN: float32 rows with no header. KITTI's have four columns, but other sets' have more."""

from dataclasses import replace

import numpy as np

from pcgraph.errors import InputError
from pcgraph.io.cloud import Array, Cloud
from pcgraph.io.columns import Columns, name_in_order
from pcgraph.io.unnamed import from_array

KITTI = ("x", "y", "z", "intensity")
NUSCENES = (*KITTI, "ring")

_WIDTHS = range(3, 17)
# The width is judged from this many values, and not at all from fewer than the minimum.
_SAMPLE, _MIN_SAMPLE = 20_000, 256


def read_bin(content: bytes, columns: Columns, usual: tuple[str, ...] = KITTI) -> Cloud:
    """`usual` names the columns unless `columns` does. A width that the values belie is refused."""
    values = np.frombuffer(content, "<f4", len(content) // 4)
    order = KITTI if columns.legacy else usual
    if columns.order and not columns.remembered:
        order = columns.order
    elif not columns.legacy and (width := _likelier_width(values, len(columns.order or order))):
        if width != len(order):
            raise InputError(f"It seems to have {width} values a point. {name_in_order(width)}")
    elif columns.order:
        order = columns.order
    if len(content) % (4 * len(order)):
        raise InputError(
            f"It is cut off, or does not have {len(order)} float32 values a point. "
            f"{name_in_order(5)}"
        )
    return from_array(values.reshape(-1, len(order)), replace(columns, order=order, mapping=()))


def _likelier_width(values: Array, expected: int) -> int | None:
    """The number of columns, if it is clearly not `expected`.

    Values that are a row apart are in the same column, so they differ least.
    """
    if len(values) < _MIN_SAMPLE:
        return None
    ranks = np.unique(values[:_SAMPLE], return_inverse=True, equal_nan=True)[1]
    gaps = {
        width: np.abs(ranks[width:] - ranks[:-width]).mean()
        for width in {*_WIDTHS, expected}
        if width == expected or len(values) % width == 0
    }
    best = min(width for width, gap in gaps.items() if gap <= 1.05 * min(gaps.values()))
    # A scanner that fires its lasers in turn also makes every second row alike, though less so.
    margin = 0.5 if best % expected == 0 else 0.9
    return best if gaps[best] < margin * gaps[expected] else None

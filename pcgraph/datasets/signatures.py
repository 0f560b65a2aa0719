"""Recognise a shape that was saved twice: in another format, unit, pose or order of points."""

import numpy as np
from torch_geometric.data import Data

from pcgraph.transforms import Preparation
from pcgraph.transforms.cleaning import distinct_rows

SIGNATURE_WIDTH = 19

# Signatures are scaled so that two samplings of one surface differ by about 0.3. Rounding a shape
# to a thousandth of its size moves one by about 0.001.
_TOLERANCE = 0.005
_NEIGHBOURS, _QUERIES_AT_ONCE = 4, 10_000


def signature(data: Data, preparation: Preparation) -> np.ndarray:
    """`[SIGNATURE_WIDTH]` moments of all the points, which turning or scaling leaves as they are.

    The size counts if the preparation keeps it, and so do the features that it uses.
    """
    pos, rows = data.pos.numpy(), slice(None)
    if "face" in data:  # some formats repeat a vertex for each of its faces
        rows = distinct_rows(pos)  # type: ignore[assignment]
    axes = np.array(pos[rows].T, order="C")  # [3, points]
    axes -= axes.mean(1, keepdims=True)
    count = axes.shape[1]
    size = np.sqrt(np.vdot(axes, axes) / count) or 1.0
    axes /= size
    covariance = axes @ axes.T / count
    squares = np.einsum("ap,ap->p", axes, axes)
    stretched = np.einsum("ap,ap->p", covariance @ axes, axes).clip(min=0)
    radii = np.sqrt(squares)

    moments = [
        *np.sqrt(np.linalg.eigvalsh(covariance)[:2].clip(min=0)),
        radii.mean(),
        np.cbrt(squares @ radii / count),
        (squares @ squares / count) ** 0.25,
        np.sqrt(stretched).mean(),
        (stretched @ squares / count) ** 0.25,
        np.linalg.norm(axes @ radii / count),
        np.linalg.norm(axes @ np.sqrt(stretched) / count),
        np.log(size) if preparation.keeps_size else 0,
    ]
    found = np.zeros(SIGNATURE_WIDTH)
    if used := [key for key in preparation.attributes if key in data and key != "normal"]:
        features = np.hstack([data[key].numpy().reshape(len(pos), -1)[rows] for key in used])
        moments += _feature_moments(np.nan_to_num(features).sum(1), radii + np.sqrt(stretched))
    found[0], found[1 : 1 + len(moments)] = count, np.sqrt(count) * np.array(moments)
    return found.astype(np.float32)


def _feature_moments(values: np.ndarray, places: np.ndarray) -> list[float]:
    """How `[points]` values are spread over `places`, which tells apart clouds on one grid."""
    spread = values.std() or 1.0
    standard = (values - values.mean()) / spread
    waves = [standard @ np.cos(frequency * places) / len(values) for frequency in (1, 3, 7, 15)]
    return [
        np.arcsinh(values.mean()),
        np.log(spread),
        np.mean(standard**3),
        np.abs(standard).mean(),
        *waves,
    ]


def matching_pairs(signatures: np.ndarray) -> np.ndarray:
    """`[2, pairs]` rows of `[clouds, SIGNATURE_WIDTH]` that match. A row of zeros matches none."""
    rows = np.flatnonzero(signatures[:, 0])
    if len(rows) < 2:
        return np.empty((2, 0), np.int64)
    from scipy.spatial import KDTree

    # In a large set these arrays are a run's peak of memory, so columns that never vary are left
    # out. So are equal rows, which would fill each other's few neighbours and hide the rest.
    columns = [0, *np.flatnonzero(np.ptp(signatures, axis=0)[1:]) + 1]
    mixed = sum(signatures[rows, n].astype(np.float64) * np.sqrt(n + np.pi) for n in columns)
    equal = rows[pairs_of_equal(np.asarray(mixed))]
    distinct = rows[equal[0] == equal[1]]
    points = np.empty((len(distinct), len(columns)))
    for place, column in enumerate(columns):
        points[:, place] = signatures[distinct, column]
    tree, pairs = KDTree(points), [equal[:, equal[0] != equal[1]]]
    for start in range(0, len(points), _QUERIES_AT_ONCE):
        queries = points[start : start + _QUERIES_AT_ONCE]
        _, found = tree.query(queries, _NEIGHBOURS, p=np.inf, distance_upper_bound=_TOLERANCE)
        near, rank = np.nonzero(found[:, 1:] < len(points))  # the first is the row itself
        pairs.append(distinct[np.stack([start + near, found[near, rank + 1]])])
    return np.hstack(pairs)


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """`[count]`, the lowest number that each is linked to by a chain of `[2, pairs]`."""
    lowest = np.arange(count)
    while not np.array_equal(*(ends := lowest[pairs])):
        np.minimum.at(lowest, ends.max(0), ends.min(0))
        while not np.array_equal(lowest, lowest[lowest]):
            lowest = lowest[lowest]
    return lowest


def pairs_of_equal(values: np.ndarray) -> np.ndarray:
    """`[2, len(values)]`, each place with the first that has the same value."""
    _, firsts, inverse = np.unique(values, return_index=True, return_inverse=True)
    return np.stack([np.arange(len(values)), firsts[inverse]])

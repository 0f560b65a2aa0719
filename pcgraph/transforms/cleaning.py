"""Find a scan's missing returns and stray points, which would otherwise set its scale."""

import numpy as np
import torch
from torch import Tensor

from pcgraph.nn import Clouds
from pcgraph.ops.search import nearest
from pcgraph.transforms.batch import CloudBatch

# A smaller cloud has too few gaps to tell what is usual, and is kept whole.
MIN_POINTS = 32
# A gap under this share of the radius isolates no point, so a dense scan keeps its sparse side.
SMALL_GAP = 0.1
# The usual gap is this quantile. By the median, the far side of a LiDAR's object would be strays.
USUAL_SHARE = 0.9

# No two distinct points of a real scan have the same product with this.
SKEW = np.array([1.0, np.sqrt(2), np.pi])


def distinct_rows(pos: np.ndarray) -> np.ndarray:
    """The first row, in order, of each distinct point of `[points, 3]`."""
    offsets = pos - pos[0]
    _, firsts, inverse = np.unique(offsets @ SKEW, return_index=True, return_inverse=True)
    kept = (pos != pos[firsts[inverse]]).any(1)  # a far stray can cost the product its digits
    kept[firsts] = True
    return np.flatnonzero(kept)


def without_missing_returns(pos: np.ndarray) -> np.ndarray:
    """The rows that are not at (0, 0, 0). One such point alone may be real, and is kept."""
    real = (pos[:, 0] != 0) | (pos[:, 1] != 0) | (pos[:, 2] != 0)
    return np.flatnonzero(real) if 1 < len(pos) - real.sum() < len(pos) else np.arange(len(pos))


def inlier_rows(pos: np.ndarray) -> np.ndarray:
    """The rows of `[points, 3]` that are neither repeats nor strays, in order."""
    rows = distinct_rows(pos)
    if len(rows) < MIN_POINTS:
        return np.arange(len(pos))
    strays, dense = _strays(pos[rows])
    rows = rows[~strays]
    # A dense scan may have so many strays that some stand together, until the others are gone.
    return rows[~_strays(pos[rows])[0]] if dense and strays.any() else rows


def _strays(pos: np.ndarray) -> tuple[np.ndarray, bool]:
    """Which of these distinct points are isolated, and whether the cloud is dense."""
    centred = pos - np.median(pos, axis=0)
    radius = np.quantile(np.linalg.norm(centred, axis=1), 0.9)
    points = torch.from_numpy((centred / radius).clip(-1e6, 1e6).astype(np.float32))
    graph = nearest(points, Clouds.uniform(1, len(points)), 8, loop=False)
    neighbors = graph.source.view(-1, 8)
    second, eighth = ((points[neighbors[:, n]] - points).norm(dim=1) for n in (1, 7))
    usual = eighth.quantile(USUAL_SHARE, interpolation="nearest")
    return is_stray(second, eighth, usual).numpy(), bool(is_dense(usual))


def is_stray(second: Tensor, eighth: Tensor, usual: Tensor) -> Tensor:
    """By the gaps to a point's second and eighth neighbours, and the `usual` one of the latter.

    All are in units of the radius that holds nine tenths of the cloud.
    """
    sparse = eighth > 2.5 * usual
    # A wire or a LiDAR ring is sparse too, but each of its points has two close neighbours.
    alone = second > (1.75 * usual).clamp(min=SMALL_GAP)
    remote = eighth > (7 * usual).clamp(min=0.5)  # as a few strays in a clump are
    return sparse & (alone | remote)


def is_dense(usual: Tensor) -> Tensor:
    """Whether a cloud with this `usual` gap is searched for strays twice."""
    return 1.75 * usual < SMALL_GAP


def cleaned(batch: CloudBatch) -> CloudBatch:
    """Each cloud's `inlier_rows`, for a batch on the CPU."""
    kept = [inlier_rows(pos.numpy()) for pos in batch.pos.double().split(batch.sizes.tolist())]
    clouds = Clouds.from_sizes([len(rows) for rows in kept])
    rows = torch.from_numpy(np.concatenate(kept)) + batch.clouds.ptr[clouds.batch]
    return batch.select(rows, clouds)

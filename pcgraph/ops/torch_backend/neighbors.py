"""Neighbour search over padded groups of clouds, a block of distances at a time."""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor

from pcgraph.ops.clouds import Clouds

_DIRECT_CHANNELS = 4
# The P100, V100, A100, H100 and B200. On other cards float64 runs at a 32nd of the rate or less.
_FAST_FLOAT64 = (6, 0), (7, 0), (8, 0), (9, 0), (10, 0)


def search(
    x: Tensor, y: Tensor, of_x: Clouds, of_y: Clouds, k: int, limit: float, self_first: bool
) -> Tensor:
    traced = torch.compiler.is_compiling()
    budget = 1 << 21 if x.is_cpu else 1 << 26  # distances at a time
    is_dense = not traced and of_x.equal and of_y.equal and k < of_x.largest
    if is_dense and len(x) * of_y.largest <= budget:
        return _search_equal_clouds(x, y, of_x, k, limit, self_first)
    places = torch.arange(y.size(0), device=y.device) - of_y.ptr[of_y.batch]  # within the cloud

    def search_block(first: int, last: int, points: int, queries: int, skip: int) -> Tensor:
        """`[clouds, queries, k]` for some clouds, leaving out their first `skip` queries."""
        # Room for k and the runner-up. A tracer follows a sum more readily than a maximum.
        width = points + k if traced else max(points, k + 1)
        starts = of_x.ptr[first:last, None]
        ids = starts + torch.arange(width, device=x.device)
        real = ids < of_x.ptr[first + 1 : last + 1, None]
        rows = of_y.ptr[first:last, None] + torch.arange(queries, device=x.device) + skip
        own = (rows - starts).clamp(max=width - 1) if self_first else None
        padded = x[ids.clamp(max=x.size(0) - 1)], y[rows.clamp(max=y.size(0) - 1)]
        found = _nearest(*padded, real, own, k, limit)
        return torch.where(found >= 0, found + starts.unsqueeze(2), -1)

    if traced:
        return search_block(0, of_x.count, of_x.largest, of_y.largest, 0)[of_y.batch, places]

    table, starts = places.new_empty(len(y), k), of_y.host_ptr.tolist()
    for first, last, points, queries in _groups(of_x, of_y, budget):
        if last - first > 1:
            rows = slice(starts[first], starts[last])
            found = search_block(first, last, points, queries, 0)
            table[rows] = found[of_y.batch[rows] - first, places[rows]]
            continue
        step = max(64, budget // max(points, 1))
        for skip in range(0, queries, step):
            row, count = starts[first] + skip, min(step, queries - skip)
            table[row : row + count] = search_block(first, last, points, count, skip)[0]
    return table


def _search_equal_clouds(
    x: Tensor, y: Tensor, clouds: Clouds, k: int, limit: float, self_first: bool
) -> Tensor:
    """They need no padding, which saves half of the launches."""
    points = x.reshape(clouds.count, -1, x.size(1))
    queries = points if x is y else y.reshape(clouds.count, -1, y.size(1))
    own = torch.arange(queries.size(1), device=x.device).expand(clouds.count, -1)
    found = _nearest(points, queries, None, own if self_first else None, k, limit)
    table = found + clouds.ptr[:-1, None, None]
    return (table if limit == torch.inf else table.masked_fill_(found < 0, -1)).flatten(0, 1)


def _groups(of_x: Clouds, of_y: Clouds, budget: int) -> Iterator[tuple[int, int, int, int]]:
    """Neighbouring clouds whose padded distances fit the budget: first, end and padded sizes."""
    first = points = queries = 0
    spans = zip(pairwise(of_x.host_ptr.tolist()), pairwise(of_y.host_ptr.tolist()), strict=True)
    for cloud, ((x0, x1), (y0, y1)) in enumerate(spans):
        if (
            cloud > first
            and (cloud + 1 - first) * max(points, x1 - x0) * max(queries, y1 - y0) > budget
        ):
            yield first, cloud, points, queries
            first, points, queries = cloud, 0, 0
        points, queries = max(points, x1 - x0), max(queries, y1 - y0)
    yield first, of_x.count, points, queries


def _direct(points: Tensor, queries: Tensor) -> Tensor:
    """`[clouds, queries, points]` squared distances, by direct differences."""
    if points.size(2) > _DIRECT_CHANNELS:
        return torch.cdist(queries, points, compute_mode="donot_use_mm_for_euclid_dist").square()
    differences = (
        q.unsqueeze(2) - p.unsqueeze(1)
        for q, p in zip(queries.unbind(2), points.unbind(2), strict=True)
    )
    squares = next(differences).square()
    for difference in differences:
        squares.addcmul_(difference, difference)
    return squares


def _lowest(keys: Tensor, real: Tensor | None, own: Tensor | None, k: int) -> tuple[Tensor, Tensor]:
    """The k lowest keys of real points and their positions, with the point itself first.

    Ties go to the lower position, except in traced code and on CUDA.
    """
    # NaN becomes a large number, so that a row has as many neighbours as its cloud's size promises.
    huge = torch.finfo(keys.dtype).max
    keys = keys.nan_to_num_(huge, huge, huge)
    if real is not None:
        keys.masked_fill_(~real.unsqueeze(1), torch.inf)
    if own is not None:
        keys.scatter_(2, own.unsqueeze(2), -torch.inf)
    # `topk` takes any of those that tie for last place. Looking for them would stall a GPU.
    if torch.compiler.is_compiling() or not (keys.is_cpu or keys.is_mps):
        return keys.topk(k, largest=False)
    lowest, found = keys.topk(min(k + 1, keys.size(2)), largest=False)
    if k < keys.size(2):
        tied = (lowest[..., k - 1] == lowest[..., k]) & (lowest[..., k] < huge)
        found[tied] = keys[tied].argsort(stable=True)[:, : k + 1]
    found = found[..., :k].sort()[0]
    lowest, order = keys.gather(2, found).sort(stable=True)
    return lowest, found.gather(2, order)


def _nearest(
    points: Tensor, queries: Tensor, real: Tensor | None, own: Tensor | None, k: int, limit: float
) -> Tensor:
    """`real` marks the points that are not padding, if any are."""
    if limit < torch.inf:
        numbers = torch.arange(points.size(1), device=points.device, dtype=points.dtype)
        keys = torch.where(_direct(points, queries) < limit, numbers, torch.inf)
        keys, found = _lowest(keys, real, own, k)
        return torch.where(keys < torch.finfo(keys.dtype).max, found, -1)
    if points.size(2) <= _DIRECT_CHANNELS:
        keys, found = _lowest(_direct(points, queries), real, own, k)
    elif _may_recheck(points):
        keys, found = _lowest_by_product(points, queries, real, own, k)
    else:
        keys, found = _lowest(_in_high_precision(points, queries, real), real, own, k)
    return found if real is None else torch.where(keys < torch.inf, found, -1)


def _may_recheck(x: Tensor) -> bool:
    """Finding the rows that rounding may have changed takes a read from the device. That is
    better than float64 wherever float64 is slow."""
    if torch.compiler.is_compiling() or x.is_meta:
        return False
    if not x.is_cuda:
        return True
    rounds = torch.backends.cuda.matmul.fp32_precision == "tf32"
    if rounds or torch.cuda.is_current_stream_capturing():
        return False
    return torch.cuda.get_device_capability(x.device) not in _FAST_FLOAT64


def _scores(points: Tensor, queries: Tensor, real: Tensor | None) -> tuple[Tensor, Tensor]:
    """Squared distances by a centred product, less the query's squared norm, and the queries."""
    if real is None:
        centre = points.mean(1, keepdim=True)
    else:
        inside = real.unsqueeze(2)
        sizes = inside.sum(1, keepdim=True).clamp(min=1)
        centre = torch.where(inside, points, 0).sum(1, keepdim=True) / sizes
    p = points - centre
    q = p if queries is points else queries - centre
    return torch.baddbmm(p.square().sum(2).unsqueeze(1), q, p.transpose(1, 2), alpha=-2), q


def _in_high_precision(points: Tensor, queries: Tensor, real: Tensor | None) -> Tensor:
    """Keys in the order of the distances, beyond doubt."""
    if points.is_mps:  # which has no float64
        return _direct(points, queries)
    wide = points.double()
    return _scores(wide, wide if queries is points else queries.double(), real)[0]


def _lowest_by_product(
    points: Tensor, queries: Tensor, real: Tensor | None, own: Tensor | None, k: int
) -> tuple[Tensor, Tensor]:
    """Rows that rounding may have changed are redone."""
    scores, centred = _scores(points, queries, real)
    keys, found = _lowest(scores, real, own, k + 1)
    # A score is within (channels + 8) eps (3 |q|^2 + 2 d^2), and d^2 is the score plus |q|^2.
    reach = torch.add(keys[..., k], centred.square().sum(2), alpha=2.5)
    error = 4 * (points.size(2) + 8) * torch.finfo(points.dtype).eps
    doubtful = torch.sub(keys[..., k], reach, alpha=error) <= keys[..., k - 1]
    if count := int(doubtful.sum(1).max()):
        rows = doubtful.argsort(dim=1, descending=True)[:, :count, None]
        asking = queries.gather(1, rows.expand(-1, -1, queries.size(2)))
        exact = (
            _in_high_precision(points, asking, real) if points.is_cuda else _direct(points, asking)
        )
        redone = _lowest(exact, real, own if own is None else own.gather(1, rows[..., 0]), k + 1)[1]
        found.scatter_(1, rows.expand_as(redone), redone)
    return keys[..., :k], found[..., :k]

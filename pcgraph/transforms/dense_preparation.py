"""`Preparation` for clouds of one size, in operators that can be exported.

A graph cannot drop rows, so it masks them. It has no tree to search either, so it measures exactly
only the points that a cheap bound cannot clear. The time is linear in the points, but for sorting.
"""

from typing import Any

import torch
from torch import Tensor

from pcgraph.nn import Clouds
from pcgraph.ops.clouds import traced_size
from pcgraph.ops.torch_backend.sampling import looped_farthest_points
from pcgraph.transforms.cleaning import MIN_POINTS, SKEW, SMALL_GAP, USUAL_SHARE, is_dense, is_stray
from pcgraph.transforms.preparation import SIZE, Preparation

# These bound the memory: a few tensors of suspects x candidates.
_MAX_CANDIDATES, _MAX_SUSPECTS = 65_536, 768
# The usual gap is found among this many.
_GAPS_SAMPLED = 512
# The bound on a point's gaps comes from this many points on either side, in the order of a grid.
_WINDOW = 10


def prepare_dense(values: Tensor, preparation: Preparation) -> Tensor:
    """From raw `[clouds, points, 3 + features]` to at most `preparation.points` a cloud.

    A cloud that has fewer than the others once it is cleaned repeats its first ones.
    """
    candidates: Any = torch.sym_min(values.size(1), max(_MAX_CANDIDATES, preparation.points))
    values = values[:, torch.arange(candidates) * values.size(1) // candidates]
    kept = values[..., :3].isfinite().all(2)
    pos = torch.where(kept[..., None], values[..., :3], 0).double()
    if preparation.outliers == "drop":
        kept = _inliers(pos, kept)

    # The point farthest from the centre goes first, and stands in for all that are not kept.
    pos = pos - _mean(pos, kept)
    radius, start = torch.where(kept, pos.norm(dim=2), -1).max(1, keepdim=True)
    rows = torch.cat([start, torch.where(kept, torch.arange(candidates), start)], 1)
    among = (_rows(pos, rows) / _or_one(radius)[..., None]).float()
    clouds = Clouds.uniform(among.size(0), among.size(1))
    count = kept.sum(1, keepdim=True).clamp(min=1)
    width = traced_size(count.max().clamp(max=preparation.points), 1)
    slots = torch.arange(width)
    order = looped_farthest_points(among.flatten(0, 1), clouds, width)
    rows = rows.flatten()[order].view(-1, width).gather(1, slots % count)

    pos = _rows(pos, rows)
    pos = pos - _mean(pos, slots < count)
    size = _or_one(pos.norm(dim=2, keepdim=True).amax(1, keepdim=True))
    columns = [
        pos / size if preparation.normalize == "sphere" else pos,
        _rows(values, rows)[..., 3:],
    ]
    columns += [size.log().expand(-1, width, 1)] * (SIZE in preparation.features)
    return torch.cat([column.float() for column in columns], 2)


def _inliers(pos: Tensor, kept: Tensor) -> Tensor:
    """`[clouds, points]`, as `without_missing_returns` and `inlier_rows` would have it."""
    real = kept & (pos != 0).any(2)
    several = (kept & ~real).sum(1, keepdim=True) > 1
    kept = torch.where(several & real.any(1, keepdim=True), real.long(), kept.long()).bool()

    keys, order = torch.where(kept, (pos * pos.new_tensor(SKEW.tolist())).sum(2), torch.inf).sort(1)
    repeats = torch.cat([torch.zeros_like(kept[:, :1]), keys[:, 1:] == keys[:, :-1]], 1)
    distinct = kept & (torch.zeros_like(order).scatter(1, order, repeats.long()) == 0)
    strays, dense = _strays(pos, distinct)
    strays = strays | (_strays(pos, distinct & ~strays)[0] & dense)
    small = distinct.sum(1, keepdim=True) < MIN_POINTS
    return (kept & small) | (distinct & ~strays & ~small)


def _strays(pos: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    """Which of the `kept` points are isolated, and `[clouds, 1]` of which clouds are dense."""
    pos = pos - torch.stack([_quantile(axis, kept, 0.5) for axis in pos.unbind(2)], 2)
    radius = _quantile(pos.norm(dim=2), kept, 0.9)
    pos = (pos / _or_one(radius)[..., None]).clamp(-300, 300).float()

    # All that are kept, or an even sample of them.
    slots, count = torch.arange(_GAPS_SAMPLED), kept.sum(1, keepdim=True)
    places = slots * count.clamp(min=_GAPS_SAMPLED) // _GAPS_SAMPLED
    kept_first = torch.where(kept, torch.arange(pos.size(1)), pos.size(1)).sort(1)[1]
    sample = kept_first.gather(1, places.clamp(max=pos.size(1) - 1))
    usual = _quantile(_gaps(pos, kept, sample)[1], places < count, USUAL_SHARE)

    second, eighth = _bounds_on_gaps(pos, kept)
    suspicion = torch.where(kept & is_stray(second, eighth, usual), second + eighth, -1)
    suspects = suspicion.topk(torch.sym_min(pos.size(1), _MAX_SUSPECTS))[1]
    guilty = is_stray(*_gaps(pos, kept, suspects), usual)
    return torch.zeros_like(kept_first).scatter(1, suspects, guilty.long()).bool(), is_dense(usual)


def _gaps(pos: Tensor, kept: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """From the points `[clouds, rows]` to their second and eighth neighbours."""
    # Nine points at infinity, so that a cloud of any size has enough neighbours.
    squares = torch.where(kept, pos.square().sum(2), torch.inf)
    squares = torch.nn.functional.pad(squares, (0, 9), value=torch.inf)
    points, asking = torch.nn.functional.pad(pos, (0, 0, 0, 9)), _rows(pos, rows)
    nearest = (squares[:, None] + (-2 * asking) @ points.mT).topk(9, largest=False)[0]
    gaps = (nearest + asking.square().sum(2, keepdim=True)).clamp(min=0).sqrt()
    return gaps[..., 2], gaps[..., 8]


def _bounds_on_gaps(pos: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    """`[clouds, points]` twice, each at least as large as what `_gaps` would give."""
    x, y, z = (pos.double() / SMALL_GAP).unbind(2)
    order = torch.where(kept, (x.floor() * 1e4 + y.floor()) * 1e4 + z, torch.inf).sort(1)[1]
    ordered = _rows(torch.where(kept[..., None], pos, 1e9), order)
    padded = torch.nn.functional.pad(ordered, (0, 0, _WINDOW, _WINDOW), value=1e9)
    around = padded[:, torch.arange(pos.size(1))[:, None] + torch.arange(2 * _WINDOW + 1)]
    gaps = (around - ordered[:, :, None]).norm(dim=3).topk(9, largest=False)[0]
    second, eighth = (torch.zeros_like(pos[..., 0]).scatter(1, order, gaps[..., n]) for n in (2, 8))
    return second, eighth


def _rows(values: Tensor, rows: Tensor) -> Tensor:
    return values.gather(1, rows[..., None].expand(-1, -1, values.size(2)))


def _mean(pos: Tensor, kept: Tensor) -> Tensor:
    total = torch.where(kept[..., None], pos, 0).sum(1, keepdim=True)
    return total / kept.sum(1, keepdim=True).clamp(min=1)[..., None]


def _quantile(values: Tensor, kept: Tensor, share: float) -> Tensor:
    """`[clouds, 1]`, of the `[clouds, points]` values that are `kept`."""
    place = (share * (kept.sum(1, keepdim=True) - 1)).clamp(min=0).round().long()
    return torch.where(kept, values, torch.inf).sort(1)[0].gather(1, place)


def _or_one(lengths: Tensor) -> Tensor:
    return torch.where(lengths > 0, lengths, 1)

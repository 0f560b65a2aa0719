"""Exact neighbour search in float32. A program streams a cloud past a block of queries, and keeps
each query's best so far in registers.

A key is a squared distance's bits above a point's number, so one comparison of integers orders by
distance and gives ties to the lower index.
"""

import math

import triton
import triton.language as tl
from torch import Tensor

from pcgraph.ops.triton_backend.tiles import launch

# Up to here direct differences cost less than the product and its recheck.
_DIRECT_CHANNELS = 8
# Candidates kept beyond k, so that rounding in the product almost never forces a second scan.
_SPARE = 8

_POINTS, _DEPTH = tl.constexpr(64), tl.constexpr(32)
_NONE = tl.constexpr(0x7FFFFFFF << 32)  # keys from here up are no point
_NUMBER = tl.constexpr(0x7FFFFFFF)


def search(
    x: Tensor, y: Tensor, ptr_x: Tensor, ptr_y: Tensor, k: int, limit: float, self_first: bool
) -> Tensor:
    table, clouds, by_radius = ptr_x.new_empty(len(y), k), len(ptr_x) - 1, limit < math.inf
    by_product = x.size(1) > _DIRECT_CHANNELS and not by_radius
    slots = max(16, triton.next_power_of_2(k + _SPARE * by_product))
    queries = 32 if slots <= 64 else 16  # so that the kept keys fit in registers
    arguments = x, y, ptr_x, ptr_y, table, clouds, x.size(1), k, min(limit, 3e38), int(self_first)
    constants = {
        "QUERIES": queries,
        "SLOTS": slots,
        "BY_PRODUCT": by_product,
        "BY_RADIUS": by_radius,
    }
    launch(_search, (len(y) // queries + clouds,), *arguments, **constants)
    return table


@triton.jit
def _keys(squares: tl.tensor, points: tl.tensor, own: tl.tensor) -> tl.tensor:
    """The query's own point comes first, and NaN with infinity, last."""
    squares = tl.where(squares < float("inf"), tl.where(squares > 0, squares, 0), float("inf"))
    ranks = tl.where(points == own[:, None], 0, squares.to(tl.int32, bitcast=True) + 1)
    return (ranks.to(tl.int64) << 32) | points.to(tl.int64)


@triton.jit
def _squares_of(keys: tl.tensor) -> tl.tensor:
    return tl.maximum((keys >> 32).to(tl.int32) - 1, 0).to(tl.float32, bitcast=True)


@triton.jit
def _merge(kept: tl.tensor, keys: tl.tensor) -> tl.tensor:
    """Swap each row's worst kept key for its best new one, until none is better."""
    worst, best = tl.max(kept, 1), tl.min(keys, 1)
    while tl.max((best < worst).to(tl.int32), 0) > 0:
        kept = tl.where(kept == worst[:, None], tl.minimum(best, worst)[:, None], kept)
        keys = tl.where(keys == best[:, None], _NONE + _NUMBER, keys)
        worst, best = tl.max(kept, 1), tl.min(keys, 1)
    return kept


@triton.jit
def _in_order(kept: tl.tensor, k: tl.tensor, SLOTS: tl.constexpr) -> tuple:
    """Each row's k lowest keys, in order, and the last of them."""
    ordered, lowest = kept, tl.min(kept, 1)
    for slot in range(k):
        lowest = tl.min(kept, 1)
        ordered = tl.where(tl.arange(0, SLOTS)[None, :] == slot, lowest[:, None], ordered)
        kept = tl.where(kept == lowest[:, None], _NONE + _NUMBER, kept)
    return ordered, lowest


@triton.jit
def _empty_slots(QUERIES: tl.constexpr, SLOTS: tl.constexpr) -> tl.tensor:
    """All different, so that a swap changes only one."""
    return tl.full([QUERIES, SLOTS], _NONE, tl.int64) + tl.arange(0, SLOTS)[None, :]


@triton.jit
def _scan_directly(
    cloud: tl.tensor,
    size: tl.tensor,
    queries: tl.tensor,
    own: tl.tensor,
    channels: tl.tensor,
    k: tl.tensor,
    limit: tl.tensor,
    QUERIES: tl.constexpr,
    SLOTS: tl.constexpr,
    BY_RADIUS: tl.constexpr,
) -> tl.tensor:
    wanted = tl.arange(0, SLOTS)[None, :] < k
    kept = tl.where(wanted, _empty_slots(QUERIES, SLOTS), -1)  # -1 is never the worst
    for first in range(0, size, _POINTS):
        points = first + tl.arange(0, _POINTS)
        starts = cloud + tl.minimum(points, size - 1).to(tl.int64) * channels
        squares = tl.zeros([QUERIES, _POINTS], tl.float32)
        for channel in range(channels):
            difference = tl.load(queries + channel)[:, None] - tl.load(starts + channel)[None, :]
            squares += difference * difference
        real = tl.broadcast_to(points[None, :] < size, [QUERIES, _POINTS])
        if BY_RADIUS:
            real, squares = real & (squares < limit), tl.zeros_like(squares)
        kept = _merge(kept, tl.where(real, _keys(squares, points[None, :], own), _NONE + _NUMBER))
    return _in_order(tl.where(wanted, kept, _NONE + _NUMBER), k, SLOTS)[0]


@triton.jit
def _load_depth(starts: tl.tensor, channel: tl.tensor, channels: tl.tensor) -> tl.tensor:
    """`[rows, _DEPTH]` from where each row starts."""
    columns = channel + tl.arange(0, _DEPTH)[None, :]
    return tl.load(starts[:, None] + columns, mask=columns < channels, other=0)


@triton.jit
def _scan_by_product(
    cloud: tl.tensor,
    size: tl.tensor,
    queries: tl.tensor,
    centre: tl.tensor,
    own: tl.tensor,
    channels: tl.tensor,
    k: tl.tensor,
    QUERIES: tl.constexpr,
    SLOTS: tl.constexpr,
) -> tuple:
    """The k nearest, and whether rounding could have kept a nearer point from the candidates."""
    kept, norms = _empty_slots(QUERIES, SLOTS), tl.zeros([QUERIES], tl.float32)
    for first in range(0, size, _POINTS):
        points = first + tl.arange(0, _POINTS)
        starts = cloud + tl.minimum(points, size - 1).to(tl.int64) * channels
        products = tl.zeros([QUERIES, _POINTS], tl.float32)
        norms, point_norms = tl.zeros([QUERIES], tl.float32), tl.zeros([_POINTS], tl.float32)
        for channel in range(0, channels, _DEPTH):
            columns = channel + tl.arange(0, _DEPTH)
            origin = tl.load(centre + columns, mask=columns < channels, other=0)[None, :]
            q = _load_depth(queries, channel, channels) - origin
            p = _load_depth(starts, channel, channels) - origin
            # Three TF32 products come within a few bits of float32. One would change neighbours.
            products += tl.dot(q, tl.trans(p), input_precision="tf32x3")
            norms += tl.sum(q * q, 1)
            point_norms += tl.sum(p * p, 1)
        keys = _keys(norms[:, None] + point_norms[None, :] - 2 * products, points[None, :], own)
        kept = _merge(kept, tl.where(points[None, :] < size, keys, _NONE + _NUMBER))

    slots, points = tl.arange(0, SLOTS)[None, :], (kept & _NUMBER).to(tl.int32)
    squares = tl.zeros([QUERIES, SLOTS], tl.float32)
    for slot in range(SLOTS):
        point = tl.minimum(tl.sum(tl.where(slots == slot, points, 0), 1), size - 1)
        starts, summed = (
            cloud + point.to(tl.int64) * channels,
            tl.zeros([QUERIES, _DEPTH], tl.float32),
        )
        for channel in range(0, channels, _DEPTH):
            difference = _load_depth(queries, channel, channels) - _load_depth(
                starts, channel, channels
            )
            summed += difference * difference
        squares = tl.where(slots == slot, tl.sum(summed, 1)[:, None], squares)
    ordered, last = _in_order(tl.where(kept < _NONE, _keys(squares, points, own), kept), k, SLOTS)

    # A product is within (channels + 32) 2^-22 (|q|^2 + |p|^2), and |p|^2 <= 2 |q|^2 + 2 d^2.
    kth = _squares_of(last)
    error = (channels + 32) * 2.0**-22 * (3 * norms + 2 * kth)
    safe = _squares_of(tl.max(kept, 1)) - error > kth
    return ordered, (size > SLOTS) & (tl.min(safe.to(tl.int32), 0) == 0)


@triton.jit(do_not_specialize=["clouds", "k", "self_first"])
def _search(
    x: tl.tensor,
    y: tl.tensor,
    ptr_x: tl.tensor,
    ptr_y: tl.tensor,
    table: tl.tensor,
    clouds: tl.tensor,
    channels: tl.tensor,
    k: tl.tensor,
    limit: tl.tensor,
    self_first: tl.tensor,
    QUERIES: tl.constexpr,
    SLOTS: tl.constexpr,
    BY_PRODUCT: tl.constexpr,
    BY_RADIUS: tl.constexpr,
) -> None:
    # Cloud c has the programs from ptr_y[c] // QUERIES + c on, which is enough for any size and
    # needs no sizes on the host.
    program, low, high = tl.program_id(0), clouds * 0, clouds
    while high - low > 1:
        middle = (low + high) // 2
        reached = tl.load(ptr_y + middle) // QUERIES + middle <= program
        low, high = tl.where(reached, middle, low), tl.where(reached, high, middle)
    begin, end = tl.load(ptr_y + low), tl.load(ptr_y + low + 1)
    first = begin + (program - begin // QUERIES - low) * QUERIES

    if first < end:
        start = tl.load(ptr_x + low)
        size, cloud = (tl.load(ptr_x + low + 1) - start).to(tl.int32), x + start * channels
        rows = first + tl.arange(0, QUERIES)
        asking = tl.minimum(rows, end - 1)  # a short block repeats its last query
        queries = y + asking * channels
        own = tl.where(self_first > 0, asking - begin, -1).to(tl.int32)

        found, undecided = _empty_slots(QUERIES, SLOTS), size > 0
        if BY_PRODUCT:  # noqa: SIM102 (decided when compiling)
            if size > 0:
                centre = y + first * channels
                found, undecided = _scan_by_product(
                    cloud, size, queries, centre, own, channels, k, QUERIES, SLOTS
                )
        if undecided:
            found = _scan_directly(
                cloud, size, queries, own, channels, k, limit, QUERIES, SLOTS, BY_RADIUS
            )

        slots = tl.arange(0, SLOTS)[None, :]
        neighbors = tl.where(found < _NONE, start + (found & _NUMBER), -1)
        tl.store(
            table + rows[:, None] * k + slots, neighbors, mask=(rows < end)[:, None] & (slots < k)
        )

"""Exact neighbour search in float32: list a few more candidates than k, and rank those directly."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcgraph.ops.triton_backend.candidates import WORD, list_candidates
from pcgraph.ops.triton_backend.tiles import launch, power_of_two

_NONE = tl.constexpr(0x7FFFFFFF << 32)  # the key of no point
# Candidates times channels that a warp holds at once.
_VALUES = 512
# A program is one warp for one query, so that it sorts by shuffles and waits for no other.
_QUERIES = 1


def search(
    x: Tensor, y: Tensor, ptr_x: Tensor, ptr_y: Tensor, k: int, limit: float, self_first: bool
) -> Tensor:
    x, y, table = x.contiguous(), y.contiguous(), ptr_x.new_empty(len(y), k)
    slots, limit = max(32, power_of_two(k)), limit if limit == math.inf else min(limit, 3e38)
    entries = table.new_empty(len(y), 2 * slots)
    spans = table.new_empty(len(y), 2, dtype=torch.int32)
    list_candidates(x, y, ptr_x, ptr_y, k, limit, entries, spans)
    launch(
        _rank,
        (-(-len(y) // _QUERIES),),
        *(x, y, entries, spans, table, *y.shape, k, min(limit, 3e38), int(self_first)),
        QUERIES=_QUERIES,
        STAGES=slots.bit_length() - 1,
        DEPTH=min(power_of_two(x.size(1)), _VALUES // slots),
        BY_RADIUS=limit < math.inf,
        num_warps=1,
        maxnreg=96 if slots == 32 else 224,  # left to itself, the assembler spills to save a few
    )
    return table


@triton.jit
def _count_bits(word: tl.tensor) -> tl.tensor:
    """The compiler turns this into one instruction."""
    word = word.to(tl.uint32, bitcast=True)
    word -= (word >> 1) & 0x55555555
    word = (word & 0x33333333) + ((word >> 2) & 0x33333333)
    return ((((word + (word >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24).to(tl.int32)


@triton.jit
def _listed_points(
    firsts: tl.tensor, words: tl.tensor, before: tl.tensor, number: tl.tensor, STAGES: tl.constexpr
) -> tl.tensor:
    """The point that each query's candidate `number` is: a bisection for its word, then its bit."""
    entry, bit = tl.zeros_like(number), tl.zeros_like(number)
    for power in tl.static_range(STAGES, -1, -1):
        entry += tl.where(tl.gather(before, entry + (1 << power), 1) <= number, 1 << power, 0)
    word, skipped = tl.gather(words, entry, 1), number - tl.gather(before, entry, 1)
    for power in tl.static_range(4, -1, -1):
        below = _count_bits(word << (WORD - bit - (1 << power)))
        bit += tl.where(below <= skipped, 1 << power, 0)
    return tl.gather(firsts, entry, 1) + bit


@triton.jit
def _squares(
    x: tl.tensor,
    queries: tl.tensor,
    points: tl.tensor,
    live: tl.tensor,
    channels: tl.tensor,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    starts = x + points.to(tl.int64)[:, :, None] * channels
    summed = tl.zeros([points.shape[0], points.shape[1], DEPTH], tl.float32)
    for channel in range(0, channels, DEPTH):
        columns = channel + tl.arange(0, DEPTH)[None, None, :]
        own = tl.load(queries[:, None, None] + columns, mask=columns < channels, other=0)
        other = tl.load(starts + columns, mask=live[:, :, None] & (columns < channels), other=0)
        summed += (own - other) * (own - other)
    return tl.sum(summed, 2)


@triton.jit
def _merged(keys: tl.tensor, rising: tl.tensor, STAGES: tl.constexpr) -> tl.tensor:
    """Sort each run of 2^STAGES keys that rises and then falls: half of Batcher's bitonic sort."""
    slots = tl.arange(0, keys.shape[1])[None, :]
    for power in tl.static_range(STAGES - 1, -1, -1):
        other = tl.gather(keys, tl.broadcast_to(slots ^ (1 << power), keys.shape), 1)
        wants_lower = (((slots >> power) & 1) == 0) == rising
        keys = tl.where((other < keys) == wants_lower, other, keys)
    return keys


@triton.jit
def _lowest(kept: tl.tensor, keys: tl.tensor, STAGES: tl.constexpr) -> tl.tensor:
    """The lower half of `kept`, which is in order, and `keys` together, in order."""
    slots = tl.arange(0, 1 << STAGES)[None, :]
    for stages in tl.static_range(1, STAGES + 1):
        keys = _merged(keys, ((slots >> stages) & 1) == (stages == STAGES), stages)
    return _merged(tl.minimum(kept, keys), slots >= 0, STAGES)


@triton.jit(do_not_specialize=["count", "k", "self_first"])
def _rank(
    x: tl.tensor,
    y: tl.tensor,
    entries: tl.tensor,
    spans: tl.tensor,
    table: tl.tensor,
    count: tl.tensor,
    channels: tl.tensor,
    k: tl.tensor,
    limit: tl.tensor,
    self_first: tl.tensor,
    QUERIES: tl.constexpr,
    STAGES: tl.constexpr,
    DEPTH: tl.constexpr,
    BY_RADIUS: tl.constexpr,
) -> None:
    """A key is a squared distance's bits above a point's number, so one comparison of integers
    orders by distance and gives ties to the lower index."""
    rows = tl.minimum(tl.program_id(0).to(tl.int64) * QUERIES + tl.arange(0, QUERIES), count - 1)
    slots, places = tl.arange(0, 1 << STAGES)[None, :], tl.arange(0, 2 << STAGES)[None, :]
    used, end = tl.load(spans + 2 * rows)[:, None], tl.load(spans + 2 * rows + 1)[:, None]
    listed = tl.load(entries + rows[:, None] * (2 << STAGES) + places, mask=places < used, other=0)
    firsts, words = (listed >> 32).to(tl.int32), listed.to(tl.int32)
    sizes = _count_bits(words)
    before, total = tl.cumsum(sizes, 1) - sizes, tl.sum(sizes, 1)[:, None]
    # Where the list ran out of room, every point after it is a candidate too.
    rest = tl.where(used > (2 << STAGES), tl.max(firsts, 1)[:, None] + WORD, end)
    candidates, own = total + end - rest, tl.where(self_first > 0, rows, -1)[:, None]

    kept = tl.where((slots == 0) & (own >= 0), own, _NONE)
    first, stop = 0, tl.max(candidates)
    while first < stop:
        number = tl.broadcast_to(first + slots, kept.shape)
        points = _listed_points(firsts, words, before, number, STAGES)
        points = tl.where(number < total, points, rest + number - total)
        live = (number < candidates) & (points < end) & (points != own)
        squares = _squares(x, y + rows * channels, points, live, channels, DEPTH)
        if BY_RADIUS:
            live, squares = live & (squares < limit), tl.zeros_like(squares)
        # NaN ranks with infinity, last. Rank 0 is the query's own.
        ranks = tl.where(squares < float("inf"), squares, float("inf")).to(tl.int32, bitcast=True)
        keys = tl.where(live, ((ranks + 1).to(tl.int64) << 32) | points.to(tl.int64), _NONE)
        kept = _lowest(kept, keys, STAGES)
        first += 1 << STAGES
        # Later points lose ties, so a row whose k neighbours are at no distance is finished.
        finished = tl.sum((kept < (2 << 32)).to(tl.int32), 1)[:, None] >= k
        stop = tl.max(tl.where(finished, 0, candidates))
    neighbors = tl.where(kept < _NONE, kept & 0x7FFFFFFF, -1)
    tl.store(table + rows[:, None] * k + slots, neighbors, mask=slots < k)

"""List the points that may be among each query's neighbours, in two passes over its cloud.

The first pass deals the points into groups. The k-th smallest of the groups' minima bounds the
k-th distance. The second marks the few points within that bound, a bit each.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcgraph.ops.triton_backend.tiles import launch, power_of_two

WORD = tl.constexpr(32)
# Up to here differences cost little, and unlike a product they stay sharp in a large scene.
_DIRECT_CHANNELS = 8
# A tile's pairs, and its warps. Direct tiles take one warp, which sums a row in one instruction.
_PRODUCT_TILE, _DIRECT_TILE = (4096, 4), (1024, 1)
# The values of a tile of points. Three of them leave room for two programs in 99 KB.
_STAGED_VALUES = 8192
# Rows are scaled to this peak, well inside the range of float16.
_PEAK = tl.constexpr(1024.0)


def list_candidates(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor,
    ptr_y: Tensor,
    k: int,
    limit: float,
    entries: Tensor,
    spans: Tensor,
) -> None:
    """Fill `entries` and `spans`, which have a row for each query.

    An entry is a point's number above a word with a bit for it and each of the next 31. A span is
    the number of entries, which may be more than fit, and the end of the query's cloud.
    """
    clouds, channels = len(ptr_x) - 1, x.size(1)
    groups = min(256, max(64, power_of_two(2 * k)))
    width, sizes_x, sizes_y = channels, x, y
    if by_product := channels > _DIRECT_CHANNELS:
        width = power_of_two(channels) if channels <= 128 else -(-channels // 128) * 128
        rounded = _rounded(x, ptr_x, x, ptr_x, width)
        if x is not y or ptr_x is not ptr_y:
            (x, sizes_x), (y, sizes_y) = rounded, _rounded(y, ptr_y, x, ptr_x, width)
        else:
            x, sizes_x = y, sizes_y = rounded
    pairs, warps = _PRODUCT_TILE if by_product else _DIRECT_TILE
    is_held = width * groups <= _STAGED_VALUES  # all of the queries' channels, for the whole scan
    queries = max(16 if by_product else 1, pairs // groups)
    launch(
        _list,
        (len(y) // queries + clouds,),
        *(x, y, sizes_x, sizes_y, ptr_x, ptr_y, entries, spans, clouds, k, min(limit, 3e38)),
        QUERIES=queries,
        GROUPS=groups,
        ENTRIES=entries.size(1),
        WIDTH=width,
        DEPTH=min(width, _STAGED_VALUES // groups // (1 if is_held else 2)) if by_product else 0,
        BY_RADIUS=limit < math.inf,
        num_warps=warps,
        maxnreg=224 if by_product else 160,  # left to itself, the assembler spills to save a few
        num_stages=3 if is_held else 2,
    )


def _rounded(y: Tensor, ptr_y: Tensor, x: Tensor, ptr_x: Tensor, width: int) -> tuple[Tensor, ...]:
    """`y` about a centre of its cloud of `x`, in float16, and each row's scale and squared norm."""
    halves, sizes = y.new_empty(len(y), width, dtype=torch.float16), y.new_empty(len(y), 2)
    clouds = len(ptr_x) - 1
    arguments = y, ptr_y, x, ptr_x, halves, sizes, clouds, y.size(1)
    launch(_round, (len(y) // 32 + clouds,), *arguments, ROWS=32, WIDTH=width, DEPTH=min(width, 64))
    return halves, sizes


@triton.jit
def _own_block(
    ptr: tl.tensor, other_ptr: tl.tensor, clouds: tl.tensor, ROWS: tl.constexpr
) -> tuple:
    """This program's first row, its cloud's end, and that cloud's start and end in `other_ptr`.

    Cloud c has the programs from ptr[c] // ROWS + c on, which needs no sizes on the host.
    """
    program, low, high = tl.program_id(0), clouds * 0, clouds
    while high - low > 1:
        middle = (low + high) // 2
        reached = tl.load(ptr + middle) // ROWS + middle <= program
        low, high = tl.where(reached, middle, low), tl.where(reached, high, middle)
    begin = tl.load(ptr + low)
    first = begin + (program - begin // ROWS - low) * ROWS
    return first, tl.load(ptr + low + 1), tl.load(other_ptr + low), tl.load(other_ptr + low + 1)


@triton.jit
def _centred(
    rows: tl.tensor, samples: tl.tensor, real: tl.tensor, columns: tl.tensor, channels: tl.tensor
) -> tl.tensor:
    inside = columns < channels
    centre = tl.sum(tl.load(samples + columns, mask=inside & real, other=0), 0) / samples.shape[0]
    return tl.load(rows + columns, mask=inside, other=0) - centre[None, :]


@triton.jit(do_not_specialize=["clouds"])
def _round(
    y: tl.tensor,
    ptr_y: tl.tensor,
    x: tl.tensor,
    ptr_x: tl.tensor,
    halves: tl.tensor,
    sizes: tl.tensor,
    clouds: tl.tensor,
    channels: tl.tensor,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    first, last, start, end = _own_block(ptr_y, ptr_x, clouds, ROWS)
    if first < last:
        rows = tl.minimum(first + tl.arange(0, ROWS), last - 1)
        own, columns = y + rows[:, None] * channels, tl.arange(0, DEPTH)[None, :]
        picks = (start + tl.arange(0, ROWS) * (end - start) // ROWS)[:, None]
        samples, real = x + picks * channels, picks < end
        peak, norm = tl.full([ROWS], 1e-30, tl.float32), tl.zeros([ROWS], tl.float32)
        for channel in range(0, WIDTH, DEPTH):
            values = _centred(own, samples, real, channel + columns, channels)
            peak = tl.maximum(peak, tl.max(tl.abs(values), 1))
            norm += tl.sum(values * values, 1)
        for channel in range(0, WIDTH, DEPTH):
            values = _centred(own, samples, real, channel + columns, channels)
            values = values / peak[:, None] * _PEAK
            tl.store(halves + rows[:, None] * WIDTH + channel + columns, values.to(tl.float16))
        tl.store(sizes + 2 * rows, peak / _PEAK)
        tl.store(sizes + 2 * rows + 1, norm)


@triton.jit
def _bounds(
    queries: tl.tuple,
    x: tl.tensor,
    sizes: tl.tensor,
    first: tl.tensor,
    end: tl.tensor,
    SIDE: tl.constexpr,
    GROUPS: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """Squared distances to a tile of points: no less if `SIDE` is 1, and no more if it is -1."""
    starts, held, scale, norm = queries
    points = tl.arange(0, GROUPS)
    x, sizes, real = x + first * WIDTH, sizes + 2 * first, points < (end - first).to(tl.int32)
    if DEPTH == 0:
        squares = tl.zeros([starts.shape[0], GROUPS], tl.float32)
        for channel in tl.static_range(WIDTH):
            other = tl.load(x + points * WIDTH + channel, mask=real, other=float("inf"))
            difference = held[channel] - other[None, :]
            squares += difference * difference
        return squares  # their rounding is in proportion, which the bound allows for
    else:
        columns = tl.arange(0, DEPTH)[None, :]
        others = x + points[:, None] * WIDTH + columns
        products = tl.dot(held, tl.trans(tl.load(others, mask=real[:, None], other=0)))
        for channel in range(DEPTH, WIDTH, DEPTH):
            other = tl.load(others + channel, mask=real[:, None], other=0)
            products = tl.dot(tl.load(starts + columns + channel), tl.trans(other), products)
        products *= tl.load(sizes + 2 * points, mask=real, other=0)[None, :]
        norms = tl.load(sizes + 2 * points + 1, mask=real, other=float("inf"))
        # Rounding to float16 and summing move a result by at most this share of |q|^2 + |p|^2.
        slack: tl.constexpr = 1 + SIDE * (2.0**-10 + (WIDTH + 16) * 2.0**-21)
        return (norm * slack)[:, None] + (norms * slack)[None, :] - 2 * scale[:, None] * products


@triton.jit
def _kth_smallest(minima: tl.tensor, k: tl.tensor) -> tl.tensor:
    """Rounded up to 12 bits, by bisection. With fewer than k finite ones it is NaN."""
    bits = tl.abs(minima).to(tl.int32, bitcast=True)
    found = tl.zeros([minima.shape[0]], tl.int32)
    for step in range(20):
        trial = found | (1 << (30 - step))
        found = tl.where(tl.sum((bits < trial[:, None]).to(tl.int32), 1) < k, trial, found)
    return (found + (1 << 11)).to(tl.float32, bitcast=True)


@triton.jit(do_not_specialize=["clouds", "k"])
def _list(
    x: tl.tensor,
    y: tl.tensor,
    sizes_x: tl.tensor,
    sizes_y: tl.tensor,
    ptr_x: tl.tensor,
    ptr_y: tl.tensor,
    entries: tl.tensor,
    spans: tl.tensor,
    clouds: tl.tensor,
    k: tl.tensor,
    limit: tl.tensor,
    QUERIES: tl.constexpr,
    GROUPS: tl.constexpr,
    ENTRIES: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
    BY_RADIUS: tl.constexpr,
) -> None:
    first, last, start, end = _own_block(ptr_y, ptr_x, clouds, QUERIES)
    if first < last:
        rows = tl.minimum(first + tl.arange(0, QUERIES), last - 1)  # a short block repeats a query
        starts = y + rows[:, None] * WIDTH
        if DEPTH == 0:
            held = (tl.load(starts),)
            for channel in tl.static_range(1, WIDTH):
                held = held + (tl.load(starts + channel),)  # type: ignore[assignment]  # noqa: RUF005
            queries = starts, held, starts, starts
        else:
            held = tl.load(starts + tl.arange(0, DEPTH)[None, :])
            queries = starts, held, tl.load(sizes_y + 2 * rows), tl.load(sizes_y + 2 * rows + 1)

        bound = tl.zeros([QUERIES], tl.float32) + limit
        if not BY_RADIUS:
            minima = tl.full([QUERIES, GROUPS], float("inf"), tl.float32)
            for tile in range(start, end, GROUPS):
                upper = _bounds(queries, x, sizes_x, tile, end, 1, GROUPS, WIDTH, DEPTH)
                minima = tl.minimum(minima, upper)
            bound = _kth_smallest(minima, k)
        bound = bound * (1 + 2.0**-18) + 1e-35

        used, bits = tl.zeros([QUERIES], tl.int32), 1 << (tl.arange(0, GROUPS) % WORD)
        for tile in range(start, end, GROUPS):
            lower = _bounds(queries, x, sizes_x, tile, end, -1, GROUPS, WIDTH, DEPTH)
            marks = tl.where(lower > bound[:, None], 0, bits[None, :])  # NaN makes a candidate
            words = tl.sum(tl.reshape(marks, [QUERIES, GROUPS // WORD, WORD]), 2)
            new = (words != 0).to(tl.int32)
            places = used[:, None] + tl.cumsum(new, 1) - new
            firsts = tile + tl.arange(0, GROUPS // WORD).to(tl.int64)[None, :] * WORD
            entry = (firsts << 32) | words.to(tl.uint32, bitcast=True).to(tl.int64)
            fits = (new > 0) & (places < ENTRIES)
            tl.store(entries + rows[:, None] * ENTRIES + places, entry, mask=fits)
            used += tl.sum(new, 1)
        tl.store(spans + 2 * rows, used)
        tl.store(spans + 2 * rows + 1, tl.zeros_like(used) + end.to(tl.int32))

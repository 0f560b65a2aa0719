"""From one query's row of scores to its neighbours, in order. The scan and the tree share it."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from pcgraph.ops.numba_backend.launch import Array, blocks, helper, lane_count, padded, scratch
from pcgraph.ops.numba_backend.simd import (
    Vector,
    bits,
    count_bits,
    filled,
    lanes,
    largest,
    load_whole,
    lowest_bit,
    minimum,
    multiply_add,
    store,
    where,
)


class Workspace(NamedTuple):
    """One thread's buffers."""

    minima: Array  # of strided groups of scores
    positions: Array  # of the scores that pass
    ids: Array  # the candidates
    keys: Array  # what they are ordered by
    ranked_ids: Array
    ranked_keys: Array
    ties: Array  # for each rank, how many candidates have had it


def workspace(like: Tensor, k: int, points: int) -> tuple[Array, ...]:
    """A `Workspace`'s fields, for finding k of this many points."""
    room = padded(points, like) + 2 * lane_count(like)
    # With twice k groups, about 1.4 k scores pass the bound.
    minima = scratch(like, padded(2 * k, like))
    positions, ids, ranked_ids, ties = np.empty((4, room), np.int64)
    keys, ranked_keys = scratch(like, 2, room)
    return minima, positions, ids, keys, ranked_ids, ranked_keys, ties


@helper
def squared_distances(query: Array, panel: Array) -> Vector:
    """From a point to each lane of a `[channels, lanes]` panel, by direct differences."""
    summed = filled(panel, 0)
    for channel in range(len(query)):
        difference = load_whole(panel[channel], 0) - query[channel]
        summed = multiply_add(difference, difference, summed)
    return summed


@helper
def kth_bound(scores: Array, k: int, minima: Array) -> float:
    """A value that at least k scores do not exceed: the k-th smallest of the groups' minima."""
    width, groups = lanes(scores), min(len(minima), len(scores))
    for group in range(0, groups, width):
        least = load_whole(scores, group)
        for column in range(group + groups, len(scores), groups):
            least = minimum(least, load_whole(scores, column))
        store(minima, group, least)
    bound = filled(scores, -np.inf)
    for group in range(0, groups, width):
        values, below = load_whole(minima, group), filled(scores, 0)
        for other in range(groups):
            below = where(values > minima[other], below + 1, below)
        bound = where(below < k, where(values > bound, values, bound), bound)
    return largest(bound)


@helper
def positions_within(scores: Array, bound: float, out: Array) -> int:
    """List where the scores do not exceed a finite bound. Returns how many there are."""
    count = 0
    for column in range(0, len(scores), lanes(scores)):
        passing = bits(load_whole(scores, column) <= bound)
        slot, count = count, count + count_bits(passing)
        # Four at a time, needed or not: a loop that ends unpredictably costs more.
        while True:
            for step in range(4):
                out[slot + step] = column + lowest_bit(passing)
                passing &= passing - 1
            slot += 4
            if not passing:
                break
    return count


@helper
def keep_lowest(space: Workspace, count: int, out: Array) -> None:
    """Fill `out` with the candidates of the lowest keys, ties to the lower id, and then -1."""
    k, ids, keys = len(out), space.ids, space.keys
    # Ranking is quadratic, so a crowd of candidates (duplicate points) is taken in rounds.
    room = len(space.minima) + lanes(keys)
    held = min(count, room)
    _rank(space, held)
    waiting = held
    while waiting < count:
        for slot in range(k):
            ids[slot], keys[slot] = space.ranked_ids[slot], space.ranked_keys[slot]
        held, worst_key, worst_id = k, keys[k - 1], ids[k - 1]
        while waiting < count and held < room:
            key, point = keys[waiting], ids[waiting]
            if key < worst_key or (key == worst_key and point < worst_id):
                ids[held], keys[held] = point, key
                held += 1
            waiting += 1
        _rank(space, held)
    for slot in range(k):
        out[slot] = space.ranked_ids[slot] if slot < count else -1


@helper
def _rank(space: Workspace, count: int) -> None:
    """Put each of the first candidates in the slot given by how many keys are below its own."""
    width, keys, ranked = lanes(space.keys), space.keys, space.ranked_ids
    for column in range(count, blocks(count, width) * width):
        keys[column] = np.inf
    for rank in range(count):
        space.ties[rank] = 0
    for candidate in range(count):
        key, point, rank = keys[candidate], space.ids[candidate], 0
        for column in range(0, count, width):
            rank += count_bits(bits(load_whole(keys, column) < key))
        # Equal keys share the slots from their rank on, in the order of their ids.
        slot = rank + space.ties[rank]
        space.ties[rank] += 1
        space.ranked_keys[slot] = key
        while slot > rank and ranked[slot - 1] > point:
            ranked[slot] = ranked[slot - 1]
            slot -= 1
        ranked[slot] = point

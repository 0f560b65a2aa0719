"""The matrix product's inner tile, shared by the linear maps and the neighbour search.

Having it inside the kernels lets them use each block of a product while it is still in cache. It
is also twice as fast as torch's MKL on AMD processors with AVX-512.
"""

from pcgraph.ops.numba_backend.launch import Array, helper
from pcgraph.ops.numba_backend.simd import load, load_whole, multiply_add, store

TILE_ROWS = 6


@helper
def multiply(left: Array, panel: Array, addend: Array, out: Array, column: int) -> None:
    """`out[:, column:][:, :lanes] = left @ panel + addend[:, column:][:, :lanes]`.

    `panel` is `[depth, lanes]`. `addend` has a row for each of `left`'s, or one for all.
    """
    last, last_addend = len(left) - 1, len(addend) - 1
    for r0 in range(0, len(left), TILE_ROWS):
        # A short last tile repeats its last row.
        r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
        r4, r5 = min(r0 + 4, last), min(r0 + 5, last)
        s0 = load(addend[min(r0, last_addend)], column)
        s1 = load(addend[min(r1, last_addend)], column)
        s2 = load(addend[min(r2, last_addend)], column)
        s3 = load(addend[min(r3, last_addend)], column)
        s4 = load(addend[min(r4, last_addend)], column)
        s5 = load(addend[min(r5, last_addend)], column)
        for step in range(left.shape[1]):
            right = load_whole(panel[step], 0)
            s0 = multiply_add(left[r0, step], right, s0)
            s1 = multiply_add(left[r1, step], right, s1)
            s2 = multiply_add(left[r2, step], right, s2)
            s3 = multiply_add(left[r3, step], right, s3)
            s4 = multiply_add(left[r4, step], right, s4)
            s5 = multiply_add(left[r5, step], right, s5)
        store(out[r0], column, s0)
        store(out[r1], column, s1)
        store(out[r2], column, s2)
        store(out[r3], column, s3)
        store(out[r4], column, s4)
        store(out[r5], column, s5)

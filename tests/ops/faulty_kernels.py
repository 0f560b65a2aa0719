"""The check's child process, with a different fault in each of several CPU kernels."""

import itertools
import os
import sys
import time

from pcgraph.ops import numba_backend as kernels
from pcgraph.ops.self_check import child

real, calls = dict(vars(kernels)), itertools.count()


def wrong_gradient(*arguments):
    grad, sums = real["activate_backward"](*arguments)
    return grad * 1.01, sums


def racing(*arguments):
    z, *rest = real["linear"](*arguments)
    return z + (next(calls) == 7), *rest


def slow(*arguments):
    time.sleep(0.1)
    return real["pool"](*arguments)


kernels.activate_backward, kernels.linear, kernels.pool = wrong_gradient, racing, slow
kernels.edge_max = lambda *_: os.abort()
kernels.edge_activate = lambda *_: time.sleep(1000)
kernels.farthest_points = lambda *_: 1 / 0
child.main(*sys.argv[1:])

"""Leica's PTX: scans one after another, each a header with its pose and then a grid of points."""

from dataclasses import replace
from itertools import islice

import numpy as np

from pcgraph.errors import InputError
from pcgraph.io.cloud import Cloud
from pcgraph.io.columns import Columns
from pcgraph.io.limits import check_claim, check_points
from pcgraph.io.text import open_text
from pcgraph.io.unnamed import from_array

_NAMES = ("x", "y", "z", "intensity", "red", "green", "blue")
_ROWS_PER_BLOCK = 100_000


def read_ptx(content: bytes, columns: Columns) -> Cloud:
    lines, blocks, number = filter(str.strip, open_text(content)), [], 0
    while header := list(islice(lines, 10)):
        if len(header) < 10 or not all(line.strip().isdigit() for line in header[:2]):
            raise InputError(f"Scan {number + 1} does not begin with a PTX header.")
        check_points(count := int(header[0]) * int(header[1]))
        pose, held, number = np.loadtxt(header[6:]), 0, number + 1  # the pose is for row vectors
        while rows := list(islice(lines, min(_ROWS_PER_BLOCK, count - held))):
            held += len(rows)
            # A ray with no return is at the origin, and may lack the colour that the others have.
            returned = np.loadtxt(rows, usecols=range(3), ndmin=2).any(1)
            if returned.any():
                values = np.loadtxt([rows[n] for n in np.flatnonzero(returned)], ndmin=2)
                values[:, :3] = values[:, :3] @ pose[:3, :3] + pose[3, :3]
                blocks.append(values)
        check_claim(count, held, "points")
    if not blocks:
        return Cloud(np.empty((0, 3)))
    width = min(block.shape[1] for block in blocks)
    values = np.concatenate([block[:, :width] for block in blocks])
    return from_array(values, replace(columns, order=_NAMES[:width], mapping=(), remembered=True))

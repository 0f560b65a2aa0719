"""Text tables: a row for each point, as people and spreadsheets save it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice, takewhile

import numpy as np

from pcgraph.errors import InputError
from pcgraph.io.cloud import Array, Cloud, from_columns
from pcgraph.io.columns import SKIPPED, Columns, name_in_order, standard_columns
from pcgraph.io.limits import check_claim
from pcgraph.io.table_layout import (
    BLANK,
    Layout,
    delimiter_of,
    find_layout,
    is_comment,
    is_number,
    split,
)
from pcgraph.io.table_rows import Line, RowParser
from pcgraph.io.text import open_text
from pcgraph.io.unnamed import check_coordinates_first, from_array

_ROWS_PER_BLOCK = 50_000


def read_table(content: bytes, columns: Columns, usual: str = "") -> Cloud:
    """`usual` has the format's own names for its columns, for a table that has that many."""
    _, layout, count, blocks = _parts(content, columns)
    rows = next(blocks)

    delimiter = delimiter_of(rows[0][1])
    first = split(rows[0][1], delimiter)
    filled = [column for column, field in enumerate(first) if field]
    header = layout.names and _aligned(layout.names, filled[-1] + 1, rows[0], delimiter)
    names = _in_order(columns, header, filled, len(first)) or header
    if names is None:
        used = filled[layout.indexed :]
        used[3:] = takewhile(lambda column: is_number(first[column]), used[3:])
        coordinates = used[:3]
    else:
        found = columns.locate(names)
        used, coordinates = sorted(set(chain(*found.values()))), found["pos"]

    capacity = 1 + max(content.count(b"\n"), content.count(b"\r"))
    parser = RowParser(rows[0], delimiter, used, coordinates)
    values = parser.parse(chain([rows], blocks), capacity, summaries=columns.legacy)
    if count.isdigit():
        check_claim(int(count), len(values), "points")
    if names is not None:
        return from_columns(names, lambda column: values[:, used.index(column)], columns)

    if "nx" in usual and count.isdigit() and values.shape == (2 * int(count), 3):
        values = np.hstack(np.split(values, 2))  # an older PWN has all points, then all normals
    elif usual.count(" ") + 1 != values.shape[1] or columns.legacy:
        _check_unnamed(values[:_ROWS_PER_BLOCK], rows, delimiter, len(filled), columns.legacy)
        return from_array(values[:, : 10 if columns.legacy else None], replace(columns, order=()))
    return from_array(values, replace(columns, order=tuple(usual.split()), mapping=()))


def line_numbers(content: bytes, columns: Columns) -> tuple[int | None, list[int]]:
    """That of the header, if there is one, and those of the points. They count from 1."""
    top, layout, _, blocks = _parts(content, columns)
    header = None if layout.header is None else top[layout.header][0]
    return header, [number for block in blocks for number, _ in block]


def _parts(
    content: bytes, columns: Columns
) -> tuple[list[Line], Layout, str, Iterator[list[Line]]]:
    """The first lines, their layout, the line that may count the points, and the rows."""
    lines = (line for line in _numbered(content) if line[1].strip(BLANK))
    top = list(islice(lines, _ROWS_PER_BLOCK))
    layout = find_layout([text for _, text in top], columns)
    count = top[layout.start - 1][1].strip() if layout.start else ""
    return top, layout, count, _blocks(chain(top[layout.start :], lines), counted=count.isdigit())


def _numbered(content: bytes) -> Iterator[Line]:
    return enumerate((text.removesuffix("\n") for text in open_text(content)), 1)


def _blocks(lines: Iterator[Line], counted: bool) -> Iterator[list[Line]]:
    """The rows, without comments. A `counted` table, such as PTS, has a count before each scan."""
    rows = (line for line in lines if not is_comment(line[1]))
    if counted:
        rows = (line for line in rows if not line[1].strip().isdigit())
    while block := list(islice(rows, _ROWS_PER_BLOCK)):
        yield block


def _in_order(
    columns: Columns, header: list[str] | None, filled: list[int], fields: int
) -> list[str] | None:
    """The user's names for the columns, if any fit. The first row has values in `filled`."""
    if header and not columns.order:
        return None
    # A spreadsheet may leave empty columns on either side.
    margin = filled[0] if len(columns.order) == filled[-1] + 1 - filled[0] else 0
    count = min(max(len(columns.order), filled[-1] + 1 - margin), fields)
    if not columns.order_fits(count):
        return None
    names = [SKIPPED] * margin + list(columns.order)
    if header and standard_columns(header)["pos"] != standard_columns(names)["pos"]:
        raise InputError(
            f"Its header puts x, y and z elsewhere than --columns {','.join(columns.order)} does. "
            "To follow the header, pass --columns none. To change it, map it: --columns x=y,y=x"
        )
    return names


def _aligned(names: list[str], width: int, row: Line, delimiter: str | None) -> list[str]:
    if width == len(names) + 1 and re.match(r'"\w+"', row[1]):  # R leaves row names unnamed
        return ["", *names]
    if width > len(names) or (delimiter is None and width < len(names)):
        cause = (
            "Names must have no spaces."
            if delimiter is None
            else "Commas cannot be both decimal marks and separators."
        )
        raise InputError(
            f"Line {row[0]} has {width} values under {len(names)} column names. {cause}"
        )
    return names


def _check_unnamed(
    values: Array, rows: list[Line], delimiter: str | None, width: int, legacy: bool
) -> None:
    """Refuse a table of `width` columns if its first `rows` leave doubt that x, y and z lead."""
    advice, whole = name_in_order(width), (values == values.round()).all(0)
    if values.shape[1] > 3 and len(values) > 2 and whole[0] and (np.diff(values[:, 0]) > 0).all():
        raise InputError(f"Its first column counts the rows, so may not be x. {advice}")
    if (
        delimiter == ","
        and values.shape[1] == 6
        and not any("." in text for _, text in rows)
        and (values[:, 1::2] >= 0).all()
    ):
        raise InputError(f"Its six whole numbers a row may be three with decimal commas. {advice}")
    if legacy:
        return
    if delimiter is None and width > 3 and re.search(r"(^|\s)-?\d{1,3} 0\d\d\b", rows[0][1]):
        raise InputError(
            f"Line {rows[0][0]}: its spaces may separate columns or thousands. Save it with no "
            f"thousands separators. If it has none: {advice}"
        )
    check_coordinates_first(values)

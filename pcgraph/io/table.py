"""XYZ, PTS, TXT and CSV: a row a point, as people and spreadsheets save it."""

import re
from dataclasses import replace
from itertools import takewhile

import numpy as np

from pcgraph.errors import InputError
from pcgraph.io.cloud import Array, Cloud, from_columns
from pcgraph.io.columns import SKIPPED, Columns, name_in_order, standard_columns
from pcgraph.io.limits import check_claim
from pcgraph.io.table_layout import (
    delimiter_of,
    find_layout,
    is_comment,
    is_number,
    split,
)
from pcgraph.io.text import read_lines
from pcgraph.io.unnamed import check_coordinates_first, from_array

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_BLANK = ' \t,;|"\x1a'

Line = tuple[int, str]  # its number and its text


def read_table(content: bytes, columns: Columns, intensity_first: bool = False) -> Cloud:
    """See `from_array` for `intensity_first`."""
    lines = [(n, text) for n, text in enumerate(read_lines(content), 1) if text.strip(_BLANK)]
    layout = find_layout([text for _, text in lines], columns)
    rows = [line for line in lines[layout.start :] if not is_comment(line[1])]
    if layout.start and (count := lines[layout.start - 1][1].strip()).isdigit():
        rows = [line for line in rows if not line[1].strip().isdigit()]  # PTS counts each scan
        check_claim(int(count), len(rows), "points")
    delimiter = delimiter_of(rows[0][1])
    first = split(rows[0][1], delimiter)
    filled = [column for column, field in enumerate(first) if field]

    header = layout.names and _aligned(layout.names, filled[-1] + 1, rows[0], delimiter)
    names = _in_order(columns, header, filled, len(first)) or header
    if names is None:
        values = _unnamed(rows, delimiter, filled[layout.indexed :], columns.guess)
        return from_array(values, replace(columns, order=()), intensity_first)
    found = columns.locate(names)
    used = sorted({column for places in found.values() for column in places})
    values = _parse(rows, delimiter, used, found["pos"])
    return from_columns(names, lambda column: values[:, used.index(column)], columns)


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


def _unnamed(rows: list[Line], delimiter: str | None, filled: list[int], guess: bool) -> Array:
    """The first numbers of each row, unless there is reason to doubt that x, y and z lead."""
    first = split(rows[0][1], delimiter)
    used = filled[:3] + list(takewhile(lambda column: is_number(first[column]), filled[3:]))
    values, advice = _parse(rows, delimiter, used, used[:3]), name_in_order(len(filled))
    whole = (values == values.round()).all(0)
    if len(used) > 3 and len(values) > 2 and whole[0] and (np.diff(values[:, 0]) > 0).all():
        raise InputError(f"Its first column counts the rows, so may not be x. {advice}")
    if (
        delimiter == ","
        and len(used) == 6
        and not any("." in text for _, text in rows)
        and (values[:, 1::2] >= 0).all()
    ):
        raise InputError(f"Its six whole numbers a row may be three with decimal commas. {advice}")
    if guess:
        return values[:, :10]
    if delimiter is None and any(re.match(r"0\d\d(\D|$)", field) for field in first[1:]):
        raise InputError(
            f"Line {rows[0][0]}: its spaces may part columns or thousands. Save it with no "
            f"thousands separators. If it has none: {advice}"
        )
    check_coordinates_first(values)
    return values


def _parse(
    rows: list[Line], delimiter: str | None, used: list[int], coordinates: list[int]
) -> Array:
    """The used columns. A fast parser takes clean tables, and a careful one the rest."""
    texts = [text for _, text in rows]
    # Commas that are not all separators would shift the columns without making a bad number.
    if delimiter != "," or len({text.rstrip(_BLANK).count(",") for text in texts}) == 1:
        try:
            return np.loadtxt(
                texts, delimiter=delimiter, usecols=used, quotechar='"', comments=None, ndmin=2
            )
        except ValueError:
            pass

    table, width = [], len(split(texts[0], delimiter))
    for number, text in rows:
        fields = split(text.replace("\N{MINUS SIGN}", "-"), delimiter)
        if any(fields[width:]) or len(fields) <= used[-1]:
            raise InputError(
                f"Line {number} has {len(fields)} values, but line {rows[0][0]} has {width}."
            )
        cells = [fields[column] for column in used]
        for column, cell in zip(used, cells, strict=True):
            plain = is_number(cell) and cell.count(",") + cell.count(".") <= 1
            if not plain and (cell or column in coordinates):
                raise InputError(
                    f"Line {number}: expected a plain number in column {column + 1}, got {cell!r}."
                )
        table.append([cell or "nan" for cell in cells])
    _check_commas(rows, table, [used.index(column) for column in coordinates], delimiter)
    return np.array([[float(cell.replace(",", ".")) for cell in cells] for cells in table])


def _check_commas(
    rows: list[Line], table: list[list[str]], columns: list[int], delimiter: str | None
) -> None:
    """Refuse commas that may be thousands separators."""
    cells = [
        (line[0], row[column]) for line, row in zip(rows, table, strict=True) for column in columns
    ]
    with_comma = [(number, cell) for number, cell in cells if "," in cell]
    if not with_comma:
        return
    mixed = any("." in cell for _, cell in cells)
    if mixed or (delimiter != ";" and all(_GROUPED.fullmatch(cell) for _, cell in with_comma)):
        number, cell = with_comma[0]
        raise InputError(
            f"Line {number}: the comma in {cell!r} may mark decimals or thousands. "
            "Save it with decimal points and no thousands separators."
        )

"""XYZ, PTS, TXT and CSV: a row a point, as people and spreadsheets save it."""

import csv
import re
from dataclasses import dataclass

import numpy as np

from pcgraph.errors import InputError
from pcgraph.io.arrays import from_array
from pcgraph.io.cloud import Array, Cloud, find_columns, from_columns, plain_name
from pcgraph.io.limits import check_claim
from pcgraph.io.text import read_lines

_NUMBER = re.compile(
    r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?|[-+]?(nan|inf|infinity)", re.IGNORECASE
)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_SPREADSHEET_ERROR = re.compile(r"\s*#(N/A|[A-Z/0]+[!?]|#+\s*[,;\t])")
_BLANK = ' \t,;|"\x1a'
# A title and a header are looked for in this many lines.
_TOP_LINES = 200

Line = tuple[int, str]  # its number and its text


def _fields(text: str, delimiter: str | None) -> list[str]:
    if delimiter is None:
        # A unit belongs to the name before it.
        return [field.strip('"') for field in re.sub(r"\s+(?=[(\[])", "", text).split()]
    return [
        field.strip()
        for field in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    ]


def _delimiter(text: str) -> str | None:
    """None is white space. Commas are decimal where something else parts three numbers."""
    for delimiter in ";\t|":
        if len(_fields(text.strip(" "), delimiter)) >= 3:
            return delimiter
    if sum(_is_number(field) and not field.endswith(",") for field in text.split()) >= 3:
        return None
    return "," if "," in text else ";" if ";" in text else None


def _is_number(field: str) -> bool:
    return _NUMBER.fullmatch(field) is not None


def _numbers(text: str) -> list[bool]:
    return [_is_number(field) for field in _fields(text, _delimiter(text)) if field]


@dataclass
class _Layout:
    """Where the rows begin, and what the columns are called if a header says."""

    start: int
    names: list[str] | None = None


def _layout(lines: list[Line]) -> _Layout:
    top = [text for _, text in lines[:_TOP_LINES]]
    rows = [n for n, text in enumerate(top) if not _is_comment(text) and sum(_numbers(text)) >= 3]
    for number in reversed(range(rows[-1] if rows else 0)):
        names = (
            _fields(top[number].lstrip("#/% "), _delimiter(top[number]))
            if number not in rows
            else []
        )
        if "pos" in find_columns(names):
            following = [
                n
                for n in range(number + 1, len(top))
                if any(_numbers(top[n])) and not _is_comment(top[n])
            ]
            return _Layout(following[0], names)
    if not rows:
        most = max((sum(_numbers(text)) for text in top), default=0)
        raise InputError(
            f"Expected three numbers a row, for x, y and z, but no row has more than {most}."
        )
    # A title may hold numbers too, but does not begin with them.
    start = next((n for n in rows if _numbers(top[n])[0]), None)
    if start is None:
        raise InputError("Its first column is not a number. Add a header that names x, y and z.")
    above = _fields(top[start - 1], _delimiter(top[start])) if start else []
    is_header = len(above) == len(_fields(top[start], _delimiter(top[start]))) and all(above)
    if is_header and not _is_comment(top[start - 1]):
        named = {"x", "y", "z"} & set(map(plain_name, above))
        if any(map(_is_number, above[1:3])):
            return _Layout(start - 1)  # a damaged first row, which parsing will report
        if named or (len(above) > 3 and _delimiter(top[start]) is not None):
            raise InputError(f"It has no x, y and z: its columns are {', '.join(above[:12])}.")
    return _Layout(start)


def _is_comment(text: str) -> bool:
    return text.lstrip().startswith(("#", "//", "%")) and not _SPREADSHEET_ERROR.match(text)


def read_table(content: bytes) -> Cloud:
    lines = [(n, text) for n, text in enumerate(read_lines(content), 1) if text.strip(_BLANK)]
    layout = _layout(lines)
    counts = [
        int(text)
        for _, text in lines[max(layout.start - 1, 0) : layout.start]
        if text.strip().isdigit()
    ]
    rows = [line for line in lines[layout.start :] if not _is_comment(line[1])]
    if counts and layout.names is None:  # PTS puts a count before each scan
        rows = [line for line in rows if not line[1].strip().isdigit()]
        check_claim(counts[0], len(rows), "points")
    delimiter = _delimiter(rows[0][1])
    first = _fields(rows[0][1], delimiter)
    width = max(n for n, field in enumerate(first, 1) if field)

    if layout.names is not None:
        names = _aligned(layout.names, width, rows[0])
        used = sorted({n for numbers in find_columns(names).values() for n in numbers})
        values = _parse(rows, delimiter, used, find_columns(names)["pos"])
        return from_columns({names[n]: column for n, column in zip(used, values.T, strict=True)})

    used = [n for n, field in enumerate(first) if field]
    used = used if all(_is_number(first[n]) for n in used) else used[:3]
    values = _parse(rows, delimiter, used, used[:3])
    if (
        len(used) > 3
        and len(values) > 3
        and values[0, 0] in (0, 1)
        and (np.diff(values[:, 0]) == 1).all()
    ):
        raise InputError(
            "Its first column counts the rows, so may not be x. Add a header that names x, y and z."
        )
    return from_array(values[:, :10])


def _aligned(names: list[str], width: int, row: Line) -> list[str]:
    if width > len(names):
        raise InputError(
            f"Line {row[0]} has {width} values under {len(names)} column names. If commas are both "
            "decimal marks and separators, save it with semicolons or with decimal points."
        )
    return names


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

    table, width = [], len(_fields(texts[0], delimiter))
    for number, text in rows:
        fields = _fields(text.replace("\N{MINUS SIGN}", "-"), delimiter)
        if any(fields[width:]) or len(fields) <= used[-1]:
            raise InputError(
                f"Line {number} has {len(fields)} values, but line {rows[0][0]} has {width}."
            )
        cells = [fields[column] for column in used]
        for column, cell in zip(used, cells, strict=True):
            is_number = _is_number(cell) and cell.count(",") + cell.count(".") <= 1
            if not is_number and (cell or column in coordinates):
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

"""Find where a text table's rows begin, what separates its fields, and its columns' names."""

import csv
import re
from dataclasses import dataclass
from itertools import islice

from pcgraph.errors import InputError
from pcgraph.io.columns import Columns, name_in_order, no_coordinates, plain_name, standard_columns

_NUMBER = re.compile(
    r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?|[-+]?(nan|inf|infinity)", re.IGNORECASE
)
_SPREADSHEET_ERROR = re.compile(r"\s*#(N/A|[A-Z/0]+[!?]|#+\s*[,;\t])")
# A title and a header are looked for in this many lines, not counting comments.
_TOP_LINES = 200

# A line of nothing but these is an empty row.
BLANK = ' \t,;|"\x1a'


class ProseError(InputError):
    """A text file with no table in it, such as a note among the scans."""


@dataclass
class Layout:
    """`start` is the first row's place, and `header` that of the headings. The rows of an `indexed`
    table begin with their number."""

    start: int
    names: list[str] | None = None
    indexed: bool = False
    header: int | None = None


def split(text: str, delimiter: str | None) -> list[str]:
    """A line's fields. A `delimiter` of None is white space."""
    if delimiter is None:
        # A unit belongs to the name before it.
        return [
            field.strip('"') for field in re.sub(r" (?=[(\[])", "", " ".join(text.split())).split()
        ]
    return [f.strip() for f in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))]


def delimiter_of(text: str) -> str | None:
    """None is white space. Commas are decimal where something else separates three numbers."""
    for delimiter in ";\t|":
        if len(split(text.strip(" "), delimiter)) >= 3:
            return delimiter
    if sum(is_number(field) and not field.endswith(",") for field in text.split()) >= 3:
        return None
    return "," if "," in text else ";" if ";" in text else None


def is_number(field: str) -> bool:
    return _NUMBER.fullmatch(field) is not None


def is_comment(text: str) -> bool:
    return text.lstrip().startswith(("#", "//", "%")) and not _SPREADSHEET_ERROR.match(text)


def _fields(text: str) -> list[str]:
    return split(text.lstrip("#/% ") if is_comment(text) else text, delimiter_of(text))


def find_layout(lines: list[str], columns: Columns) -> Layout:
    """`lines` are a file's, without the blank ones."""
    uncommented = (place for place, text in enumerate(lines) if not is_comment(text))
    top = lines[: next(islice(uncommented, _TOP_LINES, None), None)]
    if lines and lines[0].lower().startswith("ncols"):
        raise InputError("It is an ESRI grid of heights, not a table of points.")
    numbers = [
        [] if is_comment(text) else [is_number(f) for f in _fields(text) if f] for text in top
    ]
    rows = [place for place, found in enumerate(numbers) if sum(found) >= 3]
    if not rows:
        kind = InputError if any(found and all(found) for found in numbers) else ProseError
        most = max(map(sum, numbers), default=0)
        raise kind(
            f"Expected three numbers a row, for x, y and z, but no row has more than {most}."
        )

    for place in reversed(range(rows[-1])):
        names = [] if place in rows else _fields(top[place])
        if "pos" in standard_columns(names) or (len(names) > 2 and columns.maps_any(names)):
            # Past a row of units or a count of the points.
            following = (
                n for n in range(place + 1, len(top)) if any(numbers[n]) and len(numbers[n]) > 1
            )
            return Layout(next(following), names, header=place)

    # A title may hold numbers too, but seldom begins with one, and has words that the rows lack.
    wordless = all(numbers[rows[-1]])
    start = next((n for n in rows if (all(numbers[n]) if wordless else numbers[n][0])), None)
    if start is None and not columns.order:
        advice = name_in_order(len(numbers[rows[0]]))
        raise InputError(f"Its first column is not a number. {advice}")
    if start is None:
        start = next(n for n in rows if len(numbers[n]) == len(numbers[rows[-1]]))
    if _numbers_the_columns(top[start], top[start + 1 :]):
        return Layout(start + 1, indexed=not _fields(top[start])[0], header=start)
    return _with_line_above(top, start, columns) if start else Layout(start)


def _numbers_the_columns(text: str, rest: list[str]) -> bool:
    """pandas calls unnamed columns 0, 1, 2. Among whole numbers that could be a point."""
    named = [field for field in _fields(text) if field]
    counts = named == [str(number) for number in range(len(named))]
    return counts and delimiter_of(text) is not None and any("." in row for row in rest)


def _with_line_above(top: list[str], start: int, columns: Columns) -> Layout:
    """The line above the first row may be a title, a header of unknown names, or a damaged row."""
    above, comment = _fields(top[start - 1]), is_comment(top[start - 1])
    if len(above) != len(_fields(top[start])) or (comment and delimiter_of(top[start - 1]) is None):
        return Layout(start)
    if not comment and any(map(is_number, above[1:3])):
        return Layout(start - 1)  # parsing will name the fault
    if len(columns.order) == len(above) or not all(above[1:]):
        return Layout(start)
    if len(above) > 3 or {"x", "y", "z"} & set(map(plain_name, above)):
        raise no_coordinates(above)
    if not columns.legacy and _may_be_other_axes(above, delimiter_of(top[start - 1])):
        raise no_coordinates(above)
    return Layout(start)


def _may_be_other_axes(names: list[str], delimiter: str | None) -> bool:
    """Three names such as `lat,lon,alt`. Three words between spaces are more likely a title."""
    endings = "".join(plain_name(name)[-1:] for name in names)
    if endings == "xyz" or endings.isdigit():
        return False
    return delimiter is not None or sorted(endings) == ["x", "y", "z"]

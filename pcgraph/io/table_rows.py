"""A text table's rows as numbers, a block at a time, so that its text is never all in memory."""

import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from pcgraph.errors import InputError
from pcgraph.io.cloud import Array
from pcgraph.io.table_layout import BLANK, is_number, split

Line = tuple[int, str]  # its number and its text

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_SUMMARY = re.compile(r"((grand|sub) ?)?totals?:?|sum|summe|average|mean|min|max", re.IGNORECASE)


class RowParser:
    """Reads the columns `used` of rows that are laid out like the `first`.

    The columns `coordinates` may not be empty. In the others an empty cell is NaN.
    """

    def __init__(
        self, first: Line, delimiter: str | None, used: list[int], coordinates: list[int]
    ) -> None:
        self.first, self.delimiter = first, delimiter
        self.used, self.coordinates = used, coordinates
        self.width = len(split(first[1], delimiter))
        self._places = [used.index(column) for column in coordinates]
        self._separators = first[1].rstrip(BLANK).count(delimiter or " ")
        # What the coordinates' commas have looked like so far, and the first that had one.
        self._comma: tuple[int, str] | None = None
        self._any_point, self._all_grouped = False, True

    def parse(self, blocks: Iterable[list[Line]], capacity: int, summaries: bool) -> Array:
        """`[rows, used]` of at most `capacity` rows. Unless `summaries`, a total is refused."""
        values, count = np.empty((capacity, len(self.used))), 0
        last: list[Line] = []
        for rows in filter(None, blocks):
            values[count : count + len(rows)] = self._block(rows)
            count, last = count + len(rows), (last + rows)[-5:]
        self._check_commas()
        if not summaries:
            self._check_for_summaries(last, values[:count])
        return values[:count]

    def _block(self, rows: list[Line]) -> Array:
        """A fast parser takes clean rows, and a careful one the rest."""
        texts = [text for _, text in rows]
        # With `usecols` it would not notice a row that has more values than the others.
        every = self.used == list(range(self.width))
        if every or all(map(self._as_wide_as_the_first, texts)):
            with suppress(ValueError):
                values = np.loadtxt(
                    texts,
                    delimiter=self.delimiter,
                    usecols=None if every else self.used,
                    quotechar='"',
                    comments=None,
                    ndmin=2,
                )
                if values.shape[1] == len(self.used):
                    self._any_point |= bool((np.nan_to_num(values[:, self._places]) % 1).any())
                    return values
        return np.array([self._row(*row) for row in rows])

    def _as_wide_as_the_first(self, text: str) -> bool:
        if self.delimiter is None:
            return len(text.split()) == self.width
        return text.rstrip(BLANK).count(self.delimiter) == self._separators

    def _row(self, number: int, text: str) -> list[float]:
        fields = split(text.replace("\N{MINUS SIGN}", "-"), self.delimiter)
        further = fields[self.width :]
        # Between spaces, a label may have more words than the first row's, but not another point.
        too_many = any(further) if self.delimiter else sum(map(is_number, further)) >= 3
        if too_many or len(fields) <= self.used[-1]:
            raise InputError(
                f"Line {number} has {len(fields)} values, but line {self.first[0]} has "
                f"{self.width}."
            )
        for column in self.used:
            cell, is_coordinate = fields[column], column in self.coordinates
            plain = is_number(cell) and cell.count(",") + cell.count(".") <= 1
            if not plain and (cell or is_coordinate):
                raise InputError(
                    f"Line {number}: expected a plain number in column {column + 1}, got {cell!r}."
                )
            self._any_point |= is_coordinate and "." in cell
            if is_coordinate and "," in cell:
                self._comma = self._comma or (number, cell)
                self._all_grouped &= _GROUPED.fullmatch(cell) is not None
        return [float(fields[column].replace(",", ".") or "nan") for column in self.used]

    def _check_commas(self) -> None:
        """Refuse commas that may be thousands separators."""
        if self._comma and (self._any_point or (self.delimiter != ";" and self._all_grouped)):
            raise InputError(
                f"Line {self._comma[0]}: the comma in {self._comma[1]!r} may mark decimals or "
                "thousands. Save it with decimal points and no thousands separators."
            )

    def _check_for_summaries(self, last: list[Line], values: Array) -> None:
        """A spreadsheet's last rows may be totals, known by their heading or by their values."""
        headed = [n for n, t in last if any(map(_SUMMARY.fullmatch, split(t, self.delimiter)))]
        if len(values) > 4:
            sums, final = values[:-1].sum(0)[self._places], values[-1, self._places]
            if sums.all() and np.allclose(sums, final, rtol=1e-3, atol=0):
                headed.append(last[-1][0])
        if headed:
            raise InputError(f"Line {headed[0]} sums up the others, and is no point. Delete it.")

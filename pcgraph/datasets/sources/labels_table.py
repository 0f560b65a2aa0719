"""Files whose labels are in a table of `file` and `label`, and perhaps `group` and `split`."""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pcgraph import io
from pcgraph.datasets.dataset import SPLITS, Catalog
from pcgraph.datasets.sources.base import Request
from pcgraph.datasets.sources.files import FileSource, LabelledFile
from pcgraph.errors import InputError, listing
from pcgraph.io.columns import plain_name
from pcgraph.io.text import read_lines

_HEADINGS = {
    "file": ("file", "filename", "filepath", "path"),
    "label": ("label", "class", "category"),
    "group": ("group", "groupid", "groupname"),
    "split": ("split", "subset"),
}
# A title may take this many lines above the header.
_TOP_LINES = 50
# What spreadsheets, R and databases write for no value, or for a formula that failed.
_NO_VALUE = re.compile(r"|NA|N/A|NaN|nan|NULL|-|#[A-Z/0]+[!?]?")


class _Row(NamedTuple):
    line: int
    file: str
    label: str
    group: str = ""
    split: str = ""


class LabelsTableSource(FileSource):
    """The files below `root`, labelled by the table `table`."""

    def __init__(self, root: Path, table: Path) -> None:
        try:
            lines = _table_lines(table)
            rows, unused = list(_read_rows(lines)), _unused_headings(lines)
            _check_spellings(rows)
        except InputError as error:
            raise InputError(f"{table}: {error}") from None
        found = io.list_folder(root)
        names = [n for n in found.names if not _is_same(root, n, table)]
        finder, has_splits = _FileFinder(names), any(row.split for row in rows)

        files: dict[str, LabelledFile] = {}
        self.rows, self.problems, mentioned = len(rows), [], set()
        for row in rows:
            try:
                mentioned.add(name := finder.find(row.file))
                file = _labelled(name, row, has_splits)
            except InputError as error:
                self.problems.append(f"{table.name}, line {row.line}: {error}")
                continue
            if files.setdefault(name, file) != file:
                raise InputError(f"{table}, line {row.line}: an earlier row differs on {name}.")
        super().__init__(
            root,
            [files[n] for n in names if n in files],
            f"the files in {root}, labelled by {table}",
        )
        if unlisted := [name for name in names if name not in mentioned]:
            self.notes.append(f"Left out, with no label in the table: {listing(unlisted, 20)}")
        if unused:
            self.notes.append(f"Columns of {table.name} that are not used: {listing(unused)}")

    def read(self, request: Request) -> Catalog:
        request.report(self.problems, self.rows, "rows")
        return super().read(request)

    def may_be_a_note(self, name: str, request: Request) -> bool:
        return False  # it has a label


def _is_same(root: Path, name: str, table: Path) -> bool:
    return name.endswith(table.name) and (root / name).resolve() == table.resolve()


def _labelled(name: str, row: _Row, has_splits: bool) -> LabelledFile:
    if not row.label:
        raise InputError(f"{name} has no label.")
    if has_splits and row.split.lower() not in SPLITS:
        raise InputError(f"expected {name}'s split to be train, val or test, got {row.split!r}.")
    return LabelledFile(name, row.label, SPLITS.get(row.split.lower()), row.group.lower() or None)


def _table_lines(table: Path) -> list[str]:
    if table.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError("Expected a text table. Save the sheet as CSV.")
    return read_lines(table.read_bytes())


def _unused_headings(lines: list[str]) -> list[str]:
    start, delimiter, places = _find_header(lines)
    cells = enumerate(_cells(lines[start], delimiter))
    return [cell.strip() for place, cell in cells if place not in places.values() and cell.strip()]


def _read_rows(lines: list[str]) -> Iterator[_Row]:
    start, delimiter, places = _find_header(lines)
    width, found = len(_cells(lines[start], delimiter)), False
    reader = csv.reader(_rejoined(lines[start + 1 :]), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            line = start + 1 + reader.line_num
            if any(map(str.strip, cells[width:])):
                raise InputError(f"Line {line} has {len(cells)} values under {width} headings.")
            values = {key: _value(cells[n : n + 1]) for key, n in places.items()}
            if any(values.values()) and cells != _cells(lines[start], delimiter):
                found = True
                yield _Row(line, **values)
    except csv.Error as error:
        raise InputError(f"Line {start + 1 + reader.line_num}: {error}") from None
    if not found:
        raise InputError("It has no rows.")


def _rejoined(lines: list[str]) -> Iterator[str]:
    """With their ends, which `csv` needs for a cell of several lines."""
    return (f"{line}\n" for line in lines)


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _value(cell: list[str]) -> str:
    text = unicodedata.normalize("NFC", "".join(cell).strip())
    text = re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)  # a spreadsheet may write 1 as 1.0
    return "" if _NO_VALUE.fullmatch(text) else text


def _find_header(lines: list[str]) -> tuple[int, str, dict[str, int]]:
    """The header's line, its delimiter, and the column of each of `_HEADINGS` that it has."""
    for start, line in enumerate(lines[:_TOP_LINES]):
        for delimiter in ",;\t| ":
            headings = [plain_name(cell) for cell in _cells(line[:10_000], delimiter)]
            found = {
                key: name
                for key, names in _HEADINGS.items()
                if (name := next((n for n in names if n in headings), None))
            }
            # Between spaces, only the headings themselves: a title may have the same words.
            if found.keys() >= {"file", "label"} and (
                delimiter != " " or len(found) == len(headings)
            ):
                if twice := [name for name in found.values() if headings.count(name) > 1]:
                    raise InputError(f"It has more than one column named {twice[0]!r}.")
                return start, delimiter, {key: headings.index(n) for key, n in found.items()}
    first = next(filter(str.strip, lines), "")[:100]
    raise InputError(f"Expected a header with the columns file and label, got {first!r}.")


def _check_spellings(rows: list[_Row]) -> None:
    """`Chair` beside `chair` is more likely a slip than two classes, but `A` beside `a` is not."""
    firsts: dict[str, _Row] = {}
    for row in rows:
        first = firsts.setdefault(" ".join(row.label.casefold().split()), row)
        if first.label != row.label and len(row.label) > 1:
            raise InputError(
                f"Line {first.line} has the label {first.label!r}, and line {row.line} has "
                f"{row.label!r}. Spell them alike, or tell them apart by more than case."
            )


class _FileFinder:
    """Finds the file that a row means. The row's path may begin higher or lower than the data's
    folder, and may differ in case or lack its suffix."""

    def __init__(self, names: list[str]) -> None:
        self.by_leaf: dict[str, list[str]] = defaultdict(list)
        for name in names:
            leaf = _parts(name)[-1].casefold()
            self.by_leaf[leaf].append(name)
            self.by_leaf[leaf.rpartition(".")[0]].append(name)

    def find(self, cell: str) -> str:
        parts = _parts(cell)
        if not parts:
            raise InputError("it names no file.")
        matches = defaultdict(list)
        for name in self.by_leaf.get(parts[-1].casefold(), ()):
            own = _parts(name)
            folders = list(zip(own[-2::-1], parts[-2::-1], strict=False))
            if all(a.casefold() == b.casefold() for a, b in folders):
                matches[len(folders), len(own) == len(parts), own == parts].append(name)
        if not matches:
            raise InputError(f"there is no cloud or mesh {cell}.")
        best = matches[max(matches)]
        if len(best) > 1:
            raise InputError(f"{cell} could be any of {listing(best, 3)}. Give more of its path.")
        return best[0]


def _parts(path: str) -> list[str]:
    parts = re.split(r"[/\\]", unicodedata.normalize("NFC", path))
    return [part for part in parts if part not in ("", ".", "..")]

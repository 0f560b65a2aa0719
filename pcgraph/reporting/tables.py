"""Tables as CSV, Markdown and LaTeX, in which users' text stays text. The first row is headings."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

Rows = Iterable[Sequence[object]]
Table = list[list[object]]

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "†": r"\dag{}",
    "\n": " ",
}


def csv_text(rows: Rows) -> str:
    """Text that would start a formula gets a leading apostrophe."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(
        [_inert(cell) for cell in row] for row in rows
    )
    return buffer.getvalue()


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    cell = cell.replace("\r", "\n")  # which the writer quotes
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def markdown_escaped(text: object) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(str(text).split()))


def markdown_text(rows: Rows) -> str:
    headings, *body = ([markdown_escaped(cell) for cell in row] for row in rows)
    return "".join(f"| {' | '.join(row)} |\n" for row in (headings, ["---"] * len(headings), *body))


def latex_text(rows: Rows) -> str:
    table = [[str(cell).translate(str.maketrans(_LATEX)) for cell in row] for row in rows]
    headings, *body = (" & ".join(row) + r" \\" for row in table)
    opening = r"\begin{tabular}{" + "l" * len(table[0]) + "}"
    return "\n".join(
        [opening, r"\hline", headings, r"\hline", *body, r"\hline", r"\end{tabular}", ""]
    )

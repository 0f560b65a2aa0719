"""`pcgraph predict`, for a run that labels each point."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pcgraph.errors import InputError, listing
from pcgraph.reporting.tables import csv_text
from pcgraph.reporting.text import printable
from pcgraph_cli.terminal import show_table

if TYPE_CHECKING:
    from pcgraph.tasks.segmentation import PointLabels


def summarised(
    results: Iterable["tuple[Path, PointLabels] | InputError"],
) -> tuple[list[dict[str, Any]], list[InputError]]:
    """A row for each file, which holds none of its points, and the errors."""
    rows, errors = [], []
    for result in results:
        if isinstance(result, InputError):
            errors.append(result)
        else:
            rows.append(
                {
                    "file": str(result[0]),
                    "points": len(result[1].labels),
                    "classes": result[1].counts,
                }
            )
    return rows, errors


def show_counts(
    rows: list[dict[str, Any]], classes: list[str], top: int, as_json: bool, as_csv: bool
) -> None:
    if as_json:
        print(json.dumps(rows, indent=1))
    elif as_csv:
        counts = [
            [printable(r["file"]), r["points"], *(r["classes"].get(c, 0) for c in classes)]
            for r in rows
        ]
        sys.stdout.write(csv_text([["file", "points", *map(printable, classes)], *counts]))
    elif rows:
        table = [["file", "commonest classes", "points"]]
        for row in rows:
            shares = [
                f"{name} {count / row['points']:.1%}" for name, count in row["classes"].items()
            ]
            table.append([row["file"], listing(shares, top), f"{row['points']:,}"])
        show_table(table, left=2)

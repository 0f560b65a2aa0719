"""E57 through pye57, and Parquet and Feather through pyarrow. Each needs an extra."""

from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from pcgraph.errors import InputError
from pcgraph.io.cloud import Array, Cloud, from_columns
from pcgraph.io.columns import Columns
from pcgraph.io.limits import check_points

_E57_NAMES = {f"cartesian{axis.upper()}": axis for axis in "xyz"} | {"intensity": "intensity"}
_E57_NAMES |= {f"color{name.capitalize()}": name for name in ("red", "green", "blue")}


def _require(package: str, extra: str, formats: str) -> None:
    if not find_spec(package):
        raise InputError(f"{formats} needs pcgraph's {extra!r} extra: pip install {package}")


def read_e57(content: bytes, columns: Columns) -> Cloud:
    """All its scans, each in its pose."""
    _require("pye57", "e57", "E57")
    import pye57

    wanted = {"intensity": "intensity" in columns.wanted, "colors": "color" in columns.wanted}
    with TemporaryDirectory() as folder:  # a copy, because pye57 may delete a file that it fails on
        (path := Path(folder, "scan.e57")).write_bytes(content)
        with pye57.E57(str(path)) as file:
            counts = [file.get_header(number).point_count for number in range(file.scan_count)]
            check_points(sum(counts))
            scans = [
                file.read_scan(number, **wanted, ignore_missing_fields=True)
                for number in np.flatnonzero(counts).tolist()
            ]
    if not scans:
        return Cloud(np.empty((0, 3)))
    fields = [field for field in _E57_NAMES if all(field in scan for scan in scans)]
    names = [_E57_NAMES[field] for field in fields]
    return from_columns(
        names, lambda n: np.concatenate([s[fields[n]] for s in scans]), columns.for_format(names)
    )


def read_arrow(content: bytes, columns: Columns) -> Cloud:
    """Parquet or Feather. The coordinates may also be one column of GeoArrow points."""
    _require("pyarrow", "arrow", "Parquet or Feather")
    import pyarrow as pa
    from pyarrow import compute, feather, parquet

    if content.startswith(b"PAR1"):
        file = parquet.ParquetFile(pa.BufferReader(content))
        check_points(file.metadata.num_rows)
        table = file.read(use_threads=False)  # its threads do not survive a fork
    else:
        table = feather.read_table(pa.BufferReader(content), use_threads=False)

    names, arrays = [], []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_struct(column.type):
            names += [field.name for field in column.type]
            arrays += column.flatten()
        elif pa.types.is_fixed_size_list(column.type) and column.type.list_size == 3:
            prefix = "" if name.lower() in ("xyz", "geometry", "pos", "position") else f"{name}_"
            names += [prefix + axis for axis in "xyz"]
            arrays += [compute.list_element(column, place) for place in range(3)]
        else:
            names.append(name)
            arrays.append(column)

    def numbers(place: int) -> Array:
        if (values := arrays[place].to_numpy()).dtype.kind not in "fiub":
            raise InputError(f"Expected numbers in the column {names[place]!r}.")
        return values

    return from_columns(names, numbers, columns)

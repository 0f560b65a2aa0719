"""PLY, as text or binary. The permissively licensed readers fail on faces of mixed size."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pcgraph.errors import InputError
from pcgraph.io.cloud import Array, Cloud, from_columns
from pcgraph.io.columns import Columns
from pcgraph.io.limits import check_claim
from pcgraph.io.polygons import from_strips

_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_TYPES |= {"float": "f4", "double": "f8"}
_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
# A Gaussian splat's colour is the constant term of its spherical harmonics.
_SPLAT_COLOR, _FIRST_HARMONIC = ("f_dc_0", "f_dc_1", "f_dc_2"), 0.28209479


@dataclass
class _Property:
    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None  # set for a list


@dataclass
class _Element:
    name: str
    count: int
    properties: list[_Property] = field(default_factory=list)


def read_header(content: bytes) -> tuple[re.Match[bytes], bool, list[_Element]]:
    """Its last line, whether the body is text, and the elements."""
    end = re.search(rb"^end_header[ \t]*(\r\n|\n|\r)", content, re.MULTILINE)
    if b"ply" not in content[:8].lower() or end is None:
        raise InputError("It has no PLY header, or is cut off inside it.")
    return end, *_parse_header(content[: end.start()].decode("latin-1"))


def read_ply(content: bytes, columns: Columns) -> Cloud:
    end, is_text, elements = read_header(content)
    body = content[end.end() :]
    if is_text:  # read as a binary file of float64 values
        body = np.fromstring(_plain_numbers(body), sep=" ").tobytes()

    found, offset = {}, 0
    for element in elements:
        found[element.name], offset = _read_element(element, body, offset, is_text)
    if len(body) - offset > (0 if is_text else max(8, offset // 20)):  # some writers pad the end
        raise InputError(
            "It holds more than its header describes, so its columns cannot be trusted."
        )
    vertex = {name: v for name, v in found.get("vertex", {}).items() if getattr(v, "ndim", 0) == 1}
    names, face = list(vertex), found.get("face", {})
    cloud = from_columns(names, lambda n: vertex[names[n]], columns.for_format(names))
    if (polygons := face.get("vertex_indices", face.get("vertex_index"))) is not None:
        cloud.face = polygons
    elif "vertex_indices" in found.get("tristrips", {}) and not columns.legacy:
        cloud.face = from_strips(found["tristrips"]["vertex_indices"])
    if vertex.keys() >= set(_SPLAT_COLOR) and not columns.legacy:
        harmonics = np.stack([vertex[name] for name in _SPLAT_COLOR], 1)
        cloud.attributes.setdefault("color", (0.5 + _FIRST_HARMONIC * harmonics).clip(0, 1))
        if not cloud.attributes.get("normal", np.ones(1)).any():  # splats only keep the columns
            del cloud.attributes["normal"]
    return cloud


def _plain_numbers(text: bytes) -> bytes:
    """Without what a writer's locale or C library may have put in: `1,5` and `-1.#IND`."""
    if b"#" in text:
        text = re.sub(rb"-?1[.,]#(IND|QNAN|SNAN|INF)\d*", b"nan", text)
    return text if b"." in text else text.replace(b",", b".")


def _parse_header(header: str) -> tuple[bool, list[_Element]]:
    order, elements = "=", []
    for line in header.splitlines():
        match line.split():
            case ["format", kind, *_] if kind in _ORDERS:
                order = _ORDERS[kind]
            case ["element", name, count]:
                elements.append(_Element(name, int(count)))
            case ["property", *kinds, name] if elements and len(kinds) in (1, 3):
                *length, item = (_dtype(kind, order) for kind in kinds if kind != "list")
                elements[-1].properties.append(_Property(name, item, length[0] if length else None))
            case ["format" | "element" | "property", *_]:
                raise InputError(f"Its header has a line that is not PLY: {line.strip()!r}.")
    return order == "=", elements


def _dtype(name: str, order: Any) -> np.dtype:
    if name not in _TYPES and not re.fullmatch(r"u?int(8|16|32|64)|float(32|64)", name):
        raise InputError(f"Its header has the unknown type {name!r}.")
    return np.dtype(_TYPES.get(name, name)).newbyteorder(order)


def _read_row(
    element: _Element, body: bytes, offset: int, is_text: bool
) -> tuple[list[Array], int]:
    """One row's values in order, with each list's length before it, and where the next row is."""
    row = []

    def take(dtype: np.dtype, count: int) -> None:
        nonlocal offset
        dtype = np.dtype("f8") if is_text else dtype
        check_claim(
            offset + count * dtype.itemsize if count >= 0 else -1,
            len(body),
            f"bytes up to a {element.name}",
        )
        row.append(np.frombuffer(body, dtype, count, offset))
        offset += count * dtype.itemsize

    for entry in element.properties:
        if entry.length_dtype is not None:
            take(entry.length_dtype, 1)
        take(entry.dtype, 1 if entry.length_dtype is None else int(row[-1][0]))
    return row, offset


def _read_element(element: _Element, body: bytes, offset: int, is_text: bool) -> tuple[dict, int]:
    """Each property's values: `[count]`, `[count, length]`, or a list of arrays."""
    if element.count == 0 or not element.properties:
        return {
            entry.name: np.empty(0) for entry in element.properties if not entry.length_dtype
        }, offset
    least = sum(8 if is_text else (p.length_dtype or p.dtype).itemsize for p in element.properties)
    check_claim(element.count, (len(body) - offset) // least, f"{element.name} entries")
    places = np.cumsum([1 if p.length_dtype is None else 2 for p in element.properties]) - 1
    lengths = [
        place - 1 for place, p in zip(places, element.properties, strict=True) if p.length_dtype
    ]

    # Nearly always every row is laid out like the first, and all can be read at once.
    first, _ = _read_row(element, body, offset, is_text)
    layout = np.dtype([(f"f{n}", values.dtype, values.shape) for n, values in enumerate(first)])
    end = offset + element.count * layout.itemsize
    table = np.frombuffer(body, layout, element.count, offset) if end <= len(body) else None
    if table is not None and all((table[f"f{n}"] == first[n]).all() for n in lengths):
        columns: list = [table[f"f{place}"] for place in places]
    else:
        rows, end = [], offset
        for _ in range(element.count):
            row, end = _read_row(element, body, end, is_text)
            rows.append(row)
        columns = [[row[place] for row in rows] for place in places]
    values = {}
    for entry, column in zip(element.properties, columns, strict=True):
        if entry.length_dtype is None:
            column = np.asarray(column)[:, 0]
            # Text keeps every digit that it has, but whole numbers stay whole.
            column = (
                column.astype(np.int64)
                if entry.dtype.kind in "iu" and (column % 1 == 0).all()
                else column
            )
        values[entry.name] = column
    return values, end

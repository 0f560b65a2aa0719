"""Write a file again with a label and a confidence for each point, and all else as it was."""

import gzip
import io
import re
from collections.abc import Callable, Iterable
from copy import deepcopy
from itertools import count
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from pcgraph import files
from pcgraph.io import ply, table
from pcgraph.io.arrays import parse_npy
from pcgraph.io.cloud import Array
from pcgraph.io.columns import Columns, plain_name
from pcgraph.io.formats import gunzipped, naming, suffix_of
from pcgraph.io.table_layout import delimiter_of, split
from pcgraph.io.text import open_text

_POINTS_AT_ONCE = 1 << 20


class Labels(NamedTuple):
    """`codes` and `confidence` are `[points]`. `columns` are those that the file was read with."""

    codes: Array
    confidence: Array
    columns: Columns

    def named(self, taken: Iterable[str], label: str = "label") -> dict[str, Array]:
        """The two new fields, under names that the file does not have yet."""
        used = set(map(plain_name, taken))

        def free(name: str) -> str:
            names = (f"{'predicted_' * (n > 0)}{name}{f'_{n}' * (n > 1)}" for n in count())
            return next(name for name in names if plain_name(name) not in used)

        confidence = self.confidence.astype(np.float32, copy=False)
        return {
            free(label): self.codes.astype(np.int32, copy=False),
            free("confidence"): confidence,
        }

    def cells(self, separator: str) -> list[str]:
        pairs = zip(self.codes.tolist(), self.confidence.tolist(), strict=True)
        return [f"{code}{separator}{share:.3f}" for code, share in pairs]


class _NoRoomError(Exception):
    """This file cannot hold a label, though others of its format can."""


def write_labelled(source: Path, out: Path, labels: Labels) -> None:
    """A file that cannot hold labels is copied, with a `.labels` file beside it."""
    with naming(source):
        given = source.read_bytes()
        is_packed = source.suffix.lower() == ".gz"
        content = gunzipped(given) if is_packed else given
    try:
        with files.replacing(out) as file:
            if (writer := _WRITERS.get(suffix_of(source.name))) is None:
                raise _NoRoomError
            buffer = io.BytesIO() if is_packed else file
            writer(content, labels, buffer)
            if isinstance(buffer, io.BytesIO):
                file.write(gzip.compress(buffer.getvalue()))
    except _NoRoomError:
        files.write(out.with_name(f"{out.name}.labels"), "\n".join([*labels.cells(" "), ""]))
        files.write(out, given)


def _write_las(content: bytes, labels: Labels, out: BinaryIO) -> None:
    import laspy

    with laspy.open(io.BytesIO(content)) as reader:
        header = deepcopy(reader.header)
        fields = labels.named(header.point_format.dimension_names, "PredictedClassification")
        kinds = "u1" if labels.codes.max() < 256 else "u4", "f4"
        header.add_extra_dims(list(map(laspy.ExtraBytesParams, fields, kinds)))
        header.vlrs = [
            vlr for vlr in header.vlrs if vlr.user_id != "copc"
        ]  # its offsets would be stale
        compress = reader.header.are_points_compressed
        with laspy.open(out, "w", header=header, do_compress=compress, closefd=False) as writer:
            for start, points in zip(
                count(0, _POINTS_AT_ONCE), reader.chunk_iterator(_POINTS_AT_ONCE)
            ):
                wider = laspy.PackedPointRecord.zeros(len(points), header.point_format)
                old, new = (
                    p.array.view(np.uint8).reshape(len(points), -1) for p in (points, wider)
                )
                new[:, : old.shape[1]] = old
                for name, values in fields.items():
                    wider.array[name] = values[start : start + len(points)]
                writer.write_points(wider)
            if extended := [vlr for vlr in reader.evlrs or () if vlr.user_id != "copc"]:
                writer.write_evlrs(type(reader.evlrs)(extended))


def _with_cells(lines: list[bytes], labels: Labels) -> bytes:
    """The first lines are the points', and keep their line ends."""
    cells = labels.cells(" ")
    rows = (
        line.rstrip() + b" " + cell.encode() + line[len(line.rstrip(b"\r\n")) :]
        for line, cell in zip(lines, cells, strict=False)
    )
    return b"".join([*rows, *lines[len(cells) :]])


def _widened(rows: bytes, fields: dict[str, Array], order: str = "<") -> bytes:
    """Binary rows of one size, with the fields after each."""
    points = len(next(iter(fields.values())))
    extra = (v.astype(v.dtype.newbyteorder(order)).view(np.uint8) for v in fields.values())  # type: ignore[arg-type]
    return np.hstack(
        [v.reshape(points, -1) for v in (np.frombuffer(rows, np.uint8), *extra)]
    ).tobytes()


def _write_ply(content: bytes, labels: Labels, out: BinaryIO) -> None:
    end, is_text, (vertex, *_) = ply.read_header(content)
    header, body = content[: end.end()], content[end.end() :]
    if vertex.name != "vertex" or any(entry.length_dtype for entry in vertex.properties):
        raise _NoRoomError
    fields = labels.named(entry.name for entry in vertex.properties)
    if is_text:
        lines = [line for line in body.splitlines(keepends=True) if line.strip()]
        if any(len(line.split()) != len(vertex.properties) for line in lines[: vertex.count]):
            raise _NoRoomError
        body = _with_cells(lines, labels)
    else:
        size = vertex.count * sum(entry.dtype.itemsize for entry in vertex.properties)
        body = (
            _widened(body[:size], fields, ">" if b"binary_big_endian" in header else "<")
            + body[size:]
        )
    place = [*re.finditer(rb"(?<=[\r\n])[ \t]*(element\s|end_header)", header)][1].start()
    added = (
        f"property {kind} {name}".encode() + end[1]
        for kind, name in zip(("int", "float"), fields, strict=True)
    )
    out.write(b"".join([header[:place], *added, header[place:], body]))


def _write_pcd(content: bytes, labels: Labels, out: BinaryIO) -> None:
    import lzf

    end = re.search(rb"^DATA[ \t]+(\w+)[ \t]*\r?\n", content, re.MULTILINE)
    assert end is not None
    header, body = content[: end.end()].decode("latin-1"), content[end.end() :]
    entries = {
        key.upper(): rest for key, *rest in filter(None, map(str.split, header.splitlines()))
    }
    fields = labels.named(entries["FIELDS"])
    for key, added in {
        "FIELDS": " ".join(fields),
        "SIZE": "4 4",
        "TYPE": "I F",
        "COUNT": "1 1",
    }.items():
        header = re.sub(rf"(?im)^([ \t]*{key}\b[^\r\n]*?)[ \t]*(?=\r?\n)", rf"\1 {added}", header)
    if end[1] == b"ascii":
        body = _with_cells(
            [line for line in body.splitlines(keepends=True) if line.strip()], labels
        )
    elif end[1] == b"binary":
        widths = zip(entries["SIZE"], entries.get("COUNT", "1" * len(entries["SIZE"])), strict=True)
        body = _widened(body[: len(labels.codes) * sum(int(a) * int(b) for a, b in widths)], fields)
    else:  # a field at a time, compressed
        packed, size = np.frombuffer(body, "<u4", 2).tolist()
        plain = (
            body[8 : 8 + packed] if packed == size else lzf.decompress(body[8 : 8 + packed], size)
        )
        plain += b"".join(values.tobytes() for values in fields.values())
        body = lzf.compress(plain, 2 * len(plain) + 16)
        body = np.array([len(body), len(plain)], "<u4").tobytes() + body
    out.write(header.encode("latin-1") + body)


def _write_table(content: bytes, labels: Labels, out: BinaryIO) -> None:
    text = open_text(content)
    text.reconfigure(newline="", errors="surrogateescape")
    lines = text.readlines()
    header, rows = table.line_numbers(content, labels.columns)
    first = lines[rows[0] - 1].rstrip("\r\n")
    if len(rows) != len(labels.codes):
        raise _NoRoomError
    delimiter = delimiter_of(first)
    separator, width = delimiter or ("\t" if "\t" in first else " "), len(split(first, delimiter))
    cells = labels.cells(separator)
    if separator != "," and re.search(r"\d,\d", first):  # decimal commas
        cells = [cell.replace(".", ",") for cell in cells]
    added = dict(zip(rows, cells, strict=True))
    if header is not None:
        added[header] = separator.join(labels.named(split(lines[header - 1].strip(), delimiter)))
    for number, cell in added.items():
        row = lines[number - 1].rstrip("\r\n")
        missing = max(0, width - len(split(row, delimiter))) if delimiter else 0
        lines[number - 1] = row + separator * (1 + missing) + cell + lines[number - 1][len(row) :]
    encoding = (
        text.encoding if content.startswith(b"\xef\xbb\xbf") else text.encoding.removesuffix("_sig")
    )
    out.write("".join(lines).encode(encoding, "surrogateescape"))


def _write_npy(content: bytes, labels: Labels, out: BinaryIO) -> None:
    from numpy.lib.recfunctions import append_fields

    array = parse_npy(content)
    fields = labels.named(array.dtype.names or ())
    if array.dtype.names and array.ndim == 1:
        np.save(out, append_fields(array, list(fields), list(fields.values()), usemask=False))
    elif array.ndim == 2 and array.dtype.kind == "f" and array.itemsize >= 4:
        np.save(out, np.column_stack([array, *(v.astype(array.dtype) for v in fields.values())]))
    else:
        raise _NoRoomError


def _write_npz(content: bytes, labels: Labels, out: BinaryIO) -> None:
    from zipfile import ZipFile

    with ZipFile(buffer := io.BytesIO(content), "a") as archive:
        for name, values in labels.named(
            n.removesuffix(".npy") for n in archive.namelist()
        ).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values)
    out.write(buffer.getvalue())


def _write_hdf5(content: bytes, labels: Labels, out: BinaryIO) -> None:
    import h5py

    with h5py.File(buffer := io.BytesIO(content), "r+") as file:
        file.update(labels.named(file))
    out.write(buffer.getvalue())


def _write_arrow(content: bytes, labels: Labels, out: BinaryIO) -> None:
    from pyarrow import feather, parquet

    is_parquet = content.startswith(b"PAR1")
    found = (parquet if is_parquet else feather).read_table(io.BytesIO(content))
    for name, values in labels.named(found.column_names).items():
        found = found.append_column(name, [values])
    (parquet.write_table if is_parquet else feather.write_feather)(found, out)


_WRITERS: dict[str, Callable[[bytes, Labels, BinaryIO], None]] = {
    **dict.fromkeys((".las", ".laz"), _write_las),
    **dict.fromkeys((".xyz", ".txt", ".csv", ".asc"), _write_table),
    **dict.fromkeys((".parquet", ".feather"), _write_arrow),
    **dict.fromkeys((".h5", ".hdf5"), _write_hdf5),
    ".ply": _write_ply,
    ".pcd": _write_pcd,
    ".npy": _write_npy,
    ".npz": _write_npz,
}

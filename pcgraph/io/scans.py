"""PCD through pypcd4, and LAS and LAZ through laspy."""

import io
import re
import struct
from typing import Any

import numpy as np

from pcgraph.errors import InputError
from pcgraph.io.cloud import Cloud, from_columns
from pcgraph.io.columns import Columns, plain_name
from pcgraph.io.limits import check_claim, check_points

# LZF's longest match makes 264 bytes of 3.
_LZF_RATIO = 88
_MODEL_TYPE, _GEOGRAPHIC = 1024, 2  # a GeoTIFF key, and its value for longitude and latitude


def read_pcd(content: bytes, columns: Columns) -> Cloud:
    import pypcd4

    end = re.search(rb"^DATA[ \t]+(\w+)[ \t]*\r?\n", content, re.MULTILINE)
    if end is None:
        raise InputError("It has no PCD header, or is cut off inside it.")
    # Earlier versions differ only in lacking lines that are optional.
    lines = [
        line.strip() for line in content[: end.end()].decode("utf-8-sig", "replace").splitlines()
    ]
    lines = [line for line in lines if line and not line.startswith(("#", "VERSION"))]
    lines = _with_positive_counts(lines)
    header, body = pypcd4.MetaData.parse_header(lines), content[end.end() :]
    check_points(header.points)
    if header.width and header.points != header.width * header.height and not columns.legacy:
        raise InputError(
            f"Its header claims {header.points:,} points, but also {header.width:,} by "
            f"{header.height:,}."
        )
    size = header.points * header.build_dtype().itemsize
    if end[1] == b"ascii":
        rows = [b" ".join(row.split()) for row in body.splitlines() if row.strip()]
        check_claim(header.points, len(rows), "points")
        body = b"\n".join(rows)
    elif end[1] == b"binary":
        check_claim(size, len(body), "bytes")
    else:
        packed, unpacked = struct.unpack("<II", body[:8])
        check_claim(packed, len(body) - 8, "bytes")
        check_claim(max(size, unpacked), min(unpacked, _LZF_RATIO * packed), "unpacked bytes")

    stream = io.BytesIO("\n".join([*lines, ""]).encode() + body)
    table = np.atleast_1d(pypcd4.PointCloud.from_fileobj(stream).pc_data)  # type: ignore[arg-type]
    names = [name for name in table.dtype.names or () if not name.startswith("#")]  # no padding
    cloud = from_columns(names, lambda n: table[names[n]], columns.for_format(names))
    for name in {"rgb", "rgba"} & set(names):
        packed_color = np.ascontiguousarray(table[name])
        if end[1] == b"ascii" and packed_color.dtype.kind == "f" and (packed_color >= 1).any():
            # PCL writes the bits as a whole number, of more digits than float32 holds. Other
            # files have the float that is made of those bits.
            column = sum(header.count[: header.fields.index(name)])
            if rows[0].split()[column].isdigit() or columns.legacy:
                packed_color = np.loadtxt(rows, usecols=column, ndmin=1).astype(np.uint32)
        if packed_color.itemsize == 4:
            cloud.attributes["color"] = packed_color.view(np.uint8).reshape(-1, 4)[:, 2::-1]
            cloud.spare = [other for other in cloud.spare if other != name]
    return cloud


def _with_positive_counts(lines: list[str]) -> list[str]:
    """pypcd4 needs a COUNT line, in which no field has a count of 0."""
    entries = {key.upper(): values for key, *values in map(str.split, lines)}
    counts = entries.get("COUNT", ["1"] * len(entries.get("FIELDS", ())))
    entries = {"COUNT": counts} | entries
    for key in entries.keys() & {"FIELDS", "SIZE", "TYPE", "COUNT"}:
        entries[key] = [v for v, count in zip(entries[key], counts, strict=True) if int(count)]
    return [" ".join([key, *values]) for key, values in entries.items()]


def read_las(content: bytes, columns: Columns) -> Cloud:
    import laspy

    # laspy would loop over as many records as these two fields of the header claim.
    check_claim(int.from_bytes(content[100:104], "little"), len(content) // 54, "records")
    if content[:4] == b"LASF" and content[25:26] >= b"\4":
        check_claim(int.from_bytes(content[243:247], "little"), len(content) // 60, "records")
    with laspy.open(io.BytesIO(content), read_evlrs=False) as reader:
        header = reader.header
        check_points(header.point_count)
        if header.are_points_compressed and not laspy.LazBackend.detect_available():
            raise InputError("LAZ needs pcgraph's 'laz' extra: pip install lazrs")
        if not header.are_points_compressed:
            held = (len(content) - header.offset_to_point_data) // header.point_format.size
            check_claim(header.point_count, held, "points")
        dimensions: dict[str, str] = {}  # an extra dimension may repeat a standard one's name
        for name in ("x", "y", "z", *header.point_format.dimension_names):
            dimensions.setdefault(plain_name(name), name)
        names = list(dimensions.values())
        columns = columns.for_format(names)
        used = {place for places in columns.locate(names).values() for place in places}
        # In pieces, so that a compressed file that claims too much fails before it is allocated.
        pieces = [
            {place: np.array(piece[names[place]]) for place in used}
            for piece in reader.chunk_iterator(1 << 20)
        ]
    if not pieces:
        return Cloud(np.empty((0, 3)))
    cloud = from_columns(names, lambda n: np.concatenate([piece[n] for piece in pieces]), columns)
    cloud.degrees = _is_geographic(header) or None
    return cloud


def _is_geographic(header: Any) -> bool:
    """Whether a LAS header's coordinate system, as GeoTIFF keys or as WKT, is in degrees."""
    keys = {k.id: k.value_offset for vlr in header.vlrs for k in getattr(vlr, "geo_keys", ())}
    wkt = "".join(getattr(vlr, "string", "") for vlr in header.vlrs)
    says_so = keys.get(_MODEL_TYPE) == _GEOGRAPHIC or ("GEOG" in wkt and "PROJ" not in wkt)
    # Some files keep such a system after they have been projected.
    return says_so and np.abs([header.mins[:2], header.maxs[:2]]).max() <= 360

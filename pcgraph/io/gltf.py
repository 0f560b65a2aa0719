"""glTF 2, as `.glb` or `.gltf`, through trimesh. What trimesh would misread is refused."""

import json
import struct
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import unquote

from pcgraph.errors import InputError
from pcgraph.io.cloud import Cloud
from pcgraph.io.columns import Columns
from pcgraph.io.limits import MAX_BYTES, check_claim
from pcgraph.io.meshes import load_scene

_TRIANGLE_FAN = 6


def read_glb(content: bytes, _: Columns) -> Cloud:
    magic, version, length, json_length = struct.unpack("<4sIII", content[:16])
    if magic != b"glTF":
        raise InputError("It does not begin as a GLB file does.")
    _check_version(str(version))
    check_claim(length, len(content), "bytes")
    _check(json.loads(content[20 : 20 + json_length]), len(content))
    return load_scene(content, "glb")


def read_gltf(content: bytes, folder: Path) -> Cloud:
    """Its buffers may be files in `folder`, or below it."""
    header = json.loads(content)
    _check_version(str(header.get("asset", {}).get("version", "1")))
    buffers = {}
    for uri, name in buffer_files(header).items():
        path = folder / name
        if ":" in name or PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
            raise InputError(f"Its buffer {name!r} is outside its folder.")
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise InputError(f"Its buffer {name!r} is missing, or too large.")
        buffers[uri] = path.read_bytes()
    _check(header, len(content) + sum(map(len, buffers.values())))
    return load_scene(json.dumps(header).encode(), "gltf", buffers)


def buffer_files(header: dict[str, Any]) -> dict[str, str]:
    """The path of each buffer that is not inside the file, by its URI."""
    uris = [buffer.get("uri", "data:") for buffer in header.get("buffers", ())]
    return {uri: unquote(uri) for uri in uris if not uri.startswith("data:")}


def _check_version(version: str) -> None:
    if not version.startswith("2"):
        raise InputError(f"It is glTF {float(version[:3]):.1f}. Convert it to glTF 2.0.")


def _check(header: dict[str, Any], size: int) -> None:
    for extension in header.get("extensionsRequired", ()):
        if "compression" in extension:
            raise InputError(f"It needs {extension}. Export it without compression.")
    accessors = header.get("accessors", [])
    check_claim(sum(accessor["count"] for accessor in accessors), 64 * size, "values")
    for primitive in (p for mesh in header.get("meshes", ()) for p in mesh["primitives"]):
        if primitive.get("mode") == _TRIANGLE_FAN:
            raise InputError("It has a triangle fan. Export it with plain triangles.")
        used = primitive["attributes"].get("POSITION"), primitive.get("indices")
        for accessor in (accessors[number] for number in used if number is not None):
            if "sparse" in accessor:
                raise InputError("Its geometry has a sparse accessor. Export it without any.")
            if accessor.get("normalized"):
                raise InputError("Its positions are normalised integers. Export it unquantised.")

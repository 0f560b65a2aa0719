"""STL and GLB, through trimesh. It gets bytes, so it never follows a file's links."""

import io
import json
import struct

import numpy as np

from pcgraph.errors import InputError
from pcgraph.io.cloud import Cloud
from pcgraph.io.columns import Columns
from pcgraph.io.limits import check_claim, check_points


def _load(content: bytes, kind: str) -> Cloud:
    import trimesh

    scene = trimesh.load_scene(
        io.BytesIO(content), file_type=kind, process=False, skip_materials=True
    )
    placed = [scene.graph[node] for node in scene.graph.nodes_geometry]
    parts = [(matrix, scene.geometry[name]) for matrix, name in placed]
    meshes = [part for part in parts if isinstance(part[1], trimesh.Trimesh)]
    parts = meshes or [part for part in parts if isinstance(part[1], trimesh.PointCloud)]
    if not parts:
        raise InputError("It has no faces or points.")
    check_points(sum(len(part.vertices) for _, part in parts))

    cloud = Cloud(np.concatenate([part.vertices @ m[:3, :3].T + m[:3, 3] for m, part in parts]))
    if meshes:
        starts = np.cumsum([0, *(len(part.vertices) for _, part in parts)])
        # A mirroring placement would turn the faces inside out.
        faces = [part.faces[:, :: -1 if np.linalg.det(m) < 0 else 1] for m, part in parts]
        cloud.face = np.concatenate([f + start for f, start in zip(faces, starts, strict=False)])
    if all(
        part.visual.kind == "vertex" and len(part.visual.vertex_colors) == len(part.vertices)
        for _, part in parts
    ):
        cloud.attributes["color"] = np.concatenate(
            [p.visual.vertex_colors[:, :3] for _, p in parts]
        )
    return cloud


def read_stl(content: bytes, _: Columns) -> Cloud:
    if b"\0" in content[:1024] or not content.lstrip().lower().startswith(
        (b"solid", b"\xef\xbb\xbf")
    ):
        claimed = int.from_bytes(content[80:84], "little")
        check_claim(claimed, (len(content) - 84) // 50, "triangles")
        content = content[: 84 + 50 * claimed]  # some writers pad the end
    elif b"endsolid" not in content[-1024:].lower():
        raise InputError("It is cut off: there is no 'endsolid'.")
    return _load(content, "stl")


def read_glb(content: bytes, _: Columns) -> Cloud:
    magic, _, length, json_length = struct.unpack("<4sIII", content[:16])
    if magic != b"glTF":
        raise InputError("It does not begin as a GLB file does.")
    check_claim(length, len(content), "bytes")
    header = json.loads(content[20 : 20 + json_length])
    for extension in header.get("extensionsRequired", ()):
        if "compression" in extension:
            raise InputError(f"It needs {extension}. Export it without compression.")
    check_claim(
        sum(entry["count"] for entry in header.get("accessors", ())), 64 * len(content), "values"
    )
    return _load(content, "glb")

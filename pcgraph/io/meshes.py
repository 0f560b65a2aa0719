"""STL, and glTF's scenes, through trimesh. It gets bytes, so it never follows a file's links."""

import io
import re

import numpy as np

from pcgraph.errors import InputError
from pcgraph.io.cloud import Cloud
from pcgraph.io.columns import Columns
from pcgraph.io.limits import check_claim, check_points

_ENDED = re.compile(rb"endsolid[^\r\n]*[\s\0\x1a]*\Z", re.IGNORECASE)


def load_scene(content: bytes, kind: str, buffers: dict[str, bytes] | None = None) -> Cloud:
    """All of a scene's meshes or all of its clouds, whichever have more vertices."""
    import trimesh

    scene = trimesh.load_scene(
        io.BytesIO(content), file_type=kind, resolver=buffers, process=False, skip_materials=True
    )
    placed = [scene.graph[node] for node in scene.graph.nodes_geometry]
    parts = [(matrix, scene.geometry[name]) for matrix, name in placed]
    meshes = [part for part in parts if isinstance(part[1], trimesh.Trimesh)]
    clouds = [part for part in parts if isinstance(part[1], trimesh.PointCloud)]
    # A scan may come with small meshes for its cameras, and a model with a few loose points.
    parts = max(meshes, clouds, key=lambda some: sum(len(part.vertices) for _, part in some))
    if not parts:
        raise InputError("It has no faces or points.")
    check_points(sum(len(part.vertices) for _, part in parts))

    cloud = Cloud(np.concatenate([part.vertices @ m[:3, :3].T + m[:3, 3] for m, part in parts]))
    if parts is meshes:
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
    elif not _ENDED.search(content[-1024:]):
        raise InputError("It is cut off: it does not end with 'endsolid'.")
    return load_scene(content, "stl")

"""Score a ModelNet40 run on what scanners produce, for the tables in accuracy.md.

Every cloud goes through `predict` with no options, so the run must find the up axis itself.
"""

import argparse
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import trimesh
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

import pcgraph
from pcgraph.inference.export import export_run
from pcgraph.inference.predictor import Predictor
from pcgraph.transforms.preparation import turn_y_up

POSES = 5  # of each mesh
KITTI_CLASSES, KITTI_POINTS = {"Car": "car", "Pedestrian": "person"}, 60

Labelled = list[tuple[np.ndarray, str]]

random = np.random.default_rng(0)


def meshes_in(archive: Path, split: str) -> Iterator[tuple[Any, str]]:
    with zipfile.ZipFile(archive) as packed, tempfile.TemporaryDirectory() as folder:
        packed.extractall(folder)
        for path in sorted(Path(folder).glob(f"*/*/{split}/[!.]*.off")):
            data = pcgraph.io.read(path)
            yield trimesh.Trimesh(data.pos.numpy(), data.face.T.numpy()), path.parts[-3]


def turned_surface(mesh: Any, count: int) -> np.ndarray:
    """Random points, in the unit sphere, with z up and any heading."""
    pos = trimesh.sample.sample_surface(mesh, count, seed=random.integers(2**31))[0]
    pos = Rotation.from_euler("z", random.uniform(0, 2 * np.pi)).apply(pos - pos.mean(0))
    return pos / np.linalg.norm(pos, axis=1).max()


def one_view(pos: np.ndarray) -> np.ndarray:
    """By hidden point removal (Katz et al., 2007), which training does not use."""
    elevation = np.radians(random.uniform(0, 45))
    rays = pos - 3 * np.array([np.cos(elevation), 0, np.sin(elevation)])
    lengths = np.linalg.norm(rays, axis=1, keepdims=True)
    flipped = rays * (200 * lengths.max() / lengths - 1)
    hull = ConvexHull(np.vstack([flipped, np.zeros(3)])).vertices
    return pos[hull[hull < len(pos)]]


def with_a_stray(pos: np.ndarray) -> np.ndarray:
    return np.vstack([pos, Rotation.random(None, random).apply([random.uniform(2, 4), 0, 0])])


def with_many_strays(pos: np.ndarray) -> np.ndarray:
    return np.vstack([pos, random.uniform(-1, 1, (len(pos) // 100 + 1, 3))])


def with_missing_returns(pos: np.ndarray) -> np.ndarray:
    return np.vstack([pos + np.array([2.5, 0, 0]), np.zeros((len(pos) // 3, 3))])


def y_up(pos: np.ndarray) -> np.ndarray:
    return turn_y_up(pos, "z")


def kitti_boxes(folder: Path) -> Labelled:
    boxes = []
    for train in (True, False):
        found = pcgraph.datasets.load(
            folder, train, points=20_000, normalize="center", outliers="keep"
        )
        for box in found:
            label = KITTI_CLASSES.get(found.classes[int(box.y)])
            if label and len(box.pos) >= KITTI_POINTS:
                boxes.append((box.pos.numpy()[:, [0, 2, 1]] * [1, -1, 1], label))
    return boxes


def no_objects(scenes: list[Path]) -> dict[str, list[Any]]:
    sizes = random.integers(200, 5000, 50)
    return {
        "Gaussian noise": [random.normal(size=(n, 3)) for n in sizes],
        "uniform noise": [random.random((n, 3)) for n in sizes],
        "lines": [random.random((n, 1)) * random.normal(size=3) for n in sizes],
        "planes": [random.random((n, 2)) @ random.normal(size=(2, 3)) for n in sizes],
        "3 to 20 points": [random.random((n, 3)) for n in random.integers(3, 21, 50)],
        "whole scenes": scenes,
    }


def report(run: Predictor, name: str, clouds: Labelled) -> None:
    found = [run.predict(pos) for pos, _ in clouds]
    right = np.array([p.label == label for p, (_, label) in zip(found, clouds, strict=True)])
    sureness = np.array([p.probability for p in found])
    gaps = np.bincount((15 * sureness).astype(int).clip(max=14), right - sureness)
    print(
        f"{name}: {right.mean():.1%} of {len(found)}, "
        f"calibration error {abs(gaps).sum() / len(found):.3f}, "
        f"{np.mean([not p.known for p in found]):.1%} not known",
        flush=True,
    )


def onnx_agreement(run: Predictor, scans: list[np.ndarray]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        export_run(run.run.path, f"{folder}/model.onnx")
        session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    logits = [session.run(None, {"pos": pos[None].astype(np.float32)})[0] for pos in scans]
    pairs = zip(logits, scans, strict=True)
    return float(np.mean([run.classes[z.argmax()] == run.predict(pos).label for z, pos in pairs]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("meshes", type=Path, help="a zip laid out like ModelNet10.zip")
    parser.add_argument("kitti", type=Path, help="a folder of KITTI's object set")
    parser.add_argument("scenes", type=Path, nargs="+", help="files that hold whole scenes")
    parser.add_argument("--run", default="modelnet40")
    parser.add_argument("--split", default="test")
    given = parser.parse_args()

    run, meshes = pcgraph.load(given.run), list(meshes_in(given.meshes, given.split))
    sets = {
        "turned": [(turned_surface(m, 2048), label) for m, label in meshes * POSES],
        "one view": [(one_view(turned_surface(m, 8192)), label) for m, label in meshes * POSES],
        "KITTI": kitti_boxes(given.kitti),
    }
    for name, clouds in sets.items():
        report(run, name, clouds)
        changes = [with_a_stray, with_many_strays, with_missing_returns] * (name != "KITTI")
        for change in [*changes, y_up]:
            report(run, f"  {change.__name__}", [(change(pos), label) for pos, label in clouds])
    for name, strange in no_objects(given.scenes).items():
        unknown = sum(not run.predict(cloud).known for cloud in strange)
        print(f"{name}: {unknown} of {len(strange)} not known")
    sizes = np.geomspace(500, 20_000, 2 * len(meshes)).astype(int)
    scans = [
        40 * with_a_stray(turned_surface(mesh, size)) + 1000
        for (mesh, _), size in zip(meshes * 2, random.permutation(sizes), strict=True)
    ]
    print(f"ONNX agrees with predict on {onnx_agreement(run, scans):.1%} of {len(scans)} raw scans")


if __name__ == "__main__":
    main()

"""Made-up labelled scenes, and settings that learn them in a moment."""

import laspy
import numpy as np

from pcgraph.config.settings import Settings

GROUND, TREE, ROOF = 2, 5, 6
LAMBERT = np.array([770_000.0, 6_277_000.0, 300.0])
QUICK = {
    "task": "segment", "widths": "8,16", "k": 6, "points": 256, "batch_size": 4, "epochs": 2,
    "device": "cpu",
}  # fmt: skip


def quick(**changes):
    return Settings.of({key: v for key, v in (QUICK | changes).items() if v is not None})


def village(seed, points=1500, side=20):
    """`[points, 3]` with z up, and codes: ground, a flat roof 5 m over it, and a tree's crown."""
    random = np.random.default_rng(seed)
    pos, codes = random.random((points, 3)) * [side, side, 0.02], np.full(points, GROUND)
    house, tree = random.uniform(0.25, 0.75, (2, 2)) * [side, side / 4] + [[0, 0], [0, side * 0.6]]
    on_roof = (np.abs(pos[:, :2] - house) < side / 6).all(1)
    in_tree = np.linalg.norm(pos[:, :2] - tree, axis=1) < side / 5
    pos[:, 2] += np.where(in_tree, random.uniform(7, 11, points), 5 * on_roof)
    codes[on_roof], codes[in_tree] = ROOF, TREE
    return pos.round(3), codes


def write_las(path, pos, codes, point_format=3):
    las = laspy.create(point_format=point_format)
    las.header.offsets, las.header.scales = LAMBERT, [0.001] * 3
    las.header.vlrs.append(laspy.VLR("someone", 7, "kept", b"payload"))
    las.x, las.y, las.z = (pos + LAMBERT).T
    las.classification, las.intensity = codes, np.arange(len(pos)) % 50
    path.parent.mkdir(parents=True, exist_ok=True)
    las.write(path)
    return path


def write_villages(folder):
    for seed, split in enumerate(["train"] * 4 + ["test"]):
        pos, codes = village(seed)
        codes[::50] = 0  # never classified
        write_las(folder / split / f"tile{seed}.las", pos, codes)
    return folder

"""KITTI's object set, as one cloud a labelled box."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from torch_geometric.data import Data

from pcgraph import io
from pcgraph.datasets.sources.base import Request, Source, Splits, held_out
from pcgraph.datasets.workers import Labelled, as_dataset, prepare_cached
from pcgraph.errors import InputError

# Fewer points than this show no shape.
MIN_POINTS = 16


def _frame_files(root: Path, frame: str) -> tuple[Path, Path, Path]:
    return (
        root / f"velodyne/{frame}.bin",
        root / f"label_2/{frame}.txt",
        root / f"calib/{frame}.txt",
    )


def boxes(root: Path, frame: str) -> Iterator[tuple[int, str, Data]]:
    """Each labelled box's line, class and points, in the scanner's coordinates."""
    scan_path, label_path, calibration_path = _frame_files(root, frame)
    scan = io.read(scan_path)
    try:
        rows = (
            line.split(":") for line in calibration_path.read_text().splitlines() if line.strip()
        )
        matrices = {name: np.array(values.split(), float) for name, values in rows}
        to_camera = matrices["R0_rect"].reshape(3, 3) @ matrices["Tr_velo_to_cam"].reshape(3, 4)
        x, y, z = to_camera[:, :3] @ scan.pos.numpy().T + to_camera[:, 3:]
        for number, fields in enumerate(map(str.split, label_path.read_text().splitlines()), 1):
            if not fields or fields[0] == "DontCare":
                continue
            height, width, length, x0, y0, z0, yaw = map(float, fields[8:15])
            along = np.cos(yaw) * (x - x0) - np.sin(yaw) * (z - z0)
            across = np.sin(yaw) * (x - x0) + np.cos(yaw) * (z - z0)
            # The camera's y points down, and y0 is the bottom face.
            inside = (
                (abs(along) <= length / 2)
                & (abs(across) <= width / 2)
                & (y <= y0)
                & (y >= y0 - height)
            )
            yield number, fields[0], Data(pos=scan.pos[inside], intensity=scan.intensity[inside])
    except (OSError, KeyError, ValueError) as error:
        raise InputError(
            f"{label_path}: Its labels or calibration cannot be read ({error})."
        ) from error


class KittiSource(Source):
    any_heading = True

    def __init__(self, root: Path) -> None:
        self.root, self.title = root, f"KITTI objects in {root}, split by frame"

    def load(self, request: Request) -> Splits:
        if set(request.preparation.features) - {"intensity"}:
            raise InputError("KITTI's points have intensity, but no normals or colour.")
        frames, up = [path.stem for path in io.find_files(self.root / "label_2")], request.up or "z"
        nothing = np.empty((0, 3 + request.preparation.width), np.float32)

        def prepare(frame: str) -> list[Labelled]:
            return [
                (
                    f"{frame}:{line}",
                    label,
                    request.preparation(data, up) if len(data.pos) >= MIN_POINTS else nothing,
                )
                for line, label, data in boxes(self.root, frame)
            ]

        inputs = [path for frame in frames for path in _frame_files(self.root, frame)]
        found = prepare_cached(prepare, frames, inputs, self.root, request)
        classes = request.choose_classes(sorted({label for _, label, cloud in found if len(cloud)}))
        if sparse := sum(len(cloud) == 0 for _, _, cloud in found):
            request.progress.note(
                f"Left out {sparse:,} of {len(found):,} boxes with fewer than {MIN_POINTS} points."
            )

        held = held_out(frames, [""] * len(frames))
        test_frames = {
            frame
            for frame, chosen in zip(frames, held, strict=True)
            if chosen or request.all_for_test
        }
        sides: dict[bool, list[Labelled]] = {False: [], True: []}
        for name, label, cloud in found:
            if len(cloud) and label in classes:
                sides[name.split(":")[0] in test_frames].append((name, label, cloud))
        return Splits(
            as_dataset(sides[False], classes), as_dataset(sides[True], classes), {".bin": up}
        )


def find_kitti(path: Path) -> KittiSource | None:
    for root in (path, path / "training"):
        if (root / "velodyne").is_dir() and (root / "label_2").is_dir():
            return KittiSource(root)
    return None

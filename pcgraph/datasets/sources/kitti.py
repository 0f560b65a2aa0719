"""KITTI's object set, as one cloud a labelled box."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from torch_geometric.data import Data

from pcgraph import io
from pcgraph.cache import file_stamp
from pcgraph.datasets.dataset import TEST, TRAIN, Catalog, CloudDataset
from pcgraph.datasets.shards import fill_store, stamp
from pcgraph.datasets.sources.base import Request, Source, number_labels
from pcgraph.datasets.splits import by_name, hold_out
from pcgraph.datasets.store import NO_CLOUD, StoredCloud, short_hash
from pcgraph.errors import InputError
from pcgraph.io.binary import KITTI
from pcgraph.io.text import read_lines

# Fewer points than this show no shape.
MIN_POINTS = 16


def _frame_files(root: Path, frame: str) -> tuple[Path, Path, Path]:
    return (
        root / f"velodyne/{frame}.bin",
        root / f"label_2/{frame}.txt",
        root / f"calib/{frame}.txt",
    )


def _label_lines(path: Path) -> list[tuple[int, list[str]]]:
    """The number and the fields of each line that describes a box."""
    lines = enumerate(map(str.split, read_lines(path.read_bytes())), 1)
    return [(number, fields) for number, fields in lines if fields and fields[0] != "DontCare"]


def boxes(root: Path, frame: str) -> Iterator[tuple[int, str, Data]]:
    """Each labelled box's line, class and points, in the scanner's coordinates."""
    scan_path, label_path, calibration_path = _frame_files(root, frame)
    scan = io.read(scan_path, KITTI)
    try:
        rows = (
            line.split(":") for line in read_lines(calibration_path.read_bytes()) if line.strip()
        )
        matrices = {name: np.array(values.split(), float) for name, values in rows}
        to_camera = matrices["R0_rect"].reshape(3, 3) @ matrices["Tr_velo_to_cam"].reshape(3, 4)
        x, y, z = to_camera[:, :3] @ scan.pos.numpy().T + to_camera[:, 3:]
        for number, fields in _label_lines(label_path):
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
    """The frames in `root`. Each frame's boxes are one group."""

    any_heading, up = True, "z"

    def __init__(self, root: Path) -> None:
        self.root, self.title = root, f"KITTI objects in {root}"
        self.frames = [Path(name).stem for name in io.list_folder(root / "label_2").names]

    def read(self, request: Request) -> Catalog:
        if set(request.preparation.attributes) - {"intensity"}:
            raise InputError("KITTI's points have intensity, but no other feature.")
        root, frames, up = self.root, self.frames, request.up or "z"

        def prepare(number: int) -> list[StoredCloud]:
            return [
                StoredCloud.of(data, request.preparation, up, short_hash(data.pos.numpy()), False)
                if len(data.pos) >= MIN_POINTS
                else NO_CLOUD
                for _, _, data in boxes(root, frames[number])
            ]

        names, labels, counts = [], [], []
        for frame in frames:
            lines = _label_lines(_frame_files(root, frame)[1])
            names += [f"{frame}:{number}" for number, _ in lines]
            labels += [fields[0] for _, fields in lines]
            counts.append(len(lines))
        stamps = [stamp(frame, *map(file_stamp, _frame_files(root, frame))) for frame in frames]
        identity = root.resolve(), request.preparation, up
        store, problems = fill_store(identity, stamps, prepare, request.progress, counts)
        request.report(list(problems.values()), len(frames), "frames")

        frame_of = np.repeat(np.arange(len(frames)), counts)
        y, classes = number_labels(labels, store)
        if sparse := np.sum((y < 0) & ~np.isin(frame_of, list(problems))):
            request.progress.note(
                f"Left out {sparse:,} of {len(y):,} boxes with fewer than {MIN_POINTS} points."
            )
        splits = None if request.columns.legacy else self._image_sets()
        if splits is None:
            request.progress.note(
                "There are no ImageSets, so the split is by frame. One drive's frames can be on "
                "both sides, which flatters the score."
            )
        else:
            if unlisted := np.sum(splits < 0):
                request.progress.note(f"Left out {unlisted:,} frames that ImageSets does not list.")
            splits = splits[frame_of]
            y = np.where(splits < 0, -1, y)
        catalog = Catalog(store, names, y, classes, {".bin": up}, splits, frame_of, "frame")
        return catalog.with_classes(request.choose_classes(classes))

    def _image_sets(self) -> np.ndarray | None:
        """`[frames]`, each one's split or -1. KITTI's `test` has no labels, so `val` stands in."""
        for folder in (self.root / "ImageSets", self.root.parent / "ImageSets"):
            lists = {TRAIN: folder / "train.txt", TEST: folder / "val.txt"}
            if all(path.is_file() for path in lists.values()):
                listed = {
                    frame.strip(): split
                    for split, path in lists.items()
                    for frame in read_lines(path.read_bytes())
                }
                return np.array([listed.get(frame, -1) for frame in self.frames], np.int8)
        return None

    def hold_out(self, dataset: CloudDataset, share: float, grouped: bool) -> np.ndarray:
        """A share of all frames, so that `--classes` does not move a box to the other side."""
        frames = np.arange(len(self.frames))
        held = hold_out(0 * frames, frames, by_name(self.frames), share)
        assert dataset.catalog.groups is not None
        return held[dataset.catalog.groups[dataset.numbers]]


def find_kitti(path: Path) -> KittiSource | None:
    """`velodyne/` and `label_2/`, in `path` or in its `training/`."""
    for root in (path, path / "training"):
        if (root / "velodyne").is_dir() and (root / "label_2").is_dir():
            return KittiSource(root)
    return None

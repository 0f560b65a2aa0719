"""Open what earlier releases stored. The files are only read: nothing here rewrites them."""

from __future__ import annotations

import hashlib
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pcgraph.datasets.splits import Splits

SHIPPED = Path(__file__).parents[1] / "pretrained"
# What format 1 knew as modelnet40. A run that was fine-tuned from it and stopped before its first
# epoch, or before its refit, needs these weights to go on.
_MODELNET40_OF_FORMAT_1 = Path(__file__).with_name("modelnet40-format-1")

# The settings that came with format 2, at the values that give format 1's behaviour.
_FORMAT_1_SETTINGS: dict[str, Any] = {
    "grouped": False,
    "scale_features": False,
    "legacy_reading": True,
    "outliers": "keep",
}
_FORMAT_1_WIDTHS = {"normals": 3, "color": 3, "intensity": 1}


def migrate_settings(settings: dict[str, Any], format: int) -> dict[str, Any]:
    """A run's, a study's or a cell's settings, as this release would have written them."""
    settings = (_FORMAT_1_SETTINGS if format == 1 else {}) | settings
    if isinstance(settings.get("init"), str):
        settings["init"] = relocated(settings["init"], format)
    return settings


def relocated(run: str, format: int) -> str:
    """A model that comes with pcgraph is in another folder once pcgraph is installed elsewhere."""
    parts = PureWindowsPath(run).parts[-3:]  # which knows both kinds of slash
    if format == 1 and parts in (("modelnet40",), ("pcgraph", SHIPPED.name, "modelnet40")):
        return str(_MODELNET40_OF_FORMAT_1.resolve())
    if parts[:1] == ("pcgraph",) and len(parts) == 3:
        here = SHIPPED.parent.joinpath(*parts[1:])
        return str(here.resolve()) if (here / "run.json").is_file() else run
    return run


def migrate_record(record: dict[str, Any]) -> dict[str, Any]:
    """The content of `run.json`, with all that `Record` needs. Its `format` stays as it was."""
    if not isinstance(settings := record.get("settings"), dict):
        return record  # `Record` will say what is missing
    record = record | {"settings": migrate_settings(settings, record["format"])}
    if record["format"] == 1:
        record["features"] = sum(_FORMAT_1_WIDTHS.get(f, 0) for f in settings.get("features", ()))
    return record


def fingerprint(splits: Splits, format: int) -> str:
    """What a run of this format would have recorded for `splits`."""
    if format > 1:
        return splits.fingerprint
    from pcgraph.datasets.dataset import VAL
    from pcgraph.datasets.splits import own_split

    # Format 1 hashed each split's sizes, points and labels as three tensors.
    validation = splits.train.subset(own_split(splits.train, VAL)).names
    text = repr((splits.train.classes, sorted(validation)))
    digest = hashlib.sha256(text.encode(errors="replace"))
    for name, part in (("test", splits.test), ("train", splits.train)):
        digest.update(f"{name}/sizes[{len(part)}]torch.int64".encode() + part.sizes.tobytes())
        shape = [int(part.sizes.sum()), 3 + part.width]
        digest.update(f"{name}/values{shape}torch.float32".encode())
        for chunk in part.chunks():
            for cloud in part.catalog.store.read(part.numbers[chunk.numpy()]):
                digest.update(cloud.data)
        digest.update(f"{name}/y[{len(part)}]torch.int64".encode() + part.y.numpy().tobytes())
    return digest.hexdigest()

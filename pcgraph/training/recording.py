"""What a new run records of its data."""

from importlib.metadata import version

import numpy as np
import torch

from pcgraph.config.data_names import GLTF
from pcgraph.config.settings import Settings
from pcgraph.datasets import CloudDataset
from pcgraph.datasets.splits import Splits
from pcgraph.runs.folder import Run
from pcgraph.runs.record import Record, write_hashes
from pcgraph.training.data import NOTHING_SEEN, RunData
from pcgraph.transforms.scaling import FeatureScaling
from pcgraph.version import __version__

_PACKAGES = "torch", "torch-geometric", "numba", "numpy"
# Features' statistics come from this many clouds at most, spread evenly over the set.
_CLOUDS_FOR_STATISTICS = 10_000


def new_record(
    settings: Settings, data: RunData, splits: Splits, seen: np.ndarray = NOTHING_SEEN
) -> Record:
    """`seen` has the hashes of the clouds that the first weights were trained on."""
    axes, (mean, std) = data.clouds.catalog.axes, _feature_statistics(settings, splits.fit)
    scheme = data.clouds.catalog.scheme
    return Record(
        settings=settings.given(),
        classes=data.clouds.classes,
        axes=axes,
        codes=list(scheme.codes.values()) if scheme else None,
        up=_up_axis(axes) if data.source.any_heading or scheme or "" not in axes else None,
        features=data.clouds.width,
        feature_mean=mean,
        feature_std=std,
        fingerprint=splits.fingerprint,
        versions={"pcgraph": __version__} | {name: version(name) for name in _PACKAGES},
        threads=torch.get_num_threads(),
        trained_on=write_hashes(splits.train.hashes),
        origins=write_hashes(splits.train.origins),
        inherited=write_hashes(seen),
    )


def _up_axis(axes: dict[str, str]) -> str:
    return next((axis for suffix, axis in axes.items() if suffix not in GLTF), "y")


def _feature_statistics(
    settings: Settings, clouds: CloudDataset
) -> tuple[list[float] | None, list[float] | None]:
    if not settings.scale_features or clouds.width == 0:
        return None, None
    if settings.init is not None:  # its weights expect the scale that they were trained with
        earlier = Run(settings.init)
        same = earlier.settings.features == settings.features
        if same and earlier.record.feature_mean:
            return earlier.record.feature_mean, earlier.record.feature_std
    sample = clouds.subset(np.arange(0, len(clouds), -(-len(clouds) // _CLOUDS_FOR_STATISTICS)))
    scaling = FeatureScaling.fit(sample.view(chosen) for chosen in sample.chunks())
    return scaling.mean or None, scaling.std or None

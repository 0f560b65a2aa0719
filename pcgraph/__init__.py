"""Point-cloud classification and segmentation on PyG, with fast exact k-NN and EdgeConv."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pcgraph.version import __version__

if TYPE_CHECKING:
    from pcgraph.config.plugins import register_augmentation, register_loss, register_model
    from pcgraph.config.settings import Settings
    from pcgraph.inference.loading import load
    from pcgraph.nn import accelerate
    from pcgraph.nn.patching import patch_pyg
    from pcgraph.study.design import Study
    from pcgraph.study.report import write_report
    from pcgraph.study.running import run_study
    from pcgraph.training.fit import resume, train

__all__ = [
    "Settings",
    "Study",
    "__version__",
    "accelerate",
    "load",
    "patch_pyg",
    "register_augmentation",
    "register_loss",
    "register_model",
    "resume",
    "run_study",
    "train",
    "write_report",
]

# Resolved at first use, so that importing pcgraph, as `pcgraph --help` does, does not load torch.
_HOMES = {
    "Settings": "pcgraph.config.settings",
    "Study": "pcgraph.study.design",
    "accelerate": "pcgraph.nn",
    "load": "pcgraph.inference.loading",
    "patch_pyg": "pcgraph.nn.patching",
    "register_augmentation": "pcgraph.config.plugins",
    "register_loss": "pcgraph.config.plugins",
    "register_model": "pcgraph.config.plugins",
    "resume": "pcgraph.training.fit",
    "run_study": "pcgraph.study.running",
    "train": "pcgraph.training.fit",
    "write_report": "pcgraph.study.report",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name in ("datasets", "io", "models", "nn", "transforms"):
        return import_module(f"pcgraph.{name}")
    raise AttributeError(f"module 'pcgraph' has no attribute {name!r}")

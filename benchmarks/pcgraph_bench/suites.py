"""The suites by name, and the record of a run."""

import platform
import re
from collections.abc import Callable
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from pcgraph import __version__
from pcgraph_bench.case import Setup, Suite
from pcgraph_bench.data_cases import epoch_suite, inputs_suite, prepare_suite
from pcgraph_bench.graph_cases import graphs_suite, knn_suite
from pcgraph_bench.layer_cases import edge_conv_suite, particle_suite
from pcgraph_bench.measure import PAGES_KEPT, Result
from pcgraph_bench.model_cases import hierarchy_suite, model_suite, reuse_suite, scaling_suite
from pcgraph_bench.network_cases import layers_suite, small_suite
from pcgraph_bench.segment_cases import segment_suite
from pcgraph_bench.store_cases import store_suite
from pcgraph_bench.sweep_cases import sweep_suite

SUITES: dict[str, Callable[[Setup], Suite]] = {
    "knn": knn_suite,
    "edgeconv": edge_conv_suite,
    "model": model_suite,
    "hierarchy": hierarchy_suite,
    "graphs": graphs_suite,
    "reuse": lambda setup: reuse_suite(setup) | particle_suite(setup),
    "layers": layers_suite,
    "segment": segment_suite,
    "small": small_suite,
    "scaling": scaling_suite,
    "sweep": sweep_suite,
    "epoch": epoch_suite,
    "inputs": inputs_suite,
    "prepare": prepare_suite,
    "store": store_suite,
}

_PACKAGES = (
    "torch torch-geometric numba scipy triton torch-cluster torch-scatter pyg-lib "
    "onnxruntime pykdtree fpsample"
)


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    name = names[0] if names else platform.machine()
    return f"{name}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"


def record(setup: Setup, results: list[Result]) -> dict[str, Any]:
    """The results, with all that is needed to repeat them."""
    installed = {found.name.replace("_", "-"): found.version for found in metadata.distributions()}
    return {
        "hardware": hardware(setup.device),
        "versions": {"pcgraph": __version__}
        | {name: installed[name] for name in _PACKAGES.split() if name in installed},
        "pages_kept": PAGES_KEPT,
        "setup": asdict(setup)
        | {"device": str(setup.device), "data": setup.data and setup.data.name},
        "results": [asdict(result) for result in results],
    }

"""Make PyG's own point-cloud code run on pcgraph."""

from functools import cache
from multiprocessing import spawn
from typing import Any

from pcgraph.nn.patching import layers
from pcgraph.nn.patching.functions import supply_functions


@cache
def patch_pyg() -> None:
    """From now on, PyG's point-cloud functions and layers use pcgraph, in spawned workers too.

    It supplies `knn`, `knn_graph`, `radius`, `radius_graph`, `fps`, `nearest`, `voxel_grid` and
    `graclus`, unless the library that PyG takes them from is installed. It also does what
    `accelerate` does, for every layer. It may be called at any time, and more than once.
    """
    supply_functions()
    layers.redirect(every_layer=True)

    # A spawned process unpickles this before it imports the main module.
    usual = spawn.get_preparation_data
    spawn.get_preparation_data = lambda name: usual(name) | {"pcgraph": _PatchOnArrival()}


class _PatchOnArrival:
    def __reduce__(self) -> Any:
        return patch_pyg, ()

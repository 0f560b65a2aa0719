"""One network applied to every point, and pooled over each cloud."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.inits import reset
from torch_geometric.nn.resolver import aggregation_resolver

from pcgraph.nn.row_stages import pool_stages, run_stages, side_by_side
from pcgraph.nn.stages import Path, Stage, can_fuse, read_reductions, read_stages, round_weights
from pcgraph.ops.backends import check_backend, choose_for
from pcgraph.ops.clouds import Clouds
from pcgraph.ops.precision import result_dtype, without_autocast, working_dtype
from pcgraph.ops.rows import Stored

# Over `[clouds, points, channels]`. Unlike `amax`, `max` has a gradient of one pass.
_DENSE: dict[str, Callable[[Tensor], Tensor]] = {
    "max": lambda x: x.max(1)[0],
    "min": lambda x: x.min(1)[0],
    "sum": lambda x: x.sum(1),
    "mean": lambda x: x.mean(1),
}


class SharedMLP(torch.nn.Module):
    r"""PointNet's shared MLP, with its pooling.

    .. math::
        y_c = \mathrm{aggr}_{i \in c} \; \mathrm{nn}(x_i)

    The last BatchNorm, activation and pooling are one pass. Where only the max or the min is
    pooled, the last layer's output is never stored.

    Args:
        nn: Maps `[points, in_channels]` to `[points, out_channels]`.
        aggr: Any of PyG's aggregations: a name, a list or a module. None keeps a row a point.
        backend: The back end. By default, the best for the device.

    Shapes:
        `x` is `[points, in_channels]` and `batch` is `[points]` or a `Clouds`. The result is
        `[clouds, out_channels]`, or as many times wider as `aggr` lists aggregations.
    """

    def __init__(self, nn: Callable, aggr: Any = None, *, backend: str | None = None) -> None:
        super().__init__()
        self.nn = nn
        self.aggr_module = aggregation_resolver(aggr)
        self.backend = check_backend(backend)

    def reset_parameters(self) -> None:
        reset(self.nn)
        reset(self.aggr_module)

    def path(self) -> Path:
        """Which path the layer takes in its present mode, and why."""
        stages = read_stages(self.nn)
        if isinstance(stages, str):
            return Path("plain", stages)
        return Path("fused", "'nn' is made of linear maps, BatchNorms and activations")

    def forward(self, x: Tensor, batch: Tensor | Clouds | None = None) -> Tensor:
        if self.aggr_module is None:
            return run_network(self.nn, x, self.backend)
        clouds, reductions = Clouds.of(x, batch), read_reductions(self.aggr_module)
        if reductions and (stages := _stages_for(self.nn, x, self.backend)):
            pool = partial(pool_stages, stages, segments=clouds.segments, reductions=reductions)
            return _on_kernels(pool, x, self.backend)
        x = run_network(self.nn, x, self.backend)
        if reductions and clouds.segments.width and x.dim() == 2:
            dense = x.reshape(clouds.count, clouds.largest, x.size(1))
            return side_by_side([_DENSE[name](dense) for name in reductions]).to(x.dtype)
        return self.aggr_module(x, clouds.batch, dim_size=clouds.count)


def run_network(network: Callable, x: Tensor, backend: str | None) -> Tensor:
    """`network(x)`, on the back end's kernels if it can be."""
    if not (stages := _stages_for(network, x, backend)):
        return network(x)
    return _on_kernels(
        lambda rows, backend: run_stages(stages, rows, backend).values(backend), x, backend
    )


def _stages_for(network: Callable, x: Tensor, backend: str | None) -> list[Stage] | None:
    if not x.is_cpu and choose_for("linear", backend, x) == "torch":
        return None  # with no kernels, a GPU is best served by torch's own BatchNorm
    stages = read_stages(network)
    empty = not torch.compiler.is_compiling() and x.size(0) == 0
    if isinstance(stages, str) or not can_fuse(stages, x) or empty:
        return None
    round_weights(stages, result_dtype(x))
    return stages


def _on_kernels(run: Callable[..., Tensor], x: Tensor, backend: str | None) -> Tensor:
    backend, dtype = choose_for("linear", backend, x), result_dtype(x)
    rows = Stored(x.to(working_dtype(x, backend)))
    with without_autocast(x):
        return run(rows, backend=backend).to(dtype)

"""The first stage of a network on the edges, computed from the points.

With the weight split as `[Wi | Wj]`, an edge's value is `a_i + b_j`, where `a = Wi target` and
`b = Wj source`: one product over points, not k times as many over edges.
"""

import torch
from torch import Tensor

from pcgraph.nn.batch_norm import needs_moments, scale_and_shift
from pcgraph.nn.row_stages import activated_extreme, extreme_signs, side_by_side
from pcgraph.nn.stages import Reduction, Stage
from pcgraph.ops import reductions as ops
from pcgraph.ops.backends import PRIMITIVES
from pcgraph.ops.graph import Graph
from pcgraph.ops.rows import OnEdges, Rows, Stored
from pcgraph.ops.torch_backend.blockwise import blockwise_min, blockwise_sum

# Below this many multiply-adds, launching a kernel takes longer than torch's whole product.
SMALL_PRODUCT = 1 << 21


def _for_points(stage: Stage, source: Tensor, target: Tensor, backend: str) -> str:
    """The back end for the work that has a row for each point."""
    assert stage.weight is not None
    if backend != "numba" or torch.compiler.is_compiling():
        return backend
    work = max(source.size(0), target.size(0)) * stage.weight.size(0) * max(target.size(1), 32)
    return "torch" if work < SMALL_PRODUCT else backend


def _point_terms(
    stage: Stage, source: Tensor, target: Tensor, signs: Tensor | None, backend: str
) -> tuple[Tensor, Tensor]:
    assert stage.weight is not None
    weight, bias, channels = stage.weight, stage.bias, target.size(1)
    if signs is not None:
        weight, bias = weight * signs[:, None], None if bias is None else bias * signs
    backend = _for_points(stage, source, target, backend)
    halves = weight.split([channels, weight.size(1) - channels], 1)
    of_target, of_source = (half.contiguous() if half.is_cpu else half for half in halves)
    a, _ = ops.linear(target, of_target, bias, False, backend)
    b, _ = ops.linear(source, of_source, None, False, backend)
    return a, b


def normalized_terms(
    stage: Stage, source: Tensor, target: Tensor, graph: Graph, backend: str
) -> tuple[Tensor, Tensor]:
    """`a` and `b` with the norm folded in, so that the activation takes `a_i + b_j`."""
    a, b = _point_terms(stage, source, target, None, backend)
    if stage.norm is None:
        return a, b
    moments = ops.edge_moments(a, b, graph, backend) if needs_moments(stage.norm) else None
    scale, shift = scale_and_shift(stage.norm, moments, graph.segments.rows, a)
    a = ops.activate(a, scale, shift, 1.0, backend)
    return a, ops.activate(b, scale, torch.zeros_like(shift), 1.0, backend)


def stage_on_edges(
    stage: Stage, a: Tensor, b: Tensor, graph: Graph, backend: str, dtype: torch.dtype
) -> Rows:
    """The stage's output for each edge, from its `normalized_terms`."""
    rows = OnEdges(a, b, graph, stage.activation.kernel_slope)
    if stage.activation.slope is not None and "edge_linear" in PRIMITIVES[backend]:
        return rows
    return Stored(stage.activation.finish(rows.values(backend)).to(dtype))


def needs_blocks(stage: Stage, reductions: list[Reduction]) -> bool:
    """Whether the activation has to meet every edge outside the kernels, a block at a time."""
    if "min" in reductions and not stage.activation.rising:
        return True
    return stage.activation.slope is None and ("sum" in reductions or "mean" in reductions)


def reduce_stage(
    stage: Stage,
    source: Tensor,
    target: Tensor,
    graph: Graph,
    reductions: list[Reduction],
    backend: str,
) -> Tensor:
    """The stage's output reduced over each point's edges, with no tensor of edges."""
    segments, activation = graph.segments, stage.activation
    signs = extreme_signs(stage, reductions, target)
    if signs is not None:
        terms = _point_terms(stage, source, target, signs, backend)
        peak, moments = ops.edge_max(*terms, graph, needs_moments(stage.norm), backend)
        del terms  # the backward pass needs only one of them
        backend = _for_points(stage, source, target, backend)
        out = activated_extreme(stage, peak, moments, signs, segments.rows, backend)
        return segments.zero_where_empty(out)

    a, b = normalized_terms(stage, source, target, graph, backend)

    def at_highest() -> Tensor:
        return activation(ops.edge_max(a, b, graph, False, backend)[0])

    def at_lowest() -> Tensor:
        return activation(-ops.edge_max(-a, -b, graph, False, backend)[0])

    found = {}
    if "max" in reductions:
        # An activation that falls and then rises has its maximum at one of the two ends.
        peak = at_highest() if activation.rising else torch.maximum(at_highest(), at_lowest())
        found["max"] = segments.zero_where_empty(peak)
    if "min" in reductions:
        floor = at_lowest() if activation.rising else blockwise_min(a, b, graph, activation)
        found["min"] = segments.zero_where_empty(floor)
    if "sum" in reductions or "mean" in reductions:
        if activation.slope is None:
            found["sum"] = blockwise_sum(a, b, graph, activation, activation.parameters)
        else:
            found["sum"] = ops.edge_sum(a, b, graph, activation.slope, backend)
        if "mean" in reductions:
            found["mean"] = segments.mean_from_sum(found["sum"])
    return side_by_side([found[name] for name in reductions])

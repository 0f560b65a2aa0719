"""Cases for one EdgeConv layer."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor

from pcgraph import nn
from pcgraph_bench import peers
from pcgraph_bench.case import Case, Setup, Suite
from pcgraph_bench.graph_cases import library_searches

# A float32 maximum picks another neighbour here and there, which moves a few gradients whole.
_TOLERANCE = 2e-2


def _pass(forward: Callable[[Tensor], Tensor], x: Tensor, grad: Tensor | None) -> list[Tensor]:
    """The output, and with `grad` also the input's gradient. The weights get theirs too."""
    if grad is None:
        with torch.no_grad():
            return [forward(x)]
    x = x.detach().requires_grad_()
    out = forward(x)
    out.backward(grad.to(out.dtype))
    assert x.grad is not None
    return [out, x.grad]


def layer_case(forwards: dict[str, Any], x: Tensor, width: int, edges: int, backward: bool) -> Case:
    grad = torch.randn(len(x), width, device=x.device) if backward else None
    calls: dict[str, Callable[[], Any]] = {
        name: partial(_pass, forward, x, grad) for name, forward in forwards.items()
    }
    return Case(calls, {"points": len(x), "edges": edges}, tolerance=_TOLERANCE)


def _layer(kind: Any, network: torch.nn.Module, *arguments: Any, **options: Any) -> Any:
    """A layer on a copy of the network, with the weights that its constructor would redraw."""
    layer = kind(copy.deepcopy(network), *arguments, **options)
    layer.nn.load_state_dict(network.state_dict())
    return layer.train(network.training)


def edge_conv_case(
    setup: Setup, inputs: int, outputs: int, aggr: str, backward: bool = True, act: Any = None
) -> Case:
    network = peers.layer(2 * inputs, outputs)
    network[2] = act or network[2]
    return network_case(setup, network, inputs, outputs, aggr, backward)


def network_case(
    setup: Setup, network: torch.nn.Module, inputs: int, outputs: int, aggr: str, backward: bool
) -> Case:
    """EdgeConv on a given graph, so that no search is timed."""
    x, batch = setup.equal_clouds(inputs)
    edges = nn.knn_graph(torch.randn(len(x), 3, device=x.device), setup.k, batch, loop=True)
    network = network.to(x.device).train(backward)
    forwards: dict[str, Any] = {
        name: partial(_layer(nn.EdgeConv, network, aggr, backend=backend), edge_index=edges)
        for name, backend in setup.backends.items()
    }
    table, conv = edges[0].view(len(x), -1), _layer(pyg.EdgeConv, network, aggr)
    forwards |= setup.peer("dense", lambda x: peers.dense_edge_conv(network, x, table, aggr))
    forwards |= setup.peer("PyG", lambda x: conv(x, edges))
    return layer_case(forwards, x, outputs, edges.size(1), backward)


def _particle_case(setup: Setup, widths: list[int]) -> Case:
    k, sizes = 8, torch.randint(5, 301, (512,)).tolist()
    x, batch = setup.clouds_of(sizes, widths[0] // 2)
    network = pyg.MLP(widths, plain_last=False).to(x.device)
    forwards: dict[str, Any] = {
        name: partial(_layer(nn.DynamicEdgeConv, network, k, "mean", backend=backend), batch=batch)
        for name, backend in setup.backends.items()
    }
    conv = _layer(pyg.EdgeConv, network, "mean")
    for name, search in ({"dense search": peers.padded_knn_graph} | library_searches()).items():
        forwards[f"PyG on {name}"] = lambda x, search=search: conv(x, search(x, k, batch))
    return layer_case(forwards, x, widths[-1], sum(size * min(size, k) for size in sizes), True)


def edge_conv_suite(setup: Setup) -> Suite:
    suite: Suite = {
        "EdgeConv 64 to 128, max, forward": partial(edge_conv_case, setup, 64, 128, "max", False)
    }
    for aggr in ("max", "mean", "sum"):
        name = f"EdgeConv 64 to 128, {aggr}, forward and backward"
        suite[name] = partial(edge_conv_case, setup, 64, 128, aggr)
    return suite


def particle_suite(setup: Setup) -> Suite:
    name = "512 clouds of 5 to 300 points, k = 8, {}, forward and backward"
    return {
        name.format("one layer"): partial(_particle_case, setup, [32, 64]),
        name.format("three layers"): partial(_particle_case, setup, [32, 64, 64, 64]),
    }

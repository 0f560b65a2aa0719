"""Cases for the layers of larger networks, and for single small clouds."""

import copy
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor

from pcgraph import nn
from pcgraph_bench import peers
from pcgraph_bench.case import Case, Setup, Suite
from pcgraph_bench.graph_cases import knn_case
from pcgraph_bench.layer_cases import edge_conv_case, layer_case, network_case


def _deep_case(setup: Setup, widths: list[int], aggr: str, backward: bool) -> Case:
    pairs = pairwise([2 * widths[0], *widths[1:]])
    network = torch.nn.Sequential(*(peers.layer(*pair) for pair in pairs))
    return network_case(setup, network, widths[0], widths[-1], aggr, backward)


def _normed_case(setup: Setup, backward: bool) -> Case:
    network = pyg.MLP([128, 128, 128], act="gelu", norm="layer_norm", plain_last=False,
                      norm_kwargs={"mode": "node"})  # fmt: skip
    return network_case(setup, network, 64, 128, "sum", backward)


def _gravnet_case(setup: Setup) -> Case:
    x, batch = setup.equal_clouds(64)
    theirs = peers.PyGGravNet(64, 64, 4, 22, setup.k).to(x.device)
    forwards: dict[str, Any] = {}
    for name, backend in setup.backends.items():
        ours = nn.GravNetConv(64, 64, 4, 22, setup.k, backend=backend).to(x.device)
        ours.load_state_dict(theirs.state_dict())
        forwards[name] = partial(ours, batch=batch)
    forwards["PyG on pcgraph's search"] = partial(theirs, batch=batch)
    return layer_case(forwards, x, 64, len(x) * setup.k, True)


def _nn_conv_case(setup: Setup) -> Case:
    (x, batch), width = setup.equal_clouds(48), 48
    pos = torch.randn(len(x), 3, device=x.device)
    edges = nn.knn_graph(pos, setup.k, batch, loop=True)
    offsets = pos[edges[0]] - pos[edges[1]]
    network = pyg.MLP([3, 16, 32, width * width], norm=None)
    theirs = pyg.NNConv(width, width, network, "mean").to(x.device)

    def on_the_graph(conv: Any, x: Tensor) -> Tensor:
        return conv(x, edges, offsets)

    layers = {n: nn.accelerate(copy.deepcopy(theirs), backend=b) for n, b in setup.backends.items()}
    forwards = {
        name: partial(on_the_graph, conv) for name, conv in (layers | {"PyG": theirs}).items()
    }
    return layer_case(forwards, x, width, edges.size(1), True)


def layers_suite(setup: Setup) -> Suite:
    """Sizes are in proportion to the usual 32 clouds of 1,024 points."""

    def sized(clouds: int, points: int, k: int) -> Setup:
        clouds, points = setup.clouds * clouds // 32, setup.points * points // 1024
        return replace(setup, clouds=max(clouds, 1), points=max(points, k), k=k)

    jets, rooms = sized(128, 60, 16), sized(8, 2048, 40)
    suite: Suite = {}
    for backward, way in {True: "both ways", False: "evaluation"}.items():
        suite |= {
            f"three-layer EdgeConv, mean, {way}": partial(
                _deep_case, jets, [64] * 4, "mean", backward
            ),
            f"two-layer EdgeConv, max, {way}": partial(
                _deep_case, rooms, [64] * 3, "max", backward
            ),
            f"LayerNorm and GELU, sum, {way}": partial(_normed_case, jets, backward),
        }
    return suite | {
        "GravNetConv, both ways": partial(_gravnet_case, setup),
        "NNConv 48 to 48, both ways": partial(_nn_conv_case, sized(4, 1024, setup.k)),
    }


def small_suite(setup: Setup) -> Suite:
    one = replace(setup, clouds=1, points=60, k=16)
    return {
        "knn_graph, 60 points": lambda: knn_case(one, *one.equal_clouds(3), one.k),
        "EdgeConv, 60 points, evaluation": partial(edge_conv_case, one, 64, 64, "max", False),
    }

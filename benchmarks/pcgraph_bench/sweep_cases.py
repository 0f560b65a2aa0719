"""Sizes away from the usual ones."""

from dataclasses import replace
from functools import partial

import torch

from pcgraph_bench.case import Case, Setup, Suite
from pcgraph_bench.graph_cases import knn_case
from pcgraph_bench.layer_cases import edge_conv_case


def sweep_suite(setup: Setup) -> Suite:
    base = setup
    if setup.device.type == "cpu":
        base = replace(setup, clouds=min(setup.clouds, 7), points=min(setup.points, 777))

    def search(setup: Setup, channels: int, distinct: int | None = None) -> Case:
        x, batch = setup.equal_clouds(channels)
        if distinct:
            x = x[torch.randint(distinct, (len(x),))]
        return knn_case(setup, x, batch, setup.k)

    variants = {f"k = {k}": (replace(base, k=k), 64) for k in (4, 16, 64, 128)}
    variants |= {f"channels = {channels}": (base, channels) for channels in (1, 7, 33, 512)}
    for clouds, points in ((1, 50), (1, 333), (301, 37), (2, 5001)):
        variants[f"points = {points}, {clouds} clouds"] = (
            replace(base, clouds=clouds, points=points),
            16,
        )

    suite: Suite = {}
    for name, (varied, channels) in variants.items():
        suite[f"knn_graph, {name}"] = partial(search, varied, channels)
    for channels in (3, 64):
        suite[f"knn_graph, {channels} channels, 5 distinct points"] = partial(
            search, base, channels, 5
        )
    for name, (varied, channels) in variants.items():
        suite[f"EdgeConv, {name}"] = partial(edge_conv_case, varied, channels, channels, "max")
    for aggr in ("max", "mean"):
        suite[f"EdgeConv, GELU, {aggr}"] = partial(
            edge_conv_case, base, 64, 64, aggr, act=torch.nn.GELU()
        )
    return suite

import copy

import pytest
import torch
from torch import nn
from torch_geometric.nn.resolver import aggregation_resolver

from pcgraph.nn import SharedMLP
from plain import assert_same_layer, block, ragged

NETWORKS = {
    "widening": lambda: block(9, 70),
    "narrowing": lambda: block(9, 4, bias=False),
    "deep": lambda: nn.Sequential(block(9, 70), block(70, 33, nn.Tanh()), nn.Linear(33, 40)),
    "gelu": lambda: block(9, 12, nn.GELU()),
    "layer norm": lambda: nn.Sequential(nn.Linear(9, 12), nn.LayerNorm(12)),
    "unknown": lambda: nn.Sequential(nn.Linear(9, 12), nn.Softmax(1)),
}


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("aggr", [None, "max", "min", "sum", ["max", "mean"], "std"], ids=str)
@pytest.mark.parametrize("sizes", [[300, 0, 1, 113], [20, 20]], ids=str)
def test_equals_the_plain_modules(backend, name, aggr, sizes):
    x, batch = ragged(sizes, 9)
    ours = SharedMLP(NETWORKS[name](), aggr, backend=backend).double()
    plain, reduce = nn.ModuleDict({"nn": copy.deepcopy(ours.nn)}), aggregation_resolver(aggr)

    def run_plain(x):
        return plain.nn(x) if aggr is None else reduce(plain.nn(x), batch)

    assert ours.path().name == ("plain" if name == "unknown" else "fused")
    assert_same_layer(ours, lambda x: ours(x, batch), plain, run_plain, x)


@pytest.mark.parametrize("aggr", ["max", ["max", "mean"]], ids=str)
def test_nan_reaches_its_own_cloud(backend, aggr):
    x, batch = ragged([200, 30], 9, torch.float32)
    x[150, 2] = torch.nan
    out = SharedMLP(block(9, 70, nn.ReLU()), aggr, backend=backend).eval()(x, batch)
    assert out[0].isnan().all() and out[1].isfinite().all()

"""An ordinary PyG script, which `test_patch.py` runs under `pcgraph run`."""

import sys

import torch
import torch_geometric
import torch_geometric.nn as pyg
import torch_geometric.transforms as T
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.nn import knn_graph
from torch_geometric.typing import WITH_PYG_LIB

assert WITH_PYG_LIB or torch_geometric.__version__ < "2.8"

POS, BATCH = torch.rand(60, 3, generator=torch.Generator().manual_seed(0)), torch.arange(60) // 35
DISTANCES = torch.cdist(POS, POS) + 9 * (BATCH[:, None] != BATCH)
AT_IMPORT = knn_graph(POS, 4, BATCH)  # a spawned worker runs this too


def pairs(edges):
    return set(map(tuple, edges.T.tolist()))


def edge_count(items):
    return T.RadiusGraph(0.3)(Data(pos=items[0])).num_edges


def functions():
    nearest = DISTANCES.kthvalue(5).values[:, None] >= DISTANCES
    others = ~torch.eye(60, dtype=torch.bool)
    assert pairs(AT_IMPORT) == pairs((nearest & others).T.nonzero().T)
    assert pairs(pyg.knn(POS, POS.clone(), 5, BATCH, BATCH)) == pairs(nearest.nonzero().T)
    within = DISTANCES < 0.3
    assert pairs(pyg.radius(POS, POS, 0.3, BATCH, BATCH)) == pairs(within.nonzero().T)
    assert pairs(pyg.radius_graph(POS, 0.3, BATCH)) == pairs((within & others).nonzero().T)
    kept = pyg.fps(POS, BATCH, 0.2, random_start=False)
    assert kept[1] == DISTANCES[0, :35].argmax() and len(kept) == 12
    assert torch.equal(
        pyg.nearest(POS, POS[kept], BATCH, BATCH[kept]), DISTANCES[:, kept].argmin(1)
    )
    assert pyg.voxel_grid(POS, 0.5, BATCH, 0.0, 0.99).unique().tolist() == list(range(16))
    assert pyg.graclus(AT_IMPORT).bincount().max() == 2


def layers():
    x = torch.rand(60, 4)
    assert pyg.XConv(4, 8, 3, 4)(x, POS, BATCH).shape == (60, 8)
    assert_close(pyg.knn_interpolate(x, POS, POS, BATCH, BATCH), x)
    assert pyg.SchNet(8, 8, 1, 4)(BATCH + 1, POS, BATCH).shape == (2, 1)
    for conv, arguments in [
        (pyg.DynamicEdgeConv(pyg.MLP([8, 5]), 4), (x, BATCH)),
        (pyg.GravNetConv(4, 5, 2, 3, 4), (x, BATCH)),
        (pyg.EdgeConv(pyg.MLP([8, 5])), (x, AT_IMPORT)),
        (pyg.PointNetConv(pyg.MLP([7, 5])), (x, POS, AT_IMPORT)),
        (pyg.NNConv(4, 5, torch.nn.Linear(1, 20)), (x, AT_IMPORT, torch.rand(240, 1))),
    ]:
        assert conv.path().name != "plain"
        with torch.profiler.profile() as profile:
            found = conv(*arguments)
        operators = {event.name for event in profile.events()} - {"pcgraph::search"}
        assert any(name.startswith("pcgraph::") for name in operators)
        assert_close(found, type(conv).forward.__wrapped__(conv, *arguments))
    scripted = torch.jit.script(conv := pyg.EdgeConv(torch.nn.Linear(8, 5)))
    assert_close(scripted(x, AT_IMPORT), conv(x, AT_IMPORT))


if __name__ == "__main__":
    functions()
    layers()
    loader = torch.utils.data.DataLoader(
        [POS], num_workers=1, collate_fn=edge_count, multiprocessing_context="spawn"
    )
    assert list(loader) == [edge_count([POS])]
    print(sys.argv[1:])
    sys.exit(7)

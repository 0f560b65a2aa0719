"""The patch is for a whole process, so each test of it has its own."""

import copy
import pickle
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
import torch_geometric.nn as pyg
from torch import nn
from torch.testing import assert_close

import pcgraph
from pcgraph.nn import knn_graph


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


@pytest.mark.slow
def test_an_unchanged_script_runs_with_its_own_arguments_and_status():
    script = Path(__file__).with_name("patched_pyg.py")
    done = python("-m", "pcgraph_cli", "run", script, "--plugin", "-h", "--")
    assert done.returncode == 7, done.stderr[-2000:]
    assert done.stdout.strip() == "['--plugin', '-h', '--']"


def test_a_missing_script_is_one_line(cli):
    assert "no script nowhere.py" in cli("run", "nowhere.py", "--epochs", 3, status=1)


@pytest.mark.skipif(bool(find_spec("pyg_lib") or find_spec("torch_cluster")), reason="it has them")
@pytest.mark.slow
def test_only_the_call_patches_and_an_operator_that_exists_is_kept():
    done = python(
        "-c",
        """
import pytest, torch, torch_geometric, pcgraph, pcgraph.nn
from torch_geometric.nn import EdgeConv, fps, knn_graph
x = torch.rand(9, 3)
with pytest.raises(ImportError):
    knn_graph(x, 2)
assert not hasattr(EdgeConv, "path")
library = torch.library.Library("pyg", "FRAGMENT")
library.define("fps(Tensor src, Tensor ptr, float ratio, bool random_start) -> Tensor")
library.impl("fps", lambda *_: torch.tensor([-1]), "CPU")
pcgraph.patch_pyg(), pcgraph.patch_pyg()
assert knn_graph(x, 2).shape == (2, 18)
assert fps(x).tolist() == [-1] or torch_geometric.__version__ < "2.8"
assert not eval(compile("torch_geometric.typing.WITH_PYG_LIB", "/library/module.py", "eval"))
import torch_cluster
assert len(torch_cluster.fps(x)) == 5
""",
    )
    assert done.returncode == 0, done.stderr[-2000:]


class Regraphing(pyg.EdgeConv):
    """Builds the next layer's graph, as DynEdge's layers do."""

    def __init__(self):
        super().__init__(nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 4)), "add")
        self.edge_features, self.backend = False, "mine"  # names that ours use too

    def forward(self, x, edge_index):
        x = super().forward(x, edge_index)
        return x, knn_graph(x, 3)


class Doubling(Regraphing):
    def message(self, x_i, x_j):
        return 2 * super().message(x_i, x_j)


class Propagating(Regraphing):
    def propagate(self, *arguments, **named):
        return 2 * pyg.MessagePassing.propagate(self, *arguments, **named)


@pytest.mark.parametrize("kind", [Regraphing, Doubling, Propagating])
def test_accelerate_takes_a_subclass_that_leaves_the_messages_alone(kind):
    conv, x = kind(), torch.rand(30, 3)
    untouched, expected = copy.deepcopy(conv), conv(x, knn_graph(x, 5))
    pcgraph.accelerate(conv)
    assert type(conv) is kind and untouched.path().name == "plain"
    for layer in (conv, copy.deepcopy(conv), pickle.loads(pickle.dumps(conv))):
        assert layer.path().name == ("lifted" if kind is Regraphing else "plain")
        assert_close(layer(x, knn_graph(x, 5)), expected)


def test_accelerate_swaps_point_net_conv():
    conv, pos = pyg.PointNetConv(pyg.MLP([3, 8])), torch.rand(30, 3)
    expected = conv(None, pos, knn_graph(pos, 5))
    assert pcgraph.accelerate(conv).path().name == "fused"
    assert_close(conv(None, pos, knn_graph(pos, 5)), expected)

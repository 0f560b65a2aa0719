import numpy as np
import pytest
import torch
from torch_geometric.nn import MLP

import pcgraph
from pcgraph.config.registry import MODELS
from pcgraph.errors import InputError
from pcgraph.inference.export import export_run
from pcgraph.models import PointClassifier, PointNet, register
from pcgraph.nn import SharedMLP
from pcgraph.runs.weights import read_weights
from samples import rescored, write_scans


@pytest.fixture
def base(scans, registries):
    """Registers a class that no other process could import, as in a notebook."""

    class Extents(PointClassifier):
        def __init__(self, num_classes, embedding=8, act=torch.tanh):
            super().__init__(num_classes)
            self.register_buffer("gain", torch.tensor(2.0), persistent=False)
            self.pool = SharedMLP(torch.nn.Linear(3, embedding), "max")
            self.head = MLP([embedding, num_classes], act=act)

        def encode(self, points, clouds):
            return self.pool(self.gain * points, clouds), points.new_zeros(())

    register("extents", Extents)
    return {"model": "extents", "data": str(scans), "points": 32, "epochs": 2, "device": "cpu"}


def test_train_and_load(base, tmp_path):
    run = pcgraph.train(pcgraph.Settings(**base, embedding=5), tmp_path / "run")
    assert pcgraph.load(run.path).predict(np.eye(3)).embedding.shape == (5,)
    del MODELS["extents"]
    with pytest.raises(InputError, match=r"'extents'.*register"):
        pcgraph.load(run.path)


@pytest.mark.slow
def test_fine_tune_and_export(base, tmp_path):
    first = pcgraph.train(pcgraph.Settings(**base), tmp_path / "first")
    settings = pcgraph.Settings(**base, init=str(first.path), classes="pole,ball", lr=1e-30)
    before, after = map(read_weights, (first, pcgraph.train(settings, tmp_path / "second")))
    rows = [first.record.classes.index(name) for name in pcgraph.load(tmp_path / "second").classes]
    assert torch.equal(after["head.lins.0.weight"], before["head.lins.0.weight"][rows])
    export_run(first.path, tmp_path / "model.pt2", prepared=torch.__version__ < "2.15")
    assert "pcgraph" not in str(torch.export.load(tmp_path / "model.pt2").graph)


@pytest.mark.slow
def test_a_study_carries_it_to_its_workers(base, tmp_path):
    study = pcgraph.Study.of({"base": base, "vary": {"embedding": [4, 6]}, "seeds": 1})
    assert pcgraph.run_study(study, str(tmp_path / "study")) == {}
    cells = pcgraph.write_report(str(tmp_path / "study")).finished
    assert [cell.mean("parameters") for cell in cells] == [7 * 4 + 3, 7 * 6 + 3]


def test_mistakes(base, tmp_path):
    table = write_scans(tmp_path / "tables", count=4)
    for option, value in (("k", 3), ("features", ("z",))):
        with pytest.raises(InputError, match=f"extents has no --{option}"):
            pcgraph.train(
                pcgraph.Settings(**base | {"data": table, option: value}, columns="x,y,z"),
                tmp_path / "run",
            )
    with pytest.raises(InputError, match="built in"):
        register("dgcnn", PointClassifier)
    with pytest.raises(InputError, match="Expected a name"):
        register("../up", PointClassifier)
    register("extents", lambda classes: torch.nn.Linear(3, classes))
    with pytest.raises(InputError, match="to be a PointClassifier"):
        pcgraph.train(pcgraph.Settings(**base), tmp_path / "run")


class Reversed(PointNet):
    """Its `forward` is not its head's output."""

    def forward(self, pos, batch=None, x=None):
        return super().forward(pos, batch, x).flip(1)


def test_every_command_goes_through_forward(base, tmp_path, scans):
    register("reversed", Reversed, recipe="pointnet")
    values = {"model": "reversed", "embedding": 16, "tnets": False, "lr": 0.01, "batch_size": 8}
    settings = pcgraph.Settings(**base | values | {"epochs": 20}, head="16", select="final")
    run = pcgraph.train(settings, tmp_path / "run")
    assert rescored(run)["accuracy"] == 1 and run.settings.optimizer == "adam"
    found, _ = pcgraph.load(run.path).predict_files([scans])
    assert np.mean([path.parent.name == p.label for path, p in found.items()]) > 0.9
    assert next(iter(found.values())).embedding.shape == (16,)


def test_an_overriding_forward_keeps_its_penalty():
    model = Reversed(3).eval()
    model.feature_tnet.head[-1].bias.data = torch.eye(64).flatten()
    assert model.forward_with_penalty(torch.randn(30, 3))[1].item() == pytest.approx(0.016 * 64 * 9)


def test_a_module_under_two_names_and_an_infinite_constant(base, tmp_path):
    class Tied(PointClassifier):
        def __init__(self, num_classes):
            super().__init__(num_classes)
            self.register_buffer("mask", torch.tensor([0, 0, -torch.inf, 0]))
            self.lift = self.alias = torch.nn.Linear(3, 4)
            self.pool, self.head = SharedMLP(self.lift, "max"), torch.nn.Linear(4, num_classes)

        def encode(self, points, clouds):
            return (self.pool(points, clouds) + self.mask).softmax(1), points.new_zeros(())

    register("tied", Tied)
    run = pcgraph.train(pcgraph.Settings(**base | {"model": "tied"}), tmp_path / "run")
    model = pcgraph.load(run.path).model
    assert model.lift is model.alias and rescored(run) == run.metrics["test"]

import numpy as np
import pytest
import torch
from torch_geometric.nn import MLP

import pcgraph
from pcgraph.errors import InputError
from pcgraph.inference.export import export_run
from pcgraph.inference.predictor import read_weights
from pcgraph.models import MODELS, PointClassifier, register
from pcgraph.nn import SharedMLP


@pytest.fixture
def base(scans):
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
    yield {"model": "extents", "data": str(scans), "points": 32, "epochs": 2, "device": "cpu"}
    MODELS.pop("extents", None)


def test_train_and_load(base, tmp_path):
    run = pcgraph.train(pcgraph.Settings(**base, embedding=5), tmp_path / "run")
    assert pcgraph.load(run.path).predict(np.eye(3)).embedding.shape == (5,)
    del MODELS["extents"]
    with pytest.raises(InputError, match=r"'extents'.*register"):
        pcgraph.load(run.path)


def test_fine_tune_and_export(base, tmp_path):
    first = pcgraph.train(pcgraph.Settings(**base), tmp_path / "first")
    settings = pcgraph.Settings(**base, init=str(first.path), classes="pole,ball", lr=1e-30)
    before, after = map(read_weights, (first, pcgraph.train(settings, tmp_path / "second")))
    rows = [first.record.classes.index(name) for name in pcgraph.load(tmp_path / "second").classes]
    assert torch.equal(after["head.lins.0.weight"], before["head.lins.0.weight"][rows])
    export_run(first.path, tmp_path / "model.pt2")
    assert "pcgraph" not in str(torch.export.load(tmp_path / "model.pt2").graph)


def test_a_study_carries_it_to_its_workers(base, tmp_path):
    study = pcgraph.Study.of({"base": base, "vary": {"embedding": [4, 6]}, "seeds": 1})
    assert pcgraph.run_study(study, str(tmp_path / "study")) == {}
    cells = pcgraph.write_report(str(tmp_path / "study")).finished
    assert [cell.mean("parameters") for cell in cells] == [7 * 4 + 3, 7 * 6 + 3]


def test_mistakes(base, tmp_path):
    for option, value in (("k", 3), ("features", ("color",))):
        with pytest.raises(InputError, match=f"extents has no --{option}"):
            pcgraph.train(pcgraph.Settings(**base, **{option: value}), tmp_path)
    with pytest.raises(InputError, match="built in"):
        register("dgcnn", MODELS["extents"])
    with pytest.raises(InputError, match="Expected a name"):
        register("../up", MODELS["extents"])
    register("extents", lambda classes: torch.nn.Linear(3, classes))
    with pytest.raises(InputError, match="to be a PointClassifier"):
        pcgraph.train(pcgraph.Settings(**base), tmp_path)

import json
import shutil

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch, Data, InMemoryDataset
from torch_geometric.transforms import Compose, FixedPoints, RandomJitter

import pcgraph
from pcgraph.cache import cache_folder
from pcgraph.errors import InputError
from pcgraph.inference.export import export_run
from samples import (
    CUBE,
    StopAfter,
    held_out_of,
    pyg_clouds,
    rescored,
    same_weights,
    scan,
    tiny,
)


class Scans(InMemoryDataset):
    classes = ("round", "flat", "thin")

    def __init__(self, transform=None):
        super().__init__(transform=transform)
        self.data, self.slices = self.collate(pyg_clouds())


def test_a_list_a_dataset_and_files_give_the_same_clouds(tmp_path):
    listed = pcgraph.train(tiny(), tmp_path / "list", data=pyg_clouds())
    named = pcgraph.train(tiny(), tmp_path / "dataset", data=Scans())
    assert listed.record.classes == ["0", "1", "2"] and same_weights(listed, named)
    assert named.record.classes == ["round", "flat", "thin"]
    predictor, pos = pcgraph.load(listed.path), scan("pole")
    np.savetxt(tmp_path / "pole.xyz", pos)
    sources = pos, tmp_path / "pole.xyz", Data(pos=torch.tensor(pos, requires_grad=True))
    assert len({predictor.predict(source).probability for source in sources}) == 1


def test_a_dict_is_the_split(tmp_path):
    data = {"test": pyg_clouds(2, 1000), "train": pyg_clouds(), "val": pyg_clouds(3, 2000)}
    run = pcgraph.train(tiny(), tmp_path / "run", data=data)
    assert (run.metrics["val"]["clouds"], run.metrics["test"]["clouds"]) == (9, 6)
    assert held_out_of(run).names[0] == "test[0]"


def test_our_own_datasets_stay_upright(tmp_path):
    train, test = (
        pcgraph.datasets.load(train=t, points=32, classes=["box", "cone"]) for t in (1, 0)
    )
    run = pcgraph.train(tiny(), tmp_path / "run", data={"train": train, "test": test[:30]})
    assert run.record.axes == {"": "y"} and run.up_axis(".ply") == "y"
    assert run.record.classes == ["box", "cone"] and run.metrics["test"]["clouds"] == 30


def test_a_dataset_of_our_own_files_leads_back_to_them(tmp_path, scans, scan_run):
    train, test = (pcgraph.datasets.load(scans, train=t) for t in (True, False))
    data = {"train": torch.utils.data.Subset(train, range(24)), "test": list(test)}
    run = pcgraph.train(tiny(epochs=30, dropout=0, select="final"), tmp_path / "run", data=data)
    assert (
        run.record.classes == train.classes
        and held_out_of(run, data=str(scans)).names == test.names
    )
    predictor = pcgraph.load(run.path)
    for source in (scans / test.names[-1], test[5]):
        assert predictor.predict(source).label == "pole"
    with pytest.raises(InputError, match="one cloud"):
        predictor.predict(Batch.from_data_list(list(test)))


def test_a_random_transform_does_not_hide_what_was_trained_on(tmp_path):
    data = Scans(RandomJitter(0.01))
    first = pcgraph.train(tiny(), tmp_path / "first", data=data.shuffle())
    settings = pcgraph.Settings(init=first.path, epochs=1, test=0.8, select="final")
    second = pcgraph.train(settings, tmp_path / "second", data=data.shuffle())
    assert set(held_out_of(second).origins) <= set(held_out_of(first).origins)


@pytest.mark.slow
def test_x_is_learnt_from_predicted_with_and_exported(tmp_path, cli):
    """The classes have one shape, and differ only in a feature that is far from unit scale."""

    def cloud(label, seed):
        x = torch.randn(40, 2) * torch.tensor([1, 10]) + torch.tensor([0, 5000 + 100 * label])
        return Data(pos=torch.tensor(scan("ball", seed, 40)), x=x, y=["cold", "warm"][label])

    data = [cloud(number % 2, number) for number in range(40)]
    run = pcgraph.train(tiny(epochs=8, select="final"), tmp_path / "run", data=data)
    assert run.metrics["test"]["accuracy"] == 1 and run.record.feature_mean[1] > 5000
    predictor, new = pcgraph.load(run.path), cloud(1, 99)
    np.save("new.npy", np.c_[new.pos, new.x])
    (from_file,) = json.loads(cli("predict", run.path, "new.npy", "--json"))
    assert predictor.predict(new).label == from_file["label"] == "warm"
    with pytest.raises(InputError, match="1 feature columns, but the run was trained on 2"):
        predictor.predict(np.c_[new.pos, new.x[:, 0]])

    export_run(run.path, "model.pt2")
    values = torch.from_numpy(predictor.prepare(new).values)[None]
    logits = torch.export.load("model.pt2").module()(values[..., :3], values[..., 3:])
    assert logits.softmax(1)[0, 1].item() == pytest.approx(from_file["probability"], abs=1e-4)


def test_it_resumes_and_scores_without_the_objects(tmp_path, cli):
    data = Scans(
        Compose([RandomJitter(0.01), FixedPoints(36)])
    )  # other points each time that it is read
    unbroken = pcgraph.train(tiny(points=None), tmp_path / "unbroken", data=data)
    for name in ("kept", "lost"):
        with pytest.raises(KeyboardInterrupt):
            pcgraph.train(tiny(points=None), tmp_path / name, StopAfter(1), data=data)
    cli("train", "--resume=kept")
    assert same_weights(pcgraph.resume("kept"), unbroken)
    assert rescored(unbroken) == unbroken.metrics["test"]

    shutil.rmtree(cache_folder("python"))
    assert "data=" in cli("train", "--resume=lost", status=1)
    with pytest.raises(InputError, match="not what"):
        pcgraph.resume("lost", data=pyg_clouds(seed=5))
    assert same_weights(pcgraph.resume("lost", data=data), unbroken)
    assert rescored(unbroken) == unbroken.metrics["test"]


def test_meshes_and_groups(tmp_path):
    face = torch.tensor([[0, 1, 3], [4, 6, 7], [0, 4, 5]]).T
    data = [
        Data(pos=torch.tensor(CUBE) * torch.rand(3), face=face, y=n % 2, group=n // 4)
        for n in range(40)
    ]
    run = pcgraph.train(tiny(), tmp_path / "run", data=data)
    groups = [int(name[5:-1]) // 4 for name in held_out_of(run).names]
    assert len(groups) == 8 and len(set(groups)) == 2


POS = torch.ones(40, 3)


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (Data(pos=POS), r"data\[30\]: It has no 'y'"),
        (Data(x=POS, y=0), "'pos' is"),
        (Data(pos=POS.T, y=0), r"\[3, 40\]"),
        (Data(pos=POS, y=torch.zeros(40)), "one class, got 40"),
        (Data(pos=POS, y=0.5), "number or name"),
        (Data(pos=POS * torch.nan, y=0), "finite"),
        ((POS, 0), "a tuple"),
    ],
)
def test_a_bad_cloud_is_named(tmp_path, odd, message):
    with pytest.raises(InputError, match=message):
        pcgraph.train(tiny(), tmp_path / "run", data=[*pyg_clouds(), odd])
    assert not (tmp_path / "run").exists() and not list(cache_folder("python").glob("*.partial"))


def test_other_mistakes(tmp_path, scans):
    for data, message in (("scans", "A path goes"), ([], "no training"), ({"dev": []}, "keys")):
        with pytest.raises(InputError, match=message):
            pcgraph.train(tiny(), tmp_path / "run", data=data)
    with pytest.raises(InputError, match="Not both"):
        pcgraph.train(tiny(data=scans), tmp_path / "run", data=pyg_clouds())

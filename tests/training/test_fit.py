import csv
import json
import os
import shutil
import sys
from contextlib import nullcontext
from functools import wraps

import h5py
import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import pcgraph
from pcgraph.config.settings import Settings
from pcgraph.datasets.loader import DeviceClouds
from pcgraph.errors import InputError, NonFiniteError
from pcgraph.inference.robustness import modelnet_c
from pcgraph.models.network import build_network
from pcgraph.nn import Clouds
from pcgraph.ops import custom_ops
from pcgraph.tasks.classification import Classification
from pcgraph.training import loop
from pcgraph.training.optimizers import learning_rate
from samples import (
    TINY,
    as_options,
    held_out_of,
    pyg_clouds,
    rescored,
    resolved,
    same_weights,
    small,
    splits_of,
    tiny,
    write_h5,
    write_release,
    write_scans,
)


@pytest.fixture
def release(tmp_path):
    return str(write_release(tmp_path / "release"))


def history(run):
    return list(csv.DictReader((run.path / "history.csv").read_text().splitlines()))


def test_a_run_learns_and_leaves_its_files(scan_run):
    assert scan_run.metrics["test"]["accuracy"] == 1
    names = {path.name for path in scan_run.path.iterdir()} - {".lock"}
    assert names >= {
        "run.json",
        "settings.toml",
        "history.csv",
        "weights.safetensors",
        "metrics.json",
        "predictions.csv",
        "curves.png",
        "confusion.png",
    }
    record = json.loads((scan_run.path / "run.json").read_text())
    assert (
        record["format"] == 2
        and record["versions"]["torch"]
        and "rotate" in record["settings"]["augment"]
    )


def test_one_seed_gives_one_result_and_eval_repeats_it(tmp_path, release):
    """With 33 shapes in batches of 32."""
    options = {"data": release, "batch_size": 32, "select": "final"}
    first, second, other = (
        pcgraph.train(tiny(**options, seed=s), tmp_path / n)
        for s, n in zip((0, 0, 1), "abc", strict=True)
    )
    assert same_weights(first, second) and not same_weights(first, other)
    assert rescored(first) == first.metrics["test"] and first.metrics["test"]["clouds"] == 9


@pytest.mark.parametrize("split", ["val", "test"])
def test_the_best_epoch_is_kept(tmp_path, release, split):
    run = pcgraph.train(tiny(data=release, select=f"best-{split}", epochs=6), tmp_path / "run")
    rows = history(run)
    best = max(
        rows, key=lambda row: (float(row[f"{split}_accuracy"]), -float(row[f"{split}_loss"]))
    )
    assert run.metrics["epoch"] == int(best["epoch"])
    assert run.metrics[split]["accuracy"] == float(best[f"{split}_accuracy"])
    if split == "val":  # the test's loss is of calibrated probabilities
        assert run.metrics["val"]["loss"] == pytest.approx(float(best["val_loss"]))
    assert (
        run.metrics["test"]["chosen_on_test"] == (split == "test") == ("test_accuracy" in rows[0])
    )
    assert ("val" in run.metrics) == (split == "val")


def test_refit_is_a_final_run_of_the_best_length(tmp_path, release):
    run = pcgraph.train(tiny(data=release, refit=True, epochs=4), tmp_path / "refit")
    final = pcgraph.train(
        tiny(data=release, select="final", epochs=run.metrics["epoch"]), tmp_path / "final"
    )
    assert same_weights(run, final) and len(history(run)) == 4 + run.metrics["epoch"]


def test_two_classes_with_one_missing_from_the_test_set(tmp_path):
    write_release(tmp_path / "data", ("a", "b"), test=1)
    run = pcgraph.train(tiny(data=str(tmp_path / "data")), tmp_path / "run")
    test = run.metrics["test"]
    assert np.shape(test["confusion"]) == (2, 2) and test["class_accuracy"]["b"] is None
    assert test["mean_class_accuracy"] == test["accuracy"]


@pytest.mark.parametrize("model", ["dgcnn", "pointnet", "rscnn", "dela", "voxnet", "mlvcnn"])
def test_a_nan_loss_stops_the_run_and_keeps_the_checkpoint(tmp_path, release, monkeypatch, model):
    monkeypatch.setattr(
        loop, "learning_rate", lambda settings, epoch, epochs: 0.01 if epoch == 1 else 1e30
    )
    with pytest.raises(NonFiniteError, match=r"diverged in epoch 2.*checkpoint is kept"):
        pcgraph.train(small(model, data=release), tmp_path / "run")
    with pytest.warns(match="has not finished"):
        weights = pcgraph.load(tmp_path / "run").model.state_dict()
    assert all(tensor.isfinite().all() for tensor in weights.values())


def test_a_run_from_another_device_loads_on_the_cpu(tmp_path, release):
    path = pcgraph.train(tiny(data=release, epochs=1), tmp_path / "run").path
    record = json.loads((path / "run.json").read_text())
    record["settings"] |= {"device": "cuda:3", "backend": "triton"}
    (path / "run.json").write_text(json.dumps(record))
    assert pcgraph.load(path, "cpu").predict(np.eye(3)).label in "abc"
    (path / "run.json").write_text(json.dumps(record | {"format": 99}))
    with pytest.raises(InputError, match="newer pcgraph"):
        pcgraph.load(path)


def test_published_recipes():
    dgcnn, pointnet = resolved(), resolved(model="pointnet")
    assert (dgcnn.optimizer, dgcnn.lr, dgcnn.weight_decay, dgcnn.k, dgcnn.val) == (
        "sgd",
        0.1,
        1e-4,
        20,
        0.1,
    )
    assert learning_rate(dgcnn, 1, 250) == pytest.approx(0.1)
    assert learning_rate(dgcnn, 250, 250) == pytest.approx(0.001, rel=0.01)
    assert [learning_rate(pointnet, e, 999) for e in (20, 21, 999)] == pytest.approx(
        [1e-3, 7e-4, 1e-5]
    )
    assert (dgcnn.loss, pointnet.loss) == ("smooth", "ce")
    assert resolved(optimizer="adam").lr == 1e-3
    assert resolved(**dgcnn.given()) == dgcnn == Settings.of(dgcnn.given())


@pytest.mark.parametrize("sizes", ["equal", "unequal"])
@pytest.mark.parametrize("model", ["dgcnn", "pointnet"])
def test_a_step_never_reads_from_the_device(release, scans, sizes, model, monkeypatch):
    """A meta tensor has no values, so any read raises. Models with balls must count their edges."""
    augment, data = (
        "scale,translate,jitter,rotate,shuffle",
        release if sizes == "equal" else str(scans),
    )
    values = TINY | {"data": data, "model": model, "augment": augment, "sampling": "resampled"}
    values |= {"k": 30, "strides": "1,2"} if model == "dgcnn" else {"k": None}
    settings = resolved(**values, balance="weigh")
    monkeypatch.setattr(DeviceClouds, "_fits", lambda self: True)
    monkeypatch.setattr(loop.Trainer, "_not_finite", lambda self: set())  # once an epoch
    network, dataset = build_network(settings, 3), splits_of(**values).fit
    network.model.to("meta")
    monkeypatch.setattr(loop, "build_optimizer", lambda _, m: torch.optim.SGD(m.parameters()))
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # which 'meta' lacks
    trainer = loop.Trainer(network, Classification(settings, dataset.classes), dataset)
    for batch in trainer.loader:
        loss, logits = trainer.step(batch)
        assert loss.is_meta and trainer.task.outcomes(logits, batch).is_meta


@pytest.mark.parametrize(
    "option", [{}, {"precision": "bf16"}, {"backend": "torch"}, {"tensorboard": True}], ids=str
)
def test_ways_of_running_take_effect_and_reach_nearly_the_same_loss(
    tmp_path, release, option, monkeypatch
):
    if "tensorboard" in option:
        pytest.importorskip("tensorboard")
    plain = pcgraph.train(tiny(data=release, epochs=1), tmp_path / "plain")
    types, backends, kernels, step = set(), set(), custom_ops.kernels, loop.Trainer.step

    def watched_step(trainer, batch):
        with monkeypatch.context() as patch:
            patch.setattr(custom_ops, "kernels", lambda name: backends.add(name) or kernels(name))
            loss, logits = step(trainer, batch)
        types.add(logits.dtype)
        return loss, logits

    monkeypatch.setattr(loop.Trainer, "step", watched_step)
    other = pcgraph.train(tiny(data=release, epochs=1, **option), tmp_path / "other")
    assert float(history(other)[0]["train_loss"]) == pytest.approx(
        float(history(plain)[0]["train_loss"]), rel=0.05
    )
    assert types == {torch.bfloat16 if "precision" in option else torch.float32}
    assert ("numba" in backends) == ("backend" not in option)
    assert bool(list(other.path.glob("tensorboard/events*"))) == ("tensorboard" in option)


def test_fine_tuning_keeps_what_was_learnt(tmp_path, scan_run):
    for path in write_scans(tmp_path / "data").rglob("*.xyz"):
        np.savetxt(path, np.loadtxt(path)[::2])
    (tmp_path / "data/ball").rename(tmp_path / "data/sphere")
    values = {"data": str(tmp_path / "data"), "init": str(scan_run.path), "epochs": 1, "lr": 1e-12}
    run = pcgraph.train(Settings.of(values), tmp_path / "tuned")
    old, new = (pcgraph.load(r.path).model for r in (scan_run, run))
    assert run.record.classes == ["floor", "pole", "sphere"] and run.settings.points == 32
    torch.testing.assert_close(new.head[-1].weight[:2], old.head[-1].weight[1:])
    torch.testing.assert_close(new.convs[0].nn[0].weight, old.convs[0].nn[0].weight)
    with pytest.raises(InputError, match="do not fit"):
        pcgraph.train(Settings.of(values | {"embedding": 9}), tmp_path / "other")
    assert not (tmp_path / "other").exists()


def test_modelnet_c(tmp_path):
    write_release(tmp_path / "data", [f"c{n}" for n in range(40)], train=80)
    run = pcgraph.train(tiny(data=str(tmp_path / "data"), epochs=1), tmp_path / "run")
    with pytest.raises(InputError, match=r"clean\.h5 is missing"):
        modelnet_c(pcgraph.load(run.path), tmp_path, "keep")
    predictor, expected = pcgraph.load(run.path, "cpu"), {}
    kinds = "scale jitter rotate dropout_global dropout_local add_global add_local"
    names = [f"{kind}_{level}" for kind in kinds.split() for level in range(5)]
    for right, name in enumerate([*names, "clean"], 1):  # each file gets an accuracy of its own
        write_h5(tmp_path / f"{name}.h5", np.zeros((40, 1), int))
        with h5py.File(tmp_path / f"{name}.h5", "r+") as file:
            pos = torch.from_numpy(file["data"][:]).flatten(0, 1)
            predicted = predictor.model(pos, Clouds.uniform(40, 40)).argmax(1).numpy()
            file["label"][:, 0] = (predicted + (np.arange(40) >= right)) % 40
        expected[name] = right / 40
    found = modelnet_c(predictor, tmp_path, "keep")
    levels = np.array([expected[name] for name in names]).reshape(7, 5)
    assert (
        found["clean"] == expected["clean"] and list(found["accuracy"].values()) == levels.tolist()
    )
    baseline = np.array([0.906, 0.684, 0.785, 0.752, 0.793, 0.705, 0.725])
    assert found["mCE"] == pytest.approx(np.mean((1 - levels.mean(1)) / (1 - baseline)))


def test_the_data_is_listed_once_and_the_model_is_built_once(tmp_path, scans, monkeypatch):
    calls = []
    for owner, name in ((pcgraph.io, "list_folder"), (pcgraph.models.DGCNN, "__init__")):
        plain = getattr(owner, name)
        counted = wraps(plain)(lambda *a, name=name, f=plain, **k: calls.append(name) or f(*a, **k))
        monkeypatch.setattr(owner, name, counted)
    pcgraph.train(tiny(data=scans, refit=True), tmp_path / "run")
    assert calls == ["list_folder", "__init__"]


def test_the_recipes_points_give_way_to_small_clouds(tmp_path, scans):
    run = pcgraph.train(tiny(data=scans, points=None, epochs=1), tmp_path / "run")
    assert run.settings.points == 96 and rescored(run) == run.metrics["test"]


def test_clouds_that_are_padded_with_repeats_still_suit_their_size(tmp_path):
    clouds = [Data(pos=data.pos.repeat(2, 1), y=data.y) for data in pyg_clouds(4)]
    assert pcgraph.train(tiny(points=80), tmp_path / "run", data=clouds).finished


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_folders_whose_names_are_not_text(cli, tmp_path):
    data = write_scans(tmp_path / os.fsdecode(b"d\xe9"), count=4)
    (data / "ball").rename(data / os.fsdecode(b"kugel\xfc"))
    cli("train", *as_options(data=data, out="run"))
    assert "kugel\\udcfc" in cli("eval", "run")
    cli("show", data, "--run=run", "--out=picture.png", "--count=2")


def test_files_that_were_prepared_in_another_way_are_still_no_test(tmp_path, scans):
    """The first run trains on all but a fifth of the files, which the others would all test on."""
    first = pcgraph.train(tiny(data=str(scans), sampling="varied", epochs=1), tmp_path / "first")
    other = write_scans(tmp_path / "other", "{split}/{name}/{number}.xyz", count=5)
    for path in other.rglob("*.xyz"):
        np.savetxt(path, np.loadtxt(path) ** 3)
    second = pcgraph.train(tiny(data=str(other), init=str(first.path)), tmp_path / "second")
    held_out = first.metrics["test"]["clouds"]
    assert len(held_out_of(second, data=str(scans))) == held_out

    assert len(held_out_of(first, data=str(scans), up="y")) == held_out

    shutil.rmtree(other / "test")
    shutil.copytree(scans, other / "test")
    for init in (first, second):
        third = pcgraph.train(
            tiny(data=str(other), init=str(init.path)), tmp_path / f"{init.path}2"
        )
        assert third.metrics["test"]["clouds"] == held_out
        assert len(held_out_of(third)) == held_out

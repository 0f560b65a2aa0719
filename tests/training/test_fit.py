import csv
import json
import shutil

import numpy as np
import pytest
import torch

import pcgraph
from pcgraph.config.settings import Settings
from pcgraph.errors import InputError, NonFiniteError
from pcgraph.inference import test_sets as evaluation
from pcgraph.inference.predictor import read_weights
from pcgraph.models import MODELS
from pcgraph.progress import SILENT
from pcgraph.tasks.classification import Scores
from pcgraph.training import loop
from pcgraph.training.build import build_model, label_smoothing, learning_rate
from pcgraph.training.data import prepare_data
from pcgraph.training.defaults import resolve
from pcgraph.training.distributed import SINGLE_PROCESS
from pcgraph.training.loader import Loader
from samples import tiny, write_h5, write_release, write_scans


@pytest.fixture
def release(tmp_path):
    return str(write_release(tmp_path / "release"))


def history(run):
    return list(csv.DictReader((run.path / "history.csv").read_text().splitlines()))


def same_weights(first, second):
    first, second = read_weights(first), read_weights(second)
    return all(torch.equal(first[key], second[key]) for key in first)


def test_a_run_learns_and_leaves_its_files(scan_run):
    assert scan_run.metrics["test"]["accuracy"] == 1
    names = {path.name for path in scan_run.path.iterdir()} - {".lock"}
    assert names >= {
        "run.json",
        "settings.toml",
        "history.csv",
        "weights.safetensors",
        "metrics.json",
        "curves.png",
        "confusion.png",
    }
    record = json.loads((scan_run.path / "run.json").read_text())
    assert (
        record["format"] == 1
        and record["versions"]["torch"]
        and "rotate" in record["settings"]["augment"]
    )


@pytest.mark.parametrize("model", MODELS)
def test_one_seed_gives_one_result_and_eval_repeats_it(tmp_path, release, model):
    """With 33 shapes in batches of 32."""
    options = {"data": release, "model": model, "k": None, "batch_size": 32, "select": "final"}
    first, second, other = (
        pcgraph.train(tiny(**options, seed=s), tmp_path / n)
        for s, n in zip((0, 0, 1), "abc", strict=True)
    )
    assert same_weights(first, second) and not same_weights(first, other)
    predictor = pcgraph.load(first.path)
    scores = evaluation.evaluate(predictor, evaluation.load_test_set(predictor)).summary(
        predictor.classes
    )
    assert scores | {"chosen_on_test": False} == first.metrics["test"] and scores["clouds"] == 9


@pytest.mark.parametrize("split", ["val", "test"])
def test_the_best_epoch_is_kept(tmp_path, release, split):
    run = pcgraph.train(tiny(data=release, select=f"best-{split}", epochs=6), tmp_path / "run")
    rows = history(run)
    best = max(
        rows, key=lambda row: (float(row[f"{split}_accuracy"]), -float(row[f"{split}_loss"]))
    )
    assert run.metrics["epoch"] == int(best["epoch"])
    assert run.metrics[split]["loss"] == pytest.approx(float(best[f"{split}_loss"]))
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


def test_scores_come_from_one_confusion_matrix():
    predicted, y = torch.tensor([0, 0, 0, 1, 2, 0]), torch.tensor([0, 0, 0, 0, 2, 2])
    scores = Scores.of(torch.eye(3)[predicted].log_softmax(1), y)
    assert (scores.accuracy, scores.mean_class_accuracy) == (4 / 6, (0.75 + 0.5) / 2)


@pytest.mark.parametrize("model", MODELS)
def test_a_nan_loss_stops_the_run_and_keeps_the_checkpoint(tmp_path, release, monkeypatch, model):
    monkeypatch.setattr(
        loop, "learning_rate", lambda settings, epoch, epochs: 0.01 if epoch == 1 else 1e30
    )
    with pytest.raises(NonFiniteError, match=r"diverged in epoch 2.*checkpoint is kept"):
        pcgraph.train(tiny(data=release, model=model, k=None), tmp_path / "run")
    assert all(
        t.isfinite().all() for t in pcgraph.load(tmp_path / "run").model.state_dict().values()
    )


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
    dgcnn, pointnet = resolve(Settings()), resolve(Settings(model="pointnet"))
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
    assert (
        label_smoothing(dgcnn, 40) * 39 / 40 == pytest.approx(0.2)
        and label_smoothing(pointnet, 40) == 0
    )
    assert resolve(Settings(optimizer="adam")).lr == 1e-3
    assert resolve(dgcnn) == dgcnn == Settings.of(dgcnn.given())


@pytest.mark.parametrize("sampling", ["fixed", "resampled"])
def test_fixed_and_resampled_points(release, sampling):
    settings = resolve(
        tiny(data=release, sampling=sampling, augment="none", batch_size=33, select="final")
    )
    loader = Loader(prepare_data(settings, SILENT).fit, settings, torch.device("cpu"))
    first, second = (next(iter(loader))[0].values.flatten().sort()[0] for _ in range(2))
    assert len(first) == 33 * 32 * 3 and torch.equal(first, second) == (sampling == "fixed")


@pytest.mark.parametrize("sizes", ["equal", "unequal"])
@pytest.mark.parametrize("model", ["dgcnn", "pointnet"])
def test_a_step_never_reads_from_the_device(release, scans, sizes, model):
    """A meta tensor has no values, so any read raises. Models with balls must count their edges."""
    augment, data = (
        "scale,translate,jitter,rotate,shuffle",
        release if sizes == "equal" else str(scans),
    )
    settings = resolve(
        tiny(
            data=data,
            model=model,
            k=30 if model == "dgcnn" else None,
            strides="1,2" if model == "dgcnn" else None,
            augment=augment,
            sampling="resampled",
        )
    )
    loader = Loader(prepare_data(settings, SILENT).fit, settings, torch.device("meta"))
    trainer = loop.Trainer(build_model(settings, 3), loader, SINGLE_PROCESS)
    trainer.model.to("meta")
    for points, y in loader:
        loss, _ = trainer.objective(*points.inputs, y)
        loss.backward()
    assert all(parameter.grad.is_meta for parameter in trainer.model.parameters())


@pytest.mark.parametrize(
    "option", [{"precision": "bf16"}, {"backend": "torch"}, {"tensorboard": True}], ids=str
)
def test_ways_of_running_reach_nearly_the_same_loss(tmp_path, release, option):
    if "tensorboard" in option:
        pytest.importorskip("tensorboard")
    plain = pcgraph.train(tiny(data=release, epochs=1), tmp_path / "plain")
    other = pcgraph.train(tiny(data=release, epochs=1, **option), tmp_path / "other")
    assert float(history(other)[0]["train_loss"]) == pytest.approx(
        float(history(plain)[0]["train_loss"]), rel=0.05
    )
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
        evaluation.modelnet_c(pcgraph.load(run.path), tmp_path)
    kinds = [
        "scale",
        "jitter",
        "rotate",
        "dropout_global",
        "dropout_local",
        "add_global",
        "add_local",
    ]
    for name in ["clean", *(f"{kind}_{level}" for kind in kinds for level in range(5))]:
        write_h5(tmp_path / f"{name}.h5", np.arange(40)[:, None])
    found = evaluation.modelnet_c(pcgraph.load(run.path), tmp_path)
    baseline = np.array([0.906, 0.684, 0.785, 0.752, 0.793, 0.705, 0.725])
    assert found["mCE"] == pytest.approx(np.mean((1 - found["clean"]) / (1 - baseline)))


def test_varied_sampling_spans_sizes_and_evenness(tmp_path):
    write_h5(tmp_path / "ply_data_train1.h5", np.zeros((1, 1), int), points=128)
    write_release(tmp_path, train=3)
    settings = resolve(tiny(data=str(tmp_path), sampling="varied", points=64, select="final"))
    data = prepare_data(settings, SILENT).fit
    loader = Loader(data, settings, torch.device("cpu"))
    drawn = [loader._drawn(loader.points) for _ in range(200)]

    sizes = torch.stack([points.clouds.ptr.diff() for points in drawn])
    assert 32 <= sizes[:, 3].min() < 36 and 76 < sizes[:, 3].max() <= 80
    assert torch.equal(sizes[:, 0], sizes[:, 3].clamp(max=40))  # a small cloud keeps what it has
    large = [points.pos[points.clouds.batch == 3] for points in drawn]
    assert all(torch.isin(pos, data.values[-128:]).all() for pos in large)
    gaps = torch.stack([torch.pdist(pos).min() for pos in large if 56 <= len(pos) <= 64])
    assert gaps.min() > 0 and gaps.max() > 2 * gaps.min()


def test_files_that_were_prepared_in_another_way_are_still_no_test(tmp_path, scans):
    """The first run trains on all but a fifth of the files, which the others would all test on."""
    first = pcgraph.train(tiny(data=str(scans), sampling="varied", epochs=1), tmp_path / "first")
    other = write_scans(tmp_path / "other", "{split}/{name}/{number}.xyz", count=5)
    for path in other.rglob("*.xyz"):
        np.savetxt(path, 1 + np.loadtxt(path) ** 3)
    second = pcgraph.train(tiny(data=str(other), init=str(first.path)), tmp_path / "second")
    held_out = first.metrics["test"]["clouds"]
    assert len(evaluation.load_test_set(pcgraph.load(second.path), str(scans))) == held_out

    shutil.rmtree(other / "test")
    shutil.copytree(scans, other / "test")
    for init in (first, second):
        third = pcgraph.train(
            tiny(data=str(other), init=str(init.path)), tmp_path / f"{init.path}2"
        )
        assert third.metrics["test"]["clouds"] == held_out
        assert len(evaluation.load_test_set(pcgraph.load(third.path))) == held_out

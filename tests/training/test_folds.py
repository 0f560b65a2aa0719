import csv
import json
import shutil

import pytest

import pcgraph
from pcgraph.errors import InputError
from pcgraph.runs.folder import Run
from samples import StopAfter, as_options, held_out_of, rescored, same_weights, tiny, write_release


def predictions(run):
    return list(csv.DictReader((run.path / "predictions.csv").read_text().splitlines()))


@pytest.fixture(scope="module")
def crossed(scans, tmp_path_factory):
    return pcgraph.train(tiny(data=scans, folds=3), tmp_path_factory.mktemp("folds") / "run")


def test_every_cloud_is_tested_once_by_a_model_that_has_not_seen_it(crossed):
    rows, folds = predictions(crossed), [Run(path) for path in crossed.fold_paths]
    assert len({row["file"] for row in rows}) == len(rows) == 30
    assert rows == [row for fold in folds for row in predictions(fold)]
    for fold in folds:
        assert len(fold.record.trained_on.split()) == 20
        assert not set(held_out_of(fold).origins) & set(fold.record.seen)
    metrics = crossed.metrics
    assert metrics["test"]["accuracy"] == sum(r["label"] == r["prediction"] for r in rows) / 30
    assert metrics["cross_validation"]["folds"] == [f.metrics["test"]["accuracy"] for f in folds]


def test_it_is_also_a_run_trained_on_everything(crossed, cli, scans):
    assert len(crossed.record.trained_on.split()) == 30
    assert rescored(crossed) == crossed.metrics["test"]
    assert len(json.loads(cli("predict", crossed.path, scans, "--json"))) == 30
    assert "Cross-validated accuracy" in cli("eval", crossed.path, "--votes=2", "--mistakes")
    assert "Over 3 folds" in cli("train", "--resume", crossed.path)
    assert "no new test cloud" in cli("eval", crossed.path, f"--data={scans}", status=1)


@pytest.mark.parametrize("epochs", [3, 7], ids=["in a fold", "in the last run"])
def test_it_resumes(crossed, scans, tmp_path, epochs):
    with pytest.raises(KeyboardInterrupt):
        pcgraph.train(tiny(data=scans, folds=3), tmp_path / "run", StopAfter(epochs))
    run = pcgraph.resume(tmp_path / "run")
    assert same_weights(run, crossed) and predictions(run) == predictions(crossed)


def test_a_fold_can_be_trained_alone(crossed, cli, scans):
    cli("train", *as_options(data=scans, folds=3, fold=2, out="alone"))
    assert same_weights(Run("alone"), Run(crossed.path / "fold-2"))


def test_a_test_split_stays_out_of_the_folds(cli, tmp_path):
    printed = cli("train", *as_options(data=write_release(tmp_path / "data"), folds=2, out="run"))
    metrics = Run("run").metrics
    assert (metrics["cross_validation"]["clouds"], metrics["test"]["clouds"]) == (33, 9)
    assert "Cross-validated accuracy" in printed and "Test accuracy" in printed


def test_too_many_folds_leave_nothing(scans, tmp_path):
    with pytest.raises(InputError, match="only 30 distinct"):
        pcgraph.train(tiny(data=scans, folds=31), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_real_lidar_objects(real_data, cli, tmp_path):
    data = shutil.copy(real_data / "LSOOD-sample.zip", tmp_path)
    assert "--columns x=origin_x,y=origin_y,z=origin_z" in cli("train", f"--data={data}", status=1)
    columns = "x=origin_x,y=origin_y,z=origin_z"
    printed = cli("train", *as_options(data=data, columns=columns, folds=2, out="run"))
    assert "75 copies" in printed and "also in the training data" not in printed
    assert Run("run").metrics["test"]["clouds"] == 724
    found = json.loads(cli("predict", "run", "LSOOD-sample.zip", "--json"))
    assert len(found) == 724 and found[0]["file"] == "LSOOD-sample.zip/LSOOD/Bush/bush1.csv"

import csv
import json

import numpy as np
import pytest
import torch
from scipy import stats
from torch.testing import assert_close

import pcgraph
from pcgraph.datasets.loader import Loader
from pcgraph.nn import Clouds
from pcgraph.reporting.intervals import mean_interval, wilson_interval
from pcgraph.tasks.classification import Classification
from pcgraph.tasks.losses import smooth_cross_entropy
from pcgraph.transforms import CloudBatch, Field
from samples import TINY, resolved, splits_of, tiny, write_h5


def outcomes(predicted, y):
    batch = CloudBatch({"y": Field(torch.tensor(y), "cloud")}, Clouds.uniform(len(y), 1))
    return task().outcomes(torch.eye(3)[predicted], batch)


def task(**values):
    return Classification(resolved(**values), "abc")


def test_scores_come_from_one_confusion_matrix():
    summary = task().summary(outcomes([0, 0, 0, 1, 2, 0], [0, 0, 0, 0, 2, 2]))
    assert (summary["accuracy"], summary["mean_class_accuracy"]) == (4 / 6, (0.75 + 0.5) / 2)
    assert task().headline(summary) == [
        "Test accuracy 66.67% (95% interval 30.0 to 90.3) on 6 clouds",
        "Mean class accuracy 62.50% (95% interval 32.2 to 85.2)",
        "Not tested, for want of clouds: b",
    ]


@pytest.mark.parametrize(("right", "count"), [(0, 5), (6, 6), (17, 20), (848, 908)])
def test_the_interval_is_wilsons(right, count):
    expected = stats.binomtest(right, count).proportion_ci(method="wilson")
    assert wilson_interval(right / count, count) == pytest.approx(tuple(expected))


def test_the_interval_of_a_mean_over_classes_covers_the_truth():
    random, truth, counts = np.random.default_rng(0), np.array([0.95, 0.6, 0.8]), [100, 5, 20]
    draws = random.binomial(counts, truth, (1000, 3)) / counts
    low, high = np.array([mean_interval(list(shares), counts) for shares in draws]).T
    assert 0.93 < np.mean((low <= truth.mean()) & (truth.mean() <= high)) < 0.99


def test_the_paired_test_is_mcnemars():
    first = outcomes([0] * 2 + [1] * 10 + [0] * 88, [0] * 100)
    second = outcomes([1] * 2 + [0] * 10 + [0] * 88, [0] * 100)
    test = task().paired_test(first, second)
    assert (test.difference, test.wins, test.losses) == (0.08, 10, 2)
    assert test.p == pytest.approx(2 * (1 + 12 + 66) / 2**12)
    # Wald's interval once each of the four cells has half a cloud more.
    variance = ((10.5 + 2.5) / 102 - (8 / 102) ** 2) / 102
    assert test.interval == pytest.approx(stats.norm.interval(0.95, 8 / 102, variance**0.5))
    assert task().paired_test(first, first).p == 1


def test_the_smooth_loss_puts_four_fifths_on_the_true_class():
    logits = torch.randn(1, 5)
    target = torch.tensor([0.05, 0.05, 0.8, 0.05, 0.05])
    assert_close(smooth_cross_entropy(logits, torch.tensor([2])), -logits.log_softmax(1) @ target)


@pytest.fixture
def unbalanced(tmp_path):
    write_h5(tmp_path / "clouds.h5", np.repeat([0, 1, 2], [100, 15, 10]))
    return tmp_path / "clouds.h5"


def test_weighing_gives_each_class_the_same_share_of_the_loss(unbalanced):
    clouds = splits_of(unbalanced).fit
    logits, y = torch.randn(len(clouds), 3), clouds.y
    each = torch.nn.functional.cross_entropy(logits, y, reduction="none")
    expected = torch.stack([each[y == label].mean() for label in range(3)]).mean()
    assert_close(task(balance="weigh", loss="ce").loss(clouds, "cpu")(logits, y), expected)
    assert_close(task(loss="ce").loss(clouds, "cpu")(logits, y), each.mean())


def test_drawing_shows_each_class_as_often(unbalanced):
    settings = resolved(**TINY, balance="draw")
    loader = Loader(splits_of(unbalanced).fit, settings, torch.device("cpu"))
    y = torch.cat([batch["y"] for _ in range(10) for batch in loader])
    assert_close(torch.bincount(y) / len(y), torch.full((3,), 1 / 3), atol=0.05, rtol=0)


def test_a_balanced_run_chooses_its_epoch_by_mean_class_accuracy(unbalanced, tmp_path):
    run = pcgraph.train(tiny(data=unbalanced, balance="draw", epochs=5, val=0.3), tmp_path / "run")
    rows = list(csv.DictReader((run.path / "history.csv").read_text().splitlines()))
    best = max(float(row["val_mean_class_accuracy"]) for row in rows)
    assert run.metrics["val"]["mean_class_accuracy"] == best


def test_predictions_and_mistakes(cli, scans, tmp_path):
    run = pcgraph.train(tiny(data=scans, epochs=1, lr=1e-9, test=0.5), tmp_path / "run")
    rows = list(csv.DictReader((run.path / "predictions.csv").read_text().splitlines()))
    assert list(rows[0]) == ["file", "label", "prediction", "probability"] and len(rows) == 15
    predictor = pcgraph.load(run.path)
    for row in rows:
        prediction = predictor.predict(scans / row["file"])
        assert row["file"].startswith(row["label"]) and row["prediction"] == prediction.label
        assert float(row["probability"]) == pytest.approx(prediction.probability, abs=1e-3)

    wrong = {row["file"] for row in rows if row["label"] != row["prediction"]}
    listed = json.loads(cli("eval", run.path, "--mistakes", "--json"))["mistakes"]
    assert wrong and {row["file"] for row in listed} == wrong
    assert listed == sorted(listed, key=lambda row: -row["probability"])
    assert all(name in cli("eval", run.path, "--mistakes") for name in sorted(wrong)[:2])
    cli("show", run.path, "--mistakes", "--count=100")
    page = (tmp_path / "mistakes.html").read_text()
    assert page.count("<canvas") == page.count("taken for") == len(wrong)
    assert all(name in page for name in wrong)

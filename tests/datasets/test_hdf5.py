import csv
import json

import h5py
import numpy as np
import pytest

import pcgraph
from pcgraph import datasets
from pcgraph.datasets.sources import hdf5
from pcgraph.errors import InputError
from samples import rescored, splits_of, tiny, write_h5

Y = np.arange(20) % 2


def write(path, **arrays):
    with h5py.File(path, "w") as file:
        for key, values in arrays.items():
            file[key] = values
    return path


def clouds(columns=3):
    return np.random.default_rng(0).normal(size=(20, 50, columns))


@pytest.mark.parametrize(
    "names",
    [
        ("train0.h5", "test0.h5"),
        ("myTrain.hdf5", "my_test.H5"),
        ("train/a.h5", "test/a.h5"),
        ("ply_data_train0.h5", "ply_data_test0.h5"),
    ],
)
def test_names_give_the_split(tmp_path, names):
    write_h5(tmp_path / "data" / names[0], np.arange(30) % 3)
    write_h5(tmp_path / "data" / names[1], np.arange(7) % 3)
    run = pcgraph.train(tiny(data=tmp_path / "data"), tmp_path / "run")
    assert run.record.classes == ["0", "1", "2"] and rescored(run)["clouds"] == 7


@pytest.mark.parametrize(
    ("label", "classes"),
    [
        (Y[:, None].astype("u1"), ["0", "1"]),
        (2.0 + 8 * Y, ["2", "10"]),
        (2 * Y - 1, ["-1", "1"]),
        (np.eye(2)[Y], ["0", "1"]),
        (np.array([b"bolt", b"nut"])[Y], ["bolt", "nut"]),
        ([["bolt", "Öse"][y] for y in Y], ["bolt", "Öse"]),
    ],
)
def test_labels_as_people_save_them(tmp_path, label, classes):
    splits = splits_of(write(tmp_path / "all.h5", data=clouds(), label=label))
    assert splits.test.classes == classes and len(splits.test) == 4
    assert splits.train.y.tolist() == [int(name[7:-1]) % 2 for name in splits.train.names]


def test_a_list_names_the_classes_and_an_array_the_groups(tmp_path):
    write(tmp_path / "all.h5", data=clouds(), label=Y, group=np.arange(20) // 4)
    (tmp_path / "classes.txt").write_text("nut\nbolt\n")
    test = splits_of(tmp_path).test
    assert test.classes == ["nut", "bolt"] and len({int(n[7:-1]) // 4 for n in test.names}) == 1


def test_clouds_are_prepared_as_files_are(tmp_path, monkeypatch):
    """Sorted by height, in map coordinates, padded with NaN, and read in several blocks."""
    monkeypatch.setattr(hdf5, "_VALUES_PER_BLOCK", 1000)
    data = np.sort(clouds(5), 1) + [0, 665187, 5648349, 0, 0]  # noqa: RUF005
    data[3, 30:] = np.nan
    path = write(tmp_path / "train.h5", data=data, label=Y, heat=data[..., 4])
    options = {"points": 16, "columns": "_,x,y,z,ring", "features": ["ring", "heat"]}
    found, preparation = (
        datasets.load(path, **options),
        pcgraph.transforms.Preparation(16, features=("ring",)),
    )
    for name, cloud in zip(found.names, found, strict=True):
        np.save(tmp_path / "one.npy", data[int(name[9:-1])])
        expected = preparation(pcgraph.io.read(tmp_path / "one.npy", "_,x,y,z,ring"), "y").values
        np.testing.assert_allclose(
            np.c_[cloud.pos, cloud.x], expected[:, [0, 1, 2, 3, 3]], atol=1e-6
        )


def test_a_file_for_each_cloud(tmp_path):
    for number, values in enumerate(clouds()):
        write(tmp_path / f"{number}.h5", data=values, label=number % 2)
    assert len(datasets.load(tmp_path)) == 16


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"points": clouds(), "label": Y}, "no 'data' array. It has label, points"),
        ({"data": clouds()}, "no 'label' array"),
        ({"data": clouds(2), "label": Y}, "3 or more"),
        ({"data": clouds().transpose(0, 2, 1), "label": Y}, "Transpose"),
        ({"data": clouds(), "label": np.zeros((20, 50), int)}, "one label for each of 20"),
        ({"data": clouds(), "label": Y + 0.5}, "whole numbers"),
    ],
)
def test_what_is_wrong_is_named(tmp_path, arrays, message):
    with pytest.raises(InputError, match=f"all.h5: .*{message}"):
        datasets.load(write(tmp_path / "all.h5", **arrays))


def test_files_that_differ_only_in_their_folder_are_not_mixed_up(tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5, "file_stamp", lambda path: 0)  # as when written in one clock tick
    for split, data in (("trainset", clouds()), ("testset", clouds() ** 3)):
        (tmp_path / split).mkdir()
        write(tmp_path / split / "data.h5", data=data, label=Y)
    splits = splits_of(tmp_path)
    assert len(splits.test) == 20 and not datasets.identical_shapes(splits.train, splits.test)


def test_predict_takes_each_cloud_of_a_set(tmp_path, cli):
    run = pcgraph.train(tiny(data=write(tmp_path / "all.h5", data=clouds(), label=Y)), "run")
    found = {row["file"]: row for row in json.loads(cli("predict", "run", "all.h5", "--json"))}
    for row in csv.DictReader((run.path / "predictions.csv").read_text().splitlines()):
        assert found[row["file"]]["probability"] == pytest.approx(
            float(row["probability"]), abs=1e-3
        )
    assert len(found) == 20

import json

import h5py
import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import pcgraph
from pcgraph.config.settings import Settings
from pcgraph.errors import InputError
from pcgraph.training.data import RunData
from pcgraph.training.defaults import resolve
from scenes import quick, village, write_las


def read(data, **values):
    settings, source = resolve(Settings.of({"data": str(data)} | values))
    return settings, RunData.read(source, settings).split(settings)


def counts(dataset):
    return dict(zip(dataset.classes, dataset.class_counts().tolist(), strict=True))


def write_as(kind, stem, pos, codes):
    table = np.column_stack([pos, codes])
    rows = "".join(f"{x} {y} {z} {code:.0f}\n" for x, y, z, code in table)
    stem.parent.mkdir(parents=True, exist_ok=True)
    if kind == "ply":
        fields = "".join(f"property float {name}\n" for name in ("x", "y", "z", "scalar_Label"))
        header = f"ply\nformat ascii 1.0\nelement vertex {len(pos)}\n{fields}end_header\n"
        stem.with_suffix(".ply").write_text(header + rows)
    elif kind == "pcd":
        header = "FIELDS x y z label\nSIZE 4 4 4 4\nTYPE F F F U\nCOUNT 1 1 1 1\n"
        header += f"WIDTH {len(pos)}\nHEIGHT 1\nPOINTS {len(pos)}\nDATA ascii\n"
        stem.with_suffix(".pcd").write_text(header + rows)
    elif kind == "npz":
        np.savez(stem, points=pos, labels=codes)
    elif kind == "csv":
        stem.with_suffix(".csv").write_text(
            "X;Y;Z;Class\n" + rows.replace(" ", ";").replace(".", ",")
        )
    elif kind == "beside":
        np.savetxt(stem.with_suffix(".xyz"), pos)
        np.savetxt(stem.with_suffix(".labels"), codes, "%d")
    else:
        np.save(stem, pos)
        np.save(f"{stem}_labels", codes)


@pytest.mark.parametrize("kind", ["ply", "pcd", "npz", "csv", "beside", "npy beside"])
def test_labels_stay_with_their_points_in_each_format(tmp_path, kind):
    for seed, split in enumerate(("train", "test")):
        pos, codes = village(seed, 300)
        pos[3] = np.nan
        write_as(kind, tmp_path / split / "a", pos, codes)
    settings, splits = read(tmp_path, grid=0.5)
    cloud = splits.test.cloud(0)
    assert (
        settings.task == "segment" and splits.test.classes == ["2", "5", "6"] and len(cloud) == 299
    )
    assert (cloud[:, -1] == np.select([cloud[:, 1] > 6, cloud[:, 1] > 4], [5, 6], 2)).all()


def test_las_classes_are_named_merged_and_ignored(villages):
    settings, splits = read(villages)
    plain = counts(splits.test)
    assert list(plain) == ["ground", "high_vegetation", "building"] and sum(plain.values()) == 1470
    assert settings.grid > 0 and "intensity" in settings.features
    merged = read(villages, classes="ground,raised=5+building")[1].test
    assert counts(merged) == {"ground": plain["ground"], "raised": 1470 - plain["ground"]}
    assert read(villages, ignore="building,0")[1].test.classes == ["ground", "high_vegetation"]
    assert counts(read(villages, ignore="none")[1].test)["0"] == 30


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": "a=2,b=2+5"}, "twice: 2"),
        ({"classes": "grond,building"}, "Did you mean ground"),
        ({"classes": "all=2+5+6,none=9"}, "at least two classes"),
        ({"features": "classification"}, "cannot be a feature"),
        ({"target": "kind"}, "no field 'kind'"),
        ({"target": "x"}, "cannot|whole|no field|columns"),
        ({"normalize": "sphere"}, "--grid 0"),
        ({"model": "rscnn"}, "cannot do the task segment"),
        ({"categories": "Chair"}, "Only ShapeNetPart"),
        ({"task": "classify", "data": "shapes", "grid": 1, "widths": None}, "for --task segment"),
        ({"init": "modelnet40"}, "trained to classify"),
    ],
)
def test_mistakes_are_named_and_leave_no_run(villages, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        pcgraph.train(quick(**{"data": str(villages)} | options), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_sidecar_of_another_length_is_refused_and_an_edit_is_seen(tmp_path):
    for seed, split in enumerate(("train", "test")):
        write_as("beside", tmp_path / split / "a", *village(seed, 300))
    before = read(tmp_path)[1].fingerprint
    np.savetxt(tmp_path / "test/a.labels", np.full(300, 2), "%d")
    assert read(tmp_path)[1].fingerprint != before
    np.savetxt(tmp_path / "test/a.labels", np.full(299, 2), "%d")
    with pytest.raises(InputError, match=r"each of its 300 points.*got 299"):
        read(tmp_path)


def test_a_split_keeps_files_and_subfolders_whole(tmp_path):
    for seed in range(10):
        write_las(tmp_path / f"site{seed // 2}/{seed}.las", *village(seed, 200))
    splits = read(tmp_path, task="segment")[1]
    train, test = (
        {name.split("/")[0] for name in part.names} for part in (splits.train, splits.test)
    )
    assert len(test) == 1 and len(train) == 4 and set(splits.test.sizes) == {200}


def test_semantic_kitti(tmp_path):
    for seed, sequence in enumerate(("00", "08")):
        for folder in ("velodyne", "labels"):
            (tmp_path / "sequences" / sequence / folder).mkdir(parents=True)
        frame = np.random.default_rng(seed).random((6, 4), np.float32)
        frame.tofile(tmp_path / f"sequences/{sequence}/velodyne/000000.bin")
        codes = np.uint32([10, 252 + (7 << 16), 40, 60, 0, 99])
        codes.tofile(tmp_path / f"sequences/{sequence}/labels/000000.label")
    test = read(tmp_path)[1].test
    assert test.names == ["08/velodyne/000000.bin"] and len(test.classes) == 19
    assert {name: n for name, n in counts(test).items() if n} == {"car": 2, "road": 2}


def test_s3dis(tmp_path):
    for area in (1, 5):
        (folder := tmp_path / f"Area_{area}/office_1/Annotations").mkdir(parents=True)
        for size, name in enumerate(("floor_1", "floor_2", "stairs_1"), 10):
            values = np.random.default_rng([area, size]).random((size, 6)) * [
                3,
                3,
                3,
                255,
                255,
                255,
            ]
            np.savetxt(folder / f"{name}.txt", values, ["%.3f"] * 3 + ["%d"] * 3)
    settings, splits = read(tmp_path)
    assert (
        splits.test.names == ["Area_5/office_1"]
        and splits.test.width == 4
        and settings.grid == 0.04
    )
    assert {name: n for name, n in counts(splits.test).items() if n} == {"floor": 21, "clutter": 12}


def write_parts(root, layout):
    """A cap's parts are 6 and 7, and a mug's 36 and 37. The upper half is the second."""
    (root / "train_test_split").mkdir(parents=True)
    for seed, split in enumerate(("train", "test")):
        pos = np.random.default_rng(seed).uniform(-1, 1, (8, 60, 3)).round(4)
        pos[:, :, 1] += np.sign(pos[:, :, 1])
        upper, is_mug = (pos[:, :, 1] > 0).astype(int), np.arange(8) % 2
        parts, listed = upper + np.where(is_mug, 36, 6)[:, None], []
        if layout == "hdf5":
            (root / "all_object_categories.txt").touch()
            with h5py.File(root / f"ply_data_{split}0.h5", "w") as file:
                file.update(data=pos, pid=parts, label=np.where(is_mug, 11, 2)[:, None])
            continue
        for n in range(8):
            synset, name = "03797390" if is_mug[n] else "02954340", f"{split}{n}"
            listed.append(f"shape_data/{synset}/{name}")
            for folder in ("points", "points_label") if layout == "pts" else ("",):
                (root / synset / folder).mkdir(parents=True, exist_ok=True)
            if layout == "pts":
                np.savetxt(root / synset / f"points/{name}.pts", pos[n])
                np.savetxt(root / synset / f"points_label/{name}.seg", upper[n] + 1, "%d")
            else:
                np.savetxt(
                    root / synset / f"{name}.txt", np.column_stack([pos[n], pos[n], parts[n]])
                )
        (root / f"train_test_split/shuffled_{split}_file_list.json").write_text(json.dumps(listed))
    return root


@pytest.mark.parametrize("layout", ["hdf5", "pts", "txt"])
def test_shapenet_part(tmp_path, layout):
    root = write_parts(tmp_path / "parts", layout)
    task = {"task": "segment" if layout == "hdf5" else None}
    run = pcgraph.train(quick(data=str(root), points=40, epochs=40, **task), tmp_path / "run")
    assert run.record.classes == ["Cap/1", "Cap/2", "Mug/1", "Mug/2"]
    test = run.metrics["test"]
    assert test["points"] == 480 and min(test["instance_miou"], test["class_miou"]) > 0.9

    predictor = pcgraph.load(run.path, "cpu")
    # Many clouds, since a model that saw eight is poor on about one new cloud in ten.
    clouds = np.random.default_rng(2).uniform(-1, 1, (30, 90, 3))
    clouds[..., 1] += np.sign(clouds[..., 1])
    labels = np.stack([predictor.predict(pos, category="mug").labels for pos in clouds])
    assert (labels == 36 + (clouds[..., 1] > 0)).mean() > 0.9
    pos = clouds[0]
    with pytest.raises(InputError, match="--category: Cap, Mug"):
        predictor.predict(pos)


def test_data_from_python_needs_no_task(tmp_path, cli):
    scenes = [village(seed, 400) for seed in range(5)]
    data = [
        Data(pos=torch.tensor(pos), y=torch.tensor(codes), x=torch.rand(400, 2))
        for pos, codes in scenes
    ]
    run = pcgraph.train(quick(task=None, grid=0.5), tmp_path / "run", data=data)
    assert run.record.classes == ["2", "5", "6"] and run.record.features == 3
    assert json.loads(cli("eval", run.path, "--json"))["test"] == run.metrics["test"]
    assert len(pcgraph.load(run.path, "cpu").predict(data[0]).labels) == 400


def test_real_layouts(real_data):
    settings, splits = read(real_data / "ShapeNetPart-sample.zip")
    assert len(settings.categories) == 3 and all(counts(splits.test).values())
    assert counts(read(real_data / "airborne")[1].test) == {
        "unclassified": 3195, "ground": 21975, "low_vegetation": 1811, "medium_vegetation": 2184,
        "high_vegetation": 12582, "building": 17859,
    }  # fmt: skip

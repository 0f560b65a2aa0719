import csv
import os
import shutil

import h5py
import numpy as np
import pytest
import torch
import trimesh
from torch_geometric.loader import DataLoader

import pcgraph
from pcgraph import datasets, io
from pcgraph.config.data_names import MODELNET10
from pcgraph.datasets.sources import kitti
from pcgraph.errors import InputError
from samples import (
    EXTENTS,
    all_points,
    as_options,
    off_text,
    scan,
    splits_of,
    write_h5,
    write_release,
    write_scans,
)


def test_shapes_are_seeded_pyg_data():
    train, test = datasets.load(points=64), datasets.load(train=False, points=64)
    assert torch.equal(all_points(train), all_points(datasets.load(points=64)))
    assert train.num_classes == 10 and not datasets.identical_shapes(train, test)
    batch = next(iter(DataLoader(train[:100], batch_size=5, shuffle=True)))
    assert batch.pos.shape == (320, 3) and batch.y.shape == (5,) and batch.x is None


def test_slices_and_shuffles_mean_what_they_do_in_pyg():
    whole = datasets.load(points=16)
    for part in (whole[:10], whole.shuffle(), whole.shuffle()[5:50:3], whole[whole.y == 2]):
        assert part.y.tolist() == [int(data.y) for data in part] and len(part.names) == len(part)
        assert torch.equal(part[1].pos, whole[whole.names.index(part.names[1])].pos)
    assert len(whole[:10]) == 10 and len(whole.view(range(10)).sizes) == 10


def test_the_hdf5_release(tmp_path):
    write_release(tmp_path / "wrapper/release")
    kept = datasets.load(tmp_path, points=10, classes=["c", "a"])
    assert (
        kept.classes == ["a", "c"]
        and kept.y.tolist() == [0, 1] * 11
        and kept[0].pos.shape == (10, 3)
    )
    with pytest.raises(InputError, match="no class 'd'"):
        datasets.load(tmp_path, classes=["d"])
    with pytest.raises(InputError, match="no 'normal'"):
        datasets.load(tmp_path, features=["normals"])
    (tmp_path / "wrapper/release/ply_data_test0.h5").write_bytes(b"cut")
    with pytest.raises(InputError, match=r"Cannot read.*ply_data_test0"):
        datasets.load(tmp_path)


def test_real_modelnet(real_data):
    splits = splits_of(real_data / "modelnet40_ply_hdf5_1024", classes=("modelnet10",))
    assert (len(splits.train), len(splits.test), splits.test.classes) == (3991, 908, MODELNET10)
    meshes = splits_of(real_data / "ModelNet10-sample.zip")
    assert (len(meshes.train), len(meshes.test), meshes.test.classes) == (300, 100, MODELNET10)
    assert not datasets.find_source(real_data / "ModelNet10-sample.zip").any_heading


def test_scanobjectnn_takes_one_variant(tmp_path):
    for variant, count in (("", 4), ("_augmentedrot_scale75", 6)):
        for split in ("training", "test"):
            write_h5(
                tmp_path / f"main_split/{split}_objectdataset{variant}.h5",
                np.arange(count),
                mask=[0],
            )
    assert len(datasets.load(tmp_path)) == 6
    plain = datasets.load(tmp_path / "main_split/training_objectdataset.h5")
    assert len(plain) == 4 and plain.classes[3] == "cabinet"


def test_resampled_modelnet(tmp_path):
    for split, shapes in {"train": ["night_stand_0001", "bed_0001"], "test": ["bed_0002"]}.items():
        (tmp_path / f"modelnet40_{split}.txt").write_text("\n".join(shapes))
        for shape in shapes:
            (tmp_path / shape[:-5]).mkdir(exist_ok=True)
            values = np.c_[scan("floor"), np.tile([0, 0, -1], (80, 1))]
            np.savetxt(tmp_path / shape[:-5] / f"{shape}.txt", values, delimiter=",")
    train = datasets.load(tmp_path, features=["normals"])
    assert train.classes == ["bed", "night_stand"] and train[0].x[0].tolist() == [0, 0, -1]


@pytest.mark.parametrize(
    "pattern",
    ["{name}/{split}/{number}.xyz", "{split}/{name}/more/{number}.xyz", "all/{name}/{number}.xyz"],
)
def test_folder_layouts(tmp_path, pattern):
    write_scans(tmp_path, pattern)
    (tmp_path / "README.txt").write_text("Scans")
    splits = splits_of(tmp_path)
    assert splits.train.classes == list(EXTENTS) and splits.train.catalog.axes == {".xyz": "z"}
    assert splits.test.y.tolist() == [0, 0, 1, 1, 2, 2] and len(splits.train) == 24
    assert splits_of(tmp_path, val=0.5).val.y.tolist() == sorted(
        [0, 1, 2] * (1 if "split" in pattern else 4)
    )
    assert datasets.find_source(tmp_path).any_heading


def test_files_outside_the_split_folders_are_an_error(tmp_path):
    write_scans(tmp_path, "{name}/{split}/{number}.xyz")
    (tmp_path / "ball/loose.off").write_text(off_text())
    with pytest.raises(InputError, match=r"neither, such as ball/loose\.off"):
        datasets.load(tmp_path)


def test_the_order_of_a_listing_does_not_matter(tmp_path, scans, monkeypatch):
    expected, walk = splits_of(scans), os.walk
    shutil.copytree(scans, tmp_path / "copy")
    monkeypatch.setattr(
        os, "walk", lambda *a, **k: [(p, d[::-1], f[::-1]) for p, d, f in walk(*a, **k)][::-1]
    )
    found = splits_of(tmp_path / "copy")
    assert found.test.names == expected.test.names and torch.equal(
        all_points(found.test), all_points(expected.test)
    )


def test_unreadable_files_are_all_listed(tmp_path):
    write_scans(tmp_path)
    (tmp_path / "ball/empty.ply").touch()
    (tmp_path / "pole/flat.xyz").write_text("1 2\n")
    for _ in ("prepared", "cached"):
        with pytest.raises(InputError, match=r"(?s)2 of 32.*--skip-bad.*empty\.ply.*flat\.xyz"):
            datasets.load(tmp_path)
    assert len(datasets.load(tmp_path, skip_bad=True)) == 24


def test_identical_shapes_are_found(tmp_path):
    write_scans(tmp_path, "{name}/{split}/{number}.xyz")
    shutil.copy(tmp_path / "ball/train/5.xyz", tmp_path / "pole/test/twin.xyz")
    splits = splits_of(tmp_path)
    assert datasets.identical_shapes(splits.train, splits.test) == [
        ("pole/test/twin.xyz", "ball/train/5.xyz")
    ]


def test_kitti_boxes_of_our_own(tmp_path):
    car = np.random.default_rng(0).uniform([8.1, -0.4, 0.1, 0], [11.9, 0.4, 0.9, 1], (40, 4))
    for frame in ("000", "001"):
        for folder in ("velodyne", "label_2", "calib"):
            (tmp_path / folder).mkdir(exist_ok=True)
        np.r_[car, car + np.array([0, 1, 0, 0])].astype("f4").tofile(
            tmp_path / f"velodyne/{frame}.bin"
        )
        calibration = "R0_rect: 1 0 0 0 1 0 0 0 1\nTr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0\n"
        (tmp_path / f"calib/{frame}.txt").write_text(calibration)
        labels = [
            "Car 0 0 0 0 0 0 0 1 1 4 0 0 10 1.5708",
            "Van 0 0 0 0 0 0 0 1 1 4 0 0 50 0",
            "DontCare",
        ]
        (tmp_path / f"label_2/{frame}.txt").write_text("\n".join(labels), "utf-8-sig")
    train = datasets.load(tmp_path, features=["intensity"])
    assert train.classes == ["Car"] and train.sizes.tolist() == [40] and train[0].x.shape == (40, 1)
    (tmp_path / "ImageSets").mkdir()
    for tested, trained in (("000", "001"), ("001", "000")):
        (tmp_path / "ImageSets/train.txt").write_text(trained)
        (tmp_path / "ImageSets/val.txt").write_text(tested)
        assert datasets.load(tmp_path, train=False).names == [f"{tested}:1"]


def test_real_kitti(real_data):
    rows = list(
        csv.DictReader((real_data / "kitti/expected.tsv").read_text().splitlines(), delimiter="\t")
    )
    found = {
        (frame, str(line), label): len(data.pos)
        for frame in {row["frame"] for row in rows}
        for line, label, data in kitti.boxes(real_data / "kitti/training", frame)
    }
    expected = {(r["frame"], r["label_line"], r["class"]): int(r["points_in_box"]) for r in rows}
    assert found == pytest.approx(expected, abs=2)
    splits = splits_of(real_data / "kitti")
    train, test = ({name[:6] for name in part.names} for part in (splits.train, splits.test))
    assert len(splits.train) + len(splits.test) == len(rows) - 1 and test and not train & test


def test_a_class_may_be_called_train(tmp_path):
    write_scans(tmp_path, count=3)
    (tmp_path / "pole").rename(tmp_path / "train")
    (tmp_path / "ball/about.txt").write_text("Scanned on 3 May\n")
    assert datasets.load(tmp_path).classes == ["ball", "floor", "train"]
    (tmp_path / "floor").rename(tmp_path / "test")
    with pytest.raises(InputError, match="Expected <train"):
        datasets.load(tmp_path)


def test_a_new_file_barely_moves_the_split(tmp_path):
    before = set(splits_of(write_scans(tmp_path, count=20)).test.names)
    np.savetxt(tmp_path / "ball/00.xyz", scan("ball", 999))
    assert len(before - set(splits_of(tmp_path).test.names)) <= 1


def test_a_file_that_failed_is_tried_again(tmp_path, monkeypatch):
    write_scans(tmp_path, count=3)
    (tmp_path / "ball/cube.off").write_text(off_text())
    with monkeypatch.context() as patch, pytest.raises(InputError, match="1 of 10"):
        patch.delitem(io.formats._READERS, ".off")
        datasets.load(tmp_path)
    assert len(datasets.load(tmp_path)) == 7


def test_no_file_is_left_out_in_silence(tmp_path, cli):
    data = write_scans(tmp_path / "data", count=4)
    for name in (
        "ball/1.jpg",
        "ball/2.jpg",
        "pole/a.rcp",
        "ball/about.txt",
        "stray.ply",
        "README.txt",
    ):
        (data / name).write_text("Scanned on 3 May")
    np.save(data / "ball/0.npy", np.random.default_rng(0).normal(size=(9, 9)))
    printed = cli("train", *as_options(data="data"))
    for words in ("2 .jpg", "1 .rcp", "1 README.txt", "table: ball/about.txt", "folder: stray.ply"):
        assert words in printed
    assert "Not used: 6 columns with no name" in printed
    (data / "ball/about.txt").rename(data / "ball/about.xyz")
    assert "ball/about.xyz" in cli("train", *as_options(data="data"), status=1)


def test_a_run_reads_every_container_as_its_training_data(tmp_path, scan_run):
    mesh, predictor = trimesh.convex.convex_hull(scan("pole")), pcgraph.load(scan_run.path)
    for suffix in ("off", "obj"):
        mesh.export(tmp_path / f"a.{suffix}")
    mesh.apply_transform(trimesh.transformations.rotation_matrix(-np.pi / 2, [1, 0, 0]))
    mesh.export(tmp_path / "a.glb")
    found = [predictor.predict(tmp_path / f"a.{s}").probability for s in ("off", "obj", "glb")]
    assert found == pytest.approx([found[0]] * 3, abs=1e-3)

    data = write_scans(tmp_path / "data", count=3)
    shutil.copy(tmp_path / "a.obj", data / "pole")
    assert splits_of(data).train.catalog.axes == {".xyz": "z", ".obj": "z"}


def test_a_release_that_is_sorted_by_height_still_gives_whole_shapes(tmp_path):
    with h5py.File(write_release(tmp_path) / "ply_data_train0.h5", "r+") as file:
        file["data"][:, :, 1] = 10 * np.sort(file["data"][:, :, 1], 1)
        heights = np.ptp(file["data"][:, :, 1], axis=1)
    found = [
        np.ptp(d.pos[:, 1].numpy()) for d in datasets.load(tmp_path, points=5, normalize="center")
    ]
    assert (found > 0.9 * heights).all()


def test_modelnets_own_order_is_kept(real_data):
    folder = real_data / "modelnet40_ply_hdf5_1024"
    with h5py.File(folder / "ply_data_test0.h5") as file:
        expected = torch.from_numpy(file["data"][:]).flatten(0, 1)
    assert torch.equal(all_points(datasets.load(folder, train=False)[:2048]), expected.float())

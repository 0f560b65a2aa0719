import json
import zipfile

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch_geometric.data import Data

import pcgraph
from pcgraph.transforms import Preparation
from pcgraph.transforms.cleaning import inlier_rows
from samples import STRAYS, WHOLE, box

RANDOM = np.random.default_rng(0)


def kept_rows(pos, outliers="drop"):
    return np.sort(Preparation(10**6, outliers=outliers)(Data(pos=torch.tensor(pos)), "y").rows)


@pytest.mark.parametrize("name", STRAYS)
@pytest.mark.parametrize("first", [False, True])
def test_a_scan_is_prepared_as_it_would_be_without_its_strays(name, first):
    clean, camera = box(), np.array([0, 0, 2.5])
    parts = [clean, np.array(STRAYS[name])][:: -1 if first else 1]
    found, expected = (
        Preparation(256)(Data(pos=torch.tensor(pos + camera)), "y").values
        for pos in (np.concatenate(parts), clean)
    )
    assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("name", WHOLE)
def test_what_is_only_sparse_is_kept(name):
    pos = WHOLE[name]()
    assert len(inlier_rows(pos)) > 0.9995 * len(pos)


def test_outliers_can_be_kept():
    pos = np.r_[box(200), [[9, 9, 9]], np.zeros((3, 3))]
    assert kept_rows(pos).tolist() == list(range(200)) and len(kept_rows(pos, "keep")) == 204


def test_the_commands_take_the_choice(cli, scan_run):
    arguments = "eval", scan_run.path, "--corruptions", "--plot=c.png"
    dropped = json.loads(cli(*arguments, "--json"))["corruptions"]
    kept = json.loads(cli(*arguments, "--json", "--outliers=keep"))["corruptions"]
    assert (dropped["outliers"], kept["outliers"]) == ("drop", "keep")
    assert "--outliers drop" in cli(*arguments)

    np.savetxt("stray.xyz", np.r_[box(300), [[0, 0, 30]]])
    found = [
        json.loads(cli("predict", scan_run.path, "stray.xyz", "--json", *option))[0]["probability"]
        for option in ((), ("--outliers=keep",))
    ]
    clean = pcgraph.load(scan_run.path).predict(np.loadtxt("stray.xyz")[:-1]).probability
    assert found[0] == pytest.approx(clean) != found[1]


def test_the_bundled_model_is_not_misled_by_strays(real_data, tmp_path):
    predictor = pcgraph.load("modelnet40", "cpu")
    with zipfile.ZipFile(real_data / "ModelNet10-sample.zip") as archive:
        names = [n for n in archive.namelist() if "/chair/test/chair" in n and n.endswith(".off")]
        meshes = [pcgraph.io.read(archive.extract(name, tmp_path)) for name in names]
    clouds = [Preparation(2048)(mesh, "z").values for mesh in meshes]
    strays = np.r_[RANDOM.uniform(-1, 1, (20, 3)), [[4, 0, 0]]]
    assert [predictor.predict(np.r_[pos, strays]).label for pos in clouds].count("chair") >= 9


def test_the_sparse_far_side_of_an_object_is_kept():
    near, far = RANDOM.random((800, 3)) * [2, 1, 0], RANDOM.random((110, 3)) * [2, 1, 1.5]
    assert len(inlier_rows(np.r_[near, far])) == 910

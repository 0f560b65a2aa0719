import numpy as np
import pytest
import torch

import pcgraph
from pcgraph.nn import grid_sample
from pcgraph.tasks import labelling
from pcgraph.transforms.scenes import crop, ground_under, tiles
from plain import ragged
from scenes import LAMBERT, village


@pytest.mark.parametrize("size", [0.05, 0.7, 100.0])
def test_a_grid_keeps_the_point_nearest_each_cells_centre(backend, size):
    pos, batch = ragged([300, 0, 1, 150], 3)
    pos[7], pos[20:30] = 1e9, pos[19]
    kept, clouds, cells = grid_sample(pos, size, batch, backend=backend)
    members = {}
    for row, (cloud, scaled) in enumerate(zip(batch.tolist(), pos / size, strict=True)):
        gap = float((scaled % 1 - 0.5).square().sum())
        members.setdefault((cloud, *scaled.floor().tolist()), []).append((gap, row))
    assert sorted(kept.tolist()) == sorted(min(rows)[1] for rows in members.values())
    assert all(kept[cells[row]] == min(rows)[1] for rows in members.values() for _, row in rows)
    assert torch.equal(clouds.batch, batch[kept]) and clouds.count == 4


def test_the_ground_is_found_under_roofs_on_a_slope_despite_a_false_return():
    pos, _ = village(0, 40_000, side=80)
    slope = 0.02 * pos[:, 0]
    pos[:, 2] += slope
    pos[0, 2] = -50
    found = ground_under(torch.tensor(pos[:, [0, 2, 1]]).float(), 0.2).numpy()
    assert np.abs(found - slope).max() < 0.6


def test_a_crop_is_the_nearest_of_the_thinned_points():
    scene = np.random.default_rng(0).random((5000, 4), np.float32) * np.float32([40, 3, 40, 1])
    scene = scene[scene[:, 0].argsort()]
    thinned = scene[grid_sample(torch.tensor(scene[:, :3]), 0.5).kept]
    for row, count in ((0, 300), (2500, 300), (2500, 9000)):
        gaps = np.linalg.norm((thinned - scene[row])[:, [0, 2]], axis=1)
        expected = set(thinned[gaps.argsort()[:count], 3])
        found = set(crop(scene, scene[row], 0.5, count, torch.zeros(3))[:, 3])
        assert len(found) == len(expected) and len(found & expected) > 0.97 * len(found)


@pytest.mark.parametrize("spread", ["even", "crowded", "one place"])
def test_tiles_have_one_size_and_each_point_is_in_a_core(spread):
    pos = np.random.default_rng(0).normal(size=(5000, 3)).astype(np.float32)
    pos = {"even": pos % 1, "crowded": pos**5, "one place": 0 * pos}[spread]
    heaviest = np.zeros(len(pos))
    for rows, weights in tiles(pos, 400, 200):
        assert len(set(rows)) == len(rows) == 400
        np.maximum.at(heaviest, rows, weights)
    assert (heaviest == 1).all()


def test_tiles_leave_no_seams(village_run, monkeypatch):
    pos, predictor = village(9, 24_000, side=80)[0], pcgraph.load(village_run.path, "cpu")
    whole = predictor.predict(pos)
    monkeypatch.setattr(labelling, "_LARGE_TILE", 6000)
    tiled = predictor.predict(pos)
    assert (tiled.labels == whole.labels).mean() > 0.998
    assert np.quantile(np.abs(tiled.confidence - whole.confidence), 0.99) < 0.02


def test_map_coordinates_and_the_order_of_points_change_nothing(village_run):
    (pos, codes), predictor = village(9), pcgraph.load(village_run.path, "cpu")
    labels, order = (
        predictor.predict(pos + LAMBERT).labels,
        np.random.default_rng(0).permutation(len(pos)),
    )
    assert (labels == codes).mean() > 0.95 and (
        predictor.predict(pos).labels == codes
    ).mean() > 0.95
    assert (predictor.predict((pos + LAMBERT)[order]).labels == labels[order]).mean() > 0.995


@pytest.mark.parametrize("points", [1, 2, 7, 400])
def test_every_point_of_the_input_has_an_entry(village_run, points):
    pos = np.vstack([np.full((1, 3), np.nan), village(9, points)[0], np.full((1, 3), np.inf)])
    found = pcgraph.load(village_run.path, "cpu").predict(pos)
    assert found.labels.shape == found.confidence.shape == (points + 2,)
    assert found.labels[0] == found.labels[-1] == -1 and set(found.labels[1:-1]) <= {2, 5, 6}

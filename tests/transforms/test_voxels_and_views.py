import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from pcgraph.models.inputs import as_loops, as_ring, as_signed_voxels, as_voxels
from pcgraph.transforms import Preparation
from pcgraph.transforms.views import render_depth, ring_of_cameras
from pcgraph.transforms.voxels import voxelize


def packed(*clouds):
    features = ("intensity",) * (clouds[0].shape[1] - 3)
    return Preparation(features=features).pack([np.float32(cloud) for cloud in clouds])


def centred(*sizes, channels=3):
    clouds = [np.random.default_rng(n).normal(size=(n, channels)) for n in sizes]
    return [cloud - cloud.mean(0) for cloud in clouds]


def test_a_grid_has_each_cells_occupancy_and_mean_features():
    clouds, expected = centred(200, 31, channels=4), np.zeros((2, 2, 10, 10, 10), np.float32)
    for grid, cloud in zip(expected, clouds, strict=True):
        low, high = cloud[:, :3].min(0), cloud[:, :3].max(0)
        cells = np.floor((cloud[:, :3] - (low + high) / 2) * 7 / max(high - low) + 5.01).astype(int)
        for cell in np.unique(cells, axis=0):
            grid[:, *cell] = 1, cloud[(cells == cell).all(1), 3].mean()
    assert_close(voxelize(packed(*clouds), 10), torch.tensor(expected))


@pytest.mark.parametrize(
    ("make", "side", "empty"), [(as_voxels, 30, 0), (as_signed_voxels, 32, -1)]
)
def test_a_shape_fills_24_cells_whatever_its_units(make, side, empty):
    rod = np.linspace([0, -1, 0], [0, 1, 0], 500)
    (grids,) = make(packed(rod, 1000 * rod))
    assert grids.shape == (2, 1, side, side, side) and grids.unique().tolist() == [empty, 1]
    assert torch.equal(*grids)
    margin = (side - 24) // 2
    assert (grids[0, 0] > 0).nonzero()[:, 1].tolist() == list(range(margin, side - margin))


def test_a_shift_moves_the_shape_and_loses_no_point():
    batch = packed(np.linspace([0, -1, 0], [0, 1, 0], 500))
    grid, near, far = (
        voxelize(batch.translated(torch.tensor([[shift, 0, 0]])), 30)
        for shift in (0.0, 4 / 23, 9.0)
    )
    assert torch.equal(near, grid.roll(2, 2)) and torch.equal(far, grid.roll(3, 2))


def test_a_view_shows_the_nearest_point_upright():
    cloud = np.array(
        [[0, 1, 0, 1], [0, -1, 0, 2], [0.5, 0, 0.5, 3], [0.5, 0, -0.5, 4], [-0.5, 0, 0, 5]]
    )
    cloud[:, :3] -= cloud[:, :3].mean(0)
    front, _, back, _ = render_depth(packed(cloud), ring_of_cameras(4, 0, "cpu"), 8)[0]

    def seen(view):
        return {int(view[1, y, x]): (y, x) for y, x in view[0].nonzero().tolist()}

    assert seen(front) == {1: (0, 4), 2: (7, 4), 3: (4, 6), 5: (4, 2)}
    assert seen(back) == {1: (0, 4), 2: (7, 4), 4: (4, 2), 5: (4, 6)}
    assert front[0, 4, 6] == pytest.approx(0.8) and front[0, 0, 4] == pytest.approx(0.6)


def test_a_shift_moves_a_view():
    batch, camera = packed(np.linspace([0, -1, 0], [0, 1, 0], 99)), ring_of_cameras(1, 0, "cpu")
    shifted = batch.translated(torch.tensor([[0.125, 0, 0]]))
    assert torch.equal(
        render_depth(shifted, camera, 32), render_depth(batch, camera, 32).roll(2, 4)
    )


def test_a_raised_camera_looks_down():
    cameras = ring_of_cameras(5, 30, "cpu")
    assert_close(cameras @ cameras.mT, torch.eye(3).expand(5, 3, 3))
    assert_close(cameras[:, 2, 1], torch.full((5,), 0.5))


def test_a_quarter_turn_moves_along_the_ring():
    batch = packed(*centred(300))
    (views,), (turned,) = (
        as_ring(b, 8, 16) for b in (batch, batch.rotated(torch.tensor([math.pi / 2])))
    )
    assert_close(turned, views.roll(2, 1))


def test_three_loops_go_round_three_axes():
    rods = [np.linspace(-axis, axis, 99) for axis in np.eye(3)[[1, 2, 0]]]
    (views,) = as_loops(packed(*rods), 12, 8)
    lengths = (views > 0).sum((2, 3, 4)).view(3, 3, 4)
    assert (lengths == 8).all(2).tolist() == torch.eye(3).bool().tolist()


@pytest.mark.parametrize("make", [as_voxels, as_ring])
def test_clouds_do_not_depend_on_their_batch(make):
    clouds = [*centred(50, 7, channels=4), np.zeros((1, 4)), np.zeros((9, 4))]
    (together,) = make(packed(*clouds))
    assert_close(together, torch.cat([make(packed(cloud))[0] for cloud in clouds]))
    assert together.isfinite().all() and (together.flatten(1).amax(1) > 0).all()

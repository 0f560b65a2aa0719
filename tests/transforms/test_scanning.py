from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from pcgraph.config.registry import SCANNING
from pcgraph.transforms import Preparation, augmentation, scanning
from pcgraph.transforms.batch import Share
from pcgraph.transforms.decoys import decoys


def spheres(*sizes):
    """Each point's feature is its own first position."""
    clouds = [F.normalize(torch.randn(size, 3)).repeat(1, 2).numpy() for size in sizes]
    return Preparation(features=("start",)).pack(clouds)


def each(batch, name="pos"):
    return batch[name].split(batch.sizes.tolist())


def test_a_view_has_all_its_points_on_one_side():
    seen = scanning.view(spheres(*[1000] * 8), view_share=1)
    assert seen.sizes.tolist() == [1000] * 8
    for pos, start in zip(each(seen), each(seen, "x"), strict=True):
        sensor = F.normalize(pos.mean(0), dim=0)
        assert (pos @ sensor > -0.35).float().mean() > 0.9 and sensor[1] > -0.2
        assert pos.norm(dim=1).median() > 0.99 and len(pos.unique(dim=0)) > 990
        assert (pos - start).norm(dim=1).median() < 0.1  # features follow their points


def test_rings_are_a_few_level_planes():
    scanned = scanning.rings(spheres(*[2000] * 4), rings_share=1)
    for pos, start in zip(each(scanned), each(scanned, "x"), strict=True):
        moves = pos - start
        normal = F.normalize(moves[moves.norm(dim=1).argmax()], dim=0)
        planes = 1 + ((pos @ normal).sort()[0].diff() > 1e-3).sum()
        assert normal[1].abs() > 0.9 and 4 <= planes <= 33


def test_occlusion_cuts_one_side_and_sparsity_all_over():
    batch = spheres(*[4000] * 16)
    cut, thinned = scanning.occlude(batch, 1), scanning.sparse(batch, 1)
    for pos in each(cut):  # a sphere's area is even along any axis
        assert len(pos) > 2200
        assert pos.mean(0).norm() == pytest.approx(1 - len(pos) / 4000, abs=0.05)
    assert all(400 < len(pos) < 2200 and pos.mean(0).norm() < 0.12 for pos in each(thinned))


def test_clutter_is_a_plane_that_touches_the_shape():
    cluttered = scanning.clutter(spheres(*[4000] * 8), clutter_share=1)
    for pos, start in zip(each(cluttered), each(cluttered, "x"), strict=True):
        moved = pos[(pos != start).any(1)]
        normal = torch.linalg.lstsq(moved, torch.ones(len(moved))).solution
        assert 3 < len(moved) < 1100 and normal.norm() == pytest.approx(1, abs=0.01)
        assert (moved @ normal - 1).abs().max() < 1e-3


@pytest.mark.parametrize("name", SCANNING)
def test_only_its_share_of_the_clouds_changes(name):
    batch = spheres(*[300] * 200)
    pairs = zip(each(batch), each(getattr(scanning, name)(batch, 0.3)), strict=True)
    assert 40 < sum(not torch.equal(*pair) for pair in pairs) < 80
    assert torch.equal(getattr(scanning, name)(batch, 0).pos, batch.pos)


@pytest.mark.parametrize("name", SCANNING)
def test_small_and_degenerate_clouds_keep_their_points(name):
    batch = spheres(1, 2, 20, 100)
    batch = batch.with_values(pos=torch.where(batch.clouds.batch[:, None] == 3, 0.5, batch.pos))
    changed = getattr(scanning, name)(batch, 1)
    assert changed.pos.isfinite().all() and changed.sizes.tolist()[:3] == [1, 2, 20]


def test_a_process_gets_what_its_clouds_would_in_the_whole_batch():
    def scanned(batch):
        torch.manual_seed(1)
        for name in SCANNING:
            batch = getattr(scanning, name)(batch, 0.7)
        return augmentation.noise(batch.shuffled().first(150))

    whole = spheres(400, 300, 500, 200)
    own = replace(whole.take(torch.tensor([2, 3])), share=Share(whole.sizes, slice(2, 4)))
    torch.testing.assert_close(each(scanned(own)), each(scanned(whole))[2:])


def test_tilt_keeps_to_its_limit_and_at_180_is_even():
    ups = Preparation().pack([np.float32([[0, 1, 0]])] * 4000)
    lean = augmentation.tilt(ups, 20).pos[:, 1].acos().rad2deg()
    assert 19 < lean.max() < 20.01
    anywhere = augmentation.tilt(ups, 180).pos
    assert anywhere.mean(0).norm() < 0.05 and (anywhere.var(0) - 1 / 3).abs().max() < 0.02


def test_noise_follows_the_radius():
    batch = spheres(*[500] * 100)
    batch = batch.with_values(pos=50 * batch.pos)
    sigmas = (augmentation.noise(batch, 0.02).pos - batch.pos).view(100, -1).std(1)
    assert 0.8 < sigmas.max() < 1.1 and sigmas.median() < 0.3


def test_only_its_shape_gives_a_decoy_away():
    batch = spheres(2, 40, 300, 300)
    made = decoys(batch)
    assert torch.equal(made.sizes, batch.sizes) and torch.equal(made["x"], batch["x"])
    torch.testing.assert_close(made.radii(), batch.radii())
    assert all(pos.norm(dim=1).std() > 0.1 for pos in each(made)[1:])

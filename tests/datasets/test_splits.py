import shutil
from pathlib import Path

import numpy as np
import pytest
import trimesh

from pcgraph.datasets import identical_shapes
from pcgraph.datasets.grouping import groups_by_path
from pcgraph.datasets.splits import assign_folds, at_random, hold_out
from pcgraph.errors import InputError
from samples import as_options, held_out_of, splits_of, write_scans


def firsts(groups):
    """Each cloud's group as `groups_of` gives it."""
    _, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
    return first[inverse]


def test_stratified_shares():
    y = np.repeat([0, 1, 2], [50, 4, 1])
    one, two = (hold_out(y, np.arange(55), at_random(y, seed), 0.1) for seed in (1, 2))
    assert np.bincount(y[one], minlength=3).tolist() == [5, 1, 0] and (one != two).any()


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("mixed", [False, True], ids=["of one class", "of several"])
def test_groups_stay_whole_and_classes_stay_on_both_sides(seed, mixed):
    random = np.random.default_rng(seed)
    y = random.integers(0, 3, 300)
    groups = firsts(random.integers(0, random.integers(3, 30), 300) + (0 if mixed else 100 * y))
    order = at_random(y, seed)
    held, folds = hold_out(y, groups, order, 0.2), assign_folds(y, groups, order, 3)
    assert np.array_equal(held, held[groups]) and np.array_equal(folds, folds[groups])
    for side in (held, ~held, *(folds == fold for fold in (1, 2, 3))):
        assert set(y[side]) == {0, 1, 2}
    assert 0.1 < held.mean() < 0.4 and np.bincount(folds)[1:].max() < 160


def test_folds_share_out_each_class():
    y = np.repeat([0, 1, 2], [21, 5, 2])
    folds = assign_folds(y, np.arange(28), np.arange(28), 4)
    assert np.bincount(folds)[1:].tolist() == [7, 7, 7, 7]
    assert all(np.ptp(np.bincount(folds[y == c], minlength=5)[1:]) <= 1 for c in range(3))


@pytest.mark.parametrize("options", [{}, {"test": 0.5}, {"folds": 3, "fold": 2}], ids=str)
def test_copies_stay_on_one_side(tmp_path, options):
    for path in list(write_scans(tmp_path).rglob("*.xyz")):
        shutil.copy(path, path.with_stem(f"again {path.stem}"))
    splits = splits_of(tmp_path, val=0.25, **options)
    assert not identical_shapes(splits.train, splits.test) + identical_shapes(
        splits.fit, splits.val
    )
    assert len(splits.test) == (30 if "test" in options else 20 if options else 12)
    apart = splits_of(tmp_path, grouped=False, **options)
    assert identical_shapes(apart.train, apart.test)


@pytest.mark.parametrize(
    "pattern", ["{label}/part{part}/scan{scan}.xyz", "{label}/all/part{part}_scan{scan}.xyz"]
)
@pytest.mark.parametrize("options", [{}, {"folds": 3, "fold": 1}], ids=str)
def test_scans_of_one_part_stay_on_one_side(tmp_path, pattern, options):
    random = np.random.default_rng(0)
    for part, scan in np.ndindex(20, 5):
        path = tmp_path / pattern.format(label="ab"[part % 2], part=part, scan=scan)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(path, random.normal(size=(20, 3)))
    splits = splits_of(tmp_path, val=0.2, **options)
    parts = [{n.split("scan")[0] for n in s.names} for s in (splits.fit, splits.val, splits.test)]
    assert all(parts) and sum(map(len, parts)) == len(set.union(*parts)) == 20


@pytest.mark.parametrize(
    ("names", "groups"),
    [
        ("a/a1 a/a2 a/a3 b/b1 b/b2", 0),
        ("a/x/1 a/x/2 b/y/1 b/y/2", 0),
        ("a/train/1 a/test/2 b/train/1 b/test/2", 0),
        ("a/cup1 a/cup2 a/mug1 b/p1_1 b/p1_2 b/p2_1 b/p3_1", 0),
        ("a/p/1 a/p/deeper/2 a/q/1 b/1 b/2", 2),
        ("train/a/p/1 test/a/p/2 train/a/q/1", 2),
    ],
)
def test_what_paths_group(names, groups):
    names = [f"{name}.ply" for name in names.split()]
    labels = ["a" if "a/" in name else "b" for name in names]
    assert len(set(groups_by_path(names, labels)[0]) - {None}) == groups


def test_a_shape_saved_in_another_format_unit_pose_or_order_is_a_copy(tmp_path):
    random, shapes = np.random.default_rng(0), 12
    for number in range(shapes):
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        pos = random.normal(size=(300, 3))  # all from one distribution, but not the same
        np.savetxt(folder / f"{number}.xyz", pos, "%.3f")
        np.save(folder / f"{number + 100}.npy", 1000 * random.permutation(pos)[:, [1, 2, 0]] + 5e6)
        mesh = trimesh.convex.convex_hull(pos)
        mesh.export(folder / f"{number + 200}.stl")
        mesh.apply_scale(25.4).export(folder / f"{number + 300}.obj")
    splits = splits_of(tmp_path, points=32)
    catalog = splits.train.catalog
    numbers = np.array([int(Path(name).stem) for name in catalog.names])
    assert np.array_equal(catalog.store.copies, firsts(numbers % 100 + 100 * (numbers >= 200)))
    assert not identical_shapes(splits.train, splits.test)


def test_one_shape_in_other_sizes_or_with_other_features_is_no_copy(tmp_path):
    pos = np.random.default_rng(0).normal(size=(50, 3))
    for number in range(10):
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        np.save(folder / f"{number}.npy", np.c_[pos * (1 + number), np.roll(pos[:, 0], number)])
    for options in ({"normalize": "center"}, {"features": "intensity"}):
        assert len(set(splits_of(tmp_path, **options).train.catalog.store.copies)) == 10
    with pytest.raises(InputError, match="two distinct clouds"):
        splits_of(tmp_path)


def test_the_run_says_what_it_grouped_and_no_later_test_has_a_seen_group(tmp_path, cli):
    write_scans(tmp_path / "data", "{name}/part{number}/first.xyz")
    assert "30 groups (by subfolder)" in cli("train", *as_options(data="data", out="run"))
    for path in list((tmp_path / "data").rglob("*.xyz")):
        np.savetxt(path.with_stem("second"), np.loadtxt(path)[::2])
    assert len(held_out_of("run", data="data")) == 12

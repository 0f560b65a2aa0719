import shutil

import numpy as np
import pytest

from pcgraph.datasets import identical_shapes
from pcgraph.datasets.splits import assign_folds, at_random, hold_out
from samples import splits_of, write_scans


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

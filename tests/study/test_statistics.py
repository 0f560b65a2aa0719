import numpy as np
import pytest
from scipy import stats

from pcgraph.study.statistics import corrected, paired_effect, resolution


def made_up(random, effect, pairs=2, seeds=4):
    """Seeds differ far more than the effect, so only pairing can find it."""
    luck = random.normal(0.9, 0.05, seeds)
    return [
        tuple(dict(enumerate(luck + e + random.normal(0, 0.003, seeds))) for e in (0, effect))
        for _ in range(pairs)
    ]


def test_a_known_effect_is_found_and_covered():
    random = np.random.default_rng(0)
    effects = [paired_effect(made_up(random, 0.02)) for _ in range(400)]
    assert np.mean([effect.verdict == "helps" for effect in effects]) > 0.98
    assert np.mean([e.interval[0] < 0.02 < e.interval[1] for e in effects]) == pytest.approx(
        0.95, abs=0.03
    )
    assert paired_effect(made_up(random, -0.02)).verdict == "hurts"


def test_no_effect_is_seldom_claimed():
    random = np.random.default_rng(1)
    verdicts = [paired_effect(made_up(random, 0)).verdict for _ in range(400)]
    assert verdicts.count("cannot be told from noise") / 400 == pytest.approx(0.95, abs=0.03)


def test_many_changes_that_do_nothing_are_seldom_claimed():
    random = np.random.default_rng(3)
    studies = [[paired_effect(made_up(random, 0, 1)) for _ in range(8)] for _ in range(100)]

    def claims(effects):
        return any(effect.verdict in ("helps", "hurts") for effect in effects)

    assert sum(map(claims, studies)) > 20 and sum(claims(corrected(s)) for s in studies) < 10


@pytest.mark.parametrize(("seeds", "comparisons"), [(2, 1), (5, 9), (20, 3)])
def test_the_least_effect_is_shown_four_times_in_five(seeds, comparisons):
    margin, least = resolution(seeds, comparisons, 0.004)
    found = stats.ttest_1samp(np.random.default_rng(4).normal(least, 0.004, (seeds, 4000)), 0)
    assert np.mean(found.pvalue < 0.05 / comparisons) == pytest.approx(0.8, abs=0.03)
    low, high = found.confidence_interval()
    assert np.sqrt(np.mean(((high - low) / 2) ** 2)) == pytest.approx(margin, rel=0.05)


def test_the_interval_is_the_paired_t_tests():
    ((first, second),) = pairs = made_up(np.random.default_rng(2), 0.01, pairs=1)
    expected = stats.ttest_rel(list(second.values()), list(first.values())).confidence_interval()
    assert paired_effect(pairs).interval == pytest.approx(tuple(expected))


def test_too_little_to_judge_by():
    one = paired_effect([({0: 0.5, 1: 0.1}, {0: 0.9})])
    assert (one.mean, one.seeds, one.interval) == (
        pytest.approx(0.4),
        1,
        None,
    ) and "one seed" in one.verdict
    assert paired_effect([({0: 0.5, 1: 0.6}, {0: 0.6, 1: 0.7})]).interval is None
    assert paired_effect([({0: 0.5}, {1: 0.9})]) is None

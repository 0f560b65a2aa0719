"""Effects, paired by seed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

# A cell's score for each seed that has finished.
BySeed = Mapping[int, float]


@dataclass(frozen=True)
class Effect:
    """A mean difference over seeds. `interval` is Student's 95%, if there is any spread."""

    mean: float
    seeds: int
    interval: tuple[float, float] | None

    @property
    def verdict(self) -> str:
        if self.seeds == 1:
            return "one seed: cannot be judged"
        if self.interval is None:
            return "the same in every seed: add seeds"
        low, high = self.interval
        return "helps" if low > 0 else "hurts" if high < 0 else "cannot be told from noise"


def paired_effect(pairs: Sequence[tuple[BySeed, BySeed]]) -> Effect | None:
    """The second's score less the first's, or None if no pair has a seed in common.

    Runs of one seed share their validation split, so they are not independent: each seed gives one
    difference, the mean over the pairs. Only seeds that every usable pair has are counted, so that
    a failed run cannot shift the balance of the other factors.
    """
    usable = [(first, second) for first, second in pairs if first.keys() & second.keys()]
    seeds = (
        sorted(set.intersection(*(set(side) for pair in usable for side in pair))) if usable else []
    )
    if not seeds:
        return None
    differences = np.array(
        [[second[seed] - first[seed] for seed in seeds] for first, second in usable]
    ).mean(0)
    if np.ptp(differences) < 1e-12:
        return Effect(float(differences.mean()), len(seeds), None)
    low, high = stats.ttest_1samp(differences, 0).confidence_interval(0.95)
    return Effect(float(differences.mean()), len(seeds), (float(low), float(high)))


def mean_and_spread(scores: BySeed) -> tuple[float | None, float | None]:
    """The mean and the sample standard deviation, each where there are enough seeds."""
    values = np.array(list(scores.values()))
    mean = float(values.mean()) if len(values) else None
    spread = float(values.std(ddof=1)) if len(values) > 1 else None
    return mean, spread

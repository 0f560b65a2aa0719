"""Effects, paired by seed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, stats

from pcgraph.reporting.intervals import holm

# A cell's score for each seed that has finished.
BySeed = Mapping[int, float]
_LEVEL = 0.05


@dataclass(frozen=True)
class Effect:
    """A mean difference over seeds. `interval` is Student's 95%, if there is any spread.

    `p` is the t-test's, which `corrected` raises for the number of comparisons.
    """

    mean: float
    seeds: int
    interval: tuple[float, float] | None
    p: float = 1.0

    @property
    def bound(self) -> float | None:
        """How large the effect may be either way, for all that the seeds show."""
        return max(map(abs, self.interval)) if self.interval else None

    @property
    def verdict(self) -> str:
        if self.seeds == 1:
            return "one seed: cannot be judged"
        if self.interval is None:
            return "the same in every seed: add seeds"
        if self.p >= _LEVEL:
            return "cannot be told from noise"
        return "helps" if self.mean > 0 else "hurts"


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
    test = stats.ttest_1samp(differences, 0)
    low, high = map(float, test.confidence_interval(1 - _LEVEL))
    return Effect(float(differences.mean()), len(seeds), (low, high), float(test.pvalue))


def corrected(effects: Sequence[Effect]) -> list[Effect]:
    """With Holm's correction: where no change does anything, 19 studies in 20 claim none."""
    p_values = holm([effect.p for effect in effects])
    return [replace(effect, p=p) for effect, p in zip(effects, p_values, strict=True)]


def resolution(seeds: int, comparisons: int, spread: float) -> tuple[float, float]:
    """Half the width of an interval, and the least effect that is shown four times in five.

    `spread` is the standard deviation of one seed's difference. There must be two seeds or more.
    """
    error, t = spread / seeds**0.5, stats.t(seeds - 1)
    critical = t.isf(_LEVEL / 2 / comparisons)
    shift = optimize.brentq(lambda nc: stats.nct.sf(critical, seeds - 1, nc) - 0.8, 0, 3 * critical)
    return float(t.isf(_LEVEL / 2) * error), float(shift * error)


def mean_and_spread(scores: BySeed) -> tuple[float | None, float | None]:
    """The mean and the sample standard deviation, each where there are enough seeds."""
    values = np.array(list(scores.values()))
    mean = float(values.mean()) if len(values) else None
    spread = float(values.std(ddof=1)) if len(values) > 1 else None
    return mean, spread

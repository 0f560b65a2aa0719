"""95% intervals for shares of a test set, and how they are printed."""

import math
from collections.abc import Sequence
from statistics import NormalDist, mean

Interval = tuple[float, float]

Z = NormalDist().inv_cdf(0.975)


def wilson_interval(share: float, count: int) -> Interval:
    """Wilson's interval for a `share` of `count` clouds. It holds for few clouds, and at 100%."""
    centre = share + Z**2 / (2 * count)
    margin = Z * math.sqrt(share * (1 - share) / count + Z**2 / (4 * count**2))
    scale = 1 + Z**2 / count
    return max(0.0, (centre - margin) / scale), min(1.0, (centre + margin) / scale)


def mean_interval(shares: Sequence[float], counts: Sequence[int]) -> Interval:
    """For the mean of independent shares: their distances to Wilson's ends, added in quadrature."""
    lows, highs = zip(*map(wilson_interval, shares, counts), strict=True)
    below, above = (math.dist(shares, ends) / len(shares) for ends in (lows, highs))
    return mean(shares) - below, mean(shares) + above


def interval_text(interval: Sequence[float]) -> str:
    """`(0.912, 0.95)` as `91.2 to 95.0`."""
    return " to ".join(f"{100 * end:.1f}" for end in interval)


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values, raised so that making many comparisons does not make a false find likelier."""
    corrected, floor = list(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        corrected[place] = floor = max(floor, min(1.0, (len(p_values) - rank) * p_values[place]))
    return corrected

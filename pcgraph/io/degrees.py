"""Longitude and latitude, beside heights that are not in degrees."""

import numpy as np

_METRES_PER_DEGREE = 111_195.0  # on a sphere of the Earth's mean radius


def look_like_degrees(low: np.ndarray, high: np.ndarray) -> bool:
    """Whether a bounding box is a sliver, on the globe and away from its origin.

    No object is a thousand times as tall as it is wide, but a scan in degrees and metres is.
    """
    width, height, place = (high - low)[:2].max(), high[2] - low[2], np.abs(low[:2]).max()
    return bool(0 < 1000 * width < height and 100 * width < place <= 360 and width < 1)


def metres_per_unit(latitude: float) -> np.ndarray:
    """`[3]`, for longitude, latitude and a height in metres. It is good over tens of kilometres."""
    return np.array([_METRES_PER_DEGREE * np.cos(np.radians(latitude)), _METRES_PER_DEGREE, 1])

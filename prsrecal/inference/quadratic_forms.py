"""The distribution of a weighted sum of squared normal variables."""

import numpy as np
from scipy.special import ndtr

from prsrecal._core.arrays import Array

_MIN_VALUE = 1e-6
"""The value, relative to the largest weight, below which the probability is taken as 1."""
_MEAN_OFFSET = 1e-3
"""The relative distance that is kept from the mean, where the formula is 0 / 0."""
_MAX_SADDLEPOINT = 0.5 - 1e-13
"""The upper end of the root search, just below the pole of the cumulant generating function."""


def compute_tail_probability(value: float, weights: Array) -> float:
    """Return ``P(sum(weights * z**2) > value)`` for independent standard normal variables z.

    This is the saddlepoint approximation (Kuonen, Biometrika 1999). With the cumulant generating
    function ``K(s) = -sum(ln(1 - 2 * s * weights)) / 2`` and s the root of ``K'(s) = value``::

        w = sign(s) * sqrt(2 * (s * value - K(s)))
        v = s * sqrt(K''(s))
        P = 1 - Phi(w + ln(v / w) / w)
    """
    from scipy.optimize import brentq

    value, weights = value / weights.max(), weights[weights > 0] / weights.max()
    if value < _MIN_VALUE:
        return 1.0
    if abs(value / weights.sum() - 1) < _MEAN_OFFSET:
        value = weights.sum() * (1 + _MEAN_OFFSET)
    lower_bound = -len(weights) / value
    saddlepoint = brentq(
        lambda s: (weights / (1 - 2 * s * weights)).sum() - value, lower_bound, _MAX_SADDLEPOINT
    )
    denominators = 1 - 2 * saddlepoint * weights
    w = np.sign(saddlepoint) * np.sqrt(2 * saddlepoint * value + np.log(denominators).sum())
    v = saddlepoint * np.sqrt(2 * ((weights / denominators) ** 2).sum())
    return float(ndtr(-w - np.log(v / w) / w))

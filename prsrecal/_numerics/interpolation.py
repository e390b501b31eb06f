"""Interpolate with a monotone cubic, without SciPy, so that prediction need not import it."""

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._numerics.sorted_search import count_at_or_below


def interpolate_monotone_cubic(x: Array, y: Array, points: Array) -> Array:
    """Evaluate the monotone cubic through the knots (`x`, `y`) at `points` inside their range.

    `x` and `y` are strictly increasing, with shape (k,) and k >= 2. The curve is a cubic Hermite
    spline. Its slope at an interior knot is a weighted harmonic mean of the adjacent secants
    (Fritsch and Butland, 1984), and at an end knot is the adjacent secant.
    """
    widths = np.diff(x)
    secants = np.diff(y) / widths
    left_weights, right_weights = 2 * widths[1:] + widths[:-1], widths[1:] + 2 * widths[:-1]
    interior_slopes = (left_weights + right_weights) / (
        left_weights / secants[:-1] + right_weights / secants[1:]
    )
    slopes = np.concatenate([secants[:1], interior_slopes, secants[-1:]])
    quadratic = (3 * secants - 2 * slopes[:-1] - slopes[1:]) / widths
    cubic = (slopes[:-1] + slopes[1:] - 2 * secants) / widths**2
    interval = count_at_or_below(x[1:-1], points)
    offset = points - x[interval]
    return y[interval] + offset * (
        slopes[interval] + offset * (quadratic[interval] + offset * cubic[interval])
    )

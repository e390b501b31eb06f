"""Build restricted cubic splines, as in Harrell's Regression Modeling Strategies."""

import numpy as np

from prsrecal._core.arrays import Array, evaluate_in_chunks
from prsrecal._numerics.descriptive_statistics import EmpiricalDistribution

_SMOOTHING_HALF_WIDTH = 0.02
"""A knot averages the quantiles within this probability, so that it is no one person's value."""
_MIN_KNOT_SPACING = 1e-3
"""A knot within this fraction of the knots' range of the previous knot is dropped."""


def choose_spline_knots(distribution: EmpiricalDistribution, knot_count: int) -> tuple[float, ...]:
    """Return `knot_count` spline knots at Harrell's quantiles of `distribution`, or fewer if tied.

    The quantiles are evenly spaced from 0.05 to 0.95, or from 0.1 to 0.9 for three knots.
    """
    tail_probability = 0.1 if knot_count == 3 else 0.05
    knots = distribution.compute_smoothed_quantiles(
        np.linspace(tail_probability, 1 - tail_probability, knot_count), _SMOOTHING_HALF_WIDTH
    )
    is_distinct = np.diff(knots, prepend=-np.inf) > _MIN_KNOT_SPACING * np.ptp(knots)
    return tuple(knots[is_distinct].tolist())


def compute_spline_basis(
    x: Array, knots: tuple[float, ...], column_index: int | None = None
) -> list[Array]:
    """Return the k - 2 nonlinear columns of the restricted cubic spline basis at `x`, for k knots.

    If `column_index` is given, the list holds only that column.

    With knots t, ``a = t[-2]``, ``b = t[-1]`` and ``c(u) = max(x - u, 0)**3``, column j is::

        (c(t[j]) - c(a) + (c(b) - c(a)) * (a - t[j]) / (b - a)) / (b - t[0])**2

    This is the scaling of R's rms. Fewer than three knots give no columns.
    """
    if len(knots) < 3:
        return []
    *leading_knots, penultimate, last = knots
    column_knots = np.array(
        leading_knots if column_index is None else [leading_knots[column_index]]
    )[:, None]

    def evaluate_chunk(rows: slice) -> Array:
        """Return the nonlinear restricted cubic spline terms at ``x[rows]``, one term per row."""
        penultimate_cube = _cube_positive_part(x[rows] - penultimate)
        tail_correction = (_cube_positive_part(x[rows] - last) - penultimate_cube) / (
            last - penultimate
        )
        return (
            _cube_positive_part(x[rows] - column_knots)
            - penultimate_cube
            + tail_correction * (penultimate - column_knots)
        ) * (last - knots[0]) ** -2

    return list(evaluate_in_chunks(evaluate_chunk, len(x)))


def _cube_positive_part(values: Array) -> Array:
    """Return ``max(values, 0)**3``, overwriting `values`."""
    values.clip(0, np.inf, out=values)
    return np.multiply(values * values, values, out=values)

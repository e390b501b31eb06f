"""Compute standard normal quantiles and quadrature, and solve for a model's intercept."""

from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.exceptions import InputError

_GRID_LIMIT = 10
"""The half-width of the quadrature grid, in SDs. The normal mass beyond it is under 1e-22."""
_BRACKET_HALF_WIDTHS = 2.0 ** np.arange(10)
"""The half-widths, from 1 to 512, that are tried in turn to bracket an intercept."""
_INTERCEPT_TOLERANCE = 1e-13
"""The absolute error at which the search for an intercept stops."""


def compute_normal_critical_value(level: float = 0.95) -> float:
    """Return the z of a two-sided normal interval at the confidence `level`: 1.96 for 0.95."""
    if not 0 < level < 1:
        raise InputError(f"An interval's level must lie between 0 and 1, as 0.95; got {level!r}.")
    return NormalDist().inv_cdf(0.5 + level / 2)


def build_normal_quadrature(point_count: int = 401) -> tuple[Array, Array]:
    """Return `point_count` evenly spaced points, and weights proportional to the normal density.

    ``weights @ f(points)`` approximates ``E[f(Z)]`` for a smooth f and a standard normal Z.
    """
    points = np.linspace(-_GRID_LIMIT, _GRID_LIMIT, point_count)
    density = np.exp(-(points**2) / 2)
    return points, density / density.sum()


def solve_intercept_shift(
    target: float, mean_risk: Callable[[float], Any], guess: float = 0.0
) -> float:
    """Return the change in a model's intercept that makes its mean predicted risk equal `target`.

    `mean_risk` maps a shift to the mean risk, and must be increasing. The root is found by Brent's
    method, in a widening bracket around `guess`. If no bracket contains it, raise an `InputError`.
    """
    from scipy.optimize import brentq

    for half_width in _BRACKET_HALF_WIDTHS:
        low, high = guess - half_width, guess + half_width
        if mean_risk(low) <= target <= mean_risk(high):
            return brentq(
                lambda shift: mean_risk(shift) - target, low, high, xtol=_INTERCEPT_TOLERANCE
            )
    raise InputError(f"No intercept gives a mean risk of {target:g}. Check the predictors' units.")

"""The random-effects model of estimates whose true values vary between groups."""

from typing import NamedTuple

import numpy as np

from prsrecal._core.arrays import Array

_RELATIVE_TAU2_GRID = np.append(0, np.geomspace(1e-6, 2, 60))
"""The trial values of tau², relative to the estimates' squared range plus their least variance."""
_TAU2_TOLERANCE = 1e-14
"""The absolute tolerance of the search between grid points."""


class RandomEffects(NamedTuple):
    """A fit of ``y[i] ~ Normal(mean, variances[i] + tau2)`` to one estimate per group."""

    mean: float
    variance: float
    """The Knapp-Hartung variance of the mean, with one df fewer than there are estimates."""
    known_tau2_variance: float
    """The variance of the mean if `tau2` were known."""
    tau2: float
    """The variance of the true values, by REML."""

    @classmethod
    def from_estimates(cls, y: Array, variances: Array) -> RandomEffects:
        """Fit a random-effects meta-analysis to the estimates `y`, with sampling `variances`.

        Both have one element per group. The between-group variance tau² is estimated by REML. With
        ``w = 1 / (variances + tau2)`` and k groups, the mean is ``sum(w * y) / sum(w)`` and its
        variance is ``sum(w * (y - mean)**2) / ((k - 1) * sum(w))`` (Knapp and Hartung, Stat Med
        2003).
        """
        tau2 = _estimate_tau2(y, variances)
        weights = 1 / (variances + tau2)
        mean = np.average(y, weights=weights)
        variance = np.average((y - mean) ** 2, weights=weights) / (len(y) - 1)
        return cls(float(mean), float(variance), float(1 / weights.sum()), tau2)


def _estimate_tau2(y: Array, variances: Array) -> float:
    """Return the REML estimate of tau², the between-group variance in a meta-analysis.

    `y` has each group's estimate, and `variances` its sampling variance.

    The likelihood can have two maxima, so a grid locates the higher one before a bounded search.
    """
    from scipy.optimize import minimize_scalar

    def compute_deviance(tau2: float) -> float:
        """Return minus twice the restricted log-likelihood, up to a constant.

        `tau2` is the between-group variance of the random-effects model.
        """
        weights = 1 / (variances + tau2)
        weighted_squares = weights @ (y - np.average(y, weights=weights)) ** 2
        return float(weighted_squares - np.log(weights).sum() + np.log(weights.sum()))

    grid = _RELATIVE_TAU2_GRID * (np.ptp(y) ** 2 + variances.min())
    best_index = int(np.argmin([compute_deviance(tau2) for tau2 in grid]))
    bounds = grid[max(best_index - 1, 0)], grid[min(best_index + 1, len(grid) - 1)]
    optimum = minimize_scalar(compute_deviance, bounds=bounds, options={"xatol": _TAU2_TOLERANCE})
    return float(optimum.x) if optimum.fun < compute_deviance(0) else 0.0

"""Compute weighted quantiles, means, standard deviations and ranks."""

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._numerics.event_times import TIE_TOLERANCE

_SMOOTHING_POINT_COUNT = 9
"""The number of quantiles that a smoothed quantile averages."""
_RANK_TOLERANCE = 1e-10
"""The relative singular value below which covariates are treated as collinear."""


class EmpiricalDistribution:
    """A weighted empirical distribution, sorted once so that its quantiles are cheap."""

    def __init__(self, x: Array, weights: Array | None = None) -> None:
        """Sort the values `x` and accumulate their `weights`, which are equal if None."""
        if weights is None:
            self._sorted_values, self._cumulative_weights = np.sort(x), None
        else:
            order = np.argsort(x)
            self._sorted_values = x.take(order)
            self._cumulative_weights = np.cumsum(weights.take(order))

    def compute_quantiles(self, probabilities: Array) -> Array:
        """Return the smallest value x with ``F(x) >= p``, for each p in `probabilities`.

        F is the weighted empirical distribution function. There is no interpolation.
        """
        probabilities = probabilities * (
            1 - TIE_TOLERANCE
        )  # so that rounding error cannot skip a value
        if self._cumulative_weights is None:
            ranks = np.ceil(probabilities * len(self._sorted_values)).astype(int)
            return self._sorted_values[np.maximum(ranks - 1, 0)]
        target_weights = probabilities * self._cumulative_weights[-1]
        return self._sorted_values[self._cumulative_weights.searchsorted(target_weights)]

    def compute_smoothed_quantiles(self, probabilities: Array, half_width: float) -> Array:
        """Return a locally averaged quantile at each p in `probabilities`.

        It is the mean of nine quantiles from ``p - half_width`` to ``p + half_width``. The
        averaging keeps a reported quantile from disclosing one person's value.
        """
        return self.compute_quantiles(
            probabilities[:, None] + np.linspace(-half_width, half_width, _SMOOTHING_POINT_COUNT)
        ).mean(axis=1)


def compute_weighted_quantiles(x: Array, weights: Array | None, probabilities: Array) -> Array:
    """Return the quantiles of `x` at `probabilities`, under `weights`, without interpolation."""
    return EmpiricalDistribution(x, weights).compute_quantiles(np.asarray(probabilities))


def compute_mean_and_sd(x: Array, weights: Array | None) -> tuple[float, float]:
    """Return the mean and standard deviation of `x` under `weights`.

    The variance is ``sum(w * (x - mean)**2) / (n - 1)``, with the weights w scaled to a mean of 1.
    """
    mean = np.average(x, weights=weights)
    deviations = x - mean
    sum_of_squares = (
        deviations @ deviations
        if weights is None
        else (deviations * weights) @ deviations / weights.mean()
    )
    variance = sum_of_squares / max(len(x) - 1, 1)
    return float(mean), float(np.sqrt(variance))


def compute_residual_sd(x: Array, covariates: Array, weights: Array | None) -> float:
    """Return the residual SD of the regression of `x` on `covariates`, by weighted least squares.

    `x` and `weights` have shape (n,), and `covariates` (p, n). The regression has an intercept, and
    the variance has ``n - 1 - rank`` degrees of freedom.
    """
    if not len(covariates):
        return compute_mean_and_sd(x, weights)[1]
    centred = covariates - np.average(covariates, axis=1, weights=weights)[:, None]
    weighted = centred if weights is None else centred * weights
    slopes, _, rank, _ = np.linalg.lstsq(weighted @ centred.T, weighted @ x, rcond=_RANK_TOLERANCE)
    df_correction = (len(x) - 1) / max(len(x) - 1 - int(rank), 1)
    return compute_mean_and_sd(x - slopes @ centred, weights)[1] * df_correction**0.5


def compute_mid_ranks(ranks: Array) -> Array:
    """Return the number of lower `ranks` plus half the number of equal ones, for each element.

    `ranks` are non-negative integers. An element counts as equal to itself.
    """
    counts = np.bincount(ranks)
    return (np.cumsum(counts) - counts / 2)[ranks]

"""Correct intervals whose robust variance depends on few clusters or a few large weights.

docs/formulas.md gives the correction.
"""

from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

from prsrecal._core.arrays import Array, divide_or_zero, iterate_row_chunks
from prsrecal._numerics.normal import compute_normal_critical_value

_LARGE_SAMPLE_DF = 200
"""The degrees of freedom at and above which intervals are the normal ones."""
_MIN_JACKKNIFE_DF = 12
"""The floor on df in the jackknife factor. It limits a unit's leverage to about a quarter."""
_MIN_DIVISOR = 1e-300
"""The floor on a divisor, which prevents division by zero."""


def compute_satterthwaite_df(influence: Array, sums_of_squares: Array, max_df: float) -> Array:
    """Return the Satterthwaite degrees of freedom of each statistic's sandwich variance.

    They are ``2 * sum(u**2)**2 / sum(u**4)``, capped at `max_df`, and are few when a few sampling
    units dominate the variance. u is a row of `influence`, which has shape (statistics, units).
    `sums_of_squares` is each row's ``sum(u**2)``.
    """
    scale, fourth_moments = (
        1 / np.maximum(sums_of_squares, _MIN_DIVISOR)[:, None],
        np.zeros(len(influence)),
    )
    for rows in iterate_row_chunks(influence.shape[1]):
        variance_fractions = np.square(influence[:, rows]) * scale
        fourth_moments += np.vecdot(variance_fractions, variance_fractions)
    return np.minimum(
        np.where(fourth_moments > 0, divide_or_zero(np.array(2.0), fourth_moments), np.inf), max_df
    )


def compute_critical_value(df: Array | float, level: float = 0.95) -> Any:
    """Return the multiple of a robust standard error that gives an interval at confidence `level`.

    `df` is the variance's degrees of freedom. The result is Student's t quantile on
    ``1 / (1 / df - 1 / 200)`` df, times the factor by which the jackknife's standard error exceeds
    the sandwich's. From 200 df it equals the normal quantile.
    """
    z = compute_normal_critical_value(level)
    if np.min(df, initial=np.inf) >= _LARGE_SAMPLE_DF:
        return z + np.zeros_like(df)
    tapered_df = _taper_df(df)
    return stdtrit(tapered_df, 0.5 + level / 2) * _compute_jackknife_factor(tapered_df)


def compute_widening_factor(df: Array | float) -> Any:
    """Return the factor by which the small-sample correction widens a normal 95% interval.

    `df` is the degrees of freedom of the robust variance. The factor is 1 from 200 df.
    """
    return compute_critical_value(df) / compute_normal_critical_value()


def widen_covariance(covariance: Array, df: Array) -> Array:
    """Inflate a robust `covariance` so that normal 95% intervals have the small-sample correction.

    `df` (p,) has the degrees of freedom of each variance in `covariance` (p, p). Correlations are
    unchanged, and so is a variance with 200 df or more.
    """
    factors = compute_widening_factor(df)
    return covariance * np.outer(factors, factors)


def widen_covariance_for_wald_test(
    covariance: Array, df: Array, cluster_count: int | None
) -> Array:
    """Inflate a robust `covariance` (p, p) by the small-sample correction that a Wald test needs.

    Each standard error is multiplied by a widening factor for its degrees of freedom in `df` (p,).

    An F reference on ``cluster_count - 1`` df already widens by t / z, so each widening factor is
    divided by that, to a minimum of 1. `cluster_count` is None without clusters.
    """
    reference_factor = (
        stdtrit(cluster_count - 1, 0.975) / compute_normal_critical_value()
        if cluster_count
        else 1.0
    )
    factors = np.maximum(compute_widening_factor(df) / reference_factor, 1)
    return covariance * np.outer(factors, factors)


def compute_two_sided_p_value(z: Array, df: Array | float) -> Array:
    """Return the two-sided p-value of `z`, an estimate divided by its robust standard error.

    `df` is the variance's degrees of freedom. The small-sample correction is that of
    `compute_critical_value`, so that p-values and intervals agree.
    """
    tapered_df = _taper_df(df)
    return 2 * stdtr(tapered_df, -np.abs(z) / _compute_jackknife_factor(tapered_df))


def _taper_df(df: Array | float) -> Array:
    """Return the df for Student's t, inflated so that the small-sample correction fades out.

    The result is ``1 / (1 / df - 1 / 200)``: near `df` when that is small, and effectively infinite
    (1e300) at 200 and above, where t intervals become normal ones without a jump.
    """
    return 1 / np.maximum(1 / np.asarray(df) - 1 / _LARGE_SAMPLE_DF, _MIN_DIVISOR)


def _compute_jackknife_factor(df: Array) -> Array:
    """Return the approximate ratio of the jackknife standard error to the sandwich one.

    It corrects the sandwich's downward bias when its variance has few degrees of freedom `df`. The
    ratio, ``sqrt(1 + 4 / max(df, 12))``, is a first-order approximation in which a sampling unit's
    leverage is its fraction of the variance.
    """
    return np.sqrt(1 + 4 / np.maximum(df, _MIN_JACKKNIFE_DF))

"""Estimates with intervals, and chi-square tests."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc

from prsrecal._core.arrays import Array
from prsrecal._numerics.normal import compute_normal_critical_value
from prsrecal._numerics.small_sample import compute_critical_value

Z = compute_normal_critical_value()
"""The standard normal quantile for a two-sided 95% interval."""
_BOUNDARY_TOLERANCE = 1e-12
"""The distance from 0 or 1 within which a proportion is on the boundary."""
_MAX_EXPONENT = 709
"""The largest whole number whose exponential is a finite float."""
_MIN_VARIANCE = 1e-24
"""The variance at or below which a Wald test has no statistic."""
_SINGULAR_EIGENVALUE = 1e-12
"""The eigenvalue at or below which a correlation matrix is singular."""


class Estimate(NamedTuple):
    """A value with its standard error and 95% interval."""

    estimate: float
    se: float = np.nan
    lower: float = np.nan
    upper: float = np.nan

    @classmethod
    def from_se(cls, value: float, se: float, df: float = np.inf) -> Estimate:
        """Build the interval ``value +/- t * se``, where t has `df` degrees of freedom."""
        value, se = float(value), float(se)
        margin = se * (Z if df == np.inf else float(compute_critical_value(df)))
        return cls(value, se, value - margin, value + margin)

    @classmethod
    def from_positive_value(cls, value: float, se: float, df: float = np.inf) -> Estimate:
        """Build a 95% interval that is symmetric on the log scale, or none unless `value` > 0.

        `se` is on the scale of `value`, and has `df` degrees of freedom.
        """
        return (
            cls.from_se(math.log(value), se / value, df).apply_exp()
            if value > 0
            else cls(float(value))
        )

    @classmethod
    def from_proportion(cls, value: float, se: float, df: float, sample_size: float) -> Estimate:
        """Build Wilson's interval for the proportion `value`, at its effective sample size.

        That size is ``n = value * (1 - value) / se**2``, or `sample_size` if `value` is 0 or 1.
        With t the critical value on `df` degrees of freedom and ``k = t**2 / n``, the limits are::

            (value + k / 2 +/- sqrt(k * value * (1 - value) + k**2 / 4)) / (1 + k)
        """
        value = float(np.clip(value, 0, 1))
        is_interior = _BOUNDARY_TOLERANCE < value < 1 - _BOUNDARY_TOLERANCE
        inverse_size = se**2 / (value * (1 - value)) if is_interior else 1 / sample_size
        k = float(compute_critical_value(df)) ** 2 * inverse_size
        centre, margin = value + k / 2, np.sqrt(k * value * (1 - value) + k**2 / 4)
        lower, upper = (centre - margin) / (1 + k), (centre + margin) / (1 + k)
        return cls(
            value, float(se), float(np.clip(lower, 0, value)), float(np.clip(upper, value, 1))
        )

    def scale_by(self, factor: float) -> Estimate:
        """Multiply the estimate, its standard error and its interval by `factor`."""
        lower, upper = sorted([self.lower * factor, self.upper * factor])
        return Estimate(self.estimate * factor, self.se * abs(factor), lower, upper)

    def shift_by(self, shift: float) -> Estimate:
        """Add `shift` to the estimate and its interval."""
        return Estimate(self.estimate + shift, self.se, self.lower + shift, self.upper + shift)

    def apply_exp(self) -> Estimate:
        """Exponentiate the estimate and its interval, with the delta method's standard error."""
        value, lower, upper = (
            math.inf if x > _MAX_EXPONENT else math.exp(x)
            for x in (self.estimate, self.lower, self.upper)
        )
        return Estimate(value, value * self.se, lower, upper)


class ChiSquareTest(NamedTuple):
    """The statistic, degrees of freedom and p-value of a chi-square test."""

    statistic: float
    df: int
    p_value: float

    @classmethod
    def from_statistic(cls, statistic: float, df: int) -> ChiSquareTest:
        """Build the test of a chi-square `statistic`, floored at 0, on `df` degrees of freedom.

        If `df` is 0, the statistic is 0 and the p-value is 1.
        """
        statistic = max(float(statistic), 0.0) if df else 0.0
        return cls(statistic, int(df), float(chdtrc(df, statistic)) if df else 1.0)

    @classmethod
    def from_wald(
        cls, difference: Array, covariance: Array, cluster_count: int | None = None
    ) -> ChiSquareTest:
        """Test `difference` = 0 by the statistic ``difference' inv(covariance) difference``.

        The statistic is NaN if `covariance` is singular. A covariance from m = `cluster_count`
        clusters is itself uncertain, so the p-value is then Hotelling's, from F(df, m - df) (Korn
        and Graubard 1990).
        """
        df, variances = len(difference), np.diag(covariance)
        if not df:
            return cls.from_statistic(0, 0)
        if not variances.min() > _MIN_VARIANCE or (
            cluster_count is not None and cluster_count <= df
        ):
            return cls(np.nan, df, np.nan)
        sd = np.sqrt(variances)
        eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(sd, sd))
        if not eigenvalues[0] > _SINGULAR_EIGENVALUE:
            return cls(np.nan, df, np.nan)
        test = cls.from_statistic((((difference / sd) @ eigenvectors) ** 2 / eigenvalues).sum(), df)
        if cluster_count is None:
            return test
        f_statistic = test.statistic * (cluster_count - df) / (df * (cluster_count - 1))
        return test._replace(p_value=float(fdtrc(df, cluster_count - df, f_statistic)))


def tabulate_rows(rows: Mapping[Any, Any], row_type: Any = Estimate) -> pd.DataFrame:
    """Return a table of `rows`, which maps labels to named tuples of `row_type`."""
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=list(row_type._fields))

"""Compute a covariance and its degrees of freedom from the influence of independent units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._numerics.small_sample import compute_satterthwaite_df
from prsrecal._numerics.sums import compute_cross_products


@dataclass(frozen=True)
class UnitTotals:
    """The influence `values` of independent sampling units, with shape (statistics, units).

    The covariance is ``factor * values @ values.T + extra_covariance``.
    """

    values: Array
    factor: float
    extra_covariance: Array | float
    max_df: float | None
    """The cap on the degrees of freedom, or None if there is no small-sample correction."""

    def compute_covariance_and_df(self) -> tuple[Array, Array]:
        """Return the covariance of the statistics, and the degrees of freedom of each variance."""
        return self.factor * self._cross_products + self.extra_covariance, self.compute_df()

    @cached_property
    def _cross_products(self) -> Array:
        """The cross products of the sampling units' influence totals, ``values @ values.T``."""
        return compute_cross_products(self.values)

    def compute_df(self, contrasts: Array | None = None) -> Array:
        """Return the Satterthwaite degrees of freedom of each statistic's sandwich variance.

        If `contrasts` is given, return those of each linear combination of the statistics in its
        rows. They are capped at `max_df`, or infinite if that is None (no small-sample correction).
        """
        values, products = self.values, self._cross_products
        if contrasts is not None:
            values = np.dot(contrasts, values)
            products = compute_cross_products(values)
        if self.max_df is None:
            return np.full(len(values), np.inf)
        return compute_satterthwaite_df(values, products.diagonal(), self.max_df)

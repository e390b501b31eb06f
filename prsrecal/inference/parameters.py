"""Named coefficients with their covariance and degrees of freedom."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from prsrecal._core.arrays import Array
from prsrecal._numerics.normal import compute_normal_critical_value
from prsrecal._numerics.small_sample import (
    compute_critical_value,
    compute_two_sided_p_value,
    compute_widening_factor,
)


class Parameters(NamedTuple):
    """Named coefficients, with the covariance and degrees of freedom for their inference."""

    names: list[Any]
    values: Array
    covariance: Array
    df: Array | float = np.inf
    """The degrees of freedom of each robust variance."""
    imputation_df: Array | None = None
    """Rubin's degrees of freedom, if imputed copies were pooled."""

    def compute_critical_values(self, level: float) -> Array:
        """Return the half-width, in standard errors, of each interval at the confidence `level`.

        It includes the small-sample correction on `df` and, after multiple imputation, Student's t
        on Rubin's degrees of freedom.
        """
        complete_data_values = compute_critical_value(self.df, level)
        if self.imputation_df is None:
            return complete_data_values
        return (
            complete_data_values
            / compute_normal_critical_value(level)
            * stdtrit(self.imputation_df, 0.5 + level / 2)
        )

    def compute_p_values(self, z: Array) -> Array:
        """Return the two-sided p-value of each `z`, an estimate divided by its standard error."""
        if self.imputation_df is None:
            return compute_two_sided_p_value(z, self.df)
        return 2 * stdtr(self.imputation_df, -np.abs(z) / compute_widening_factor(self.df))

    def take_subset(self, indices: Array) -> Parameters:
        """Return the coefficients at `indices`, with their covariance and degrees of freedom."""
        return Parameters(
            [self.names[j] for j in indices],
            self.values[indices],
            self.covariance[np.ix_(indices, indices)],
            np.broadcast_to(self.df, len(self.names))[indices],
            None if self.imputation_df is None else self.imputation_df[indices],
        )

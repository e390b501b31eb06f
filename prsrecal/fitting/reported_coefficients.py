"""Convert a fit's parameters to the coefficients that a result reports."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from prsrecal._core.arrays import Array
from prsrecal._core.exceptions import FitError, InputError, require
from prsrecal._core.library_calls import suppress_library_warnings
from prsrecal.fitting.design import INTERCEPT, Coefficient
from prsrecal.fitting.families.family import ModelFrame
from prsrecal.fitting.matrix import ModelMatrix
from prsrecal.fitting.regression_fit import Fit
from prsrecal.fitting.solver import MAX_LIBRARY_DISCREPANCY, describe_library_limitation
from prsrecal.inference.parameters import Parameters

_SIGNIFICANT_DIGITS = 12
"""The digits of a reconstructed column that are free of rounding error."""


def compute_parameters(fit: Fit, names: list[str], contrasts: Array) -> Parameters:
    """Return the linear `contrasts` of the coefficients of `fit`, with their covariance.

    `contrasts` has one row of weights for each of `names`, and one column per parameter.
    """
    covariance = contrasts @ fit.covariance @ contrasts.T
    return Parameters(names, contrasts @ fit.values, covariance, fit.compute_contrast_df(contrasts))


def build_reporting_contrasts(
    coefficients: Iterable[Coefficient], matrix: ModelMatrix, free: Sequence[str]
) -> tuple[list[str], Array]:
    """Return the names of the reported `coefficients`, and the contrasts that compute them.

    A coefficient is reported if its column is in `free`. The contrasts have a row for each, and a
    column for each parameter of `matrix`.
    """
    reported = [coefficient for coefficient in coefficients if coefficient.column in free]
    contrasts = np.zeros((len(reported), len(matrix.names)))
    for row, coefficient in zip(contrasts, reported, strict=True):
        row[[matrix.position[name] for name in coefficient.weights]] = list(
            coefficient.weights.values()
        )
    return [coefficient.name for coefficient in reported], contrasts


def compute_reported_columns(matrix: ModelMatrix, free: Array, contrasts: Array) -> Array:
    """Return the predictor that each reported coefficient, except a shape, multiplies.

    With X the unstandardised `free` columns of `matrix` and C the `contrasts` for them, the result
    is ``inv(C') @ X``, with shape (coefficient_count, row_count).
    """
    column_indices = free[free < len(matrix.x)]
    columns = (
        matrix.x[column_indices] * matrix.scale[column_indices, None]
        + matrix.centre[column_indices, None]
    )
    return np.linalg.solve(contrasts[: len(column_indices), column_indices].T, columns)


@dataclass(frozen=True)
class ReportedFit:
    """The fit whose coefficients a result reports: after selection and before shrinkage."""

    frame: ModelFrame
    fit: Fit
    coefficients: tuple[Coefficient, ...]

    @cached_property
    def _names_and_contrasts(self) -> tuple[list[str], Array]:
        """The reported coefficients' names, and the matrix that computes them from the fit."""
        return build_reporting_contrasts(self.coefficients, self.fit.matrix, self.fit.estimated)

    @cached_property
    def parameters(self) -> Parameters:
        """The reported coefficients, with their covariance and degrees of freedom."""
        return compute_parameters(self.fit, *self._names_and_contrasts)

    def compute_dfbeta(self) -> pd.DataFrame:
        """Return each person's first-order influence (dfbeta) on each reported coefficient."""
        (names, contrasts), fit, cohort = self._names_and_contrasts, self.fit, self.frame.cohort
        require(names, "Influence is undefined, because this fit estimated no coefficient.")
        values = contrasts @ fit.matrix.unstandardise[:, fit.free] @ fit.maximum.influence
        if (person_indices := self.frame.sample.person_indices) is not None:
            values = np.array([np.bincount(person_indices, row, cohort.sample.n) for row in values])
        return pd.DataFrame(values.T, index=cohort.index, columns=names)

    def refit_with_library(self) -> Any:
        """Refit the model with statsmodels or lifelines, and return the library's fitted object.

        Its parameters are the reported coefficients. Raise `InputError` if the library cannot
        express the model, and `FitError` if its estimates differ from the reported ones.
        """
        (names, contrasts), fit = self._names_and_contrasts, self.fit
        matrix, family = fit.matrix, self.frame.family
        fixed_indices = np.setdiff1d(fit.active, fit.free)
        if obstacle := describe_library_limitation(
            family, fit.estimated, bool(len(fixed_indices)), fit.firth
        ):
            raise InputError(f"There is no {family.library} fit of this model, since {obstacle}.")
        # Rounding errors would break the ties in a binary column.
        values = (
            _round_significant_digits(row)
            for row in compute_reported_columns(matrix, fit.free, contrasts)
        )
        columns = {name: row for name, row in zip(names, values, strict=False) if name != INTERCEPT}
        offset = self.frame.index if len(fixed_indices) else None
        with suppress_library_warnings():
            fitted, estimate = family.fit_library(matrix.likelihood, columns, offset)
        _, reported, covariance, *_ = self.parameters
        if not (
            np.abs(estimate - reported) <= MAX_LIBRARY_DISCREPANCY * np.sqrt(covariance.diagonal())
        ).all():
            raise FitError(
                f"{family.library} does not reach the maximum with the predictors in their own "
                "units. Centre and scale them, and fit again."
            )
        return fitted


def _round_significant_digits(values: Array) -> Array:
    """Round `values` to `_SIGNIFICANT_DIGITS` digits of their largest absolute value."""
    return np.round(values, _SIGNIFICANT_DIGITS - int(np.ceil(np.log10(np.abs(values).max()))))

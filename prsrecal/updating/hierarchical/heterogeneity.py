"""Tests of whether the groups' coefficients differ."""

from collections.abc import Sequence
from copy import replace

import numpy as np
from scipy.special import fdtrc

from prsrecal._core.arrays import Array
from prsrecal.fitting.families.glm import GLMLikelihood
from prsrecal.fitting.regression_fit import Fit
from prsrecal.inference.estimates import ChiSquareTest

_MAX_LEVERAGE = 0.5
"""The cap on a unit's leverage, so that its influence is at most doubled."""


def compute_contrast_covariance(fit: Fit) -> Array:
    """Return the covariance of `fit` for comparing groups, in which a common prevalence cancels."""
    sample = fit.matrix.sample
    if sample.case_control is None or sample.strata is not None:
        return fit.maximum.covariance
    return replace(sample, case_control=None).compute_covariance(fit.maximum.influence)


def compute_jackknife_covariance(fit: Fit) -> tuple[Array, Array]:
    """Return the leverage-corrected covariance of `fit`, and the df of each of its variances.

    A sandwich variance that depends on a few heavy people or clusters is too small and is noisy, so
    a test between groups rejects too often. Each unit's influence u is divided by one minus its
    leverage, and ``df = 2 * sum(u**2)**2 / sum(u**4)``. A model-based covariance is unchanged.
    """
    matrix, sample = fit.matrix, fit.matrix.sample
    if not sample.needs_robust_variance:
        return fit.maximum.covariance, np.full(len(fit.free), np.inf)
    assert isinstance(matrix.likelihood, GLMLikelihood)
    curvature = sample.apply_weights(
        matrix.likelihood.compute_derivatives(fit.compute_linear_predictor(), slice(None))[2]
    )
    x = matrix.select_predictors(fit.free)
    influence = fit.maximum.influence
    leverage = curvature * (np.linalg.solve(fit.maximum.information, x) * x).sum(axis=0)
    if (units := sample.clusters if sample.cluster_count else sample.person_indices) is not None:
        influence = np.array([np.bincount(units, row) for row in influence])
        leverage = np.bincount(units, leverage)
    squares = influence**2
    corrected_squares = squares / (1 - np.minimum(leverage, _MAX_LEVERAGE)) ** 2
    inflation = np.sqrt(corrected_squares.sum(axis=1) / squares.sum(axis=1))
    df = 2 * squares.sum(axis=1) ** 2 / (squares**2).sum(axis=1)
    return compute_contrast_covariance(fit) * np.outer(inflation, inflation), df


def run_q_test(
    fits: Sequence[Fit], variances: Sequence[tuple[Array, Array]], columns: Sequence[str]
) -> ChiSquareTest | None:
    """Test that the coefficients of `columns` are equal in all the `fits` that estimate them.

    `variances` has each fit's covariance and the degrees of freedom of its diagonal. Return None if
    fewer than two fits estimate them.
    """
    values, covariances, inverse_df = [], [], []
    for fit, (covariance, df) in zip(fits, variances, strict=True):
        if set(columns) <= set(fit.estimated):
            indices = [fit.estimated.index(column) for column in columns]
            values.append(fit.theta[fit.free[indices]])
            covariances.append(covariance[np.ix_(indices, indices)])
            inverse_df.append((1 / df[indices]).mean())
    if len(values) < 2:
        return None
    return _compute_cochran_q(np.array(values), np.array(covariances), np.array(inverse_df))


def _compute_cochran_q(values: Array, covariances: Array, inverse_df: Array) -> ChiSquareTest:
    """Return Cochran's Q, referred to F for estimated variances (Welch 1951; Johansen 1980).

    `values` has shape (g, p), `covariances` (g, p, p) and `inverse_df` (g,). With weights W, the
    inverse covariances, and residuals r from the weighted mean, ``Q = sum(r @ W @ r)`` on
    ``q = (g - 1) * p`` degrees of freedom. With ``M = I - inv(sum(W)) @ W`` and
    ``a = sum((trace(M @ M) + trace(M)**2) * inverse_df) / 2``, the statistic
    ``Q / (q + 2 * a - 6 * a / (q + 2))`` follows ``F(q, q * (q + 2) / (3 * a))``.
    """
    weights = np.linalg.pinv(covariances, hermitian=True)
    relative_weights = np.linalg.solve(weights.sum(axis=0), weights)
    residuals = values - np.einsum("gij,gj->i", relative_weights, values)
    q = values.size - values.shape[1]
    test = ChiSquareTest.from_statistic(np.einsum("gi,gij,gj->", residuals, weights, residuals), q)
    m = np.eye(values.shape[1]) - relative_weights
    a = inverse_df @ (np.einsum("gij,gji->g", m, m) + np.einsum("gii->g", m) ** 2) / 2
    if not a > 0:
        return test
    f_statistic = test.statistic / (q + 2 * a - 6 * a / (q + 2))
    return test._replace(p_value=float(fdtrc(q, q * (q + 2) / (3 * a), f_statistic)))

"""Maximum likelihood with some coefficients constrained to be non-negative."""

from collections.abc import Sequence
from copy import replace

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.exceptions import FitError
from prsrecal.fitting.design import LEVEL
from prsrecal.fitting.families.likelihood import Evaluation
from prsrecal.fitting.matrix import ModelMatrix
from prsrecal.fitting.newton import ROUNDING_TOLERANCE
from prsrecal.fitting.regression_fit import Fit
from prsrecal.fitting.solver import fit_regression

_MAX_ITERATIONS = 40
"""The limit on constrained Newton steps."""
_STEP_TOLERANCE = 1e-6
"""The standardised step below which the constrained iteration stops."""
_MIN_POSITIVE_COEFFICIENT = 1e-9
"""The standardised coefficient at or below which a bounded column is dropped."""
_DUPLICATE_CORRELATION = 1 - 1e-9
"""The correlation above which two columns are duplicates."""
_RANK_TOLERANCE = 1e-12
"""The fraction of the largest eigenvalue below which an eigenvalue is treated as 0."""
_NNLS_ITERATIONS_PER_PARAMETER = 50
"""The iteration limit of `nnls`, per parameter."""


def fit_non_negative(
    matrix: ModelMatrix, bounded: Sequence[str], unconstrained: Sequence[str]
) -> Fit:
    """Fit `matrix` with the `bounded` coefficients at least 0, and `unconstrained` ones free.

    Constrained Newton steps with step halving find the positive coefficients. The result is an
    ordinary fit of those, the level and the unconstrained ones.
    """
    initial_fit = fit_regression(
        matrix, [LEVEL, *unconstrained], None if unconstrained else {matrix.columns[0]: 0.0}
    )
    # Among duplicate columns, only the first is fitted.
    independent_sets = matrix.find_independent_columns_per_set(
        unconstrained, [[name] for name in bounded]
    )
    bounded = _drop_duplicate_columns(
        matrix, [name for columns in independent_sets for name in columns]
    )
    if unconstrained and not bounded:
        return initial_fit
    active = matrix.get_parameter_indices([LEVEL, *unconstrained, *bounded])
    x, theta = matrix.select_predictors(active), initial_fit.theta[active]
    is_bounded = np.isin(active, matrix.get_parameter_indices(bounded))
    current = matrix.likelihood.evaluate_at(x, theta)
    for _ in range(_MAX_ITERATIONS if bounded else 0):
        target = _maximise_bounded_quadratic(current, theta, is_bounded)
        step = target - theta
        min_loglik = current.loglik - ROUNDING_TOLERANCE * abs(current.loglik)
        if np.abs(step).max() < _STEP_TOLERANCE:
            theta = target
            break
        while not (current := matrix.likelihood.evaluate_at(x, theta + step)).loglik >= min_loglik:
            step /= 2
        theta = theta + step
    positive = [matrix.names[j] for j in active[is_bounded & (theta > _MIN_POSITIVE_COEFFICIENT)]]
    if not (positive or unconstrained):
        raise FitError("No model has a positive association with the outcome. Check their signs.")
    start = np.zeros(len(matrix.names))
    start[active] = theta
    return fit_regression(
        matrix, [LEVEL, *unconstrained, *positive], start=replace(initial_fit, theta=start)
    )


def _drop_duplicate_columns(matrix: ModelMatrix, names: list[str]) -> list[str]:
    """Return `names` without the columns of `matrix` that duplicate an earlier one."""
    indices = np.array([matrix.position[name] for name in names], dtype=np.intp)
    is_duplicate = np.tril(
        matrix.correlations[indices[:, None], indices] > _DUPLICATE_CORRELATION, -1
    ).any(axis=1)
    return [
        name for name, duplicate in zip(names, np.ravel(is_duplicate), strict=True) if not duplicate
    ]


def _maximise_bounded_quadratic(evaluation: Evaluation, theta: Array, is_bounded: Array) -> Array:
    """Maximise the quadratic approximation at `theta`, with the `is_bounded` entries at least 0.

    `evaluation` gives the score and information. The other entries are profiled out, and the
    remainder is solved by Lawson and Hanson's non-negative least squares.
    """
    from scipy.optimize import nnls

    information, is_free = evaluation.information, ~is_bounded
    linear_term, cross_information = (
        evaluation.score + information @ theta,
        information[np.ix_(is_free, is_bounded)],
    )
    inverse = np.linalg.pinv(information[np.ix_(is_free, is_free)], hermitian=True)
    eigenvalues, eigenvectors = np.linalg.eigh(
        information[np.ix_(is_bounded, is_bounded)]
        - cross_information.T @ inverse @ cross_information
    )
    is_nonzero = eigenvalues > _RANK_TOLERANCE * eigenvalues[-1]
    roots, basis = np.sqrt(eigenvalues[is_nonzero]), eigenvectors[:, is_nonzero].T
    response = (
        basis
        @ (linear_term[is_bounded] - cross_information.T @ inverse @ linear_term[is_free])
        / roots
    )
    maximiser = np.zeros(len(theta))
    if is_nonzero.any():
        maximiser[is_bounded] = nnls(
            roots[:, None] * basis, response, maxiter=_NNLS_ITERATIONS_PER_PARAMETER * len(theta)
        )[0]
    maximiser[is_free] = inverse @ (
        linear_term[is_free] - cross_information @ maximiser[is_bounded]
    )
    return maximiser

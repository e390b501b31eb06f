"""Elastic-net estimates of many coefficients, with no tuning by resampling.

The likelihood is approximated as normal about its maximum. The elastic net is solved on a grid from
ridge to lasso, and the solutions are averaged with weights ``exp(-Cp / 4)`` (Leung and Barron, IEEE
Trans Inf Theory 2006). The average varies less than a single selected solution.
"""

from collections.abc import Sequence

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal.fitting.regression_fit import Fit

_LASSO_GRID = np.array([0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3])
"""The lasso penalties, in standard errors of a typical coefficient with the others fixed."""
_RIDGE_GRID = np.append(0, np.geomspace(1e-3, 30, 19))
"""The ridge penalties, as multiples of that coefficient's information."""
_MAX_ITERATIONS = 2000
"""The iteration limit of ADMM, after which its current solution is used."""
_TOLERANCE = 1e-9
"""The primal residual, and the change in the solution, below which ADMM stops."""
_TEMPERATURE = 4
"""The divisor of Mallows' Cp in the averaging weights, from Leung and Barron."""


def estimate_elastic_net(full: Fit, names: Sequence[str]) -> dict[str, float]:
    """Return the penalised values of the coefficients `names` of the `full` fit.

    The other parameters are profiled out without a penalty. The values are in the columns' original
    units.
    """
    matrix, maximum = full.matrix, full.maximum
    parameter_indices = np.array([matrix.position[name] for name in names])
    free_indices = full.free.searchsorted(parameter_indices)
    block = np.ix_(free_indices, free_indices)
    information = np.linalg.inv(np.linalg.inv(maximum.information)[block])
    # Divide by the mean design effect.
    information *= len(names) / np.trace(information @ maximum.covariance[block])
    inverse_se = np.sqrt(information.diagonal().mean())
    information, estimate = information / inverse_se**2, full.theta[parameter_indices] * inverse_se

    lasso, ridge = (grid.ravel() for grid in np.meshgrid(_LASSO_GRID, _RIDGE_GRID))
    solutions = _solve_elastic_net(information, estimate, lasso, ridge)
    deviations = solutions - estimate
    df = [
        _compute_effective_df(information, row != 0, penalty)
        for row, penalty in zip(solutions, ridge, strict=True)
    ]
    mallows_cp = ((deviations @ information) * deviations).sum(axis=1) + 2 * np.array(df)
    weights = np.exp((mallows_cp.min() - mallows_cp) / _TEMPERATURE)
    values = weights @ solutions / (weights.sum() * inverse_se * matrix.scale[parameter_indices])
    return dict(zip(names, values.tolist(), strict=True))


def _solve_elastic_net(information: Array, estimate: Array, lasso: Array, ridge: Array) -> Array:
    """Solve the elastic net for each pair of `lasso` and `ridge` penalties by ADMM.

    Each row b of the result, with shape (penalty_count, coefficient_count), minimises::

        (b - estimate)' information (b - estimate) / 2 + lasso * sum(|b|) + ridge * b'b / 2

    See Boyd et al., Foundations and Trends in Machine Learning 2011, section 6.4.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(information)
    rho = np.sqrt((eigenvalues[0] + ridge) * (eigenvalues[-1] + ridge))[:, None]
    divisor, linear_term = eigenvalues + ridge[:, None] + rho, information @ estimate
    sparse = dual = np.zeros((len(ridge), len(estimate)))
    for _ in range(_MAX_ITERATIONS):
        dense = ((linear_term + rho * (sparse - dual)) @ eigenvectors / divisor) @ eigenvectors.T
        previous, total = sparse, dense + dual
        sparse = np.sign(total) * np.maximum(np.abs(total) - lasso[:, None] / rho, 0)
        dual = total - sparse
        if max(np.abs(sparse - previous).max(), np.abs(sparse - dense).max()) < _TOLERANCE:
            break
    return sparse


def _compute_effective_df(information: Array, active: Array, ridge: float) -> float:
    """Return the effective degrees of freedom of an elastic-net solution, for Mallows' Cp.

    It is ``sum(e / (e + ridge))`` over the eigenvalues e of `information`, restricted to the
    nonzero coefficients, which the mask `active` selects.
    """
    eigenvalues = np.linalg.eigvalsh(information[np.ix_(active, active)])
    return float((eigenvalues / (eigenvalues + ridge)).sum())

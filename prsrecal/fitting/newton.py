"""Newton's method with step halving, which is the solver that ``solver="fast"`` selects.

Each iteration solves for the Newton step, tests for convergence, limits the step's length and
halves it until the objective does not fall (Nocedal and Wright, *Numerical Optimization*,
chapter 3). The parameters are standardised, so one set of thresholds serves every model.
"""

from collections.abc import Callable

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal.fitting.families.likelihood import Evaluation

EXACT = 5e-9
"""The default tolerance on the last step. The information is evaluated before that step, so it is
accurate to eight digits."""
ESTIMATE_ONLY = 1e-5
"""A looser tolerance. The estimate is accurate to ten digits, as its error is the step squared."""

_MAX_ITERATIONS = 200
"""The number of Newton steps after which the likelihood is reported as unbounded."""
_MAX_HALVINGS = 50
"""The number of trial steps in a line search. The last is about 1e-15 of the first."""
_MAX_STEP = 3
"""The longest step, unless a parameter is already larger. Far from the maximum the curvature is
small, and a full step overshoots."""

# These thresholds are multiples of `information_scale`.
_EIGENVALUE_FLOOR = 1e-13
"""The smallest divisor in a Newton step, which keeps the step finite."""
_SINGULAR_EIGENVALUE = 1e-9
"""The eigenvalue below which the curvature is treated as singular."""
_STALLED_DECREMENT = 1e-7
"""The squared Newton decrement below which singular curvature means that there is no maximum."""
_CONVERGED_DECREMENT = 1e-20
"""The squared Newton decrement below which iteration stops, whatever the step's length."""

ROUNDING_TOLERANCE = 1e-11
"""The relative fall in the objective that a line search attributes to rounding error."""


class Unbounded(Exception):
    """The likelihood has no finite, unique maximum: it is flat or rising along `direction`."""

    def __init__(self, direction: Array) -> None:
        self.direction = direction


def maximise_likelihood(
    evaluate: Callable[[Array], Evaluation],
    theta: Array,
    free: Array,
    information_scale: float,
    tolerance: float = EXACT,
) -> tuple[Array, Evaluation]:
    """Maximise ``loglik + penalty`` over the `free` entries of `theta`.

    Parameters
    ----------
    evaluate
        Returns the objective and its derivatives at a parameter vector.
    theta
        The standardised starting values, with shape (parameter_count,).
    free
        The indices of the entries to estimate. The other entries stay fixed.
    information_scale
        The order of magnitude of the information, such as the total weight of the events.
    tolerance
        Iteration stops when every entry of the Newton step is smaller than this. A fit with
        Firth's penalty always uses `EXACT`, since its curvature is approximate.

    Returns
    -------
    tuple
        The maximiser, and the last evaluation, which precedes the last step.

    Raises
    ------
    Unbounded
        If the curvature is singular, a derivative is not finite, or the iteration fails.
    """
    theta, current = theta.copy(), evaluate(theta)
    if not len(free):
        return theta, current
    step, free_block = np.ones(len(free)), (free[:, None], free)
    for _ in range(_MAX_ITERATIONS):
        curvature = current.information if current.curvature is None else current.curvature
        score, curvature = current.score[free], curvature[free_block]
        if not (np.isfinite(curvature).all() and np.isfinite(score).all()):
            break
        step, decrement = _solve_newton_step(score, curvature, information_scale)
        step_length = np.abs(step).max()
        step_tolerance = tolerance if current.curvature is None else EXACT
        if step_length < step_tolerance or decrement < _CONVERGED_DECREMENT * information_scale:
            theta[free] += step
            return theta, current
        if step_length > _MAX_STEP:
            max_length = max(_MAX_STEP, np.abs(theta[free]).max())
            step *= min(1, max_length / step_length)
        theta, current, step = _search_line(evaluate, theta, current, free, step, information_scale)
    raise Unbounded(step)


def _solve_newton_step(
    score: Array, curvature: Array, information_scale: float
) -> tuple[Array, float]:
    """Return the step ``inv(curvature) @ score`` and the squared decrement ``score @ step``.

    Eigenvalues are replaced by their absolute values, so the step is an ascent direction. Raise
    `Unbounded` if `curvature` is singular relative to `information_scale` and progress has stalled.
    `score` is the log-likelihood's gradient, `curvature` its negative Hessian, and
    `information_scale` the expected order of magnitude of `curvature`.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(curvature)
    divisors = np.maximum(np.abs(eigenvalues), _EIGENVALUE_FLOOR * information_scale)
    step = eigenvectors @ (score @ eigenvectors / divisors)
    decrement = float(score @ step)
    if eigenvalues[0] < _SINGULAR_EIGENVALUE * information_scale and (
        decrement < _STALLED_DECREMENT * information_scale or np.abs(step).max() < EXACT
    ):
        raise Unbounded(eigenvectors[:, 0])
    return step, decrement


def _search_line(
    evaluate: Callable[[Array], Evaluation],
    theta: Array,
    current: Evaluation,
    free: Array,
    step: Array,
    information_scale: float,
) -> tuple[Array, Evaluation, Array]:
    """Halve `step` until it is accepted, and return the new point, its evaluation and the step.

    With f the objective, whose value at `theta` is in `current`, a step in the `free` entries is
    accepted if ``f(theta + step) >= f(theta) - ROUNDING_TOLERANCE * (|f| + information_scale)``.
    """
    objective = current.loglik + current.penalty
    min_objective = objective - ROUNDING_TOLERANCE * (abs(objective) + information_scale)
    for _ in range(_MAX_HALVINGS):
        trial_theta = theta.copy()
        trial_theta[free] += step
        trial = evaluate(trial_theta)
        if trial.loglik + trial.penalty >= min_objective:
            return trial_theta, trial, step
        step = step / 2
    raise Unbounded(step)

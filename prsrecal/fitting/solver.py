"""Fit a regression with statsmodels, lifelines or the Newton solver, and test nested fits."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import replace
from functools import partial

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.exceptions import FitError
from prsrecal._core.library_calls import suppress_library_warnings
from prsrecal._core.messages import Message, Setting, Text
from prsrecal.fitting.design import INTERCEPT, LEVEL, SHAPE
from prsrecal.fitting.families.family import Family
from prsrecal.fitting.families.likelihood import Evaluation, Likelihood, Maximum
from prsrecal.fitting.fit_options import FAST, FitOptions
from prsrecal.fitting.matrix import MAX_ROWS_WITHOUT_WARM_START, Binned, ModelMatrix
from prsrecal.fitting.newton import ESTIMATE_ONLY, EXACT, Unbounded, maximise_likelihood
from prsrecal.fitting.rao_scott import run_rao_scott_test
from prsrecal.fitting.regression_fit import Fit
from prsrecal.inference.estimates import ChiSquareTest

type Offset = str | Mapping[str, float] | None

MAX_LIBRARY_DISCREPANCY = 1e-3
"""A library's estimate is accepted within this many standard errors of the exact maximum."""
_MAX_WALD_PARAMETERS = 3
"""A Wald test inverts the sandwich covariance, which for more parameters is too noisy if there are
few events."""
_MIN_SUBSAMPLE_SIZE = 1000
"""The smallest number of events, and of non-events, that a subsample requests."""
_SUBSAMPLE_SIZE_PER_COLUMN = 20
"""The number of events, and of non-events, that a subsample requests per column."""


class NoEstimate(FitError):
    """A parameter has no finite estimate.

    Under separation, `direction` is the combination of standardised parameters that diverges.
    """

    def __init__(self, message: Text, direction: Array | None = None) -> None:
        super().__init__(message)
        self.direction = direction


def fit_regression(
    matrix: ModelMatrix,
    free: Sequence[str],
    offset: Offset = None,
    *,
    start: Fit | None = None,
    firth: bool = False,
    options: FitOptions = FAST,
) -> Fit:
    """Estimate the `free` parameters of `matrix` by maximum likelihood.

    Parameters
    ----------
    matrix
        The predictors and the likelihood. Columns in neither `free` nor `offset` are omitted.
    free
        The names of the blocks or columns to estimate. Unless they include `LEVEL`, the intercept
        is 0 and the shape is 1.
    offset
        The name of a column whose coefficient is 1, or fixed coefficients by column name.
    start
        A fit on the same standardised scale, at which the Newton solver starts.
    firth
        Whether to apply Firth's penalty.
    options
        The solver and its tolerance. If the library fails, the Newton solver is used, with a note.
    """
    problem = _FittingProblem(
        matrix, free, offset, matrix.get_parameter_indices(free) if firth else None
    )
    if not options.uses_library(matrix.sample.n):
        return problem.solve_with_newton(start, options.tolerance)
    library, notes = matrix.family.library, list[str]()
    if obstacle := describe_library_limitation(
        matrix.family, matrix.expand_blocks(free), bool(offset), firth
    ):
        if options.solver == "library":
            notes.append(f"The fast solver was used, since {obstacle}.")
    else:
        try:
            return problem.solve_with_library(options.tolerance)
        except _LibraryFailed as failure:
            notes.append(f"The fast solver took over from {library}, {failure}.")
    return replace(problem.solve_with_newton(start, options.tolerance), notes=tuple(notes))


def describe_library_limitation(
    family: Family, free: Sequence[str], has_offset: bool, firth: bool
) -> str | None:
    """Return why the library of `family` cannot fit a model, or None if it can.

    `free` names the estimated parameters, and `has_offset` and `firth` say whether the model has an
    offset and Firth's penalty.
    """
    if not free:
        return "no coefficient is estimated"
    if firth:
        return f"{family.library} has no Firth penalty"
    if has_offset and not family.library_takes_offset:
        return f"{family.library} takes no offset, which holds the slope at 1"
    return None


def compare_nested_fits(larger: Fit, smaller: Fit) -> ChiSquareTest:
    """Test that the parameters estimated only in `larger` have their values in `smaller`.

    This is the likelihood-ratio test or, under a sampling design, a robust Wald or Rao-Scott test.
    The intercept can be among the tested parameters only if all parameters are.
    """
    matrix = larger.matrix
    null_values = {
        name: smaller.get_value(name) for name in larger.estimated if name not in smaller.estimated
    }
    if matrix.sample.needs_robust_variance:
        use_rao_scott = (
            len(null_values) > _MAX_WALD_PARAMETERS
            and matrix.sample.small_sample
            and not larger.firth
        )
        return (
            run_rao_scott_test(larger, smaller, list(null_values))
            if use_rao_scott
            else larger.run_wald_test(null_values)
        )
    if larger.firth:  # Both models use the larger one's penalty, as in R's logistf.
        active_names = (matrix.names[j] for j in larger.active)
        fixed_values = {
            name: smaller.get_value(name) for name in active_names if name not in smaller.estimated
        }
        smaller = _FittingProblem(
            matrix, smaller.estimated, fixed_values, larger.free
        ).solve_with_newton(smaller, EXACT)
    larger_evaluation, smaller_evaluation = larger.maximum.evaluation, smaller.maximum.evaluation
    return ChiSquareTest.from_statistic(
        2
        * (
            larger_evaluation.loglik
            + larger_evaluation.penalty
            - smaller_evaluation.loglik
            - smaller_evaluation.penalty
        ),
        len(null_values),
    )


def describe_separation(name: str) -> Message:
    """Return the error message for the diverging coefficient `name`. It names no setting."""
    return Message(
        t"{name} has no finite coefficient: it separates those with the event from those without "
        t"(separation), or adds nothing to the other terms. In a category, the reference level "
        t"may be the cause. Leave it out.",
    )


def _evaluate_without_derivatives(likelihood: Likelihood, x: Array, theta: Array) -> Evaluation:
    """Evaluate `likelihood` for `x` at `theta`, leaving the score and information empty."""
    return Evaluation(likelihood.compute_loglik(x, theta), np.zeros(0), np.zeros((0, 0)))


class _LibraryFailed(Exception):
    """The library's estimate was rejected. The message is a clause that gives the reason."""


class _FittingProblem:
    """One submodel of a matrix, with the methods that maximise its likelihood.

    `active` holds the indices in the matrix of the submodel's parameters, and `free` those of the
    estimated ones. `free_in_active` locates the estimated ones within `active`.
    """

    def __init__(
        self, matrix: ModelMatrix, free: Sequence[str], offset: Offset, firth_indices: Array | None
    ) -> None:
        """Set up the `free` parameters of `matrix` and the `offset`, as `fit_regression` defines.

        `firth_indices` are the parameters whose information enters Firth's penalty, if any.
        """
        fixed = {offset: 1.0} if isinstance(offset, str) else dict(offset or {})
        self.matrix, self.firth_indices = matrix, firth_indices
        self.has_offset = bool(fixed)
        self.free = matrix.get_parameter_indices(free)
        self.active = matrix.get_parameter_indices([LEVEL, *free, *fixed])
        matrix.require_estimable(self.free)
        self.x = matrix.select_predictors(self.active)
        self.free_in_active = self.active.searchsorted(self.free)
        values = np.array([fixed.get(name, 1.0 if name == SHAPE else 0.0) for name in matrix.names])
        theta = matrix.standardise_parameters(values)
        theta[self.free[self.free < len(matrix.x)]] = 0
        self.initial = theta[self.active]
        """The start: the fixed values, with free coefficients at 0 and a free shape at 1."""

    def solve_with_library(self, tolerance: float) -> Fit:
        """Fit every row with the library, then refine its estimate to `tolerance` by Newton steps.

        Raise `_LibraryFailed` if the library raises an error, or if refinement moves its estimate
        by more than `MAX_LIBRARY_DISCREPANCY` standard errors.
        """
        matrix, family = self.matrix, self.matrix.family
        columns = {f"x{j}": matrix.x[j] for j in self.free if 0 < j < len(matrix.x)}
        offset = self.initial[: len(self.x)] @ self.x if self.has_offset else None
        try:
            with suppress_library_warnings():
                _, estimate = family.fit_library(matrix.likelihood, columns, offset)
        except Exception as error:  # The libraries have no common exception class.
            raise _LibraryFailed(f"which failed with {type(error).__name__}") from error
        theta = self.initial.copy()
        theta[self.free_in_active] = estimate
        if family.has_shape:  # The intercept in `theta` is at the events' mean log time.
            theta[0] += theta[-1] * matrix.likelihood.shape_centre
        with np.errstate(all="ignore"), suppress(Unbounded):
            refined_fit = self._maximise_from(theta, tolerance)
            discrepancy = (refined_fit.maximum.theta - theta)[self.free_in_active]
            mean_weight = matrix.sample.total_weight / matrix.sample.n
            chi_square = discrepancy @ refined_fit.maximum.information @ discrepancy / mean_weight
            if chi_square <= MAX_LIBRARY_DISCREPANCY**2:
                return replace(refined_fit, solver=family.library)
        raise _LibraryFailed("whose estimate did not maximise the likelihood")

    def solve_with_newton(self, start: Fit | None, tolerance: float) -> Fit:
        """Fit by Newton's method from `start` to `tolerance`, using binned rows where possible."""
        active = self.active.tolist()
        is_binnable = active == [0, 1] or (active == [1] and self.free.tolist() == [1])
        if is_binnable and self.matrix.binned is not None:
            with suppress(Unbounded):  # Outliers can make the binned start diverge.
                return self._solve_from_start(start, tolerance, self.matrix.binned)
        try:
            return self._solve_from_start(start, tolerance, None)
        except Unbounded as error:
            raise self._build_divergence_error(error.direction) from None

    def _solve_from_start(self, start: Fit | None, tolerance: float, binned: Binned | None) -> Fit:
        """Choose starting values from `start` and `binned`, then iterate to `tolerance`.

        The final iterations use the `binned` table too if it is exact, and all rows otherwise.
        `start` is an earlier fit, if any. `binned` groups the rows by predictor value, and is exact
        if its likelihood matches that of all rows to about nine digits.
        """
        theta = self.initial.copy()
        if start is not None:
            theta[self.free_in_active] = start.theta[self.free]
        if len(self.free):
            theta = self._improve_start(theta, start is None, binned)
        is_binned_exact = binned is not None and binned.is_exact(theta[-1])
        return self._maximise_from(theta, tolerance, binned if is_binned_exact else None)

    def _improve_start(self, theta: Array, is_cold_start: bool, binned: Binned | None) -> Array:
        """Move `theta` near the maximum, so that a large sample needs few passes over all rows.

        Fit the `binned` table if there is one. If `is_cold_start`, no earlier fit supplied `theta`,
        so initialise the intercept and, for a large sample without a table, fit a subsample.
        """
        likelihood, x = self.matrix.likelihood, self.x
        is_large = likelihood.sample.n > MAX_ROWS_WITHOUT_WARM_START
        use_subsample = is_cold_start and is_large and self.active.tolist() != [0]
        if binned is not None:
            likelihood, x = binned.likelihood, binned.x[self.active]
        elif use_subsample:
            size = max(_MIN_SUBSAMPLE_SIZE, _SUBSAMPLE_SIZE_PER_COLUMN * len(x))
            likelihood, x = likelihood.subsample_rows(x, size)
        if is_cold_start and self.free[0] == self.matrix.position[INTERCEPT]:
            with np.errstate(all="ignore"):
                intercept = likelihood.estimate_starting_intercept(np.dot(theta[: len(x)], x))
            theta[0] = intercept if np.isfinite(intercept) else 0
        if binned is not None or use_subsample:
            evaluate, scale = partial(likelihood.evaluate_at, x), likelihood.information_scale
            with suppress(Unbounded):
                theta, _ = maximise_likelihood(
                    evaluate, theta, self.free_in_active, scale, ESTIMATE_ONLY
                )
        return theta

    def _maximise_from(self, start: Array, tolerance: float, binned: Binned | None = None) -> Fit:
        """Maximise the likelihood by Newton's method from the parameter vector `start`.

        Iteration stops at a step below `tolerance`. If given, `binned` (rows grouped by predictor
        value) replaces the individual rows, except under Firth's penalty.
        """
        likelihood = self.matrix.likelihood
        objective = partial(likelihood.evaluate_at, self.x)
        if self.firth_indices is not None:
            firth_in_active = self.active.searchsorted(self.firth_indices)
            objective = partial(likelihood.evaluate_with_firth, self.x, free=firth_in_active)
        elif binned is not None:
            objective = partial(binned.likelihood.evaluate_at, binned.x)
        elif not len(self.free):
            objective = partial(_evaluate_without_derivatives, likelihood, self.x)
        active_theta, evaluation = maximise_likelihood(
            objective, start, self.free_in_active, likelihood.information_scale, tolerance
        )
        theta = np.zeros(len(self.matrix.names))
        theta[self.active] = active_theta
        maximum = Maximum(likelihood, self.x, active_theta, self.free_in_active, evaluation)
        return Fit(self.matrix, theta, self.active, maximum, self.firth_indices is not None)

    def _build_divergence_error(self, direction: Array) -> NoEstimate:
        """Build the error that names the parameter with the largest component of `direction`.

        `direction` is the vector of free parameters along which the likelihood has no maximum.
        """
        matrix, full_direction = self.matrix, np.zeros(len(self.matrix.names))
        full_direction[self.free] = direction
        if not full_direction[1:].any():
            return NoEstimate(
                "The source's risks are too extreme to fit. Check its predictors' units."
            )
        diverging_index = 1 + int(np.abs(full_direction[1:]).argmax())
        if matrix.names[diverging_index] == SHAPE:
            return NoEstimate(
                Message(
                    t"The Weibull shape has no estimate: the events are at too few distinct "
                    t"times, or the source's risks are extreme. Use {Setting('family', 'cox')}, "
                    t"and check the units.",
                )
            )
        return NoEstimate(describe_separation(matrix.labels[diverging_index]), full_direction)

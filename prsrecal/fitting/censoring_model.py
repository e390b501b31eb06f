"""The censoring score, within whose quantile groups censoring weights are estimated."""

from collections.abc import Iterable
from contextlib import suppress
from copy import replace

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.exceptions import FitError
from prsrecal._numerics.descriptive_statistics import compute_mid_ranks
from prsrecal.data import Binary, Cohort, Sample
from prsrecal.data.predictors import convert_to_terms, expand_categorical_terms
from prsrecal.fitting.design import INDEX
from prsrecal.fitting.families import COX
from prsrecal.fitting.families.likelihood import Evaluation
from prsrecal.fitting.matrix import Columns, ModelMatrix
from prsrecal.fitting.newton import ESTIMATE_ONLY, maximise_likelihood
from prsrecal.fitting.penalties.selection import run_score_tests
from prsrecal.fitting.solver import fit_regression

_EXTRA_PREDICTOR_ALPHA = 0.01
"""The p-value below which predictors other than the first enter the censoring model."""


def with_censoring_score(cohort: Cohort, horizon: float | None, risks: Iterable[Array]) -> Cohort:
    """Return `cohort` with a score that predicts censoring before `horizon`.

    `risks` are models' linear predictors and other predictors, with the main one first. That one is
    the score, unless the others predict censoring significantly or the outcome names censoring
    columns. Then the score is the linear predictor of a Cox model of censoring on all of them.
    Censoring weights are later estimated within quantile groups of this per-row score.
    """
    outcome, sample = cohort.outcome, cohort.sample
    if isinstance(outcome, Binary) or horizon is None or outcome.censoring == "marginal":
        return cohort
    is_censored = sample.find_censored_before(horizon)
    if not is_censored.any():
        return cohort
    censoring_terms = expand_categorical_terms(
        convert_to_terms(outcome.censoring_columns), cohort.table
    )
    columns = [*risks, *(term.values(cohort.table) for term in censoring_terms)]
    score = columns[0]
    if len(columns) > 1:
        time = np.minimum(sample.rounded_follow_up, horizon)
        with suppress(FitError):
            score = _compute_cox_score(
                Sample(is_censored, time=time), columns, forced=bool(censoring_terms)
            )
    return replace(cohort, sample=replace(sample, censoring_score=score))


def _compute_cox_score(censored: Sample, columns: list[Array], forced: bool) -> Array:
    """Return the linear predictor of a Cox model of `censored` on the ranks of `columns`.

    Return the first column instead if the others depend linearly on it or, unless `forced`, fail a
    score test. Ranks make a linear predictor and its recalibration the same column. In the sample
    `censored`, the event is being censored.
    """
    codes = (np.unique(values, return_inverse=True)[1] for values in columns)
    first, *others = map(compute_mid_ranks, codes)
    blocks = {INDEX: Columns([first], [""]), "others": Columns(others, [""] * len(others))}
    matrix = ModelMatrix(COX, censored, blocks)
    main_columns = matrix.find_independent_columns([], [INDEX])
    if not (extra_columns := matrix.find_independent_columns(main_columns, ["others"])):
        return columns[0]
    if not forced and main_columns:
        (test,) = run_score_tests(fit_regression(matrix, main_columns), [extra_columns])
        if not test.p_value < _EXTRA_PREDICTOR_ALPHA:
            return columns[0]
    return _compute_ridge_score(matrix, [*main_columns, *extra_columns])


def _compute_ridge_score(matrix: ModelMatrix, free: list[str]) -> Array:
    """Return the linear predictor of the `free` columns of `matrix`, fitted with a ridge penalty.

    The penalty, ``theta @ theta / 2``, keeps a coefficient finite if no row is censored at some
    level of its column.
    """
    x = matrix.select_predictors(matrix.get_parameter_indices(free))

    def evaluate_penalised(theta: Array) -> Evaluation:
        """Return the penalised log-likelihood and its derivatives at `theta`."""
        loglik, score, information, *_ = matrix.likelihood.evaluate_at(x, theta)
        return Evaluation(loglik - theta @ theta / 2, score - theta, information + np.eye(len(x)))

    free_indices = np.arange(len(x))
    theta, _ = maximise_likelihood(
        evaluate_penalised,
        np.zeros(len(x)),
        free_indices,
        matrix.likelihood.information_scale,
        ESTIMATE_ONLY,
    )
    return theta @ x

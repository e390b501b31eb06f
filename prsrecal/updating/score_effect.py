"""A raw score's mean effect in a cohort, per unit and per SD conditional on the covariates."""

from collections.abc import Sequence

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.columns import Table
from prsrecal._numerics.descriptive_statistics import compute_residual_sd
from prsrecal.data import Sample
from prsrecal.fitting.design import INDEX
from prsrecal.fitting.matrix import ModelMatrix
from prsrecal.fitting.regression_fit import Fit
from prsrecal.inference.estimates import Estimate
from prsrecal.models.term_algebra import flatten_term, replace_subterm
from prsrecal.models.term_classes import Between, Linear, Term

_RELATIVE_STEP = 1e-4
"""The step of a central difference, as a fraction of the score's SD."""


def estimate_score_effect(fitted: Fit, score: Term, table: Table) -> dict[str, Estimate]:
    """Return the log odds or hazard ratio of the risk score `score`, per unit and per SD.

    `score` is the source's linear predictor in the regression `fitted`, and `table` holds the rows
    of that fit.
    """
    matrix = fitted.matrix
    weights, sd = compute_score_contrast(
        matrix, fitted.estimated, score, table, matrix.x, matrix.sample
    )
    per_unit = fitted.estimate_contrast(weights)
    return {"per unit": per_unit, "per SD": per_unit.scale_by(sd)}


def compute_score_contrast(
    matrix: ModelMatrix, columns: Sequence[str], score: Term, table: Table, x: Array, sample: Sample
) -> tuple[dict[str, float], float]:
    """Return the weight of each coefficient in the effect of `score` per unit, and the score's SD.

    `columns` are the estimated columns of `matrix`. `table` and `sample` hold the rows to average
    over, whose standardised columns are `x`, of shape (columns, rows). If other terms involve the
    score, as an interaction with age does, the effect is the mean derivative of the linear
    predictor. The SD is the residual SD given the remaining terms, so that differences between
    ancestries, for example, do not inflate it.
    """
    linear_score, scale = flatten_term(score), matrix.get_mean_and_sd(INDEX)[1]
    other_terms = {
        name: term for name, term in matrix.terms.items() if name != INDEX and name in columns
    }
    score_dependent = {
        name
        for name, term in other_terms.items()
        if any(inner in linear_score.terms for inner in term.iter_subterms())
    }
    weights = {INDEX: 1.0}
    for name in score_dependent:
        if len(linear_score.terms) == 1 and not isinstance(other_terms[name], Between):
            derivatives = _differentiate_term(
                other_terms[name], linear_score, table, step=_RELATIVE_STEP * scale
            )
            row_weights = sample.sampling_weights if len(derivatives) == sample.n else None
            weights[name] = float(np.average(derivatives, weights=row_weights))
    covariates = x[matrix.get_parameter_indices(set(other_terms) - score_dependent)]
    sd = compute_residual_sd(x[matrix.position[INDEX]], covariates, sample.sampling_weights)
    return weights, sd * scale


def _differentiate_term(term: Term, score: Linear, table: Table, step: float) -> Array:
    """Compute d`term`/d`score` in each row of `table`, by central differences of size `step`.

    `score` must be a multiple of a single term that occurs inside `term`.
    """
    (inner,), (coefficient,) = score.terms, score.coefficients
    higher, lower = (
        replace_subterm(term, inner, Linear(change / coefficient, (1.0,), (inner,))).values(table)
        for change in (step, -step)
    )
    return (higher - lower) / (2 * step)

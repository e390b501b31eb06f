"""The table in which a polygenic score's evaluation is reported."""

from collections.abc import Sequence
from copy import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from prsrecal._core.columns import TableLike
from prsrecal._core.exceptions import require
from prsrecal._numerics.descriptive_statistics import compute_mean_and_sd
from prsrecal.assessment.metrics import Metrics
from prsrecal.assessment.predictions import Predictions, attach_censoring_weights
from prsrecal.assessment.score_tables.added_value import MEASURE_SCALES, AddedValue
from prsrecal.assessment.score_tables.score_regression import (
    Covariates,
    build_regression,
    build_score_cohorts,
    compute_by_group,
    convert_covariates,
    drop_constant_terms,
    get_regression_family,
)
from prsrecal.data import Binary, Cohort, Outcome
from prsrecal.data.predictors import Predictors, convert_to_terms
from prsrecal.fitting.families import CLOGLOG, LOGISTIC
from prsrecal.inference.estimates import Estimate
from prsrecal.inference.imputation_pooling import pool_estimates
from prsrecal.models import Model
from prsrecal.models.term_classes import Column, Term
from prsrecal.updating.estimator import fit_risk_model

_OVERALL_LABEL = "All"
_MAX_TERM_LABEL_LENGTH = 40
"""A covariate with a longer formula is listed by the names of its columns."""
_REPORTED_MEASURES = ("auc", "harrell_c", "r2_nagelkerke", "r2_liability")


def evaluate_score(
    scores: Predictors,
    data: TableLike,
    outcome: Outcome | str,
    covariates: Covariates | None = None,
    by: str | None = None,
) -> pd.DataFrame:
    """Tabulate a score's counts, ratio per SD, discrimination and R², by group and overall.

    These are the figures that the PGS Catalog records of an evaluation, and that PRS-RS asks for
    (Wand et al., Nature 2021). Each row comes from logistic or Cox regressions in its own people,
    so the measures are apparent. The row ``All`` has the group as a further covariate.

    Parameters
    ----------
    scores : str or term, or a list of them
        Several are evaluated in the people who have them all.
    data : table
    outcome : Binary, TimeToEvent or str
    covariates : names, terms or models, optional
        Such as age, sex and principal components, or a clinical model.
    by : str, optional
        A column of groups.

    Returns
    -------
    DataFrame
        A row per ``score`` and ``group``, with ``n``, ``events`` and ``nonevents``; the names of
        the ``covariates``; and the ``odds_ratio_per_sd`` or ``hazard_ratio_per_sd`` given those.
        Each of ``auc``, ``harrell_c``, ``r2_nagelkerke`` and ``r2_liability`` that the outcome has
        is given for the score alone, as ``auc_score``, and with covariates as ``auc_covariates``,
        ``auc_both`` and ``auc_added``. Every estimate has a 95% interval, as ``auc_score_lower``
        and ``auc_score_upper``. Follow-up with no horizon has no AUC or Nagelkerke's R². In their
        place is Kent and O'Quigley's ``r2_hazard = V / (V + π² / 6)``, with no interval, where V
        is the variance of the fitted log hazard ratio.

    Examples
    --------
    >>> import prsrecal as pr
    >>> cohort = pr.datasets.simulated_cohort()
    >>> table = evaluate_score("pgs", cohort, "disease", ["age", "sex"], by="ancestry")
    >>> table.loc["pgs"].loc[["AFR", "EUR"], ["events", "odds_ratio_per_sd", "auc_both"]].round(2)
           events  odds_ratio_per_sd  auc_both
    group
    AFR       201               1.38      0.68
    EUR       719               1.86      0.70
    """
    score_terms, covariate_terms = convert_to_terms(scores), convert_covariates(covariates, data)
    require(score_terms, f"`scores` must name one or more scores; got {scores!r}.")
    copies = build_score_cohorts(score_terms, covariate_terms, data, outcome, by)
    tables = {
        str(term): build_evaluation_table(term, covariate_terms, copies, by) for term in score_terms
    }
    return pd.concat(tables, names=["score"])


def build_evaluation_table(
    score: Term, covariates: Sequence[Term], copies: Sequence[Cohort], by: str | None
) -> pd.DataFrame:
    """Tabulate the counts, ratio per SD, AUC or C, and R² of `score`, pooling imputed `copies`.

    There is a row for each level of `by`, and an overall row that adds `by` to the `covariates`.
    """
    rows = compute_by_group(partial(_build_row, score, covariates), copies, by) if by else {}
    overall_label = f"{_OVERALL_LABEL} groups" if _OVERALL_LABEL in rows else _OVERALL_LABEL
    if by and not any(by in term.columns for term in covariates):
        copies = [_convert_groups_to_categories(copy, by) for copy in copies]
        covariates = [*covariates, Column(by)]
    rows[overall_label] = _build_row(score, covariates, copies)
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="group"))


def _convert_groups_to_categories(cohort: Cohort, by: str) -> Cohort:
    """Return `cohort` with the column `by` as categories, even if its codes are numeric."""
    labels = cohort.table.get_labels(by)
    return replace(cohort, table=cohort.table.with_categories(by, labels.codes, labels.names))


def _build_row(score: Term, covariates: Sequence[Term], copies: Sequence[Cohort]) -> dict[str, Any]:
    """Return one group's counts, and the ratio per SD, AUC or C, and R² of `score`, by column name.

    The measures are of the score alone and, given `covariates`, of those alone, of both, and of the
    gain. Estimates are pooled over the imputed `copies`.
    """
    cohort = copies[0]
    terms = drop_constant_terms(covariates, cohort.table)
    comparison = AddedValue.from_cohorts(score, terms, copies)
    score_measures = [_measure_score_alone(score, copy) for copy in copies]
    measures_by_suffix = {"score": pool_estimates(score_measures, MEASURE_SCALES)}
    if terms:
        measures_by_suffix["covariates"] = comparison.measures.covariates
        measures_by_suffix["both"] = comparison.measures.with_score
        measures_by_suffix["added"] = comparison.measures.added
    estimates = {
        f"{get_regression_family(cohort.outcome).scale}_ratio_per_sd": comparison.ratio_per_sd
    }
    for name in _REPORTED_MEASURES:
        for suffix, measures in measures_by_suffix.items():
            if name in measures:
                estimates[f"{name}_{suffix}"] = measures[name]

    row: dict[str, Any] = {
        "n": cohort.sample.n,
        "events": cohort.events,
        "nonevents": cohort.sample.n - cohort.events,
        "covariates": ", ".join(map(_format_term_label, terms)),
    }
    for name, (estimate, _, lower, upper) in estimates.items():
        row |= {name: estimate, f"{name}_lower": lower, f"{name}_upper": upper}
    if not isinstance(cohort.outcome, Binary) and cohort.horizon is None:
        row |= _compute_hazard_r2_columns(score, comparison, bool(terms))
    return row


def _format_term_label(term: Term) -> str:
    """Return the formula of `term`, or its column names if the formula exceeds 40 characters."""
    return ", ".join(term.columns) if len(str(term)) > _MAX_TERM_LABEL_LENGTH else str(term)


def _measure_score_alone(score: Term, cohort: Cohort) -> dict[str, Estimate]:
    """Return the discrimination and R² of `score` in `cohort`, without covariates."""
    family = LOGISTIC if isinstance(cohort.outcome, Binary) else CLOGLOG
    ranking = Predictions(family, score.values(cohort.table), None)
    metrics = Metrics(attach_censoring_weights(cohort, [ranking]), ranking)
    return {
        name: metrics.compute_interval(name)
        for name in _REPORTED_MEASURES
        if name in metrics.statistics
    }


def _compute_hazard_r2(model: Model, copies: Sequence[Cohort]) -> float:
    """Return Kent and O'Quigley's R² of `model`, which is ``V / (V + π² / 6)``.

    V is the variance of the linear predictor, averaged over the imputed `copies`.
    """
    sds = [
        compute_mean_and_sd(model.lp.values(copy.table), copy.sample.weights)[1] for copy in copies
    ]
    variance = float(np.mean(np.square(sds)))
    return variance / (variance + np.pi**2 / 6)


def _compute_hazard_r2_columns(
    score: Term, comparison: AddedValue, has_covariates: bool
) -> dict[str, float]:
    """Return Kent and O'Quigley's R² of the Cox model of `score` alone, as ``r2_hazard_score``.

    `comparison` holds the Cox fits without and with the score. If `has_covariates`, the result also
    has their R² and its difference: ``r2_hazard_covariates``, ``_both`` and ``_added``.
    """
    copies = comparison.fitted_copies
    full_r2 = _compute_hazard_r2(comparison.full_model, copies)
    if not has_covariates:
        return {"r2_hazard_score": full_r2}
    covariate_r2 = _compute_hazard_r2(comparison.covariate_model, copies)
    score_model = fit_risk_model(build_regression(score, (), copies[0].outcome), copies)
    return {
        "r2_hazard_score": _compute_hazard_r2(score_model, copies),
        "r2_hazard_covariates": covariate_r2,
        "r2_hazard_both": full_r2,
        "r2_hazard_added": full_r2 - covariate_r2,
    }

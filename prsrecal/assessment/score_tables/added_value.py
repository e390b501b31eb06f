"""The gain in performance from adding a score to covariates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from prsrecal._core.columns import TableLike
from prsrecal._core.exceptions import FitError, require
from prsrecal.assessment.measure_registry import COMPARED_MEASURES, MEASURES
from prsrecal.assessment.metrics import Metrics
from prsrecal.assessment.predictions import Predictions, attach_censoring_weights
from prsrecal.assessment.score_tables.score_regression import (
    Covariates,
    build_regression,
    build_score_cohorts,
    compute_by_group,
    convert_covariates,
    drop_constant_terms,
    get_regression_family,
)
from prsrecal.assessment.score_tables.separation import Separation
from prsrecal.data import Cohort, Outcome
from prsrecal.fitting.nested_fits import NeedsFirthPenalty
from prsrecal.inference.estimates import Estimate
from prsrecal.inference.imputation_pooling import pool_estimates
from prsrecal.models import Model, SurvivalModel
from prsrecal.models.term_algebra import as_term
from prsrecal.models.term_classes import Term
from prsrecal.updating.estimator import fit_result, fit_risk_model
from prsrecal.updating.estimators import Recalibration

MEASURE_SCALES = {name: definition.scale for name, definition in MEASURES.items()}
"""The scale on which each measure is pooled over imputed copies."""


def _predict_in_sample(model: Model, cohort: Cohort) -> Predictions:
    """Return the predictions of `model` in `cohort`, its training data.

    Without a horizon, a survival model gives only its linear predictor.
    """
    if isinstance(model, SurvivalModel) and cohort.horizon is None:
        model = SurvivalModel(model.lp)
    return Predictions.from_model(model, cohort, is_training_data=True)


class NestedMeasures(NamedTuple):
    """Each measure of the covariates alone, of the covariates with the score, and of the gain."""

    covariates: dict[str, Estimate]
    with_score: dict[str, Estimate]
    added: dict[str, Estimate]


def _compare_nested_models(reduced: Model, full: Model, cohort: Cohort) -> NestedMeasures:
    """Measure the `reduced` and `full` models in `cohort`, with their paired differences."""
    predictions = [_predict_in_sample(model, cohort) for model in (reduced, full)]
    cohort = attach_censoring_weights(cohort, predictions)
    before, after = (Metrics(cohort, prediction) for prediction in predictions)
    names = [
        name for name in COMPARED_MEASURES if name in before.statistics and name in after.statistics
    ]
    gains = {name: after.statistics[name] - before.statistics[name] for name in names}
    return NestedMeasures(
        {name: before.compute_interval(name) for name in names},
        {name: after.compute_interval(name) for name in names},
        {name: gain.to_estimate(after.design) for name, gain in gains.items()},
    )


def _compare_separated_fits(
    reduced: Recalibration, full: Recalibration, separation: Separation
) -> NestedMeasures:
    """Fit `reduced` and `full` to the rows that `separation` leaves, and measure in all rows.

    The rows omitted from the fit are those whose outcome a covariate predicts perfectly. The result
    has the performance measures of each model and their paired differences.
    """
    models = [fit_risk_model(estimator, [separation.remaining]) for estimator in (reduced, full)]
    (reduced_model, full_model), cohort = separation.extend_models(models)
    return _compare_nested_models(reduced_model, full_model, cohort)


@dataclass(frozen=True)
class AddedValue:
    """A regression with and without a score, pooled over imputed copies."""

    measures: NestedMeasures
    ratio_per_sd: Estimate
    """The odds or hazard ratio per SD of the score, adjusted for the covariates."""
    covariate_model: Model
    full_model: Model
    fitted_copies: Sequence[Cohort]
    """The rows of each copy to which both models were fitted: those that no covariate separates."""

    @classmethod
    def from_cohorts(
        cls, score: Term, covariates: Sequence[Term], copies: Sequence[Cohort]
    ) -> AddedValue:
        """Fit `covariates` with and without `score` to the imputed `copies`, and compare them."""
        terms, outcome = drop_constant_terms(covariates, copies[0].table), copies[0].outcome
        separations = [Separation.from_cohort(copy, terms) for copy in copies]
        for separation in separations:
            separation.require_remaining_outcomes()
        fitted_copies = [separation.remaining for separation in separations]
        reduced, full = (build_regression(term, terms, outcome) for term in (None, score))
        try:
            result = fit_result(full, fitted_copies)
            covariate_model = fit_risk_model(reduced, fitted_copies)
        except NeedsFirthPenalty as error:  # The score tables have no `firth` setting.
            raise FitError(error.diagnosis) from None
        if separated := [separation for separation in separations if separation.predictors]:
            separated[0].warn_if_separated()
            # A level's coefficient may be infinite in only some copies, so it has no average.
            by_copy = [_compare_separated_fits(reduced, full, copy) for copy in separations]
        else:
            by_copy = [
                _compare_nested_models(covariate_model, result.model, copy) for copy in copies
            ]
        measures = NestedMeasures(
            pool_estimates([copy.covariates for copy in by_copy], MEASURE_SCALES),
            pool_estimates([copy.with_score for copy in by_copy], MEASURE_SCALES),
            pool_estimates([copy.added for copy in by_copy]),
        )
        ratio = result.details.score_effect["per SD"]
        return cls(measures, ratio, covariate_model, result.model, fitted_copies)

    def to_table(self, scale: str) -> pd.DataFrame:
        """Tabulate each measure without and with the score, and the gain with its 95% interval.

        The last row is the adjusted ratio per SD of the score, whose `scale` is "odds" or "hazard".
        """
        before, _, gains = self.measures
        rows = {
            name: (before[name].estimate, before[name].estimate + gain, gain, lower, upper)
            for name, (gain, _, lower, upper) in gains.items()
        }
        ratio, _, lower, upper = self.ratio_per_sd
        rows[f"{scale}_ratio_per_sd"] = np.nan, np.nan, ratio, lower, upper
        columns = ["covariates", "with_score", "added", "lower", "upper"]
        return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="measure"), columns)


def added_value(
    score: str | Term,
    covariates: Covariates,
    data: TableLike,
    outcome: Outcome | str,
    by: str | None = None,
) -> pd.DataFrame:
    """Measure the gain in performance from adding a score to covariates or to a clinical risk.

    Fits the covariates alone and with the score, by logistic or Cox regression, and compares the
    two in the same people. Only ``added`` is due to the score. The measures are apparent, which
    matters little for one coefficient; to test the score, use the ratio's interval.

    Parameters
    ----------
    score : str or term
    covariates : names, terms or models
        A model stands for its linear predictor.
    data : table
    outcome : Binary, TimeToEvent or str
    by : str, optional
        A column of groups, such as ancestry. Each is fitted and measured on its own.

    Returns
    -------
    DataFrame
        A row per (``group`` and) measure, with ``covariates``, ``with_score``, ``added`` and its
        paired 95% interval (``lower``, ``upper``). The last row is the adjusted ratio per SD.

    Examples
    --------
    >>> import prsrecal as pr
    >>> table = added_value("pgs", ["age", "sex"], pr.datasets.simulated_cohort(), "disease")
    >>> table.index.tolist()
    ['auc', 'brier', 'scaled_brier', 'r2_nagelkerke', 'odds_ratio_per_sd']
    """
    score_term, covariate_terms = as_term(score), convert_covariates(covariates, data)
    require(
        covariate_terms, f"`covariates` must name what the score is added to; got {covariates!r}."
    )
    copies = build_score_cohorts([score_term], covariate_terms, data, outcome, by)
    scale = get_regression_family(copies[0].outcome).scale

    def build_table(cohorts: list[Cohort]) -> pd.DataFrame:
        """Tabulate the gain from adding the score in one group, pooling its imputed `cohorts`."""
        return AddedValue.from_cohorts(score_term, covariate_terms, cohorts).to_table(scale)

    if not by:
        return build_table(copies)
    return pd.concat(compute_by_group(build_table, copies, by), names=["group"])

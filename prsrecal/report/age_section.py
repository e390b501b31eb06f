"""The report's plot of predicted risk by age."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from prsrecal import plots
from prsrecal._core.exceptions import InputError, suppress_warnings
from prsrecal._numerics.descriptive_statistics import EmpiricalDistribution
from prsrecal.assessment.score_tables.risk_by_age import risk_by_age
from prsrecal.data import Cohort, TimeToEvent
from prsrecal.models import SurvivalModel
from prsrecal.models.term_classes import Term
from prsrecal.report.page import ReportBlock, ReportFigure
from prsrecal.report.report_data import ReportData
from prsrecal.report.wording import format_model_name

_SCORE_PERCENTILES = (5, 50, 95)
_FIRST_AGE_QUANTILE, _LAST_AGE_QUANTILE = 0.05, 0.95
"""The quantiles of the entry ages and of the exit ages that bound the plot."""
_QUANTILE_HALF_WIDTH = 0.02
"""The probability half-width over which each is averaged, so that neither is one person's age."""
_MAX_CATEGORICAL_VALUES = 5
"""A numeric column with at most this many distinct values is treated as categorical."""


def build_section(report: ReportData, scores: Sequence[Term]) -> list[ReportBlock]:
    """Plot each updated model's risk by age, at the 5th, 50th and 95th percentiles of a score.

    The risk score is the first of `scores`. Other predictors are fixed at their mean or mode. The
    section is empty unless the time scale is age.
    """
    outcome = report.cohort and report.cohort.outcome
    if not (
        report.copies
        and isinstance(outcome, TimeToEvent)
        and "age" in (outcome.entry or "").casefold()
    ):
        return []
    cohort, labels = report.copies[0], report.display_labels
    blocks: list[ReportBlock] = []
    first_age = EmpiricalDistribution(np.asarray(cohort.sample.entry)).compute_smoothed_quantiles(
        np.array([_FIRST_AGE_QUANTILE]), _QUANTILE_HALF_WIDTH
    )[0]
    last_age = EmpiricalDistribution(cohort.sample.exit).compute_smoothed_quantiles(
        np.array([_LAST_AGE_QUANTILE]), _QUANTILE_HALF_WIDTH
    )[0]
    ages = np.arange(np.ceil(first_age), np.floor(last_age) + 1).tolist()
    for name, result in report.results.items():
        model = result.model
        for score in scores[:1] if isinstance(model, SurvivalModel) else ():
            covariate_columns = [column for column in model.columns if column not in score.columns]
            profile = {
                column: _compute_typical_value(cohort, column) for column in covariate_columns
            }
            with (
                suppress(InputError),
                suppress_warnings(),
            ):  # The model may lack `score` or some `ages`.
                table = risk_by_age(
                    model,
                    ages,
                    _SCORE_PERCENTILES,
                    score=score,
                    reference=cohort.table,
                    profile=profile,
                    interval=bool(model.uncertainty),
                )
                profile_text = ", ".join(
                    f"{labels.format_name(column)} {labels.format_group_level(column, value)}"
                    for column, value in profile.items()
                )
                profile_clause = f", for {profile_text}" if profile_text else ""
                band_clause = ", with pointwise 95% bands" if model.uncertainty else ""
                caption = (
                    f"{format_model_name(name, labels)}: predicted risk by age at percentiles of "
                    f"{labels.format_name(score)}{band_clause}{profile_clause}."
                )
                blocks.append(
                    ReportFigure.from_plot(partial(plots.risk_by_age, table), (5.6, 3.8), caption)
                )
    return blocks


def _compute_typical_value(cohort: Cohort, column: str) -> Any:
    """Return the mode of a categorical `column` of `cohort`, or else its mean to two digits."""
    labels = cohort.table.get_labels(column)
    if cohort.table.is_text(column) or len(labels.levels) <= _MAX_CATEGORICAL_VALUES:
        return labels.levels[int(labels.counts.argmax())]
    return float(f"{cohort.table.get_floats(column).mean():.2g}")

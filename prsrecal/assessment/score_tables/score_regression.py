"""Covariates, cohorts and regressions that the score tables share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from prsrecal._core.categorical import format_level
from prsrecal._core.columns import Table, TableLike
from prsrecal._core.exceptions import FitError, InputError, require, warn
from prsrecal._core.messages import Setting
from prsrecal.data import Binary, Cohort, Outcome, as_outcome
from prsrecal.data.predictors import (
    Predictors,
    convert_to_terms,
    get_categorical_labels,
    parse_formula_terms,
)
from prsrecal.fitting.families import COX, LOGISTIC, Family
from prsrecal.models import BinaryModel, ModelLike, SurvivalModel, as_model
from prsrecal.models.input_scales import validate_input_scales
from prsrecal.models.input_validation import collect_panel_scales
from prsrecal.models.term_classes import Linear, Term
from prsrecal.updating.estimators import LogisticRecalibration, Recalibration, SurvivalRecalibration
from prsrecal.updating.hierarchical.by_group import validate_group_count
from prsrecal.updating.specification import Method

_MAX_GROUP_WARNINGS = 5
"""The number of failed groups that get a warning each."""

type Covariates = Predictors | ModelLike | Sequence[Predictors | ModelLike]


def convert_covariates(covariates: Any, data: TableLike) -> tuple[Term, ...]:
    """Convert `covariates` to terms. A model becomes its linear predictor.

    A name that is not a column of `data` may be a formula.
    """
    if covariates is None:
        return ()
    items = covariates if isinstance(covariates, list | tuple) else [covariates]
    terms = convert_to_terms(
        [as_model(item).lp if hasattr(item, "predict") else item for item in items]
    )
    return parse_formula_terms(terms, data)


def drop_constant_terms(terms: Sequence[Term], table: Table) -> list[Term]:
    """Return the `terms` that vary in `table`. For example, drop sex from a table of women."""

    def is_varying(term: Term) -> bool:
        """Return whether `term` varies. One that combines text with other columns is assumed to."""
        if len(term.columns) > 1 and any(map(table.is_text, term.columns)):
            return True
        labels = get_categorical_labels(term, table)
        return bool(np.ptp(labels.codes if labels else term.values(table)))

    return list(filter(is_varying, terms))


def get_regression_family(outcome: Outcome) -> Family:
    """Return the logistic family for a binary `outcome`, and the Cox family otherwise."""
    return LOGISTIC if isinstance(outcome, Binary) else COX


def require_same_scale(term: Term, table: Table) -> None:
    """Raise `InputError` if an ancestry-adjusted score in `term` has inputs on another scale.

    The score and its principal components in `table` are compared with those of the reference
    sample to which the adjustment was fitted.
    """
    validate_input_scales(
        table, collect_panel_scales(BinaryModel(term, has_risks=False)), strict=False
    )


def build_score_cohorts(
    scores: Sequence[Term],
    covariates: Sequence[Term],
    data: TableLike,
    outcome: Outcome | str,
    by: str | None,
) -> list[Cohort]:
    """Return one validated cohort for each imputed copy of `data`.

    A cohort holds the rows that have `outcome`, the `scores`, the `covariates` and the column `by`.
    """
    require(
        isinstance(by, str | None),
        t"{Setting('by')} takes the name of one column; got {type(by).__name__}.",
    )
    terms = [*scores, *covariates]
    columns = [*(column for term in terms for column in term.columns), *filter(None, [by])]
    copies = Cohort.from_imputations(data, as_outcome(outcome), columns, terms=terms)
    for term in terms:
        require_same_scale(term, copies[0].table)
    if by:
        validate_group_count(copies[0], by)
    copies[0].require_known_matching(lone_score=not covariates and not by)
    return copies


def compute_by_group[T](
    compute_result: Callable[[list[Cohort]], T], copies: Sequence[Cohort], by: str
) -> dict[Any, T]:
    """Call `compute_result` on the imputed `copies` of each level of the column `by`.

    A level for which it fails is omitted with a warning. If all fail, the first error is raised.
    """
    copies_by_level: dict[Any, list[Cohort]] = {}
    for copy in copies:
        for level, rows in copy.table.get_labels(by).iterate_groups():
            copies_by_level.setdefault(level, []).append(copy.take_subgroup(rows))
    results, failures = {}, {}
    for level, group_copies in copies_by_level.items():
        try:
            results[level] = compute_result(group_copies)
        except (FitError, InputError) as error:
            failures[format_level(level)] = error
    for name, failure in list(failures.items())[:_MAX_GROUP_WARNINGS]:
        if not results:
            raise failure
        warn(t"There is no result for {name!r} of {by!r}. {failure.message}")
    return results


def build_regression(
    score: Term | None, covariates: Sequence[Term], outcome: Outcome
) -> Recalibration:
    """Return an estimator that regresses `outcome` on `covariates` and `score`, unshrunk.

    If `score` is None, the regression has the covariates only.
    """
    lp = Linear() if score is None else score
    method: Method = "intercept" if score is None else "slope"
    settings: dict[str, Any] = {"add": covariates, "shrink": False} if covariates else {}
    if isinstance(outcome, Binary):
        source = BinaryModel(lp, has_risks=score is None)
        return LogisticRecalibration(source, method, **settings, solver="fast")
    return SurvivalRecalibration(SurvivalModel(lp), method, **settings, solver="fast")

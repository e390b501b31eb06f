"""Recalibrate and rank many scores against one outcome."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr

from prsrecal._core import parallel
from prsrecal._core.arguments import convert_to_list
from prsrecal._core.arrays import Array
from prsrecal._core.columns import Table, TableLike
from prsrecal._core.exceptions import require
from prsrecal._core.messages import Message, Setting
from prsrecal._numerics import rubins_rules
from prsrecal._numerics.small_sample import compute_two_sided_p_value
from prsrecal.assessment.discrimination import compute_auc, compute_concordance, rank_against_cases
from prsrecal.assessment.measure_functions import compute_nagelkerke_r2
from prsrecal.assessment.resampling.candidates import FIT_FAILURES
from prsrecal.assessment.score_tables.score_regression import (
    Covariates,
    convert_covariates,
    get_regression_family,
    require_same_scale,
)
from prsrecal.assessment.score_tables.separation import Separation
from prsrecal.data import Binary, Cohort, Outcome, as_outcome
from prsrecal.data.predictors import expand_categorical_terms
from prsrecal.data.repeated_people import reject_repeated_people
from prsrecal.display.tables import EstimateColumns, TableSchema
from prsrecal.fitting.design import INDEX, INTERCEPT, LEVEL, make_column_names
from prsrecal.fitting.matrix import Columns, ModelMatrix
from prsrecal.fitting.regression_fit import Fit
from prsrecal.fitting.solver import fit_regression
from prsrecal.inference.imputation_pooling import pool_tables
from prsrecal.models.imputed_copies import Imputed
from prsrecal.models.term_classes import Column, Term
from prsrecal.updating.hierarchical.by_group import validate_group_count
from prsrecal.updating.population.ancestry import adjust_ancestry
from prsrecal.updating.score_effect import estimate_score_effect

_CELLS_PER_TASK = 4_000_000
"""The number of score values in one parallel task, which bounds its memory."""
_MAX_SCORES_PER_TASK = 50
"""The number of scores in one parallel task when the cohort is small."""

type _ScoreValues = tuple[str, Array | Message]
"""A score's name with its values in the cohort, or with the error from reading them."""


class _Group(NamedTuple):
    """One level of ``by``. Without ``by``, `level` and `row_indices` are None."""

    level: Any
    row_indices: Array | None
    fitter: _ScoreFitter


def screen(
    scores: Sequence[str],
    data: TableLike,
    outcome: Outcome | str,
    n_jobs: int = 1,
    *,
    covariates: Covariates | None = None,
    by: str | None = None,
    pcs: Sequence[str] | None = None,
    reference: TableLike | None = None,
    variance: bool = True,
) -> pd.DataFrame:
    """Fit ``intercept + slope * score`` for each of many scores, and rank them.

    The fit is logistic for a binary outcome and Cox for follow-up. Scores are read from `data` a
    few at a time, so memory does not grow with their number. The best of many scores owes part
    of its lead to chance: confirm it in other people.

    Parameters
    ----------
    scores : sequence of str
        Columns. A missing value leaves a person out of that score's fit only. A column that
        `outcome`, `covariates`, `by` or `pcs` reads gets an ``error`` and no rank.
    data : table
    outcome : Binary, TimeToEvent or str
    n_jobs : int
        Processes, through joblib. Under ``joblib.parallel_config(backend="dask")``, give -1.
    covariates : names, terms or models, optional
        Adjusted for in every fit.
    by : str, optional
        A column of groups, each fitted and ranked on its own.
    pcs, reference, variance : optional
        Adjust each score for ancestry first, as `adjust_ancestry` does. The default `reference` is
        `data` or, with a prevalence, its controls.

    Returns
    -------
    DataFrame
        A row per score (and group), strongest first by ``|z|``: ``rank``, ``n``, ``events``,
        ``intercept``, ``slope`` and its ``se`` per unit; the ``odds_ratio_per_sd`` (or
        ``hazard_ratio_per_sd``) with ``lower`` and ``upper``; ``z`` and ``p_value``; and the
        score's own ``auc`` and ``r2_nagelkerke`` (or ``harrell_c``). With covariates, these give
        way to what the score adds to them, as ``auc_added``. ``error`` says why a score failed.

    Examples
    --------
    >>> import prsrecal as pr
    >>> table = pr.screen(["PC4", "pgs", "sex"], pr.datasets.simulated_cohort(), "disease")
    >>> table.index.tolist(), table["error"].notna().tolist()
    (['pgs', 'PC4', 'sex'], [False, False, True])
    """
    table = screen_with_messages(
        scores,
        data,
        outcome,
        n_jobs,
        covariates=covariates,
        by=by,
        pcs=pcs,
        reference=reference,
        variance=variance,
    )
    table["error"] = table["error"].map(Message.render, na_action="ignore").astype(object)
    return table


def screen_with_messages(
    scores: Sequence[str],
    data: TableLike,
    outcome: Outcome | str,
    n_jobs: int = 1,
    *,
    covariates: Covariates | None = None,
    by: str | None = None,
    pcs: Sequence[str] | None = None,
    reference: TableLike | None = None,
    variance: bool = True,
) -> pd.DataFrame:
    """Regress `outcome` on each of `scores` and rank them, as `screen` does with these parameters.

    Each ``error`` in the table is a `Message` and not a string, so that the command line can render
    the settings that it names as flags.
    """
    names = convert_to_list(scores)
    require(
        names and all(isinstance(name, str) for name in names),
        t"{Setting('scores')} takes names of columns.",
    )
    names = list(dict.fromkeys(names))
    covariate_terms = convert_covariates(covariates, data)
    pc_names = [] if pcs is None else convert_to_list(pcs)
    adjust_score = None
    if pcs is not None or reference is not None:
        panel, panel_outcome = (data, outcome) if reference is None else (reference, None)
        adjust_score = partial(
            adjust_ancestry, pcs=pc_names, reference=panel, variance=variance, outcome=panel_outcome
        )
    columns = [column for term in covariate_terms for column in term.columns] + pc_names
    if by:
        columns.append(by)
    if isinstance(data, Imputed) and data.differs_in([*columns, *set(names) & set(data.columns)]):
        tables = [
            screen_with_messages(
                names,
                copy,
                outcome,
                n_jobs,
                covariates=covariates,
                by=by,
                pcs=pcs,
                reference=reference,
                variance=variance,
            )
            for copy in data.copies
        ]
        pooled = _pool_screens(tables, _get_ratio_column(as_outcome(outcome)))
        return _rank_scores(pooled.reset_index(), by)
    cohort = Cohort.from_data(data, outcome, columns, terms=covariate_terms)
    assert cohort.full_sample is not None
    table_of_first_score = Table(data, cohort.outcome.columns, optional=names[:1])
    score_columns = [name for name in names[:1] if name in table_of_first_score.columns]
    reject_repeated_people(
        data, table_of_first_score, score_columns, cohort.outcome, cohort.full_sample
    )
    cohort.require_known_matching(lone_score=not covariate_terms and not by)
    groups = _build_groups(cohort, covariate_terms, by)
    for group in [group for group in groups if group.fitter.separation.predictors][:1]:
        group.fitter.separation.warn_if_separated()
    read_score = partial(
        _read_score, data, cohort=cohort, covariate_columns=columns, adjust_score=adjust_score
    )
    batch_size = int(np.clip(_CELLS_PER_TASK // cohort.sample.n, 1, _MAX_SCORES_PER_TASK))
    batches = parallel.split_into_batches(len(names), batch_size)
    tasks = ([(names[index], read_score(names[index])) for index in batch] for batch in batches)
    results = parallel.run_tasks(partial(_fit_batch, groups), tasks, len(batches), n_jobs, "Scores")
    table = pd.DataFrame([row for rows in results for row in rows])
    table = table.reindex(columns=["group", "score", *groups[0].fitter.columns, "error"])
    return _rank_scores(table if by else table.drop(columns="group"), by)


def _get_ratio_column(outcome: Outcome) -> str:
    """Return the name of the column that holds the ratio per SD for this kind of `outcome`."""
    return f"{get_regression_family(outcome).scale}_ratio_per_sd"


def _build_groups(cohort: Cohort, covariates: Sequence[Term], by: str | None) -> list[_Group]:
    """Return each subgroup of the column `by` in `cohort`, or the whole cohort if `by` is None.

    Each has its label, its row indices, and an object that regresses the outcome on one score at a
    time, adjusted for `covariates`.
    """
    if not by:
        return [_Group(None, None, _ScoreFitter(cohort, covariates, is_subgroup=False))]
    validate_group_count(cohort, by)
    return [
        _Group(level, rows, _ScoreFitter(cohort.take_subgroup(rows), covariates, is_subgroup=True))
        for level, rows in cohort.table.get_labels(by).iterate_groups()
    ]


def _rank_scores(table: pd.DataFrame, by: str | None) -> pd.DataFrame:
    """Add ``rank`` to `table`, which has a row per risk score, and sort it by decreasing ``|z|``.

    ``z`` is the Wald statistic of the score's slope. With `by`, each ``group`` is ranked on its
    own.
    """
    group_codes = pd.factorize(table["group"])[0] if by else np.zeros(len(table))
    ranks = table["z"].abs().groupby(group_codes).rank(ascending=False)
    table = table.astype({"n": "Int64", "events": "Int64", "error": object})
    table = table.set_index(["group", "score"] if by else "score")
    table.insert(0, "rank", ranks.astype("Float64").round().astype("Int64").array)
    return table.iloc[np.lexsort([-table["z"].abs().fillna(-1), group_codes])]


def _pool_screens(copies: Sequence[pd.DataFrame], ratio_column: str) -> pd.DataFrame:
    """Pool the tables of per-score regressions from imputed `copies`, by Rubin's rules.

    `ratio_column` names the odds or hazard ratio per SD, which is pooled as a logarithm.

    A score that fails in any copy has NaN statistics and the first error message. The p-value is
    from Student's t with Rubin's degrees of freedom.
    """
    tables = [copy.drop(columns="rank").reindex(copies[0].index) for copy in copies]
    schema = TableSchema(
        estimates=(EstimateColumns(ratio_column, scale="log"),),
        counts=("n", "events"),
        labels=("error",),
    )
    pooled = pool_tables(tables, schema)
    pooled = pooled.mask(np.any([table.isna() for table in tables], axis=0))
    # The shapes are (copy_count, row_count).
    slopes = np.array([table["slope"] for table in tables], dtype=float)
    standard_errors = np.array([table["se"] for table in tables], dtype=float)
    within, between = (
        np.mean(standard_errors**2, axis=0),
        rubins_rules.compute_between_variance(slopes),
    )
    pooled["se"] = np.sqrt(within + between)
    pooled["z"] = pooled["slope"] / pooled["se"]
    df = rubins_rules.compute_rubin_df(within, between, len(tables))
    pooled["p_value"] = 2 * stdtr(df, -pooled["z"].abs())
    for table in tables:
        pooled["error"] = pooled["error"].where(pooled["error"].notna(), table["error"])
    return pooled


def _read_score(
    data: TableLike,
    name: str,
    cohort: Cohort,
    covariate_columns: Sequence[str],
    adjust_score: Callable[[str], Term] | None,
) -> Array | Message:
    """Return the column `name` of `data` for the rows of `cohort`, or the error message.

    A column of the outcome, or one of `covariate_columns`, is not a score. `adjust_score`, if
    given, converts the name to an ancestry-adjusted term.
    """
    try:
        require(name not in covariate_columns, f"{name!r} is among the covariates.")
        require(name not in cohort.outcome.columns, f"{name!r} is a column of the outcome.")
        term = adjust_score(name) if adjust_score else Column(name)
        table = Table(data, [*term.columns, cohort.outcome.columns[0]])
        require_same_scale(term, table)
        values = term.values(table)
    except FIT_FAILURES as error:
        return error.message
    return values if cohort.included_rows is None else values[cohort.included_rows]


def _fit_batch(groups: list[_Group], scores: list[_ScoreValues]) -> list[dict[str, Any]]:
    """Regress the outcome on each of `scores` in each of `groups`, and return a table row per fit.

    Each score is a name with its values, or with the error from reading them. That error, or a
    failed fit's, is stored under ``error``.
    """
    rows = []
    for name, values in scores:
        for group in groups:
            row = {"group": group.level, "score": name}
            if isinstance(values, Message):
                row["error"] = values
            else:
                group_values = values if group.row_indices is None else values[group.row_indices]
                try:
                    row |= group.fitter.fit_score(name, group_values)
                except FIT_FAILURES as error:
                    row["error"] = error.message
            rows.append(row)
    return rows


class _ScoreFitter:
    """Fits one score at a time in one cohort, reusing the fit of the covariates alone."""

    def __init__(self, cohort: Cohort, covariates: Sequence[Term], is_subgroup: bool) -> None:
        """Evaluate `covariates` in `cohort`, which is one level of ``by`` if `is_subgroup`."""
        self.cohort, self.covariates, self.is_subgroup = cohort, covariates, is_subgroup
        self.is_binary = isinstance(cohort.outcome, Binary)
        self.family = get_regression_family(cohort.outcome)
        self.ratio_column = _get_ratio_column(cohort.outcome)
        measures = ["auc", "r2_nagelkerke"] if self.is_binary else ["harrell_c"]
        self.measure_columns = [f"{name}_added" for name in measures] if covariates else measures
        self.columns = ["n", "events"]
        if self.is_binary and not covariates:
            self.columns.append("intercept")
        self.columns += ["slope", "se", self.ratio_column, "lower", "upper", "z", "p_value"]
        self.columns += self.measure_columns
        self.separation = Separation.from_cohort(cohort, covariates, min_count=1)
        table = self.separation.remaining.table
        terms = expand_categorical_terms(covariates, table) if table.n else []
        columns = {term: term.values(table) for term in terms}
        self.covariate_values = {
            term: values for term, values in columns.items() if np.ptp(values) > 0
        }
        """The covariates that vary in the rows that are not separated, and their values there."""

    def _build_matrix(self, name: str, values: Array) -> ModelMatrix:
        """Return the model matrix of the covariates and of the score `name` with these `values`.

        `values` has every row of the cohort. The matrix omits the rows whose outcome a covariate
        predicts perfectly.
        """
        if self.separation.predictors:
            values = values[self.separation.remaining_rows]
        terms = list(self.covariate_values)
        blocks = {
            "covariates": Columns(list(self.covariate_values.values()), list(map(str, terms))),
            INDEX: Columns([values], [name]),
        }
        terms_by_name = dict(zip(make_column_names("covariates", len(terms)), terms, strict=True))
        return ModelMatrix(
            self.family, self.separation.remaining.sample, blocks, terms=terms_by_name
        )

    @cached_property
    def _covariate_fit_and_measures(self) -> tuple[Fit | None, Array | float]:
        """The fit of the covariates alone and its measures, or (None, 0) without covariates.

        The measures are the AUC and Nagelkerke's R², or Harrell's C for a time-to-event outcome.
        """
        if not self.covariates:
            return None, 0.0
        matrix = self._build_matrix("No score", np.zeros(self.cohort.sample.n))
        regression = fit_regression(matrix, [LEVEL, "covariates"], {INDEX: 0.0})
        predictor = self._compute_predictor(regression, np.zeros(self.cohort.sample.n))
        return regression, self._compute_measures(regression, predictor)

    def _compute_predictor(self, regression: Fit, values: Array) -> Array:
        """Return the linear predictor of `regression` in every row, given the score's `values`."""
        if not self.separation.predictors:
            return regression.compute_linear_predictor()
        predictor = self.separation.compute_offsets() + regression.get_value(INDEX) * values
        for column, term in regression.matrix.terms.items():
            predictor += regression.get_value(column) * term.values(self.cohort.table)
        return predictor + regression.get_value(INTERCEPT)

    def _compute_measures(self, regression: Fit, predictor: Array) -> Array:
        """Return the AUC of `predictor` and Nagelkerke's R² of `regression`.

        For follow-up, return only Harrell's C of `predictor`.
        """
        sample = self.cohort.sample
        ranks = rank_against_cases(predictor, sample)
        if not self.is_binary:
            return np.array([compute_concordance(sample, sample, ranks)["harrell_c"].value])
        r2 = compute_nagelkerke_r2(
            regression.loglik / sample.total_weight,
            sample.weighted_event_count / sample.total_weight,
        )
        return np.array([compute_auc(sample, ranks).value, r2])

    def fit_score(self, name: str, values: Array) -> dict[str, Any]:
        """Regress the outcome on the score `name` and any covariates, and return its table row.

        The row has the counts, slope, ratio per SD, Wald test, and the AUC and R² (or C) or their
        gain over the covariates. People whose `values` are NaN are excluded.
        """
        if np.isnan(values.sum()):
            rows = np.flatnonzero(~np.isnan(values))
            require(len(rows), f"{name!r} is missing for everyone.")
            cohort = (
                self.cohort.take_subgroup(rows)
                if self.is_subgroup
                else self.cohort.take_resample(rows)
            )
            fitter = _ScoreFitter(cohort, self.covariates, self.is_subgroup)
            return fitter.fit_score(name, values[rows])
        self.separation.require_remaining_outcomes()
        covariate_fit, covariate_measures = self._covariate_fit_and_measures
        matrix = self._build_matrix(name, values)
        regression = fit_regression(matrix, [LEVEL, "covariates", INDEX], start=covariate_fit)
        predictor = self._compute_predictor(regression, values) if self.covariates else values
        gains = self._compute_measures(regression, predictor) - covariate_measures
        effect = estimate_score_effect(regression, Column(name), self.separation.remaining.table)
        slope, ratio = effect["per unit"], effect["per SD"].apply_exp()
        z = slope.estimate / slope.se
        return {
            "n": len(values),
            "events": self.cohort.events,
            "intercept": regression.get_value(INTERCEPT),
            "slope": slope.estimate,
            "se": slope.se,
            self.ratio_column: ratio.estimate,
            "lower": ratio.lower,
            "upper": ratio.upper,
            "z": z,
            "p_value": float(compute_two_sided_p_value(np.array(z), regression.maximum.df[-1])),
            **dict(zip(self.measure_columns, gains.tolist(), strict=True)),
        }

"""Observed risks, and ratios, in bands of a score's percentiles."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from prsrecal._core.arguments import convert_to_list, validate_float
from prsrecal._core.arrays import Array
from prsrecal._core.categorical import partition_by_code
from prsrecal._core.columns import TableLike
from prsrecal._core.exceptions import FitError, require, warn
from prsrecal._numerics.descriptive_statistics import compute_weighted_quantiles
from prsrecal._numerics.sorted_search import count_strictly_below
from prsrecal.assessment.calibration_curves import estimate_observed_risk
from prsrecal.assessment.score_tables.score_regression import (
    Covariates,
    build_score_cohorts,
    compute_by_group,
    convert_covariates,
    drop_constant_terms,
    get_regression_family,
)
from prsrecal.assessment.score_tables.separation import Separation
from prsrecal.data import Cohort, Outcome
from prsrecal.data.predictors import MIN_LEVEL_SIZE, expand_categorical_terms
from prsrecal.display.tables import EstimateColumns, TableSchema
from prsrecal.fitting.censoring_model import with_censoring_score
from prsrecal.fitting.design import LEVEL
from prsrecal.fitting.matrix import Columns, ModelMatrix
from prsrecal.fitting.solver import fit_regression
from prsrecal.inference.estimates import Estimate
from prsrecal.inference.imputation_pooling import pool_tables
from prsrecal.models.term_algebra import as_term
from prsrecal.models.term_classes import Term, is_strictly_increasing

_DEFAULT_REFERENCE = (40.0, 60.0)
"""The middle fifth, in percentiles."""
_BAND_BLOCK = "bands"
_TOLERANCE = 1e-9
"""The allowance for floating-point error in a percentage."""
_RATIO_COLUMNS = ("odds_ratio", "hazard_ratio")


def validate_percentages(parameter: str, values: Any) -> Array:
    """Return `values` as increasing percentages, or raise an error that names `parameter`."""
    percentages = [validate_float(parameter, value, 0, 100) for value in convert_to_list(values)]
    require(
        percentages and is_strictly_increasing(percentages),
        f"`{parameter}` must be increasing percentages; got {percentages}.",
    )
    return np.array(percentages)


def _compute_actual_percent(cohort: Cohort, mask: Array, nominal_percent: float) -> float:
    """Return the weighted percentage of `cohort` that the boolean `mask` selects.

    If that is within one person's weight of `nominal_percent`, return `nominal_percent`. Otherwise
    round it so that its distance from 0 or 100 has two significant digits. The result labels a
    percentile band, whose size can differ from the requested `nominal_percent` because of ties.
    """
    weights = (
        cohort.sample.apply_weights(np.ones(cohort.sample.n)) * 100 / cohort.sample.total_weight
    )
    percent = float(weights[mask].sum())
    if abs(percent - nominal_percent) <= weights.max() * (1 + _TOLERANCE):
        return float(nominal_percent)
    smaller_side = max(min(percent, 100 - percent), _TOLERANCE)
    return round(percent, max(1 - int(np.floor(np.log10(smaller_side))), 0))


def _select_top_rows(values: Array, cohort: Cohort, percent: float) -> Array:
    """Return a mask of the rows of `cohort` whose `values` are in the top `percent`.

    Rows tied at the cut-off are included if that brings the selected fraction closer to `percent`
    on the log scale.
    """
    cut = compute_weighted_quantiles(values, cohort.sample.weights, np.array([1 - percent / 100]))[
        0
    ]
    above, at_or_above = values > cut, values >= cut
    if _compute_actual_percent(cohort, above, percent) == percent or at_or_above.all():
        return above
    exclusive_fraction, inclusive_fraction = (
        np.average(mask, weights=cohort.sample.weights) for mask in (above, at_or_above)
    )
    return above if exclusive_fraction * inclusive_fraction >= (percent / 100) ** 2 else at_or_above


def _prepare_scored_cohort(score: Term, cohort: Cohort) -> tuple[Cohort, Array]:
    """Return `cohort` with a censoring model that includes `score`, and the values of `score`."""
    cohort.as_binary_sample()  # Raises InputError for follow-up with no horizon.
    values = score.values(cohort.table)
    return with_censoring_score(cohort, cohort.horizon, [values]), values


def _validate_reference_band(reference: Sequence[float]) -> tuple[float, float]:
    """Return `reference` as a lower and an upper percentile that span less than 0 to 100."""
    ends = [
        validate_float("reference", end, -_TOLERANCE, 100 + _TOLERANCE)
        for end in convert_to_list(reference)
    ]
    valid = len(ends) == 2 and 0 < ends[1] - ends[0] < 100
    require(valid, f"`reference` must be a band of percentiles, such as (40, 60); got {ends}.")
    return ends[0], ends[1]


def assign_band_codes(values: Array, cohort: Cohort, cuts: Array) -> Array:
    """Return each row's percentile band: how many of the percentiles `cuts` its value exceeds.

    `cuts` lie between 0 and 100, and refer to the distribution of `values` under the weights of
    `cohort`.
    """
    return count_strictly_below(
        compute_weighted_quantiles(values, cohort.sample.weights, cuts / 100), values
    )


def _estimate_band_ratios(
    cohort: Cohort, codes: Array, reference_code: int, covariates: Sequence[Term]
) -> dict[int, Estimate]:
    """Estimate the odds or hazard ratio of each percentile band of a score against a reference.

    `codes` is each row's band, `reference_code` is the reference band, and the result is keyed by
    code. One regression in `cohort` adjusts for `covariates`. A band with no events, or with only
    cases of a binary outcome, has no finite ratio and is omitted. So are the rows whose outcome a
    covariate predicts perfectly.
    """
    sample = cohort.sample
    sizes, events = np.bincount(codes), np.bincount(codes, sample.event)
    usable = np.flatnonzero((events > 0) & ((events < sizes) | (sample.time is not None)))
    compared_codes = usable[usable != reference_code].tolist()
    if reference_code not in usable or not compared_codes:
        return {}
    rows = np.flatnonzero(np.isin(codes, usable))
    if len(rows) == sample.n:
        rows = Separation.from_cohort(cohort, covariates).remaining_rows
    if len(rows) < sample.n:  # Removing bands can separate a level, and conversely.
        return _estimate_band_ratios(
            cohort.take_subgroup(rows), codes[rows], reference_code, covariates
        )
    terms = expand_categorical_terms(
        drop_constant_terms(covariates, cohort.table), cohort.table, MIN_LEVEL_SIZE
    )
    blocks = {
        _BAND_BLOCK: Columns(
            [1.0 * (codes == code) for code in compared_codes], ["A band"] * len(compared_codes)
        ),
        "covariates": Columns([term.values(cohort.table) for term in terms], list(map(str, terms))),
    }
    matrix = ModelMatrix(get_regression_family(cohort.outcome), cohort.sample, blocks)
    try:
        regression = fit_regression(
            matrix,
            [LEVEL, _BAND_BLOCK, *matrix.find_independent_columns([_BAND_BLOCK], ["covariates"])],
        )
    except FitError as error:
        warn(t"The ratios between bands have no estimate. {error.message}")
        return {}
    ratios = (
        regression.estimate_parameter(name).apply_exp() for name in matrix.blocks[_BAND_BLOCK]
    )
    return {reference_code: Estimate(1.0), **dict(zip(compared_codes, ratios, strict=True))}


def _tabulate_score(
    build_table: Callable[[Term, Sequence[Term], Cohort], pd.DataFrame],
    pool_copies: Callable[[Sequence[pd.DataFrame]], pd.DataFrame],
    score: str | Term,
    data: TableLike,
    outcome: Outcome | str,
    covariates: Covariates | None,
    by: str | None,
) -> pd.DataFrame:
    """Tabulate a risk `score` against `outcome` in `data`, in each subgroup of `by` or overall.

    ``build_table(score, covariates, cohort)`` gives the table of one imputed copy of one subgroup,
    and `pool_copies` combines the copies' tables.
    """
    score_term, covariate_terms = as_term(score), convert_covariates(covariates, data)
    copies = build_score_cohorts([score_term], covariate_terms, data, outcome, by)

    def build_pooled_table(cohorts: list[Cohort]) -> pd.DataFrame:
        """Build the score's table in each of one group's imputed `cohorts`, and pool the tables."""
        return pool_copies([build_table(score_term, covariate_terms, copy) for copy in cohorts])

    if not by:
        return build_pooled_table(copies)
    return pd.concat(compute_by_group(build_pooled_table, copies, by), names=["group"])


def _pool_by_row_number(
    copies: Sequence[pd.DataFrame], estimates: Sequence[EstimateColumns]
) -> pd.DataFrame:
    """Pool the tables of imputed `copies`, applying Rubin's rules to the declared `estimates`.

    Rows are matched by number, because ties can give a band different labels in different copies.
    A cell that is NaN in any copy is NaN.
    """
    row_counts = sorted({len(copy) for copy in copies})
    require(
        len(row_counts) == 1,
        f"Ties in the score give the imputed copies {row_counts[0]} to {row_counts[-1]} bands. "
        "Give fewer `cuts`.",
    )
    tables = [copy.set_axis(copies[0].index) for copy in copies]
    pooled = pool_tables(tables, TableSchema(estimates=tuple(estimates), counts=("n", "events")))
    return pooled.mask(np.any([table.isna() for table in tables], axis=0))


def pool_band_tables(copies: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Pool imputed `copies` of a table of risk by score percentile, by Rubin's rules.

    Risks are pooled as logits, and odds or hazard ratios as logarithms.
    """
    estimates = [EstimateColumns("risk", scale="logit")]
    for name in copies[0].columns.intersection(_RATIO_COLUMNS):
        estimates.append(EstimateColumns(name, "ratio_lower", "ratio_upper", scale="log"))
    return _pool_by_row_number(copies, estimates)


def _pool_top_tables(copies: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Pool imputed `copies` of a table that compares a score's top percentiles with other people.

    Odds or hazard ratios are pooled as logarithms by Rubin's rules, and risks are averaged.
    """
    (ratio_column,) = copies[0].columns.intersection(_RATIO_COLUMNS)
    return _pool_by_row_number(copies, [EstimateColumns(ratio_column, scale="log")])


def risk_by_percentile(
    score: str | Term,
    data: TableLike,
    outcome: Outcome | str,
    cuts: Sequence[float] | None = None,
    *,
    covariates: Covariates | None = None,
    reference: Sequence[float] | None = None,
    by: str | None = None,
) -> pd.DataFrame:
    """Estimate the risk in bands of a score's percentiles, and its ratio to a reference band.

    Percentiles are the population's, so they follow the outcome's weights. Under censoring, the
    risk is each band's own Kaplan-Meier or Aalen-Johansen estimate at the horizon.

    Parameters
    ----------
    score : str or term
    data : table
    outcome : Binary, TimeToEvent or str
    cuts : sequence of float, optional
        Percentiles between the bands. The default is every tenth.
    covariates : names, terms or models, optional
        The ratios are adjusted for these, by logistic or Cox regression. The risks are not.
    reference : (float, float), optional
        The percentiles of the band that the others are compared with. It becomes one band. With
        `covariates`, the default is (40, 60) or, given `cuts`, the band that holds the median.
    by : str, optional
        A column of groups, each with its own percentiles.

    Returns
    -------
    DataFrame
        ``from``, ``to``, ``n``, ``events``, and the ``risk`` with its 95% interval (``lower``,
        ``upper``). With `covariates` or `reference`, also the ``odds_ratio``, or for follow-up the
        ``hazard_ratio``, with ``ratio_lower`` and ``ratio_upper``. People with one score stay in
        one band, and its limits are then the percentiles that it really has.

    Examples
    --------
    >>> data = {"z": range(100), "y": [0] * 45 + [1] * 5 + [0] * 30 + [1] * 20}
    >>> table = risk_by_percentile("z", data, "y", cuts=[50], reference=(0, 50))
    >>> table[["risk", "odds_ratio"]].round(6)
                risk  odds_ratio
    percentile
    0-50         0.1         1.0
    50-100       0.4         6.0
    """
    band_cuts = np.arange(10.0, 100, 10) if cuts is None else validate_percentages("cuts", cuts)
    if reference is None and covariates is not None:
        edges = np.array([0, *band_cuts, 100])
        median_band = edges[edges < 50][-1], edges[edges >= 50][0]
        reference = _DEFAULT_REFERENCE if cuts is None else median_band
    reference_band = None if reference is None else _validate_reference_band(reference)
    if reference_band:
        lower, upper = reference_band
        outer_cuts = band_cuts[(band_cuts < lower) | (band_cuts > upper)]
        band_cuts = np.setdiff1d([*outer_cuts, lower, upper], [0, 100])
    build_table = partial(build_band_table, band_cuts, reference_band)
    return _tabulate_score(build_table, pool_band_tables, score, data, outcome, covariates, by)


def build_band_table(
    cuts: Array,
    reference: tuple[float, float] | None,
    score: Term,
    covariates: Sequence[Term],
    cohort: Cohort,
) -> pd.DataFrame:
    """Tabulate the people, events and observed risk in percentile bands of `score` in `cohort`.

    `cuts` are the percentiles between the bands. If `reference` gives the lower and upper
    percentile of a band, the table includes odds or hazard ratios to it, adjusted for `covariates`.
    """
    cohort, values = _prepare_scored_cohort(score, cohort)
    codes = assign_band_codes(values, cohort, cuts)
    edges = [*cuts, 100.0]
    rows = {}
    high = 0.0
    for code, row_indices in partition_by_code(codes):
        band = cohort.take_subgroup(row_indices)
        risk, _, lower, upper = estimate_observed_risk(band)
        low, high = high, _compute_actual_percent(cohort, codes <= code, edges[code])
        rows[code] = low, high, band.sample.n, band.events, risk, lower, upper
    labels = pd.Index([f"{low:g}-{high:g}" for low, high, *_ in rows.values()], name="percentile")
    columns = ["from", "to", "n", "events", "risk", "lower", "upper"]
    table = pd.DataFrame(list(rows.values()), labels, columns)
    if reference:
        reference_code = list(rows)[table["to"].searchsorted(np.mean(reference))]
        ratios = _estimate_band_ratios(cohort, codes, reference_code, covariates)
        estimates = [ratios.get(code, Estimate(np.nan)) for code in rows]
        ratio_column = f"{get_regression_family(cohort.outcome).scale}_ratio"
        table[[ratio_column, "ratio_lower", "ratio_upper"]] = [
            (ratio, lower, upper) for ratio, _, lower, upper in estimates
        ]
    return table


def top_against_rest(
    score: str | Term,
    data: TableLike,
    outcome: Outcome | str,
    top: Sequence[float] = (1, 5, 10),
    *,
    covariates: Covariates | None = None,
    reference: Sequence[float] | None = None,
    by: str | None = None,
) -> pd.DataFrame:
    """Compare the top percentiles of a score with everyone else, or with a reference band.

    Parameters
    ----------
    score, data, outcome, covariates, by
        As in `risk_by_percentile`.
    top : sequence of float
        Percentages of the population. People with one score stay together, and a row is then
        named by the share that it really holds.
    reference : (float, float), optional
        The percentiles of the band to compare with, such as (40, 60), in place of everyone else.

    Returns
    -------
    DataFrame
        ``n``, ``events`` and ``risk`` in the top; ``risk_in_rest``, or ``risk_in_reference``; and
        the ``odds_ratio``, or ``hazard_ratio`` for follow-up, with ``lower`` and ``upper``.

    Examples
    --------
    >>> data = {"z": range(100), "y": [0] * 45 + [1] * 5 + [0] * 30 + [1] * 20}
    >>> top_against_rest("z", data, "y", top=[50])["odds_ratio"].round(6).tolist()
    [6.0]
    """
    top_percents = validate_percentages("top", top)
    reference_band = None if reference is None else _validate_reference_band(reference)
    top_start = 100 - top_percents[-1]
    require(
        not reference_band or reference_band[1] <= top_start,
        f"The `reference` band {reference_band} must end below the `top`, which starts at "
        f"percentile {top_start:g}.",
    )
    build_table = partial(_build_top_table, top_percents, reference_band)
    return _tabulate_score(build_table, _pool_top_tables, score, data, outcome, covariates, by)


def _build_top_table(
    top_percents: Array,
    reference: tuple[float, float] | None,
    score: Term,
    covariates: Sequence[Term],
    cohort: Cohort,
) -> pd.DataFrame:
    """Tabulate the risk, and the odds or hazard ratio, of people with the highest `score`.

    Each of `top_percents`, such as the top 5% of `cohort`, is compared with the people between the
    two `reference` percentiles, or else with all others. The ratios are adjusted for `covariates`.
    """
    cohort, values = _prepare_scored_cohort(score, cohort)
    is_comparator, rows = np.ones(cohort.sample.n, dtype=bool), {}
    if reference:
        low, high = compute_weighted_quantiles(
            values, cohort.sample.weights, np.array(reference) / 100
        )
        is_comparator = ((values > low) | (reference[0] == 0) | (values == high)) & (values <= high)
    for percent in top_percents:
        is_top = _select_top_rows(values, cohort, percent)
        groups = [
            cohort.take_subgroup(np.flatnonzero(mask)) for mask in (is_top, is_comparator & ~is_top)
        ]
        risks = [
            estimate_observed_risk(group).estimate if group.sample.n else np.nan for group in groups
        ]
        # Code 1 is the top, 0 is its comparator, and 2 is every other row.
        codes = np.select([is_top, is_comparator], [1, 0], 2)
        ratios = _estimate_band_ratios(cohort, codes, 0, covariates)
        ratio, _, lower, upper = ratios.get(1, Estimate(np.nan))
        row_label = f"{_compute_actual_percent(cohort, is_top, percent):g}%"
        rows[row_label] = groups[0].sample.n, groups[0].events, *risks, ratio, lower, upper
    comparator_column = "risk_in_reference" if reference else "risk_in_rest"
    ratio_column = f"{get_regression_family(cohort.outcome).scale}_ratio"
    columns = ["n", "events", "risk", comparator_column, ratio_column, "lower", "upper"]
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="top"), columns)

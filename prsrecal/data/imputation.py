"""Impute missing predictors by chained equations, with the outcome in the imputation model."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from prsrecal._core import parallel
from prsrecal._core.arguments import convert_to_list, validate_integer
from prsrecal._core.arrays import Array
from prsrecal._core.columns import Table, TableLike
from prsrecal._core.exceptions import require, suppress_warnings
from prsrecal._core.library_calls import suppress_library_warnings
from prsrecal._numerics.links import logit
from prsrecal._numerics.sums import compute_prefix_sums
from prsrecal.data.cohort import Cohort
from prsrecal.data.outcomes import Outcome
from prsrecal.data.sample import Sample
from prsrecal.models.imputed_copies import Imputed, as_frame

_ITERATION_COUNT = 5
"""The number of cycles of the chained equations when several columns are incomplete."""
_MIN_OBSERVED_COUNT = 30
"""The fewest observed values of a column, and the fewest events for a level-by-event interaction.
"""
_MAX_LEVEL_COUNT = 100
"""The most levels that a text column in the imputation model may have."""
_LOG_SKEWNESS_THRESHOLD = 2
"""A positive column whose skewness exceeds this is log-transformed."""
_TIE_BREAK = 1e-9
"""The increment that keeps the levels' scores distinct, so that a score identifies its level."""
_DONOR_COUNT = 10
"""The number of nearest neighbours from which predictive mean matching draws a donor."""


def impute(
    data: TableLike,
    columns: str | Sequence[str],
    outcome: Outcome | str,
    m: int = 20,
    seed: int | None = None,
    *,
    n_jobs: int = 1,
) -> Imputed:
    """Impute missing predictors `m` times, by statsmodels' chained equations.

    Each imputed value is copied from a similar person (predictive mean matching), so it is always
    an observed value. The imputation model includes the other columns and the outcome: for a time
    to event, the indicator and Nelson-Aalen cumulative hazard of each cause (White and Royston,
    Stat Med 2009). Values are assumed to be missing at random, given those variables. The outcome
    itself is never imputed.

    Parameters
    ----------
    data : table
        The cohort, with one row per person.
    columns : list of str
        Every predictor and group of the analysis, and any others that help to predict them. Those
        with missing values are imputed. Text is categorical.
    outcome : Binary, TimeToEvent or str
        The outcome of the analysis, with its sampling design.
    m : int
        The number of imputations. Use at least the percentage of people with a missing value.
    seed, n_jobs
        As in `cross_validate`.

    Returns
    -------
    Imputed
        Copies of the whole table, which `fit`, `assess` and other analyses accept as `data`.

    Examples
    --------
    >>> import prsrecal as pr
    >>> cohort = pr.datasets.simulated_cohort(4000)
    >>> cohort.loc[::4, "published_risk"] = None
    >>> copies = pr.impute(cohort, ["published_risk", "age", "pgs"], "disease", m=5, seed=1)
    >>> source = pr.BinaryModel.from_risk("published_risk")
    >>> result = pr.LogisticRecalibration(source).fit(copies, "disease")
    >>> result.n, result.imputations
    (4000, 5)
    """
    m, seed, names = (
        validate_integer("m", m, 2),
        parallel.resolve_seed(seed),
        convert_to_list(columns),
    )
    with suppress_warnings():  # the analysis warns about the same exclusions
        cohort = Cohort.from_data(data, outcome, [])
    row_indices = cohort.row_indices
    names = [name for name in dict.fromkeys(names) if name not in cohort.table.columns]
    table, frame = Table(data, names).take(row_indices), as_frame(data)
    variables = [_ImputationVariable(table, name) for name in names]
    incomplete = [variable for variable in variables if variable.missing.any()]
    if not incomplete:
        return Imputed([frame] * m)
    draw_donors = partial(
        _draw_donors, incomplete, _build_fixed_columns(cohort.sample, variables), seed
    )
    copies = []
    for donors in parallel.run_tasks(draw_donors, range(m), m, n_jobs, "Imputing"):
        imputed_columns = {}
        for variable, donor_rows in zip(incomplete, donors, strict=True):
            source_rows = np.arange(len(frame))
            source_rows[row_indices[variable.missing]] = row_indices[donor_rows]
            imputed_columns[variable.name] = (
                frame[variable.name].take(source_rows).set_axis(frame.index)
            )
        copies.append(pd.DataFrame(dict(frame.items()) | imputed_columns, copy=False))
    imputed_masks = {
        variable.name: np.isin(np.arange(len(frame)), row_indices[variable.missing])
        for variable in incomplete
    }
    return Imputed(copies).with_imputed_masks(imputed_masks)


class _ImputationVariable:
    """A column's encoding in the imputation model.

    `columns` has shape (k, n): one standardised row for a numeric column, or one indicator per
    non-reference level of a text column. `missing` is the mask of missing values.
    """

    def __init__(self, table: Table, name: str) -> None:
        """Encode the column `name` of `table`; too many levels or too few values are an error."""
        self.name, self.is_text = name, table.is_text(name)
        if self.is_text:
            labels = table.get_labels(name).merge_spellings()
            level_count = len(labels.levels)
            require(
                level_count <= _MAX_LEVEL_COUNT,
                f"{name!r} has over {_MAX_LEVEL_COUNT} levels to impute by.",
            )
            self.missing = labels.codes < 0
            self.columns = 1.0 * (labels.codes == np.arange(1, max(level_count, 2))[:, None])
        else:
            values = table.get_floats(name)
            self.missing = np.isnan(values)
            self.columns = _standardize_values(values)[None, :]
        require(
            np.count_nonzero(~self.missing) >= min(_MIN_OBSERVED_COUNT, table.n),
            f"{name!r} is known for under {_MIN_OBSERVED_COUNT} people, too few to impute it from.",
        )

    def compute_matching_values(self, fixed_columns: Array) -> Array:
        """Return this column as one number per person for predictive mean matching; NaN if missing.

        A numeric or binary column keeps its encoding. With three or more categories, each is coded
        by its value of the first canonical variate between the category indicators and
        `fixed_columns`, the p complete predictors of the n people, with shape (p, n).
        """
        values, is_observed = self.columns[0], ~self.missing
        if len(self.columns) > 1:
            level_basis, fixed_basis = (
                np.linalg.svd((x - x.mean(axis=1, keepdims=True)).T, full_matrices=False)[0]
                for x in (self.columns[:, is_observed], fixed_columns[:, is_observed])
            )
            variate = level_basis @ np.linalg.svd(level_basis.T @ fixed_basis)[0][:, 0]
            codes = (np.arange(len(self.columns)) + 1) @ self.columns
            scores = (
                pd.Series(variate).groupby(codes[is_observed]).mean() * is_observed.sum() ** 0.5
            )
            values = (scores + _TIE_BREAK * scores.index).reindex(codes).to_numpy()
        return np.where(is_observed, values, np.nan)


def _standardize_values(values: Array) -> Array:
    """Standardise `values` to mean 0 and SD 1, with 0 where they are missing.

    Values inside (0, 1) are first converted to log odds, and skewed positive ones to logarithms.
    """
    observed_values = values[~np.isnan(values)]
    if not len(observed_values) or not np.ptp(observed_values):
        return np.zeros(len(values))
    if observed_values.min() > 0 and observed_values.max() < 1:
        values = logit(values)
    elif (
        observed_values.min() > 0
        and np.mean((observed_values - observed_values.mean()) ** 3)
        > _LOG_SKEWNESS_THRESHOLD * observed_values.std() ** 3
    ):
        values = np.log(values)
    return np.nan_to_num((values - np.nanmean(values)) / np.nanstd(values))


def _build_fixed_columns(sample: Sample, variables: Sequence[_ImputationVariable]) -> Array:
    """Return the imputation model's p complete predictors, standardised, with shape (p, n).

    They are the outcome and log weights of `sample`, the `variables` with no missing value, and the
    interaction of the event with each of their non-reference categories that has at least 30
    events. Constant predictors are dropped.
    """
    columns = [1.0 * sample.event, *_iterate_follow_up_columns(sample)]
    if sample.weights is not None:
        columns.append(np.log(sample.weights))
    for variable in variables:
        if variable.missing.any():
            continue
        columns += list(variable.columns)
        if variable.is_text:
            columns += [
                interaction
                for interaction in variable.columns * sample.event
                if interaction.sum() >= _MIN_OBSERVED_COUNT
            ]
    return np.array([(x - x.mean()) / x.std() for x in columns if np.ptp(x) > 0])


def _iterate_follow_up_columns(sample: Sample) -> Iterator[Array]:
    """Yield the imputation model's predictors that summarise each person's follow-up.

    They are the Nelson-Aalen cumulative hazard of the event, the competing event's indicator and
    cumulative hazard, and the entry time, each only if `sample` has the data for it.
    """
    if sample.time is not None:
        yield _compute_nelson_aalen(sample, sample.event)
    if sample.competing is not None:
        yield from (1.0 * sample.competing, _compute_nelson_aalen(sample, sample.competing))
    if sample.entry is not None:
        yield sample.entry


def _compute_nelson_aalen(sample: Sample, event: Array) -> Array:
    """Return ``H(exit) - H(entry)`` for each person in `sample`.

    H is the unweighted Nelson-Aalen cumulative hazard of the mask `event`.
    """
    entry = np.zeros(sample.n) if sample.entry is None else sample.entry
    times, event_counts = np.unique(sample.exit[event], return_counts=True)
    at_risk = np.sort(entry).searchsorted(times) - np.sort(sample.exit).searchsorted(times)
    hazard = compute_prefix_sums(event_counts / at_risk)
    return (
        hazard[times.searchsorted(sample.exit, "right")]
        - hazard[times.searchsorted(entry, "right")]
    )


def _draw_donors(
    variables: Sequence[_ImputationVariable], fixed_columns: Array, seed: int, imputation_index: int
) -> list[Array]:
    """Run one imputation by chained equations, and return an array for each of `variables`.

    For each missing value, the array holds the index of a row whose observed value replaces it.
    Donors come from a bootstrap sample, so that the imputations reflect parameter uncertainty.
    `fixed_columns` holds the p complete predictors, with shape (p, n). `seed` and
    `imputation_index` seed the random draws.
    """
    rng, row_count = np.random.default_rng([seed, imputation_index]), fixed_columns.shape[1]
    incomplete_rows = np.flatnonzero(np.any([variable.missing for variable in variables], axis=0))
    rows = np.concatenate([incomplete_rows, rng.integers(row_count, size=row_count)])
    values = {
        f"v{j}": variable.compute_matching_values(fixed_columns)
        for j, variable in enumerate(variables)
    }
    columns = {name: column[rows] for name, column in values.items()}
    columns |= {f"x{j}": column[rows] for j, column in enumerate(fixed_columns)}
    columns["order"] = rng.normal(size=len(rows))  # random noise that breaks ties among donors
    factors = {
        name for name, variable in zip(values, variables, strict=True) if len(variable.columns) > 1
    }
    with suppress_library_warnings():
        from statsmodels.imputation.mice import MICEData

        chain = MICEData(pd.DataFrame(columns), rng=rng)
        for name in values:
            predictors = (
                f"C({column_name})" if column_name in factors else column_name
                for column_name in columns
                if column_name != name
            )
            chain.set_imputer(name, " + ".join(predictors), k_pmm=_DONOR_COUNT)
        chain.update_all(_ITERATION_COUNT if len(variables) > 1 else 1)
    donors = []
    for name, column in values.items():
        imputed_values, order = (
            chain.data[name].to_numpy()[: len(incomplete_rows)],
            np.argsort(column),
        )
        donors.append(
            order[column[order].searchsorted(imputed_values[np.isnan(column[incomplete_rows])])]
        )
    return donors

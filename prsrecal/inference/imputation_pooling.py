"""Pool estimates, tests and coefficients over imputed copies."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import chdtri, fdtrc

from prsrecal._core.arrays import Array
from prsrecal._numerics import rubins_rules
from prsrecal._numerics.rubins_rules import PoolingScale
from prsrecal.display.tables import EstimateColumns, TableSchema
from prsrecal.inference.estimates import ChiSquareTest, Estimate, tabulate_rows
from prsrecal.inference.parameters import Parameters

_MIN_INVERTIBLE_P_VALUE = 1e-300
"""The p-value at or below which underflow prevents conversion to a chi-square statistic."""
_MIN_VARIANCE_INCREASE = 1e-4
"""The floor on the relative increase in variance, which keeps the denominator df finite."""


def pool_tables(copies: Sequence[pd.DataFrame], schema: TableSchema) -> pd.DataFrame:
    """Pool `copies` of a result table, one per imputed dataset, by the column roles in `schema`.

    Estimates are pooled by Rubin's rules on their declared scale (Rubin 1987, section 3.3), and
    are NaN if any copy lacks them. Counts are rounded means, labels come from the first copy, and
    every other column is the mean over the copies that have a value. The rows are the union of the
    copies' rows, in order of first appearance.
    """
    first = copies[0]
    if len(copies) == 1:
        return first
    index = first.index
    if not all(copy.index.equals(index) for copy in copies):
        index = index.append([copy.index for copy in copies[1:]]).unique()
    zeros = dict.fromkeys([*schema.counts, *schema.fractions], 0)
    numeric_columns = first.columns.drop(list(schema.labels))
    tables = [copy.reindex(index, columns=numeric_columns).astype(float) for copy in copies]
    tables = [table.fillna(zeros) for table in tables]
    row_numbers = np.tile(np.arange(len(index)), len(tables))
    pooled = pd.concat(tables).groupby(row_numbers).mean().set_axis(index)
    for name in schema.counts:
        pooled[name] = pooled[name].round().astype(int)
    for name in schema.labels:
        pooled[name] = first[name].reindex(index)
    for columns in schema.estimates:
        for name, values in _pool_estimate_columns(tables, columns).items():
            pooled[name] = values
    return pooled[first.columns]


def _pool_estimate_columns(
    tables: Sequence[pd.DataFrame], columns: EstimateColumns
) -> dict[str, Array]:
    """Pool one estimate over row-aligned `tables`, one per imputed dataset, by Rubin's rules.

    `columns` names the columns of the estimate, its limits and any standard error. The result maps
    those names to their pooled values.

    The standard error is ``sqrt(mean(se**2) + (1 + 1 / m) * B)`` on the estimate's own scale, where
    B is the variance between the m copies. A row whose estimate and standard error (or else
    interval) are equal in all copies keeps the first copy's values.
    """
    names = [columns.estimate, columns.lower, columns.upper]
    # The shape is (3, copy_count, row_count).
    stacked = np.array([[table[name] for table in tables] for name in names])
    scales = np.array(_get_row_scales(tables[0].index, columns.scale))
    pooled = stacked[:, 0].copy()
    errors = np.array([table[columns.se] for table in tables]) if columns.se else None
    compared = stacked if errors is None else np.array([stacked[0], errors])
    differs = (compared != compared[:, :1]).any(axis=(0, 1))
    for scale in np.unique(scales[differs]):
        rows = differs & (scales == scale)
        values, lower, upper = stacked[:, :, rows]
        pooled[:, rows] = rubins_rules.pool_interval(values, lower, upper, scale)
    result = dict(zip(names, pooled, strict=True))
    if columns.se and errors is not None:
        with np.errstate(over="ignore", invalid="ignore"):
            between = rubins_rules.compute_between_variance(stacked[0])
            variance = np.mean(errors**2, axis=0) + between
        result[columns.se] = np.where(differs, np.sqrt(variance), errors[0])
    return result


def _get_row_scales(
    index: pd.Index, scale: PoolingScale | Mapping[str, PoolingScale]
) -> list[PoolingScale]:
    """Return the scale ("plain", "log" or "logit") on which Rubin's rules pool each table row.

    `scale` is one scale for all rows, or a mapping from measure names, which are the innermost
    level of `index`. An unlisted measure is "plain", meaning untransformed.
    """
    if isinstance(scale, str):
        return [scale] * len(index)
    return [scale.get(measure, "plain") for measure in index.get_level_values(-1)]


def pool_estimates(
    copies: Sequence[Mapping[str, Estimate]],
    scale: PoolingScale | Mapping[str, PoolingScale] = "plain",
) -> dict[str, Estimate]:
    """Pool named estimates by Rubin's rules over `copies`, one mapping per imputed dataset.

    A name that any copy lacks is dropped. `scale` is the transformation under which to pool, for
    all names or by name; "plain" is none.
    """
    if len(copies) == 1:
        return dict(copies[0])
    names = [name for name in copies[0] if all(name in copy for copy in copies)]
    tables = [tabulate_rows({name: copy[name] for name in names}) for copy in copies]
    schema = TableSchema(estimates=(EstimateColumns(se="se", scale=scale),))
    rows = pool_tables(tables, schema).to_numpy().tolist()
    return {name: Estimate(*row) for name, row in zip(names, rows, strict=True)}


def pool_test(copies: Sequence[ChiSquareTest]) -> ChiSquareTest:
    """Pool a test over imputed `copies` by the D2 rule (Li, Meng, Raghunathan and Rubin 1991).

    With m copies and r equal to ``1 + 1 / m`` times the variance of ``sqrt(chi2)``::

        F = (mean(chi2) / df - (m + 1) / (m - 1) * r) / (1 + r)

    Its denominator has ``df**(-3 / m) * (m - 1) * (1 + 1 / r)**2`` degrees of freedom. The returned
    statistic is ``df * F``.
    """
    df, copy_count = max(test.df for test in copies), len(copies)
    if not df or len(set(copies)) == 1:
        return copies[0]
    # Derive each statistic from its p-value, which includes the correction for few clusters.
    chi2 = np.array(
        [
            chdtri(df, test.p_value) if test.p_value > _MIN_INVERTIBLE_P_VALUE else test.statistic
            for test in copies
        ]
    )
    variance_increase = float(rubins_rules.compute_between_variance(np.sqrt(chi2)))
    f = max(
        (chi2.mean() / df - (copy_count + 1) / (copy_count - 1) * variance_increase)
        / (1 + variance_increase),
        0.0,
    )
    if np.isnan(variance_increase):
        return ChiSquareTest(np.nan, df, np.nan)
    denominator_df = (
        df ** (-3 / copy_count)
        * (copy_count - 1)
        * (1 + 1 / max(variance_increase, _MIN_VARIANCE_INCREASE)) ** 2
    )
    return ChiSquareTest(float(df * f), df, float(fdtrc(df, denominator_df, f)))


def pool_tests(copies: Sequence[Mapping[str, ChiSquareTest]]) -> dict[str, ChiSquareTest]:
    """Pool named chi-square tests by the D2 rule over `copies`, one mapping per imputed dataset.

    A name that any copy lacks is dropped.
    """
    common_names = (name for name in copies[0] if all(name in copy for copy in copies))
    return {name: pool_test([copy[name] for copy in copies]) for name in common_names}


def pool_parameters(copies: Sequence[Parameters]) -> Parameters:
    """Pool coefficients over imputed `copies` by Rubin's rules.

    The covariance is the mean covariance plus ``1 + 1 / m`` times the covariance between the m
    copies. A coefficient that was not selected in a copy is 0 there, with variance 0.
    """
    names = list(dict.fromkeys(name for copy in copies for name in copy.names))
    copy_count, name_to_index = len(copies), {name: j for j, name in enumerate(names)}
    values, within = np.zeros((copy_count, len(names))), np.zeros((len(names),) * 2)
    inverse_df = np.zeros(len(names))
    for row, copy in zip(values, copies, strict=True):
        indices = np.array([name_to_index[name] for name in copy.names], dtype=np.intp)
        row[indices] = copy.values
        within[np.ix_(indices, indices)] += copy.covariance / copy_count
        inverse_df[indices] += 1 / np.asarray(copy.df) / copy_count
    deviations = values - values.mean(axis=0)
    between = (1 + 1 / copy_count) * deviations.T @ deviations / (copy_count - 1)
    with np.errstate(divide="ignore"):
        df = 1 / inverse_df
    imputation_df = rubins_rules.compute_rubin_df(within.diagonal(), between.diagonal(), copy_count)
    return Parameters(names, values.mean(axis=0), within + between, df, imputation_df)

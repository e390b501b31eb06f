"""Calibration along a covariate: whether O/E, or the calibration slope, changes with it.

The test sums the residuals in the order of the covariate, and takes the Cramér-von Mises statistic
of that cumulative sum. Written as a cosine series, the statistic needs only the covariance of the
series' coefficients, which every sampling design gives.
"""

from collections.abc import Mapping, Sequence
from copy import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from prsrecal._core.arrays import Array
from prsrecal._core.exceptions import FitError
from prsrecal._numerics.descriptive_statistics import EmpiricalDistribution
from prsrecal._numerics.splines import choose_spline_knots, compute_spline_basis
from prsrecal.assessment.metrics import Metrics
from prsrecal.assessment.score_tests import compute_scores, orthonormalise_columns
from prsrecal.data import Cohort, Sample
from prsrecal.data.dates import contains_dates, read_ordering_column
from prsrecal.data.predictors import get_categorical_labels
from prsrecal.display.tables import EstimateColumns, TableSchema
from prsrecal.fitting.censoring_model import with_censoring_score
from prsrecal.fitting.design import INDEX, INTERCEPT, LEVEL
from prsrecal.fitting.families import EXPONENTIAL, Family
from prsrecal.fitting.matrix import Columns, ModelMatrix
from prsrecal.fitting.solver import fit_regression
from prsrecal.inference.estimates import Z
from prsrecal.inference.imputation_pooling import pool_tables
from prsrecal.inference.quadratic_forms import compute_tail_probability
from prsrecal.models.term_classes import Column, Term

_CURVE_SCHEMA = TableSchema(
    estimates=(
        EstimateColumns(estimate="oe_ratio", scale="log"),
        EstimateColumns(estimate="slope", lower="slope_lower", upper="slope_upper"),
    ),
    labels=("value",),
)
_COSINE_COUNT = 6
"""The length of the truncated series, in which the k-th squared term has the weight 1 / k²."""
_MIN_CATEGORY_EVENT_COUNT = 5
"""A category with fewer events has no reliable Wald interval, and no point on the curve."""
_MAX_DISCRETE_VALUE_COUNT = 5
"""A numeric covariate with no more distinct values than this is treated as categorical."""
_PROBE_ROW_COUNT = 100
"""The number of leading rows that are checked first for many distinct values."""
_FOUR_KNOT_EVENT_COUNT = 500
"""The spline has three knots, or four from this number of events."""
_CURVE_POINT_COUNT = 40
_CURVE_END_QUANTILES = np.array([0.03, 0.97])
_QUANTILE_HALF_WIDTH = 0.02
"""The curve's end quantiles are averaged over this half-width, so neither is one person's value."""
_MAX_RISK = 1 - 1e-6
"""The cap on a rescaled risk, which keeps its binomial variance positive."""
_MAX_LOG_RATIO = 50
"""The cap on the size of ln(O/E), which keeps its exponential finite."""
_MAIN_EFFECT, _INTERACTION = "curve", "change"


class _CurveBasis(NamedTuple):
    """The regression columns that describe a function of the covariate."""

    grid: list[Any]
    """The covariate values, or category names, at which the curve is reported."""
    columns: list[Array]
    """The basis functions at each person's value, without the constant."""
    grid_matrix: Array
    """The constant and the basis functions at `grid`, with shape (1 + len(columns), len(grid))."""
    row_mask: Array
    """1 for each person in the fit, and 0 for those in an omitted category."""


class CovariateCalibration:
    """The residuals of `metrics` along the covariate `term`.

    `is_fitted` states that the model was fitted to this cohort. The constructor raises `FitError`
    if there are no events or the covariate is constant.

    Attributes
    ----------
    covariate : array
        Each person's value or, for a categorical covariate, their position in `levels`.
    levels : list of str
        The category names; empty for a continuous covariate.
    expected : array
        Each person's cumulative hazard over follow-up, or else their risk at the horizon.
    """

    def __init__(self, metrics: Metrics, term: Term, is_fitted: bool) -> None:
        cohort, predictions = metrics.cohort, metrics.predictions
        self.is_fitted = is_fitted
        self.covariate, self.levels = encode_covariate(term, cohort.table)
        if predictions.hazard is not None:  # Martingale residuals need no censoring weights.
            self.sample, self.expected = cohort.sample, predictions.hazard
        else:
            if metrics.has_follow_up:
                rows = self._find_supported_rows(cohort)
                self.covariate, predictions = self.covariate[rows], predictions.select_rows(rows)
                cohort = with_censoring_score(
                    cohort.take_subgroup(rows), cohort.horizon, [self.covariate, predictions.index]
                )
            self.sample, self.expected = cohort.as_binary_sample(), np.asarray(predictions.risk)
        self.predictions = predictions
        if not self.sample.weighted_event_count > 0 or not np.ptp(self.covariate):
            raise FitError(f"There are no events, or {term} is the same for everyone.")

    @property
    def counts(self) -> pd.DataFrame:
        """The numbers of people and events in each category of the covariate, by category code."""
        return pd.Series(self.sample.event).groupby(self.covariate).agg(n="size", events="sum")

    @cached_property
    def p_values(self) -> dict[str, float]:
        """The p-values of tests that calibration does not vary with the covariate.

        ``p_value`` tests a constant ratio of observed to expected events (O/E). ``slope_p_value``
        tests a constant calibration slope, given any trend in O/E.
        """
        sample, index = self.sample, self.predictions.index
        expected = (
            self.expected * sample.weighted_event_count / sample.apply_weights(self.expected).sum()
        )
        variance = expected
        if self.predictions.hazard is None:
            expected = np.minimum(expected, _MAX_RISK)
            variance = expected * (1 - expected)
        variance, residuals = sample.apply_weights(variance), sample.event - expected
        functions, weights = self._build_test_functions(variance)
        constant, index = np.ones(sample.n), index - np.average(index, weights=variance)

        def compute_p_value(adjusted_for: Sequence[Array], tested: Sequence[Array]) -> float:
            """Return the p-value of a score test that the residuals are unrelated to `tested`.

            The columns `tested` are first made orthogonal to the columns `adjusted_for`. The
            statistic is a weighted sum of squared scores. Returns NaN if all are collinear.
            """
            x, column_indices = orthonormalise_columns([*adjusted_for, *tested], variance)
            is_tested = column_indices >= len(adjusted_for)
            if not is_tested.any():
                return np.nan
            score, covariance = compute_scores(sample, x[is_tested], residuals)
            score_weights = weights[column_indices[is_tested] - len(adjusted_for)]
            eigenvalues = np.linalg.eigvalsh(covariance * np.outer(score_weights, score_weights))
            return compute_tail_probability(
                float(((score_weights * score) ** 2).sum()), eigenvalues
            )

        fitted_columns = [constant, index] if self.is_fitted else [constant]
        interactions = [index * function for function in functions]
        return {
            "p_value": compute_p_value(fitted_columns, functions),
            "slope_p_value": compute_p_value([constant, index, *functions], interactions),
        }

    def compute_curve(self) -> pd.DataFrame:
        """Tabulate O/E and the calibration slope by covariate ``value``, with pointwise 95% bands.

        ln(O/E) is a Poisson regression on the covariate's spline or indicators, with the predicted
        events as the exposure. The slope comes from their interaction with the linear predictor.
        """
        basis, index = self._build_curve_basis(), self.predictions.index
        # A sample that has weights gets robust standard errors.
        weighted_sample = replace(self.sample, weights=self.sample.apply_weights(basis.row_mask))
        exposure_sample = replace(weighted_sample, time=self.expected, entry=None)
        table = pd.DataFrame({"value": pd.Series(basis.grid, dtype=object)})

        blocks = {_MAIN_EFFECT: Columns(basis.columns, [_MAIN_EFFECT] * len(basis.columns))}
        log_ratios = _fit_band(
            EXPONENTIAL, exposure_sample, blocks, [INTERCEPT, _MAIN_EFFECT], basis.grid_matrix
        )
        log_ratios = log_ratios.clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
        table[["oe_ratio", "lower", "upper"]] = np.exp(log_ratios).T

        centred_index = index - index.mean()
        interactions = [centred_index * column for column in basis.columns]
        blocks[INDEX] = Columns([index], [INDEX])
        blocks[_INTERACTION] = Columns(interactions, [_INTERACTION] * len(interactions))
        names, link = [INDEX, _INTERACTION], self.predictions.link
        if self.predictions.hazard is None:
            slopes = _fit_band(link, weighted_sample, blocks, names, basis.grid_matrix)
        else:  # The exposure already contains the index, with a slope of 1.
            slopes = 1 + _fit_band(EXPONENTIAL, exposure_sample, blocks, names, basis.grid_matrix)
        table[["slope", "slope_lower", "slope_upper"]] = slopes.T
        return table.rename_axis("point")

    def _find_supported_rows(self, cohort: Cohort) -> Array:
        """Return the rows of `cohort` at covariate values where someone reaches the horizon.

        Along the date of entry, for example, the latest entrants may all be censored before it.
        """
        is_followed = ~(
            cohort.sample.any_event
            | cohort.sample.find_censored_before(cohort.get_required_horizon())
        )
        if not is_followed.any():
            raise FitError("No one is followed to the horizon.")
        support = self.covariate[is_followed]
        if self.levels:
            return np.flatnonzero(np.isin(self.covariate, support))
        return np.flatnonzero((self.covariate >= support.min()) & (self.covariate <= support.max()))

    def _build_test_functions(self, variance: Array) -> tuple[list[Array], Array]:
        """Return the functions of the covariate that are tested against the residuals, and weights.

        They are category indicators with weight 1, or ``cos(k * pi * u)`` with weight 1 / k, where
        u is the covariate's mid-rank from 0 to 1, weighted by each person's `variance`.
        """
        if self.levels:
            codes = np.unique(self.covariate)[1:]
            return [(self.covariate == code).astype(float) for code in codes], np.ones(len(codes))
        _, codes = np.unique(self.covariate, return_inverse=True)
        totals = np.bincount(codes, variance)
        angle = np.pi * (totals.cumsum() - totals / 2) / totals.sum()
        frequencies = np.arange(1, _COSINE_COUNT + 1)
        return [np.cos(k * angle)[codes] for k in frequencies], 1 / frequencies

    def _build_curve_basis(self) -> _CurveBasis:
        """Return the regression basis, and the grid of values, for a curve along the covariate.

        The basis is indicators of the categories with five or more events or, for a continuous
        covariate, a restricted cubic spline.
        """
        covariate = self.covariate
        if self.levels:
            event_counts = np.bincount(covariate[self.sample.event])
            codes = np.flatnonzero(event_counts >= _MIN_CATEGORY_EVENT_COUNT)
            return _CurveBasis(
                grid=[self.levels[int(code)] for code in codes],
                columns=[(covariate == code).astype(float) for code in codes[1:]],
                grid_matrix=np.vstack([np.ones(len(codes)), np.eye(len(codes))[1:]]),
                row_mask=np.isin(covariate, codes).astype(float),
            )
        distribution = EmpiricalDistribution(covariate, self.sample.sampling_weights)
        knot_count = 4 if self.sample.event.sum() >= _FOUR_KNOT_EVENT_COUNT else 3
        knots = choose_spline_knots(distribution, knot_count)
        low, high = distribution.compute_smoothed_quantiles(
            _CURVE_END_QUANTILES, _QUANTILE_HALF_WIDTH
        )
        grid = np.linspace(low, high, _CURVE_POINT_COUNT)
        return _CurveBasis(
            grid=grid.tolist(),
            columns=[covariate, *compute_spline_basis(covariate, knots)],
            grid_matrix=np.array([np.ones(len(grid)), grid, *compute_spline_basis(grid, knots)]),
            row_mask=np.ones(len(covariate)),
        )


def encode_covariate(term: Term, table: Any) -> tuple[Array, list[str]]:
    """Return each row's value of the covariate `term` in `table`, and the category names.

    A categorical covariate, or a numeric one with at most five distinct values, gives integer codes
    into the names. A continuous covariate or a date gives numbers and an empty list.
    """
    if isinstance(term, Column) and contains_dates(table[term.column]):
        return read_ordering_column(table, term.column), []
    if (labels := get_categorical_labels(term, table)) is not None:
        return labels.codes, labels.names
    values = term.values(table)
    if len(pd.unique(values[:_PROBE_ROW_COUNT])) <= _MAX_DISCRETE_VALUE_COUNT:
        distinct = np.unique(values)
        if len(distinct) <= _MAX_DISCRETE_VALUE_COUNT:
            return distinct.searchsorted(values), [f"{value:g}" for value in distinct]
    return values, []


def pool_p_values(copies: Sequence[CovariateCalibration]) -> pd.Series:
    """Return the median of each p-value over the imputed `copies` (Eekhout et al., 2017)."""
    return pd.DataFrame([copy.p_values for copy in copies]).median()


def pool_covariate_curves(copies: Sequence[CovariateCalibration]) -> pd.DataFrame:
    """Pool the curves of the imputed `copies` point by point, on the points of the first copy.

    Categories are matched by name. One with too few events in any copy has no point.
    """
    curves = [copy.compute_curve() for copy in copies]
    if copies[0].levels:
        shared_names = set.intersection(*(set(curve["value"]) for curve in curves))
        names = [name for name in curves[0]["value"] if name in shared_names]
        curves = [
            curve.set_index("value")
            .loc[names]
            .reset_index()
            .astype({"value": object})
            .rename_axis("point")
            for curve in curves
        ]
    return pool_tables([curve.reindex(curves[0].index) for curve in curves], _CURVE_SCHEMA)


def _fit_band(
    family: Family,
    sample: Sample,
    blocks: Mapping[str, Columns],
    names: list[str],
    grid_matrix: Array,
) -> Array:
    """Fit a regression, and evaluate a curve along a covariate with a pointwise 95% interval.

    `blocks` are the named groups of regressors for the outcome in `sample`. The curve is the
    coefficients of the groups in `names` times `grid_matrix`, which has a column per grid point.

    Returns the estimate, lower limit and upper limit at each grid point, with shape
    (3, point_count). They are NaN if the fit fails.
    """
    try:
        regression = fit_regression(ModelMatrix(family, sample, blocks), [LEVEL, *blocks])
        covariance = regression.maximum.interval_covariance
    except FitError:
        return np.full((3, grid_matrix.shape[1]), np.nan)
    matrix = regression.matrix
    indices = [matrix.position[name] for name in matrix.expand_blocks(names)]
    contrasts = grid_matrix.T @ matrix.unstandardise[indices][:, regression.free]
    margin = Z * np.sqrt(np.abs((contrasts @ covariance * contrasts).sum(axis=1)))
    return regression.values[indices] @ grid_matrix + np.outer([0, -1, 1], margin)

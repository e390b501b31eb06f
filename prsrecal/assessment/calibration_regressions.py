"""Regressions of the outcome on a model's index: its intercept, its slope and its smooth curve."""

from collections.abc import Sequence
from contextlib import suppress
from copy import replace
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from prsrecal._core.arrays import Array, evaluate_in_chunks
from prsrecal._core.exceptions import FitError
from prsrecal._numerics.descriptive_statistics import EmpiricalDistribution
from prsrecal._numerics.splines import choose_spline_knots, compute_spline_basis
from prsrecal.assessment.calibration_curves import tabulate_risk_groups
from prsrecal.assessment.predictions import Predictions
from prsrecal.assessment.score_tests import run_calibration_tests
from prsrecal.data import Cohort, Sample
from prsrecal.fitting.calibration import fit_level, fit_slope
from prsrecal.fitting.design import INDEX, LEVEL
from prsrecal.fitting.families import COX, EXPONENTIAL, Family
from prsrecal.fitting.families.cox_baseline import CoxBaseline
from prsrecal.fitting.fit_options import FitOptions
from prsrecal.fitting.matrix import Binned, Columns, ModelMatrix
from prsrecal.fitting.newton import ESTIMATE_ONLY
from prsrecal.fitting.regression_fit import Fit
from prsrecal.fitting.solver import compare_nested_fits, fit_regression
from prsrecal.inference.estimates import Z
from prsrecal.updating.method_designs import SPLINE

MAX_DISCRETE_RISK_COUNT = 6
"""With no more distinct risks than this, the curve is their observed risks."""
_PROBE_ROW_COUNT = 100
"""The number of leading rows that are checked first for many distinct values."""
_FOUR_KNOT_EVENT_COUNT = 500
_FIVE_KNOT_EVENT_COUNT = 2000
"""The spline has three knots, and one more from each of these numbers of events."""
_ONE_STEP_ROW_COUNT = 200_000
"""Above this size, with five knots, one Newton step from a binned fit finds the curve to five
digits and its band to about three, if it changes no linear predictor by `_MAX_ONE_STEP_CHANGE`."""
_MAX_ONE_STEP_CHANGE = 5e-3
_ONE_STEP_OPTIONS = FitOptions(tolerance=np.inf)
_ALPHA = 0.05
"""The significance level of the tests of linearity and of the Cox curve."""
_CURVE_POINT_COUNT = 100
_CURVE_END_QUANTILES = np.array([0.005, 0.995])
_QUANTILE_HALF_WIDTH = 0.004
"""The curve's end quantiles are averaged over this half-width, so neither is one person's risk."""
_CURVE_BLOCKS = (LEVEL, INDEX, SPLINE)


def build_index_matrix(
    family: Family,
    sample: Sample,
    index: Array,
    nonlinear_columns: Sequence[Array] = (),
    template: ModelMatrix | None = None,
) -> ModelMatrix:
    """Build the design matrix for regressing the outcome on a model's linear predictor, `index`.

    `nonlinear_columns` are the spline terms of `index` for a smooth calibration curve. If a
    `template` is passed, the columns are standardised with its means and SDs.
    """
    spline_names = [f"spline{number + 1}" for number in range(len(nonlinear_columns))]
    blocks = {
        INDEX: Columns([index], ["The predicted risk"]),
        SPLINE: Columns(nonlinear_columns, spline_names),
    }
    return ModelMatrix(family, sample, blocks, like=template)


@dataclass(frozen=True)
class CalibrationRegressions:
    """Binomial fits to `binary_sample` or, if `uses_cox_regression`, Cox fits to follow-up.

    The curve is a restricted cubic spline (Austin et al., Stat Med 2019 and 2020), with more knots
    for a larger `event_count`. Each fit starts from the one before it.
    """

    cohort: Cohort
    binary_sample: Sample
    predictions: Predictions
    uses_cox_regression: bool
    event_count: int
    options: FitOptions

    @property
    def index(self) -> Array:
        """The model's prediction for each person, on the link scale."""
        return self.predictions.index

    @property
    def basis(self) -> list[Array]:
        """The calibration curve's regressors: the linear predictor, then its nonlinear terms.

        Those are spline terms or, if the predictor has few distinct values, indicators of its third
        and later values.
        """
        if self._discrete_values is not None:
            indicators = [
                (self.index == value).astype(float) for value in self._discrete_values[2:]
            ]
            return [self.index, *indicators]
        return [self.index, *compute_spline_basis(self.index, self._knots)]

    @cached_property
    def level_fit(self) -> Fit:
        """The regression for calibration-in-the-large: an intercept, with the slope fixed at 1.

        If the model predicts cumulative hazards, the intercept is ln(observed / expected events).
        """
        if self.predictions.hazard is not None:
            exposure_sample = replace(self.cohort.sample, time=self.predictions.hazard)
            return fit_regression(ModelMatrix(EXPONENTIAL, exposure_sample, {}), [LEVEL])
        return fit_level(self._matrix, options=self.options)

    @cached_property
    def slope_fit(self) -> Fit:
        """The regression of the outcome on the linear predictor, for the calibration slope."""
        start = None
        if self.predictions.risk is not None and self.predictions.hazard is None:
            with suppress(FitError):
                start = self.level_fit
        return fit_slope(self._matrix, start, self.options)

    @property
    def curve_regressions(self) -> CalibrationRegressions:
        """The regressions from which the smooth calibration curve is taken.

        They are `self`, unless the outcomes at the horizon reject the slope of its Cox-based curve.
        Binomial regressions of those outcomes are then used.
        """
        return self._binomial_fallback or self

    @cached_property
    def fitted_risk(self) -> Array:
        """The smooth curve's observed risk at each person's predicted risk."""
        if self._discrete_values is not None:
            codes = self._discrete_values.searchsorted(self.index)
            return self._discrete_table["observed"].to_numpy()[codes]
        link, x = self.predictions.link, self._matrix.x
        return evaluate_in_chunks(
            lambda rows: link.apply_inverse_link(self._evaluate_spline(x[:, rows])), len(self.index)
        )

    def is_nonlinear(self) -> bool:
        """Return whether a spline calibration curve fits better than a line, at the 5% level."""
        return compare_nested_fits(self._spline_fit, self.slope_fit).p_value < _ALPHA

    def compute_curve(self) -> pd.DataFrame:
        """Tabulate the smooth curve over the central 99% of risks, with a pointwise 95% band.

        ``expected`` is the predicted risk, and ``observed`` is the smoothed observed risk there.
        """
        if self._discrete_values is not None:
            return self._discrete_table[["expected", "observed", "lower", "upper"]]
        spline = self._spline_fit
        low, high = self._index_quantiles.compute_smoothed_quantiles(
            _CURVE_END_QUANTILES, _QUANTILE_HALF_WIDTH
        )
        grid = np.linspace(low, high, _CURVE_POINT_COUNT)
        x = np.array([np.ones(len(grid)), grid, *compute_spline_basis(grid, self._knots)])
        x = (x - spline.matrix.centre[:, None]) / spline.matrix.scale[:, None]
        if self.uses_cox_regression:
            covariance = self._cox_baseline.compute_total_covariance()
        else:
            covariance = spline.maximum.interval_covariance
        gradient, fitted = x[np.union1d([0], spline.free)], self._evaluate_spline(x)
        margin = Z * np.sqrt(np.abs(np.einsum("in,ij,jn->n", gradient, covariance, gradient)))
        columns = {
            "expected": grid,
            "observed": fitted,
            "lower": fitted - margin,
            "upper": fitted + margin,
        }
        return pd.DataFrame(
            {
                name: self.predictions.link.apply_inverse_link(column)
                for name, column in columns.items()
            }
        )

    @cached_property
    def _binomial_fallback(self) -> CalibrationRegressions | None:
        """Binomial regressions at the horizon to replace a biased Cox calibration curve, or None.

        They are returned only if a score test on the outcomes at the horizon rejects the slope of
        the Cox curve, as happens when hazards are not proportional.
        """
        if not self.uses_cox_regression or self._discrete_values is not None:
            return None
        test = run_calibration_tests(self.binary_sample, self.fitted_risk, [self.index])["slope"]
        return replace(self, uses_cox_regression=False) if test.p_value < _ALPHA else None

    @cached_property
    def _discrete_values(self) -> Array | None:
        """The sorted distinct linear predictor values, or None if there are more than six."""
        if len(pd.unique(self.index[:_PROBE_ROW_COUNT])) > MAX_DISCRETE_RISK_COUNT:
            return None
        values = np.unique(self.index)
        return values if len(values) <= MAX_DISCRETE_RISK_COUNT else None

    @cached_property
    def _discrete_table(self) -> pd.DataFrame:
        """The predicted and observed risk at each distinct prediction, for a model with few."""
        assert self._discrete_values is not None
        assert self.predictions.risk is not None
        codes = self._discrete_values.searchsorted(self.index)
        return tabulate_risk_groups(self.cohort, self.predictions.risk, codes)

    @cached_property
    def _index_quantiles(self) -> EmpiricalDistribution:
        """The weighted empirical distribution of the model's linear predictor."""
        return EmpiricalDistribution(self.index, self.cohort.sample.weights)

    @cached_property
    def _knots(self) -> tuple[float, ...]:
        """The knots of the calibration curve's spline: three to five, more with more events.

        If ties merge any, three are placed among the distinct values of the linear predictor. There
        are none if the model has no absolute risks, or only a few distinct ones.
        """
        if self.predictions.risk is None or self._discrete_values is not None:
            return ()
        thresholds = (_FOUR_KNOT_EVENT_COUNT, _FIVE_KNOT_EVENT_COUNT)
        knot_count = 3 + sum(self.event_count >= threshold for threshold in thresholds)
        knots = choose_spline_knots(self._index_quantiles, knot_count)
        if len(knots) == knot_count:
            return knots
        return choose_spline_knots(EmpiricalDistribution(np.unique(self.index)), 3)

    @cached_property
    def _matrix(self) -> ModelMatrix:
        """The design matrix of the linear predictor and its spline terms, shared by the fits."""
        columns = compute_spline_basis(self.index, self._knots)
        if self.uses_cox_regression:
            return build_index_matrix(COX, self.cohort.sample, self.index, columns)
        return build_index_matrix(self.predictions.link, self.binary_sample, self.index, columns)

    @cached_property
    def _spline_options(self) -> FitOptions:
        """The fit options, with a tolerance no stricter than a point estimate needs."""
        return replace(self.options, tolerance=max(self.options.tolerance, ESTIMATE_ONLY))

    @cached_property
    def _spline_fit(self) -> Fit:
        """The spline regression for the calibration curve, or the linear one if that fit fails."""
        linear_fit = self.slope_fit
        if self._matrix.binned is not None:
            with suppress(FitError):
                return self._fit_spline_from_bins(self._matrix.binned)
        with suppress(FitError):
            return fit_regression(
                self._matrix, _CURVE_BLOCKS, start=linear_fit, options=self._spline_options
            )
        return linear_fit

    def _fit_spline_from_bins(self, binned: Binned) -> Fit:
        """Fit the calibration spline to all rows, starting for speed from a fit to `binned`.

        `binned` is the data aggregated into bins of the linear predictor. In a very large sample,
        one Newton step from that start is accepted if it barely changes the curve.
        """
        matrix, options = self._matrix, self._spline_options
        centre, scale = matrix.get_mean_and_sd(INDEX)
        bin_index = centre + scale * binned.x[1]
        columns = compute_spline_basis(bin_index, self._knots)
        bin_matrix = build_index_matrix(
            matrix.family, binned.likelihood.sample, bin_index, columns, matrix
        )
        start = fit_regression(bin_matrix, _CURVE_BLOCKS, start=self.slope_fit, options=options)
        if matrix.sample.n > _ONE_STEP_ROW_COUNT and self.event_count >= _FIVE_KNOT_EVENT_COUNT:
            one_step = fit_regression(matrix, _CURVE_BLOCKS, start=start, options=_ONE_STEP_OPTIONS)
            if np.abs((one_step.theta - start.theta) @ bin_matrix.x).max() < _MAX_ONE_STEP_CHANGE:
                return one_step
        return fit_regression(matrix, _CURVE_BLOCKS, start=start, options=options)

    @cached_property
    def _cox_baseline(self) -> CoxBaseline:
        """The baseline hazard of the Cox spline fit, at its coefficients before the last step.

        The risk-set sums are already cached there, which saves a pass over the data.
        """
        maximum = self._spline_fit.maximum
        return CoxBaseline(replace(maximum, theta=maximum.theta - maximum.last_step))

    @cached_property
    def _log_baseline_hazard(self) -> float:
        """The log cumulative baseline hazard at the horizon, or 0 for a binomial fit.

        It is computed at the coefficients before the spline fit's last Newton step, and corrected
        to first order for that step.
        """
        if not self.uses_cox_regression:
            return 0.0
        sums, step = self._cox_baseline.sums, self._spline_fit.maximum.last_step
        total = sums.increments[0].sum()
        return float(np.log(total) - step @ sums.gradients[0].sum(axis=1) / total)

    def _evaluate_spline(self, x: Array) -> Array:
        """Return the calibration curve's fitted values, on the link scale, at the points `x`.

        `x` is a standardised design matrix with shape (coefficient_count, point_count).
        """
        return self._spline_fit.theta @ x + self._log_baseline_hazard

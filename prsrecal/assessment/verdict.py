"""Decide whether a model is miscalibrated, with a family-wise error rate of about 5%.

This module returns typed test results. `verdict_text` formats them as sentences.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import replace
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.optimize import brentq
from scipy.special import chdtrc, chdtri

from prsrecal._core.arrays import Array
from prsrecal._core.exceptions import FitError, InputError
from prsrecal._numerics.descriptive_statistics import compute_weighted_quantiles
from prsrecal.assessment.analysis_metadata import AnalysisMetadata
from prsrecal.assessment.covariate_calibration import CovariateCalibration, pool_p_values
from prsrecal.assessment.metric_store import Aspect, Cell, MetricStore
from prsrecal.assessment.metrics import Metrics
from prsrecal.assessment.score_tests import run_calibration_tests
from prsrecal.fitting.design import INDEX
from prsrecal.inference.estimates import Estimate
from prsrecal.inference.imputation_pooling import pool_estimates, pool_test, pool_tests

type Scope = Literal["overall", "group", "along", "along_in_group", "horizon"]

FAMILY_WISE_ALPHA = 0.05
_SCOPE_WEIGHTS: dict[Scope, float] = {
    "overall": 0.7,
    "group": 0.3,
    "along": 0.2,
    "along_in_group": 0.1,
    "horizon": 0.2,
}
"""The relative part of `FAMILY_WISE_ALPHA` that each scope receives if it has any test."""
_ASPECT_WEIGHTS: dict[Aspect, float] = {"level": 0.4, "slope": 0.3, "shape": 0.3}
"""The relative part of a grouping's significance level that a test of each aspect receives."""
_ALONG_COLUMNS: dict[Aspect, str] = {"level": "p_value", "slope": "slope_p_value"}
_SLIGHT_ERROR_FACTOR = 1.2
"""Miscalibration is described as slight if `Verdict.error_factor` is below this."""
_ERROR_FACTOR_QUANTILE = 0.9
_MAX_INTERCEPT = 50.0
"""The half-width, on the link scale, of the interval that is searched for a group's intercept."""
_MIN_P_VALUE = 1e-300
"""The floor that keeps the chi-square quantile of a p-value finite."""
_RISK_EPSILON = 1e-12
"""A risk this close to 0 or 1 is treated as equal to it."""


@dataclass(frozen=True)
class CalibrationTest:
    """The test of one `aspect` of calibration in one `scope`."""

    scope: Scope
    aspect: Aspect
    p_value: float
    direction: int = 0
    """The sign of O/E - 1 or of slope - 1; 0 if the test has no direction."""
    grouping: str | None = None
    group: object = None
    column: str | None = None
    horizon: float | None = None
    alpha: float = np.nan
    """The significance level after the multiplicity correction."""

    @property
    def is_rejected(self) -> bool:
        """Whether the p-value is below the corrected significance level."""
        return bool(self.p_value < self.alpha)


@dataclass(frozen=True)
class Verdict:
    """Every test of one model. `measures` are the overall estimates at the horizon."""

    measures: Mapping[str, Estimate]
    tests: tuple[CalibrationTest, ...]
    is_nonlinear: bool = False
    error_factor: float = np.nan
    """The 90th percentile of the ratio between the smooth curve and the predicted risk."""

    @property
    def is_miscalibrated(self) -> bool:
        """Whether any calibration test is significant after the multiplicity correction."""
        return any(test.is_rejected for test in self.tests)

    @property
    def is_slight(self) -> bool:
        """Whether 90% of predicted risks are within a factor of 1.2 of the calibration curve."""
        return self.error_factor < _SLIGHT_ERROR_FACTOR

    def get_rejections(self, *scopes: Scope) -> list[CalibrationTest]:
        """Return the significant calibration tests in `scopes`, such as ``overall``."""
        return [test for test in self.tests if test.is_rejected and test.scope in scopes]


def decide_verdict(
    store: MetricStore,
    analysis: AnalysisMetadata,
    model_name: str,
    group_cells: Sequence[Cell],
    horizon_stores: Mapping[float, MetricStore],
) -> Verdict:
    """Test the calibration of `model_name` overall, in subgroups, along covariates and by horizon.

    `group_cells` are the subgroups to test, and `horizon_stores` hold the metrics at other
    horizons. Both must omit whatever is suppressed for small counts, so that it affects neither the
    decision nor the Bonferroni-corrected significance levels.
    """
    overall_cell, terms = Cell(model_name), analysis.along_terms
    copies = store.get_copies(overall_cell)
    tests = [
        *_test_cohort(copies),
        *_test_along(store.get_covariate_calibrations(overall_cell, terms), "along"),
    ]
    for cell in group_cells:
        is_left_out_site = cell.by == analysis.site_column
        refitted_aspects = store.refitted_aspects.get(model_name, ()) if is_left_out_site else ()
        group_tests = (
            *_test_group(store.get_copies(cell), copies[0], refitted_aspects),
            *_test_along(store.get_covariate_calibrations(cell, terms), "along_in_group"),
        )
        tests += [replace(test, grouping=cell.by, group=cell.level) for test in group_tests]
    for horizon, horizon_store in horizon_stores.items():
        horizon_tests = _test_cohort(horizon_store.get_copies(overall_cell))
        tests += [replace(test, scope="horizon", horizon=horizon) for test in horizon_tests]
    verdict = Verdict(store.get_estimates(overall_cell), allocate_alpha(tests))
    if any(test.scope == "overall" for test in verdict.tests):
        return _add_effect_sizes(verdict, copies)
    return verdict


def allocate_alpha(tests: Sequence[CalibrationTest]) -> tuple[CalibrationTest, ...]:
    """Return the `tests` whose p-value is not NaN, each with its weighted Bonferroni ``alpha``.

    The family-wise 5% is divided by weight between scopes (overall, subgroups, covariates,
    horizons). It is then divided equally between subgroup columns, so that 20 sites do not reduce
    the power for 2 sexes, and then by weight between the tests of intercept, slope and shape.
    """
    valid_tests = [test for test in tests if not np.isnan(test.p_value)]
    totals: dict[Scope, dict[str | None, float]] = defaultdict(lambda: defaultdict(float))
    for test in valid_tests:
        totals[test.scope][test.grouping] += _ASPECT_WEIGHTS[test.aspect]
    scope_total = sum(_SCOPE_WEIGHTS[scope] for scope in totals)

    def get_alpha(test: CalibrationTest) -> float:
        """Return the part of the family-wise 5% that is the significance level of `test`."""
        grouping_weight = _SCOPE_WEIGHTS[test.scope] / scope_total / len(totals[test.scope])
        test_weight = _ASPECT_WEIGHTS[test.aspect] / totals[test.scope][test.grouping]
        return FAMILY_WISE_ALPHA * grouping_weight * test_weight

    return tuple(replace(test, alpha=get_alpha(test)) for test in valid_tests)


def _test_cohort(copies: Sequence[Metrics]) -> Iterator[CalibrationTest]:
    """Yield score tests of calibration-in-the-large, slope and nonlinearity in the whole cohort.

    They are pooled over the imputed `copies`. Nothing is yielded if they cannot be computed.
    """
    with suppress(FitError, InputError):
        tests = pool_tests(
            [
                run_calibration_tests(copy.binary_sample, copy.risk, copy.regressions.basis)
                for copy in copies
            ]
        )
        for aspect in _ASPECT_WEIGHTS:
            direction = _compute_level_direction(copies) if aspect == "level" else 0
            yield CalibrationTest("overall", aspect, tests[aspect].p_value, direction)


def _test_group(
    copies: Sequence[Metrics], overall: Metrics, refitted_aspects: Sequence[Aspect]
) -> Iterator[CalibrationTest]:
    """Yield score tests of calibration-in-the-large and of the calibration slope in one subgroup.

    They are pooled over the subgroup's imputed `copies`, and the slope is tested given the
    subgroup's own intercept. If the subgroup is a left-out site, `refitted_aspects` were estimated
    from the other sites. Their p-values are then corrected by the site's fraction of the Fisher
    information in `overall`, the whole cohort.
    """

    def build_test(aspect: Aspect, p_value: float, direction: int) -> CalibrationTest:
        """Return the subgroup's test of `aspect`: ``level`` (the intercept) or ``slope``.

        `direction` is the sign of O/E - 1 or of slope - 1. If the aspect was estimated from the
        other sites, `p_value` is corrected for the variance that this adds.
        """
        if aspect in refitted_aspects:
            # The fit to the other sites multiplies the score's variance by 1 / (1 - fraction).
            fraction = _compute_information(copies[0]) / _compute_information(overall)
            statistic = chdtri(1, max(p_value, _MIN_P_VALUE)) * max(1 - fraction, 0)
            p_value = float(chdtrc(1, statistic))
        return CalibrationTest("group", aspect, p_value, direction)

    with suppress(FitError, InputError):
        level_tests = [
            run_calibration_tests(copy.binary_sample, copy.risk, [])["level"] for copy in copies
        ]
        level_direction = _compute_level_direction(copies)
        yield build_test("level", pool_test(level_tests).p_value, level_direction)
        slope_tests, slope_score = [], 0.0
        for copy in copies:
            sample, index, risk = copy.binary_sample, copy.predictions.index, _fit_intercept(copy)
            slope_tests.append(run_calibration_tests(sample, risk, [index])["slope"])
            slope_score += sample.apply_weights(sample.event - risk) @ index
        yield build_test("slope", pool_test(slope_tests).p_value, int(np.sign(slope_score)))


def _test_along(
    calibrations: Mapping[str, Sequence[CovariateCalibration]], scope: Scope
) -> Iterator[CalibrationTest]:
    """Yield the tests that O/E, and the calibration slope, are constant along each covariate.

    `calibrations` maps a covariate's name to its results in the imputed copies. `scope` labels the
    tests as of the whole cohort (``along``) or of a subgroup (``along_in_group``).
    """
    for column, copies in calibrations.items():
        p_values = pool_p_values(copies)
        for aspect, name in _ALONG_COLUMNS.items():
            yield CalibrationTest(scope, aspect, float(p_values[name]), column=column)


def _compute_information(metrics: Metrics) -> float:
    """Return the Fisher information on an intercept, ``sum(w * risk * (1 - risk))``."""
    return float(metrics.cohort.sample.apply_weights(metrics.risk * (1 - metrics.risk)).sum())


def _compute_level_direction(copies: Sequence[Metrics]) -> int:
    """Return the sign of observed less expected events, summed over `copies`."""
    residual = sum(
        copy.binary_sample.weighted_event_count - copy.binary_sample.apply_weights(copy.risk).sum()
        for copy in copies
    )
    return int(np.sign(residual))


def _fit_intercept(metrics: Metrics) -> Array:
    """Return the risks of `metrics` after the shift on the link scale that makes O/E equal to 1."""
    sample, index, link = metrics.binary_sample, metrics.predictions.index, metrics.predictions.link

    def get_residual(intercept: float) -> float:
        """Return observed less expected events, with `intercept` added to the linear predictor."""
        return float(
            sample.weighted_event_count
            - sample.apply_weights(link.apply_inverse_link(index + intercept)).sum()
        )

    has_both_outcomes = 0 < sample.weighted_event_count < sample.total_weight * (1 - _RISK_EPSILON)
    if not (has_both_outcomes and get_residual(-_MAX_INTERCEPT) > 0 > get_residual(_MAX_INTERCEPT)):
        raise FitError("No finite intercept makes O/E equal to 1.")
    return link.apply_inverse_link(index + brentq(get_residual, -_MAX_INTERCEPT, _MAX_INTERCEPT))


def _add_effect_sizes(verdict: Verdict, copies: Sequence[Metrics]) -> Verdict:
    """Return `verdict` with estimates of the size of the miscalibration, from the imputed `copies`.

    A Cox calibration slope is replaced by the slope for the binary outcome at the horizon. If a
    whole-cohort test is significant, `is_nonlinear` and `error_factor` are also set. The latter is
    the 90th percentile of the factor between smoothed observed and predicted risk.
    """
    uses_cox, measures = copies[0].uses_cox_regression, dict(verdict.measures)
    horizon_regressions = [
        replace(copy.regressions, uses_cox_regression=False) if uses_cox else copy.regressions
        for copy in copies
    ]
    is_nonlinear, error_factor = False, np.nan
    with suppress(FitError):
        if uses_cox:  # Keep any bias correction that was applied to the Cox slope.
            cox_slope = np.mean([copy.estimates["slope"].estimate for copy in copies])
            slopes = [
                {"slope": regressions.slope_fit.estimate_parameter(INDEX)}
                for regressions in horizon_regressions
            ]
            correction = measures["slope"].estimate - float(cox_slope)
            measures["slope"] = pool_estimates(slopes)["slope"].shift_by(correction)
        if rejected_aspects := {test.aspect for test in verdict.get_rejections("overall")}:
            is_nonlinear = "shape" in rejected_aspects and horizon_regressions[0].is_nonlinear()
            factors = [
                _compute_error_factor(regressions.fitted_risk, copy)
                for regressions, copy in zip(horizon_regressions, copies, strict=True)
            ]
            error_factor = float(np.median(factors))
    return Verdict(measures, verdict.tests, is_nonlinear, error_factor)


def _compute_error_factor(fitted_risk: Array, metrics: Metrics) -> float:
    """Return the 90th percentile of ``exp(abs(ln(fitted_risk / metrics.risk)))``.

    This is the factor by which the smoothed observed risk, `fitted_risk`, differs from the
    predicted risk in either direction. A value of 1 is perfect calibration.
    """
    observed: Array = np.maximum(fitted_risk, _RISK_EPSILON)
    predicted: Array = np.maximum(metrics.risk, _RISK_EPSILON)
    log_ratios: Array = np.log(observed / predicted)
    weights, probability = metrics.cohort.sample.weights, np.array([_ERROR_FACTOR_QUANTILE])
    log_factor = float(compute_weighted_quantiles(np.abs(log_ratios), weights, probability)[0])
    return float(np.exp(log_factor))

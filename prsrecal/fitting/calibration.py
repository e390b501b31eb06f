"""Calibration of a source model: its observed/expected ratio, its level and its slope."""

from collections.abc import Mapping
from contextlib import suppress
from copy import replace
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from prsrecal._core.arrays import LARGE_CHUNK_SIZE, Array, evaluate_in_chunks, iterate_row_chunks
from prsrecal._core.exceptions import FitError, InputError
from prsrecal._core.messages import Message, Text
from prsrecal._numerics.sums import compute_weighted_sum
from prsrecal.data import Cohort, Sample
from prsrecal.data.cohort_risks import predict_cohort_index_and_risk
from prsrecal.fitting.by_period import Period, compute_oe_by_period
from prsrecal.fitting.censoring_model import with_censoring_score
from prsrecal.fitting.design import INDEX, INTERCEPT, LEVEL, SHAPE
from prsrecal.fitting.families import ModelFrame, select_level_family
from prsrecal.fitting.fit_options import FAST, FitOptions
from prsrecal.fitting.matrix import ModelMatrix
from prsrecal.fitting.regression_fit import Fit
from prsrecal.fitting.solver import compare_nested_fits, fit_regression
from prsrecal.inference.estimates import ChiSquareTest, Estimate
from prsrecal.models import Model, SurvivalModel
from prsrecal.models.baseline_curves import HorizonBaseline
from prsrecal.models.term_classes import Column

JOINT = "intercept = 0, slope = 1"
"""The name of the joint test of the calibration intercept and slope."""
_HORIZON_INDEX_COLUMN = "(the source at the horizon)"
"""The temporary column that holds the source's log cumulative hazard at the horizon."""


def compute_oe_ratio(sample: Sample, expected: Array) -> float:
    """Return the weighted outcome total of `sample` over the weighted total of `expected`.

    This is the observed/expected ratio. `expected` is each row's predicted risk or predicted event
    count. Return NaN unless its total is positive.
    """
    expected_total = compute_weighted_sum(expected, sample.sampling_weights)
    return sample.weighted_event_count / expected_total if expected_total > 0 else np.nan


def estimate_oe_ratio(sample: Sample, risk: Array) -> Estimate:
    """Estimate the ratio of the observed risk in `sample` to the mean predicted `risk`.

    The standard error is by linearisation: each row contributes ``event - ratio * risk``, weighted
    for the sampling design and censoring. The interval is symmetric on the log scale.
    """
    ratio = compute_oe_ratio(sample, risk)
    if not ratio > 0:
        return Estimate(ratio)
    weights = sample.sampling_weights
    # With censoring weights, the observed risk is a mean by other weights than the expected one.
    mean = 0.0 if sample.censoring is None else sample.weighted_event_count / sample.total_weight
    residual = sample.compute_influence(
        evaluate_in_chunks(
            lambda rows: sample.apply_weights(sample.event[rows] - mean, rows), sample.n
        )
    )
    for rows in iterate_row_chunks(sample.n, LARGE_CHUNK_SIZE):
        expected = ratio * risk[rows] - mean
        residual[rows] -= expected if weights is None else expected * weights[rows]
    total_se, df = sample.compute_se_and_df(residual)
    return Estimate.from_positive_value(ratio, ratio * total_se / sample.weighted_event_count, df)


def fit_level(matrix: ModelMatrix, start: Fit | None = None, options: FitOptions = FAST) -> Fit:
    """Fit calibration-in-the-large, with the source's linear predictor as an offset.

    `start` and `options` are passed to `fit_regression`. Only the baseline parameters of `matrix`,
    such as the intercept, are estimated.
    """
    return fit_regression(matrix, [LEVEL], INDEX, start=start, options=options)


def fit_slope(
    matrix: ModelMatrix, start: Fit | None = None, options: FitOptions = FAST, firth: bool = False
) -> Fit:
    """Fit the calibration slope and the baseline parameters (e.g. intercept) of `matrix`.

    `start`, `options` and `firth` are passed to `fit_regression`.
    """
    return fit_regression(matrix, [LEVEL, INDEX], start=start, firth=firth, options=options)


def fit_unchanged_source(matrix: ModelMatrix) -> Fit:
    """Evaluate the likelihood of `matrix` at intercept 0, slope 1 and shape 1."""
    return fit_regression(matrix, [], INDEX)


def build_level_frame(frame: ModelFrame) -> ModelFrame | None:
    """Return `frame` in the regression family that estimates calibration-in-the-large.

    Return None if the source predicts no risks, or if that family needs a horizon and has none.
    """
    if not frame.source.has_risks:
        return None
    family = select_level_family(frame.source)
    if frame.family is family:
        return frame
    if family.fits_at_horizon:
        return build_horizon_frame(frame.source, frame.cohort)
    return family.prepare_frame(frame.source, frame.cohort)


def predicts_cumulative_incidence(source: Model, cohort: Cohort) -> bool:
    """Return whether `cohort` has competing events and `source` has no competing hazard.

    The source's risks are then read as cumulative incidences, like a Fine-Gray model's. Their slope
    on the cause-specific hazard is not 1 even if they are correct, so they are assessed at the
    horizon.
    """
    has_single_hazard = (
        isinstance(source, SurvivalModel) and source.has_risks and source.competing is None
    )
    return (
        has_single_hazard
        and cohort.sample.competing is not None
        and bool(cohort.sample.competing.any())
    )


def build_horizon_frame(source: Model, cohort: Cohort) -> ModelFrame | None:
    """Build the frame that compares the risks of `source` with `cohort`'s outcome at the horizon.

    Censoring weights are conditional on those risks alone. Return None if the source predicts no
    risks, or if it has a survival curve and the horizon is missing or beyond the curve or the
    follow-up.
    """
    if not source.has_risks:
        return None
    horizon, index = cohort.horizon or source.horizon, None
    if isinstance(source, SurvivalModel) and source.has_curve:
        if horizon is None or not cohort.sample.is_followed_to(horizon):
            return None
        try:
            index = predict_cohort_index_and_risk(
                source, cohort, horizon, is_training_data=source.origin.fitted
            )[0]
        except InputError:
            return None
        source = SurvivalModel(
            Column(_HORIZON_INDEX_COLUMN), HorizonBaseline(horizon), horizon=horizon
        )
        cohort = replace(cohort, table=cohort.table.with_column(_HORIZON_INDEX_COLUMN, index))
    if cohort.sample.time is not None:
        index = source.lp.values(cohort.table)
        cohort = with_censoring_score(cohort, source.horizon or horizon, [index])
    return select_level_family(source).prepare_frame(source, cohort)


def compute_source_ratios(source: Model, cohort: Cohort) -> dict[str, float]:
    """Return the observed/expected ratio of the model `source` in `cohort`, as a one-item dict.

    The key is `oe_ratio` for risks at the horizon. If those are unavailable, it is `oe_events`, for
    event counts over all follow-up.
    """
    frame, name = build_horizon_frame(source, cohort), "oe_ratio"
    if frame is None:
        frame, name = select_level_family(source).prepare_frame(source, cohort), "oe_events"
    return {
        name: compute_oe_ratio(
            frame.sample, select_level_family(frame.source).compute_expected_outcomes(frame)
        )
    }


@dataclass(frozen=True)
class SourceCalibration:
    """The calibration of the unchanged source. Tests are named by their null hypothesis."""

    measures: Mapping[str, Estimate] = field(default_factory=dict)
    tests: Mapping[str, ChiSquareTest] = field(default_factory=dict)
    periods: Mapping[str, Period] = field(default_factory=dict)
    notes: tuple[Text, ...] = ()
    cautions: tuple[Text, ...] = ()

    def with_tests(self, tests: Mapping[str, ChiSquareTest]) -> SourceCalibration:
        """Return a copy that also has `tests`."""
        return replace(self, tests={**self.tests, **tests})


def assess_source_calibration(frame: ModelFrame, recalibrated: Fit) -> SourceCalibration:
    """Estimate and test the source's calibration-in-the-large, slope and O/E ratio in `frame`.

    The matrix and estimates of the `recalibrated` fit are reused where possible. A measure or test
    that has no estimate is omitted.
    """
    ratio_measures = _estimate_binned_risk_ratio(
        frame, recalibrated.matrix
    ) or _estimate_risk_ratio(frame)
    if (
        predicts_cumulative_incidence(frame.source, frame.cohort)
        and not frame.family.fits_at_horizon
    ):
        with suppress(FitError, InputError):
            if frame_at_horizon := build_horizon_frame(frame.source, frame.cohort):
                frame, recalibrated = (
                    frame_at_horizon,
                    fit_level(ModelMatrix.from_source(frame_at_horizon)),
                )
    source = frame.source
    slope = None
    with suppress(FitError):
        slope = _get_matching_fit(recalibrated, [LEVEL, INDEX]) or fit_slope(
            recalibrated.matrix, recalibrated, firth=recalibrated.firth
        )
    level, cautions = _fit_source_level(frame, recalibrated)

    measures, tests, periods = {}, {}, dict[str, Period]()
    if level:
        measures["citl"] = level.fit.estimate_parameter(INTERCEPT)
        tests["citl = 0"] = compare_nested_fits(level.fit, level.unchanged)
    if slope:
        measures["slope"] = slope.estimate_parameter(INDEX)
        if source.has_risks or isinstance(source, SurvivalModel):
            tests["slope = 1"] = _test_unit_slope(slope, level.fit if level else recalibrated)
        if not source.has_risks:
            tests["slope = 0"] = slope.run_wald_test({INDEX: 0.0})
    joint_fit = _fit_intercept_and_slope(level.fit, slope) if level and slope else None
    measures |= ratio_measures
    if level:
        if joint_fit:
            tests[JOINT] = compare_nested_fits(joint_fit, level.unchanged)
        if level.frame.baseline is not None:
            measures["oe_events"] = level.fit.estimate_parameter(INTERCEPT).apply_exp()
            periods, constancy_tests = compute_oe_by_period(level.frame)
            tests |= constancy_tests
    if frame.family.has_shape and frame.family.contains_source(source):
        tests |= _test_weibull_shape(slope, recalibrated, joint_fit, level)
    level_notes = [note for note in level.frame.notes if note not in frame.notes] if level else []
    notes = tuple(Message(t"To judge the source's level: {note}") for note in level_notes)
    return SourceCalibration(measures, tests, periods, notes, cautions)


class _LevelFits(NamedTuple):
    """The fit of the source's overall level, its frame, and the null fit to test it against."""

    frame: ModelFrame
    fit: Fit
    unchanged: Fit


def _estimate_risk_ratio(frame: ModelFrame) -> dict[str, Estimate]:
    """Return the source's observed/expected risk ratio in `frame` as ``{"oe_ratio": estimate}``.

    Return an empty dict if the source model predicts no risk at a usable horizon.
    """
    binary_frame: ModelFrame | None = frame
    if frame.cohort.sample.time is not None:
        binary_frame = None
        with suppress(InputError):  # The horizons differ, which a caution reports.
            binary_frame = build_horizon_frame(frame.source, frame.cohort)
    if binary_frame is None or not frame.source.has_risks:
        return {}
    risk = select_level_family(binary_frame.source).compute_expected_outcomes(binary_frame)
    return {"oe_ratio": estimate_oe_ratio(binary_frame.sample, risk)}


def _estimate_binned_risk_ratio(frame: ModelFrame, matrix: ModelMatrix) -> dict[str, Estimate]:
    """Return the observed/expected risk ratio as ``{"oe_ratio": estimate}``, from binned rows.

    Return an empty dict unless `frame` has a binary outcome and needs no robust variance. For
    speed, the rows of `matrix` are grouped by linear predictor. The dict is also empty if there are
    no bins, or they are too wide to match the unbinned result.
    """
    is_simple_binary = (
        frame.cohort.sample.time is None
        and not frame.sample.needs_robust_variance
        and frame.source.has_risks
    )
    if not is_simple_binary or matrix.position.get(INDEX) != 1 or matrix.binned is None:
        return {}
    centre, scale = matrix.get_mean_and_sd(INDEX)
    table = matrix.binned.likelihood.sample
    risk = select_level_family(frame.source).apply_inverse_link(centre + scale * matrix.binned.x[1])
    if not (matrix.binned.is_exact(scale) and (ratio := compute_oe_ratio(table, risk)) > 0):
        return {}
    total_se = np.sqrt(table.apply_weights((table.event - ratio * risk) ** 2).sum())
    return {
        "oe_ratio": Estimate.from_positive_value(
            ratio, ratio * total_se / table.weighted_event_count
        )
    }


def _fit_source_level(
    frame: ModelFrame, recalibrated: Fit
) -> tuple[_LevelFits | None, tuple[Text, ...]]:
    """Fit calibration-in-the-large of the source model in `frame`, and return (fits, cautions).

    The `recalibrated` fit is reused if it is in the same family. `fits` holds the frame used, that
    fit and the null fit of the unchanged source. It is None if the fit is unavailable, and
    `cautions` then reports any error.
    """
    try:
        if (family_frame := build_level_frame(frame)) is None:
            return None, ()
        if family_frame is not frame:
            fitted_level = fit_level(ModelMatrix.from_source(family_frame))
        else:
            reusable_fit = None if recalibrated.firth else _get_matching_fit(recalibrated, [LEVEL])
            fitted_level = reusable_fit or fit_level(recalibrated.matrix, recalibrated)
        return _LevelFits(family_frame, fitted_level, fit_unchanged_source(fitted_level.matrix)), ()
    except (FitError, InputError) as error:
        starts_at_time_zero = frame.sample.entry is None and not frame.source.has_one_horizon
        if isinstance(error, InputError) and starts_at_time_zero:
            raise  # On the age scale without `entry`, earlier years would count as survived.
        caution = Message(
            t"The source's overall level could not be judged. Check that follow-up is on its time "
            t"scale and in its units. {error.message}",
        )
        return None, (caution,)


def _get_matching_fit(candidate: Fit, free: list[str]) -> Fit | None:
    """Return `candidate` if it estimates exactly the blocks named in `free`, or else None."""
    return (
        candidate
        if np.array_equal(candidate.free, candidate.matrix.get_parameter_indices(free))
        else None
    )


def _test_unit_slope(slope: Fit, null_candidate: Fit) -> ChiSquareTest:
    """Test slope = 1 in the `slope` fit, by likelihood ratio if possible and otherwise by Wald.

    `null_candidate` is reused as the null fit if it estimates only the level of the same matrix.
    """
    matrix = slope.matrix
    if not (matrix.family.has_shape or matrix.sample.needs_robust_variance):
        with suppress(FitError):  # A score in very large units overflows at a slope of 1.
            reusable_fit = (
                _get_matching_fit(null_candidate, [LEVEL])
                if null_candidate.matrix is matrix
                else None
            )
            return compare_nested_fits(slope, reusable_fit or fit_level(matrix, slope))
    return slope.run_wald_test({INDEX: 1.0})


def _fit_intercept_and_slope(level: Fit, slope: Fit) -> Fit | None:
    """Fit the calibration intercept and slope together, for their joint test.

    Return None if they have no estimate. The fit uses the matrix of `level`, the
    calibration-in-the-large fit, and starts from the coefficient in `slope`, the calibration slope
    fit.
    """
    if level.matrix is slope.matrix:
        return slope
    start = np.array(
        [level.theta[0], slope.get_value(INDEX) * level.matrix.get_mean_and_sd(INDEX)[1]]
    )
    with suppress(FitError):
        return fit_slope(level.matrix, replace(level, theta=start))
    return None


def _test_weibull_shape(
    slope: Fit | None, recalibrated: Fit, joint_fit: Fit | None, level: _LevelFits | None
) -> dict[str, ChiSquareTest]:
    """Test Weibull shape = 1, alone and jointly with intercept = 0 and slope = 1.

    The Weibull fit is `slope`, or else `recalibrated`. If the variance is model-based and the exit
    times are equal, use likelihood-ratio tests against the exponential fits, `joint_fit` and
    `level.unchanged`. Otherwise use Wald tests.
    """
    weibull, joint_name = slope or recalibrated, f"{JOINT}, shape = 1"
    sample = weibull.matrix.sample
    if (
        joint_fit
        and level
        and not sample.needs_robust_variance
        and np.array_equal(sample.exit, level.frame.sample.exit)
    ):
        return {
            "shape = 1": ChiSquareTest.from_statistic(2 * (weibull.loglik - joint_fit.loglik), 1),
            joint_name: ChiSquareTest.from_statistic(
                2 * (weibull.loglik - level.unchanged.loglik), 3
            ),
        }
    tests = {"shape = 1": weibull.run_wald_test({SHAPE: 1.0})} if SHAPE in weibull.estimated else {}
    return tests | (
        {joint_name: slope.run_wald_test({INTERCEPT: 0.0, INDEX: 1.0, SHAPE: 1.0})} if slope else {}
    )

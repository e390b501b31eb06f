"""The functions that compute the measures in `measure_registry`."""

import numpy as np

from prsrecal._core.arrays import Array, evaluate_in_chunks
from prsrecal.assessment.calibration_regressions import build_index_matrix
from prsrecal.assessment.discrimination import compute_auc
from prsrecal.assessment.influence_statistics import (
    Statistic,
    apply_delta_method,
    compute_weighted_mean,
)
from prsrecal.assessment.measure_inputs import MeasureInputs
from prsrecal.data import Sample
from prsrecal.fitting.calibration import compute_oe_ratio, estimate_oe_ratio, fit_slope
from prsrecal.fitting.design import INDEX, INTERCEPT
from prsrecal.inference.estimates import Estimate
from prsrecal.updating.population.effect_conversions import convert_to_liability_r2

_MIN_LIKELIHOOD = 1e-30
"""The floor on one person's likelihood, which keeps its logarithm finite."""


def measure_expected_risk(inputs: MeasureInputs) -> Statistic:
    """Compute the mean predicted risk, with sampling weights but no censoring weights."""
    return compute_weighted_mean(inputs.cohort.sample, inputs.risk)


def measure_oe_ratio(inputs: MeasureInputs) -> Estimate:
    """Compute the observed risk divided by the mean predicted risk."""
    if inputs.is_resample:
        return Estimate(compute_oe_ratio(inputs.binary_sample, inputs.risk))
    return estimate_oe_ratio(inputs.binary_sample, inputs.risk)


def measure_calibration_intercept(inputs: MeasureInputs) -> Estimate:
    """Compute calibration-in-the-large: the intercept when the slope is fixed at 1."""
    fit = inputs.regressions.level_fit
    return (
        Estimate(fit.get_value(INTERCEPT))
        if inputs.is_resample
        else fit.estimate_parameter(INTERCEPT)
    )


def measure_calibration_slope(inputs: MeasureInputs) -> Estimate:
    """Estimate the calibration slope: the outcome's regression on the model's linear predictor."""
    fit = inputs.regressions.slope_fit
    return Estimate(fit.get_value(INDEX)) if inputs.is_resample else fit.estimate_parameter(INDEX)


def measure_auc(inputs: MeasureInputs) -> Statistic:
    """Compute the area under the ROC curve at the horizon."""
    inputs.require_both_outcomes()
    return compute_auc(inputs.binary_sample, inputs.ranks)


def measure_scaled_brier(inputs: MeasureInputs) -> Statistic:
    """Compute the scaled Brier score, ``1 - brier / (p * (1 - p))``, for the observed risk p."""
    inputs.require_both_outcomes()
    return apply_delta_method(
        lambda brier, p: 1 - brier / (p * (1 - p)), inputs.brier_score, inputs.observed_risk
    )


def measure_nagelkerke_r2(inputs: MeasureInputs) -> Statistic:
    """Compute Nagelkerke's R² of the predicted risks.

    If the model gives only a score, the risks come from a regression of the outcome on that score.
    """
    inputs.require_both_outcomes()
    sample, predictions = inputs.binary_sample, inputs.predictions
    if inputs.has_risks:
        risk = inputs.risk
    else:
        fit = fit_slope(build_index_matrix(predictions.link, sample, predictions.index))
        risk = predictions.link.apply_inverse_link(fit.compute_linear_predictor())

    def compute_log_likelihoods(rows: slice) -> Array:
        """Return ln(risk) for each case in `rows`, and ln(1 - risk) for everyone else."""
        signed_likelihoods: Array = risk[rows] - ~sample.event[rows]
        likelihoods: Array = np.abs(signed_likelihoods)
        likelihoods.clip(_MIN_LIKELIHOOD, 1, out=likelihoods)
        return np.log(likelihoods)

    log_likelihoods = evaluate_in_chunks(compute_log_likelihoods, sample.n)
    mean_log_likelihood = compute_weighted_mean(sample, log_likelihoods)
    return apply_delta_method(compute_nagelkerke_r2, mean_log_likelihood, inputs.observed_risk)


def compute_nagelkerke_r2(mean_log_likelihood: float, observed_risk: float) -> float:
    """Return ``(1 - exp(2 * (l0 - l))) / (1 - exp(2 * l0))`` (Nagelkerke, Biometrika 1991).

    l is `mean_log_likelihood`, and l0 is that of predicting `observed_risk` for everyone.
    """
    null = observed_risk * np.log(observed_risk) + (1 - observed_risk) * np.log(1 - observed_risk)
    return (1 - np.exp(2 * (null - mean_log_likelihood))) / (1 - np.exp(2 * null))


def measure_liability_r2(inputs: MeasureInputs) -> Statistic:
    """Compute liability-scale R² from the squared correlation of linear predictor and outcome.

    The correlation is that in the case-control sample as drawn. The prevalence is the weighted
    observed risk, so each group uses its own.
    """
    inputs.require_both_outcomes()
    sample, prevalence = inputs.binary_sample, inputs.observed_risk.value
    if not inputs.cohort.outcome.weighting and sample.strata is None:
        sample = Sample(sample.event)
    x = inputs.predictions.index - compute_weighted_mean(sample, inputs.predictions.index).value
    y = sample.event - compute_weighted_mean(sample, sample.event).value
    if not x.any():
        return Statistic(0.0, lambda: np.zeros(sample.n))
    case_fraction = sample.weighted_event_count / sample.total_weight
    return apply_delta_method(
        lambda xy, xx, yy: convert_to_liability_r2(xy**2 / (xx * yy), prevalence, case_fraction),
        *(compute_weighted_mean(sample, product) for product in (x * y, x * x, y * y)),
    )

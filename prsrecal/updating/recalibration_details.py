"""The statistics, notes and cautions that a recalibration reports."""

from collections.abc import Iterator, Sequence

import numpy as np

from prsrecal._core.messages import Count, Message, Setting, Text
from prsrecal._numerics.descriptive_statistics import compute_mean_and_sd
from prsrecal.fitting.calibration import SourceCalibration, assess_source_calibration
from prsrecal.fitting.design import INDEX
from prsrecal.fitting.nested_fits import NestedFits
from prsrecal.inference.estimates import Estimate
from prsrecal.models import BinaryModel, Model
from prsrecal.models.baseline_curves import StepBaseline
from prsrecal.models.baselines import iter_curves
from prsrecal.models.term_algebra import expand_switches, flatten_term
from prsrecal.models.term_classes import Column, Linear
from prsrecal.updating.cautions import build_cohort_cautions
from prsrecal.updating.method_designs import SPLINE, run_structure_tests
from prsrecal.updating.result_details import ResultDetails
from prsrecal.updating.score_effect import estimate_score_effect
from prsrecal.updating.specification import Specification

_MAX_PLAUSIBLE_INDEX_SD = 15
"""The SD of a source's linear predictor above which its predictors' units are in doubt."""
_MONOTONICITY_TOLERANCE = 1e-12
"""A smaller decrease in a fitted spline is rounding error."""
_STEPS_NOTE = (
    "The baseline has a step at each event. So the model holds every event's exact time or age, "
    "and its steps can give away people's linear predictors. Keep it with the data."
)


def compute_recalibration_details(
    spec: Specification, fits: NestedFits, competing_notes: Sequence[Text], model: Model
) -> ResultDetails:
    """Compute the source's calibration, the tests and the messages for the `fits` of `spec`.

    `model` is the updated model, and `competing_notes` describe its competing hazard.
    """
    frame = fits.frame
    calibration = assess_source_calibration(frame, fits.recalibrated).with_tests(
        run_structure_tests(fits)
    )
    estimates = {name: measure.estimate for name, measure in calibration.measures.items()}
    if "oe_events" in estimates:
        estimates.setdefault("oe_ratio", estimates.pop("oe_events"))
    notes: list[Text] = [*frame.notes, *fits.design.notes, *fits.full.notes]
    notes += [*calibration.notes, *competing_notes]
    if _has_step_baseline(model):
        notes.append(_STEPS_NOTE)
    return ResultDetails.from_regression(
        fits.reported,
        method=spec.method,
        shrinkage=1.0 if fits.shrunk is None else fits.shrunk.overall_factor,
        parameters=fits.reported.parameters,
        calibration=calibration,
        score_effect=_compute_score_ratios(spec, fits, calibration),
        step_predictors=_collect_step_predictors(fits, spec.method in ("revise", "refit")),
        notes=tuple(notes),
        cautions=(
            *fits.design.cautions,
            *calibration.cautions,
            *build_cohort_cautions(frame.cohort, frame.events, spec.source, **estimates),
            *_generate_source_cautions(fits),
        ),
    )


def _has_step_baseline(model: Model) -> bool:
    """Return whether any cause or stratum of `model` has a step-function baseline."""
    return any(
        isinstance(curve, StepBaseline)
        for cause in getattr(model, "causes", ())
        for _, curve in iter_curves(cause.baseline)
    )


def _collect_step_predictors(fits: NestedFits, expands_terms: bool) -> dict[str, Linear]:
    """Return the linear predictor after each step of `fits`, by the step's name.

    With `expands_terms`, nested terms are multiplied out so that each has its own coefficient.
    """
    steps = {"source": fits.frame.source.lp}
    if fits.extended:
        steps["recalibrated"] = fits.recalibrated.predictor.lp
        steps["re-estimated"] = fits.full.predictor.lp
    steps["final"] = fits.model.lp
    return {
        name: expand_switches(lp) if expands_terms else flatten_term(lp)
        for name, lp in steps.items()
    }


def _compute_score_ratios(
    spec: Specification, fits: NestedFits, calibration: SourceCalibration
) -> dict[str, Estimate]:
    """Return a raw score's odds or hazard ratio per unit and per SD; empty for other sources.

    If `spec` gives the score a single slope, the ratios come from `fits` and are adjusted for the
    new predictors. Otherwise they come from the slope in `calibration`.
    A raw score is a source, such as a PRS, that gives no risks itself.
    """
    if spec.source.has_risks or "slope" not in calibration.measures:
        return {}
    if spec.method == "slope" and not spec.periods:
        log_ratios = estimate_score_effect(fits.full, spec.source.lp, fits.frame.table)
    else:
        slope = calibration.measures["slope"]
        sd = compute_mean_and_sd(fits.frame.index, fits.frame.sample.sampling_weights)[1]
        log_ratios = {"per unit": slope, "per SD": slope.scale_by(sd)}
    return {name: log_ratio.apply_exp() for name, log_ratio in log_ratios.items()}


def _generate_source_cautions(fits: NestedFits) -> Iterator[Text]:
    """Yield cautions about an implausible scale of the source, or a non-monotone spline."""
    source, index = fits.frame.source, fits.frame.index
    mean, sd = fits.matrix.get_mean_and_sd(INDEX)
    if source.has_risks and sd > _MAX_PLAUSIBLE_INDEX_SD:
        yield (
            f"The source's linear predictor has an SD of {sd:.3g}, which makes nearly every risk "
            "0 or 1. Check the units of its predictors."
        )
    is_logit_column = (
        isinstance(source, BinaryModel) and source.has_risks and isinstance(source.lp, Column)
    )
    if is_logit_column and 0 < mean < 1 and 0 < index.min() < index.max() < 1:
        yield Message(
            t"Every log odds in {str(source.lp)} is between 0 and 1. If they are risks, use "
            t"{Setting('risk', text='from_risk')}.",
        )
    if fits.design.has_block(SPLINE) and (count := _count_rank_changes(fits)):
        yield Message(t"The spline is not monotone: it changes the rank of {Count(count)} people.")


def _count_rank_changes(fits: NestedFits) -> int:
    """Count the people whose rank under the spline in `fits` differs from that under the source."""
    columns = fits.matrix.get_parameter_indices([INDEX, SPLINE])
    _, first_rows, counts = np.unique(fits.frame.index, return_index=True, return_counts=True)
    curve = fits.final.theta[columns] @ fits.matrix.select_predictors(columns)[:, first_rows]
    is_below_earlier = np.maximum.accumulate(curve) > curve + _MONOTONICITY_TOLERANCE
    is_above_later = np.minimum.accumulate(curve[::-1])[::-1] < curve - _MONOTONICITY_TOLERANCE
    return int(counts[is_below_earlier | is_above_later].sum())

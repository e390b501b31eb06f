"""Decide and describe whether a model is miscalibrated, from its O/E ratio and slope."""

from collections.abc import Mapping
from dataclasses import dataclass

from prsrecal._numerics.normal import compute_normal_critical_value
from prsrecal.display.number_formats import format_interval
from prsrecal.inference.estimates import ChiSquareTest, Estimate

GROUP_HOMOGENEITY = "groups alike"
"""The key in `Result.tests` of the test that calibration is the same in every group."""
_HETEROGENEITY_SENTENCES = {
    GROUP_HOMOGENEITY: "Its calibration differs between groups.",
    "constant O/E": "Its ratio of observed to expected events changes over follow-up.",
}
_FAMILY_ALPHA = 0.05
"""The probability of rejecting a calibrated source, over all tests together."""
_HOMOGENEITY_ALPHA = 0.015
"""The part of `_FAMILY_ALPHA` that the homogeneity tests share, if there are any."""


@dataclass(frozen=True)
class SourceVerdict:
    """The decision on a fit's source, for a result that has no assessment."""

    is_rejected_overall: bool
    rejected_hypotheses: tuple[str, ...]
    """Keys of `Result.tests`."""


def decide_source_verdict(
    measures: Mapping[str, Estimate], tests: Mapping[str, ChiSquareTest]
) -> SourceVerdict:
    """Decide whether the source model is miscalibrated, by a weighted Bonferroni rule.

    The verdict states whether the overall calibration `measures` reject, and names the rejected
    homogeneity hypotheses among `tests`.
    """
    names = [name for name in _HETEROGENEITY_SENTENCES if name in tests]
    homogeneity_alpha = _HOMOGENEITY_ALPHA if names else 0.0
    rejected = (name for name in names if tests[name].p_value < homogeneity_alpha / len(names))
    is_rejected_overall = _is_miscalibrated(measures, _FAMILY_ALPHA - homogeneity_alpha)
    return SourceVerdict(is_rejected_overall, tuple(rejected))


def _is_miscalibrated(measures: Mapping[str, Estimate], alpha: float) -> bool:
    """Return whether the O/E ratio or the slope in `measures` differs from 1 at `alpha` / 2.

    Each 95% interval is rescaled to that level, the ratio's on the log scale.
    """
    width_factor = compute_normal_critical_value(1 - alpha / 2) / compute_normal_critical_value(
        0.95
    )
    ratio, slope = _get_oe_ratio(measures), measures.get("slope")
    intervals = []
    if ratio and (value := ratio.estimate) > 0:
        bounds = ratio.lower, ratio.upper
        intervals.append([value * (bound / value) ** width_factor for bound in bounds])
    if slope:
        value, bounds = slope.estimate, (slope.lower, slope.upper)
        intervals.append([value + (bound - value) * width_factor for bound in bounds])
    return any(lower > 1 or upper < 1 for lower, upper in intervals)


def _get_oe_ratio(measures: Mapping[str, Estimate]) -> Estimate | None:
    """Return the O/E ratio in `measures`: of risks at the horizon, or else of events."""
    return measures.get("oe_ratio") or measures.get("oe_events")


def format_source_verdict(measures: Mapping[str, Estimate], verdict: SourceVerdict) -> str:
    """Describe the source's overall `measures`, and each hypothesis that `verdict` rejects."""
    findings = [_HETEROGENEITY_SENTENCES[name] for name in verdict.rejected_hypotheses]
    overall = format_level_and_slope(
        measures, "The source", verdict.is_rejected_overall, bool(findings)
    )
    return " ".join(filter(None, [overall, *findings]))


def format_level_and_slope(
    measures: Mapping[str, Estimate], subject: str, is_rejected: bool, has_other_errors: bool
) -> str:
    """Interpret the O/E ratio and the slope in `measures`, for the model called `subject`.

    An interval that excludes 1 is reported as an error only if overall calibration `is_rejected`.
    `has_other_errors` states that a test in a group, along a column or at another horizon was
    rejected.
    """
    sentences = []
    if (ratio := _get_oe_ratio(measures)) and ratio.lower <= ratio.upper:
        level = "are not clearly too high or too low" if has_other_errors else "show no clear error"
        if is_rejected:
            level = "are near the observed level"
        if is_rejected and not ratio.lower <= 1 <= ratio.upper:
            level = "are too high" if ratio.upper < 1 else "are too low"
        sentences.append(
            f"{subject}'s risks {level} overall: {100 * ratio.estimate:.0f} events occur for every "
            f"100 expected (95% interval {100 * ratio.lower:.0f} to {100 * ratio.upper:.0f})."
        )
    if (slope := measures.get("slope")) and slope.lower <= slope.upper:
        meaning = "gives no clear sign that the spread of its risks is wrong"
        if is_rejected and slope.upper < 0:
            meaning = "means that it ranks people the wrong way round"
        elif is_rejected and slope.upper < 1:
            meaning = "means that its risks are too extreme: real risks differ less than predicted"
        elif is_rejected and slope.lower > 1:
            meaning = "means that its risks are too alike: real risks differ more than predicted"
        sentences.append(f"A calibration slope of {format_interval(slope, minus='-')} {meaning}.")
    return " ".join(sentences)

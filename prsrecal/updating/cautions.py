"""Cautions: reasons to check the input again, although the result is correct for it."""

from prsrecal._core.messages import Message, Setting, Text
from prsrecal.data import Cohort
from prsrecal.models import Model
from prsrecal.models.score_detection import find_model_scores

_MIN_STABLE_EVENTS = 30
"""With fewer events or non-events, a caution says that the estimates are unstable."""
_MAX_PLAUSIBLE_OE_FACTOR, _MAX_PLAUSIBLE_CITL = 5, 2
"""A source whose level is further off than either limit suggests an error in the input."""


def describe_reversal_causes(model: Model) -> str:
    """Return the input errors that could make `model` rank people in reverse order."""
    if find_model_scores(model.lp, model.has_risks):
        return "flipped effect alleles"
    return "flipped signs of coefficients, chances of survival in place of risks"


def build_cohort_cautions(
    cohort: Cohort,
    events: int,
    model: Model | None = None,
    slope: float = 1.0,
    oe_ratio: float = 1.0,
    citl: float = 0.0,
) -> list[Text]:
    """Return cautions about too few `events` in `cohort`, or an implausible calibration.

    `slope`, `oe_ratio` and `citl` are the measures of `model`. Only the sign of `slope` is used.
    """
    cautions: list[Text] = []
    non_events = cohort.sample.n - events if cohort.sample.time is None else events
    if min(events, non_events) < _MIN_STABLE_EVENTS:
        rarer_outcome = "events" if events <= non_events else "non-events"
        cautions.append(
            Message(
                t"With so few {rarer_outcome} (under {_MIN_STABLE_EVENTS}), the estimates are "
                t"unstable and their intervals rough. Judging calibration well takes about "
                t"100.",
            )
        )
    if model and slope < 0:
        cautions.append(
            "The slope is negative: a higher score goes with a lower risk. Check for "
            f"{describe_reversal_causes(model)}, or swapped cases and controls."
        )
    is_extreme_ratio = (
        oe_ratio < 1 / _MAX_PLAUSIBLE_OE_FACTOR or oe_ratio > _MAX_PLAUSIBLE_OE_FACTOR
    )
    if is_extreme_ratio or abs(citl) > _MAX_PLAUSIBLE_CITL:
        cautions.append(
            Message(
                t"The source's mean risk is far off: observed over expected is {oe_ratio:.3g}. "
                t"Check the units of its risks, predictors and times, and whether a case-control "
                t"sample needs its {Setting('prevalence')}.",
            )
        )
    return cautions

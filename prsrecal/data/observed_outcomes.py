"""Parse every row's outcome and weight, and list the reasons to exclude rows."""

import re
from copy import replace

import numpy as np

from prsrecal._core import event_coding
from prsrecal._core.arrays import Array
from prsrecal._core.columns import Table, reject_invalid_rows
from prsrecal._core.exceptions import InputError, require, warn
from prsrecal._core.messages import Message, Setting, format_row_count
from prsrecal._numerics.event_times import TIE_TOLERANCE
from prsrecal.data.exclusions import ExclusionReason
from prsrecal.data.outcomes import Binary, Outcome, TimeToEvent
from prsrecal.data.repeated_ids import merge_start_stop_rows
from prsrecal.data.sample import Sample

_PROBABILITY_NAME_PATTERN = re.compile(
    r"^(?!.*(?:weight|inverse)).*(?:prob|chance|inclusion|fraction)", re.IGNORECASE
)
"""Matches the column names that suggest inclusion probabilities rather than weights."""
_CORRELATION_Z_THRESHOLD = 3
"""The z statistic beyond which weights are considered correlated with the event."""
_UNIT_SUM_TOLERANCE = 0.01
"""Weights whose sum is this close to 1 are accepted as normalized weights."""
_MIN_CERTAIN_CASE_SHARE = 0.9
"""The share of cases with the value 1 that indicates a design which samples every case."""


def read_outcomes(table: Table, outcome: Outcome) -> tuple[Sample, list[ExclusionReason]]:
    """Parse `outcome` for every row of `table`, and return the sample and the exclusion reasons.

    The sample has NaN for a missing time or weight, and no event for a missing outcome.
    """
    if isinstance(outcome, Binary):
        event, is_missing = event_coding.parse_binary_outcome(table, outcome.event, outcome.case)
        sample, reasons = (
            Sample(event),
            [ExclusionReason(f"missing {outcome.event}", is_missing, "outcome")],
        )
    else:
        sample, reasons = (
            _read_dated_outcomes(table, outcome)
            if outcome.dates
            else _read_timed_outcomes(table, outcome)
        )
        sample, has_no_follow_up = _extend_zero_follow_up(sample)
        reasons.append(ExclusionReason("no follow-up time", has_no_follow_up, "ineligible"))
    if column := outcome.weights or outcome.inclusion:
        weights = _read_weights(table, column, sample.event, is_probability=outcome.weights is None)
        reasons.append(ExclusionReason(f"missing {column}", table.find_missing(column), "weight"))
        reasons.append(ExclusionReason("zero weight", weights == 0, "weight"))
        sample = replace(sample, weights=weights)
    return sample, reasons


def _read_dated_outcomes(
    table: Table, outcome: TimeToEvent
) -> tuple[Sample, list[ExclusionReason]]:
    """Return the sample and exclusion reasons for an `outcome` defined by dates in `table`."""
    assert outcome.dates is not None
    entry, exit, event, death, exclusion_masks = outcome.dates.compute_follow_up(
        table, outcome.horizon, death_competes=outcome.cause is not None
    )
    reasons = [
        ExclusionReason(text, mask, "time" if text.startswith("missing") else "ineligible")
        for text, mask in exclusion_masks.items()
    ]
    competing = None if outcome.cause is None else death
    return Sample(event, time=exit, entry=entry, competing=competing), reasons


def _read_timed_outcomes(
    table: Table, outcome: TimeToEvent
) -> tuple[Sample, list[ExclusionReason]]:
    """Return the sample and exclusion reasons for an `outcome` with numeric times in `table`."""
    time, entry = table.get_floats(outcome.time), None
    reject_invalid_rows(outcome.time, time, time < 0, "A time cannot be negative.")
    if outcome.entry is not None:
        entry = table.get_floats(outcome.entry)
        reject_invalid_rows(outcome.entry, entry, entry < 0, "A time cannot be negative.")
        remedy = (
            f"That is before {outcome.entry!r}. Give both on one scale, such as age, and leave out "
            "people whose event came before entry."
        )
        reject_invalid_rows(outcome.time, time, time < entry * (1 - TIE_TOLERANCE), remedy)
    column, cause, is_missing = outcome.event, outcome.cause, table.find_missing(outcome.event)
    if cause is None:
        event = event_coding.parse_observed_rows(
            table,
            is_missing,
            lambda observed_table: event_coding.parse_event_indicator(
                observed_table, column, timed=True
            ),
        )
        competing = None
    else:
        masks = event_coding.parse_observed_rows(
            table,
            is_missing,
            lambda observed_table: np.array(
                event_coding.parse_competing_events(observed_table, column, cause)
            ),
        )
        event, competing = masks
    sample = Sample(event, time=time, entry=entry, competing=competing)
    if is_missing is not None and is_missing.any():
        require(
            not (sample.any_event | is_missing).all(),
            f"{column!r} is empty in {format_row_count(is_missing.sum())}, and no row is coded as "
            "censored. Code those without the event as 0.",
        )
    sample, is_continuation = merge_start_stop_rows(sample, table, outcome)
    time_columns = filter(None, [outcome.time, outcome.entry])
    return sample, [
        ExclusionReason(
            "a later interval, joined to the person's first", is_continuation, "ineligible"
        ),
        ExclusionReason(f"missing {column}", is_missing, "outcome"),
        *(
            ExclusionReason(f"missing {name}", table.find_missing(name), "time")
            for name in time_columns
        ),
    ]


def _extend_zero_follow_up(sample: Sample) -> tuple[Sample, Array | None]:
    """Handle the rows of `sample` that exit at their entry time; return (sample, exclusion mask).

    If any such row has an event, as on day 0, they all get half of the shortest positive follow-up,
    so that the events count, and the mask is None. Otherwise, or if no follow-up is positive,
    `sample` is unchanged and the mask marks those rows.
    """
    entry = 0.0 if sample.entry is None else sample.entry
    exits_at_entry = sample.exit <= entry * (1 + 2 * TIE_TOLERANCE)
    if not exits_at_entry.any() or not sample.any_event[exits_at_entry].any():
        return sample, exits_at_entry
    shortest = np.nanmin(sample.follow_up[~exits_at_entry], initial=np.inf)
    if np.isinf(shortest):
        return sample, exits_at_entry
    return replace(sample, time=np.where(exits_at_entry, entry + shortest / 2, sample.exit)), None


def _read_weights(table: Table, column: str, event: Array, is_probability: bool) -> Array:
    """Return the sampling weights in `column` of `table`, inverted if `is_probability`.

    The mask `event` is used to detect inclusion probabilities that were passed as weights.
    """
    values = table.get_floats(column)
    if is_probability:
        remedy = Message(
            t"An inclusion probability must be in (0, 1]. If these are weights, give "
            t"{Setting('weights', column)}.",
        )
        reject_invalid_rows(column, values, (values <= 0) | (values > 1), remedy)
        return 1 / values
    reject_invalid_rows(column, values, values < 0, "A weight cannot be negative.")
    if not (values > 1).any():
        _reject_probabilities_as_weights(column, values[values > 0], event[values > 0])
    return values


def _reject_probabilities_as_weights(column: str, values: Array, event: Array) -> None:
    """Raise an `InputError` if the weights `values`, all at most 1, appear to be probabilities.

    Cases are usually oversampled, so the evidence is a positive correlation with `event`, or the
    name `column`. Weights scaled to a maximum of 1 can have that correlation too, so they are
    rejected only if nearly every case has the value 1. Weaker evidence causes a warning.
    """
    if (
        len(values) < 2
        or not np.ptp(values)
        or np.isclose(values.sum(), 1, atol=_UNIT_SUM_TOLERANCE)
    ):
        return
    z = np.corrcoef(values, event)[0, 1] * len(values) ** 0.5 if np.ptp(1 * event) else 0
    message = Message(
        t"No weight in {column!r} is above 1, so they look like chances of inclusion, whose "
        t"inverse is the weight. If so, give {Setting('inclusion', column)} in place of "
        t"{Setting('weights')}. If they are weights, scale them up.",
    )
    is_maximum = np.isclose(values, 1)
    is_scaled = is_maximum.any()
    cases_are_higher = z > _CORRELATION_Z_THRESHOLD
    if _PROBABILITY_NAME_PATTERN.search(column) or (
        cases_are_higher and (not is_scaled or is_maximum[event].mean() >= _MIN_CERTAIN_CASE_SHARE)
    ):
        raise InputError(message)
    if cases_are_higher or (z < -_CORRELATION_Z_THRESHOLD and not is_scaled):
        warn(message)

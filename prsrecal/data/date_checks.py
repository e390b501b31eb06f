"""Test events against follow-up over calendar time, and reject dates that would bias risks.

Each test needs a p-value below `_ALPHA` and a minimum effect on the risk. Rows are unweighted.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import betainc

from prsrecal._core.arrays import Array
from prsrecal._core.exceptions import InputError
from prsrecal._core.messages import Count, Message, Setting
from prsrecal.data.dates import DAYS_PER_YEAR, format_day, is_placeholder_date

_ALPHA = 1e-4
"""The level of each test, which keeps the false-refusal rate of all of them below 1%."""
_MIN_BIAS = 0.1
"""The smallest relative error in the risk for which dates are rejected."""
_MIN_ROW_COUNT = 30
"""The fewest rows that count as evidence in the checks that have no p-value."""
_MONTH_DAYS = 31
"""The shortest comparison window, so that dates rounded to the month are valid."""
_MAX_DAY_TO_WINDOW_RATIO = 3
"""The ratio of one day's events to the adjacent window's that rounding or a trend can explain."""
_MAX_FINAL_VISIT_RISK = 0.25
"""The largest fraction of the people at risk whom a close-out visit or screening round diagnoses.

If the event column holds censoring dates, everyone at risk on the last date has the event.
"""
_ACUTE_RATE_RATIO = 3
"""A cohort is acute, and may have many events on the start date, if its event rate in the first
month (or date-rounding interval) exceeds this multiple of the rate in the following year."""
_MAX_RATE_RATIO = 5
"""The ratio of event rates in adjacent periods that ageing or an epidemic can explain."""
_MIN_LOST_DEATH_SHARE = 0.05
"""The share of people whose uncounted deaths are an error. It biases risks by about half that."""
_MAX_EMPTY_TO_NULL_RATIO = 3
"""A column with over this many empty cells per copy of a date already codes "none" as empty."""
_STRAY_EVENT_SHARE = 0.02
"""The share of events that may follow the end of records, as from death certificates."""
_TAIL_EVENT_COUNT, _TAIL_SHARE_RANGE = 150, (0.05, 0.3)
"""The final period of records is sized to expect this many events, within this range of fractions
of the total person-time."""
_MIN_TAIL_TO_MEAN_RATIO, _MIN_TAIL_TO_PREVIOUS_RATIO = 0.4, 0.5
"""The final period's rate over the mean rate, and over the previous period's, below which the
hazard may be declining to zero."""
_MAX_FOLLOW_UP_DAYS = 50_000
"""Longer durations, as to 9999-12-31, are clipped to bound the size of per-day arrays."""
_OVERRIDE = Message(t"If the dates are right, pass {Setting('check_dates', False)}.")


def reject_null_dates(days_by_column: Mapping[str, Array], start: Array) -> None:
    """Raise an `InputError` if one date in a column of `days_by_column` appears to mean "none".

    Only a placeholder or a date before `start` is tested, because it would exclude its rows.
    """
    min_count = max(_MIN_BIAS * len(start), _MIN_ROW_COUNT)
    for name, days in days_by_column.items():
        recorded_rows = np.flatnonzero(~np.isnan(days))
        recorded = days[recorded_rows]
        excluding = recorded[(recorded < start[recorded_rows]) | is_placeholder_date(recorded)]
        if len(excluding) < min_count:
            continue
        values, counts = np.unique(excluding, return_counts=True)
        count, day = int(counts.max()), format_day(values[counts.argmax()])
        if count >= min_count and _MAX_EMPTY_TO_NULL_RATIO * count > len(days) - len(recorded):
            raise InputError(
                t"{name!r} is {day} in {Count(count)} of {Count(len(days))} rows, which would all "
                t"be excluded. If that date means that there is no record, give "
                t"{Setting('null_date', day)}. {_OVERRIDE}"
            )


@dataclass(frozen=True)
class Timeline:
    """The calendar days of the usable rows, shape (n,), with NaN where there is no date.

    `exit` is the first of `onset`, `death`, `lost` and `end`. `event_name` is for messages.
    """

    event_name: str
    start: Array
    onset: Array
    death: Array
    lost: Array
    end: Array
    exit: Array

    def reject_censoring_dates(self) -> None:
        """Raise an `InputError` if the event column also holds the exit dates of non-cases."""
        is_event = self.onset == self.exit
        is_death = (self.death == self.exit) & ~is_event
        event_days = self.onset[is_event]
        if len(event_days) < _MIN_ROW_COUNT:
            return
        tied_count = _count_true(event_days == np.fmin(self.end, self.lost)[is_event])
        fatal_count = _count_true(self.onset == self.death)
        min_count = max(_MIN_BIAS * len(event_days), _MIN_ROW_COUNT)
        final_count = _count_final_day_surplus(event_days[event_days > self.start[is_event]])
        if is_event.all():
            evidence = t"All {Count(len(event_days))} people have the event"
        elif tied_count >= min_count and (is_event | is_death).all():
            evidence = t"No one is censored, and {Count(tied_count)} events are on the end date"
        elif final_count > _MAX_FINAL_VISIT_RISK * _count_true(self.exit >= event_days.max()):
            evidence = t"{Count(final_count)} events are on the last date with any event"
        elif fatal_count >= min_count and not is_death.any():
            evidence = (
                t"{Count(fatal_count)} events are on the day of death and no one dies without the "
                t"event (if the event includes every death, leave out {Setting('death')})"
            )
        else:
            return
        raise InputError(
            t"{evidence}, so {self.event_name!r} appears to hold censoring dates too. Leave it "
            t"empty for people without the event, or {_EXIT_DATE_SETTING}. {_OVERRIDE}"
        )

    def reject_start_day_surplus(self, horizon_days: float) -> None:
        """Raise an `InputError` if the start date has far more events than the following month.

        The surplus is compared with the events within `horizon_days`. Fatal events are not part of
        it, and an acute cohort is exempt.
        """
        is_event = (self.onset == self.exit) & (self.death != self.start)
        durations = self.onset[is_event] - self.start[is_event]
        count = _count_true(durations == 0)
        if not count or count < _MIN_BIAS * _count_true(durations <= horizon_days):
            return
        window = _get_window_days(self.onset[is_event])
        early_count = _count_true(durations <= window) - count
        next_year_count = _count_true(durations <= window + DAYS_PER_YEAR) - early_count - count
        is_acute = early_count > max(
            _ACUTE_RATE_RATIO * next_year_count * window / DAYS_PER_YEAR, 1
        )
        if not is_acute and _exceeds_ratio(count, early_count, _MAX_DAY_TO_WINDOW_RATIO):
            raise InputError(
                t"{self.event_name!r} is the start date in {Count(count)} rows, against "
                t"{Count(early_count)} in the next {window:.0f} days. If that is existing disease "
                t"recorded at baseline, exclude it with {Setting('event_at_start', 'prevalent')}. "
                t"If those are new events, give {Setting('event_at_start', 'incident')}."
            )

    def reject_last_contact_as_end(self, death_competes: bool) -> None:
        """Raise an `InputError` if `end` depends on the outcome, as a last contact does.

        The evidence is a rate of events, or of deaths if `death_competes`, that jumps after `end`.
        """
        is_event = self.onset == self.exit
        is_death = (self.death == self.exit) & ~is_event
        is_censored = (self.end == self.exit) & ~is_event & ~is_death
        outcomes = [("events", self.onset, is_event, _MIN_BIAS * _count_true(is_event))]
        if death_competes:
            outcomes.append(("deaths", self.death, is_death, _MIN_LOST_DEATH_SHARE * len(is_death)))
        latest_end = np.fmax.reduce(self.end)
        for noun, days, is_counted, min_count in outcomes:
            lost_count = _count_true(is_censored & (days <= latest_end))
            if lost_count > min_count and self._has_rate_jump(days, is_counted, is_censored):
                raise InputError(
                    t"{Count(lost_count)} {noun} are after the person's {Setting('end')} and would "
                    t"not count, against {Count(_count_true(is_counted))} before it, so that "
                    t"column appears to be the last contact. Give {Setting('end')} the last date "
                    t"that the records of events and deaths both cover. {_OVERRIDE}"
                )

    def _has_rate_jump(self, days: Array, is_counted: Array, is_censored: Array) -> bool:
        """Return whether `days` are far more frequent in the year after `end` than before it.

        `is_counted` marks the `days` within follow-up, and `is_censored` the rows that exit at
        `end`. The rate must exceed that of all follow-up, and that of its later part.
        """
        end, later_days = self.end[is_censored], days[is_censored]
        window_end = np.minimum(end + DAYS_PER_YEAR, np.fmax.reduce(days))
        later_count = _count_true(later_days <= window_end)
        later_time = np.maximum(np.fmin(later_days, window_end) - end, 0).sum()
        durations = self.exit - self.start + 1
        for first_day in (0, np.median(durations) / 2):
            ratio = _MAX_RATE_RATIO * later_time / np.maximum(durations - first_day, 0).sum()
            count = _count_true(is_counted & (durations > first_day))
            if not _exceeds_ratio(later_count, count, ratio):
                return False
        return True

    def reject_truncated_records(self, rows: Array | slice, horizon_days: float) -> None:
        """Raise an `InputError` if the events of `rows` stop long before their follow-up does.

        The bias is that of a constant hazard over `horizon_days`, or over 90% of follow-up times.
        """
        start, exit = self.start[rows], self.exit[rows]
        is_event = self.onset[rows] == exit
        event_days = exit[is_event]
        if not len(event_days):
            return
        event_durations = _convert_to_day_indices(event_days - start[is_event])
        at_risk = _count_at_risk(exit - start)
        day_count = int(min(horizon_days, _count_true(at_risk >= 0.1 * len(start)))) + 1
        resolution = _get_spacing_days(event_days)
        trimmed_last_day = np.quantile(event_days, 1 - _STRAY_EVENT_SHARE, method="higher")
        for last_day in dict.fromkeys([event_days.max(), trimmed_last_day]):
            covered = _count_at_risk(np.minimum(exit, last_day + resolution) - start, len(at_risk))
            coverage = covered / at_risk
            if coverage[:day_count].mean() > 1 - _MIN_BIAS:
                continue
            durations = event_durations[event_days <= last_day]
            stray_count = len(event_days) - len(durations)
            # With staggered entry, this is the probability that no event is in uncovered time,
            # given each event's risk set. It assumes nothing about the shape of the hazard.
            is_improbable = not stray_count and np.log(coverage[durations]).sum() < np.log(_ALPHA)
            recorded = np.trim_zeros(covered, "b")
            uncovered_time = (at_risk - covered).sum()
            if is_improbable or _stops_abruptly(durations, recorded, stray_count, uncovered_time):
                raise InputError(
                    t"{self.event_name!r} has {Count(len(durations))} events up to "
                    t"{format_day(last_day)[:-3]} and {Count(stray_count)} after, but follow-up "
                    t"continues to {format_day(exit.max())[:-3]}, so risks would be too low. Give "
                    t"{Setting('end')} the last date that the records of events cover, and a "
                    t"{Setting('horizon')} within that follow-up. {_OVERRIDE}"
                )


_EXIT_DATE_SETTING = Setting(
    "exit_dates", text="give TimeToEvent a status column and the time from files.follow_up"
)


def _stops_abruptly(durations: Array, at_risk: Array, later_count: int, later_time: float) -> bool:
    """Return whether the hazard stays high to the end of the records, and then drops.

    `durations` are the days from the start to each event, and `at_risk` the people at risk on each
    day, up to the end of the records. After it, `later_time` person-days have `later_count` events.
    A hazard that declines towards zero, as with a cured fraction, fails the first condition.
    """
    if len(at_risk) < DAYS_PER_YEAR:
        return False
    remaining_time = at_risk[::-1].cumsum()[::-1]
    tail_share = np.clip(_TAIL_EVENT_COUNT / len(durations), *_TAIL_SHARE_RANGE)
    first_day = _count_true(remaining_time >= tail_share * remaining_time[0]) - 1
    tail_time, tail_count = remaining_time[first_day], _count_true(durations >= first_day)
    earlier_time = max(remaining_time[0] - tail_time, 1)
    previous_day = _count_true(remaining_time >= 2 * tail_time) - 1
    previous_count = _count_true(durations >= previous_day) - tail_count
    stays_high = _exceeds_ratio(
        tail_count, previous_count, _MIN_TAIL_TO_PREVIOUS_RATIO
    ) and _exceeds_ratio(
        tail_count, len(durations) - tail_count, _MIN_TAIL_TO_MEAN_RATIO * tail_time / earlier_time
    )
    rate_ratio = _MAX_RATE_RATIO if later_count else 1
    return stays_high and _exceeds_ratio(
        tail_count, later_count, rate_ratio * tail_time / later_time
    )


def _count_final_day_surplus(event_days: Array) -> int:
    """Return the number of `event_days` on the last date if it is implausibly high, or else 0."""
    days_before_last = event_days.max(initial=-np.inf) - event_days
    count = _count_true(days_before_last == 0)
    if count < _MIN_BIAS * len(event_days):
        return 0
    earlier_count = _count_true(days_before_last <= _get_window_days(event_days)) - count
    return count if _exceeds_ratio(count, earlier_count, _MAX_DAY_TO_WINDOW_RATIO) else 0


def _exceeds_ratio(count: int, reference_count: int, ratio: float) -> bool:
    """Return whether the Poisson `count` significantly exceeds `ratio` times `reference_count`.

    This is the exact binomial test that conditions on their sum.
    """
    return bool(count and betainc(count, reference_count + 1, ratio / (1 + ratio)) < _ALPHA)


def _get_spacing_days(days: Array) -> float:
    """Return the smallest gap between distinct `days`, which bounds their rounding, or else 1."""
    gaps = np.diff(np.unique(days))
    return float(gaps.min()) if len(gaps) else 1


def _get_window_days(days: Array) -> float:
    """Return a month, or the spacing of `days` if they are rounded more coarsely, as to years."""
    spacing = _get_spacing_days(days)
    return spacing + 2 if spacing > _MONTH_DAYS else _MONTH_DAYS  # Quarters differ by 2 days.


def _convert_to_day_indices(durations: Array) -> Array:
    """Return `durations` in days as integers, with -1 for any negative one."""
    return durations.clip(-1, _MAX_FOLLOW_UP_DAYS).astype(np.intp)


def _count_at_risk(durations: Array, min_length: int = 0) -> Array:
    """Return the number of `durations` that reach each day from 0, for `min_length` or more."""
    counts = np.bincount(_convert_to_day_indices(durations) + 1, minlength=min_length + 1)[1:]
    return counts[::-1].cumsum()[::-1]


def _count_true(mask: Array) -> int:
    """Return the number of true values in `mask`, as a Python integer."""
    return int(np.count_nonzero(mask))

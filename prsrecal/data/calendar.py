"""Derive follow-up times and events from columns of dates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import numpy as np

from prsrecal._core.arguments import check_choice, convert_to_list, validate_bool
from prsrecal._core.arrays import Array
from prsrecal._core.categorical import format_level
from prsrecal._core.columns import Table, reject_invalid_rows
from prsrecal._core.exceptions import InputError, require, warn
from prsrecal._core.messages import Count, Setting, format_row_count
from prsrecal.data.date_checks import Timeline, reject_null_dates
from prsrecal.data.dates import (
    DAYS_PER_YEAR,
    contains_birth_years,
    convert_to_day,
    estimate_birth_days,
    is_placeholder_date,
    parse_date_columns,
    parse_date_origin,
    parse_unambiguous_date,
)

type EndOfRecords = str | date | Mapping[str, Mapping[object, str | date]]
"""A column of dates, one date, or a column of groups with a date for each level."""
_MIN_AGE = -0.6
"""The lowest valid age at entry. A birth year is read as 1 July, up to half a year too late."""
_MAX_AGE = 125
"""The age at entry, in years, above which a date of birth is rejected as implausible."""
_MAX_DAYS_AFTER_DEATH = 31
"""An event up to this long after death is fatal: it was recorded late, or death is rounded."""


class DatedFollowUp(NamedTuple):
    """Each person's follow-up in years: since the start date, or as ages if `entry` is set.

    `event` and `death` are masks. `exclusion_masks` maps each reason for exclusion to its rows,
    whose other values are undefined.
    """

    entry: Array | None
    exit: Array
    event: Array
    death: Array
    exclusion_masks: dict[str, Array]


@dataclass(frozen=True)
class Dates:
    """The date columns that define each person's follow-up, as in `TimeToEvent.from_dates`."""

    start: str
    events: tuple[str, ...]
    death: str | None
    lost: str | None
    end: str | None
    """A column of end dates or, if `ends` is set, the column of groups that it refers to."""
    ends: tuple[tuple[str, str], ...]
    """The (level, ISO date) pairs that end each group's records. The level "" means everyone."""
    birth: str | tuple[str, ...] | None
    order: str | None
    """The order of ambiguous dates, "dmy" or "mdy", or None to infer it."""
    origin: str | None = None
    """The ISO date from which serial numbers count."""
    null_date: str | None = None
    """The ISO date that means "none" in the columns of events, death and loss."""
    event_at_start: str | None = None
    """Whether an event on the start date is "prevalent" or "incident", or None if undeclared."""
    is_checked: bool = True
    """Whether events are tested against follow-up over calendar time."""

    @classmethod
    def from_arguments(
        cls,
        start: str,
        event: str | Sequence[str],
        death: str | None,
        lost: str | None,
        end: EndOfRecords | None,
        birth: str | Sequence[str] | None,
        order: str | None,
        origin: str | date | None,
        null_date: str | date | None,
        event_at_start: str | None,
        check_dates: bool,
    ) -> Dates:
        """Validate and normalize the arguments of `TimeToEvent.from_dates`.

        `order` is `date_order`, and `origin` is `date_origin`.
        """
        check_choice("date_order", order or "dmy", ("dmy", "mdy"))
        check_choice("event_at_start", event_at_start or "incident", ("prevalent", "incident"))
        null_day = None if null_date is None else parse_unambiguous_date(null_date)
        require(
            null_day or null_date is None,
            t"{Setting('null_date')} is a date, as 1900-01-01; got {null_date!r}.",
        )
        if not (birth is None or isinstance(birth, str)):
            birth = tuple(convert_to_list(birth))
            require(
                0 < len(birth) < 3,
                t"{Setting('birth')} is a date, or a year and a month; got {len(birth)} columns.",
            )
        dates = cls(
            start,
            tuple(convert_to_list(event)),
            death,
            lost,
            *_parse_end_argument(end),
            birth,
            order,
            parse_date_origin(origin),
            null_day,
            event_at_start,
            validate_bool("check_dates", check_dates),
        )
        require(
            dates.events and start,
            f"`start` and `event` must name date columns; got start={start!r}, event={event!r}.",
        )
        require(
            death not in dates.events,
            t"The event is death itself ({death!r}), so nothing competes with it. Leave out "
            t"{Setting('death')}.",
        )
        return dates

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of all the columns that the dates need."""
        names = (
            self.start,
            *self.events,
            self.death,
            self.lost,
            self.end,
            *convert_to_list(self.birth),
        )
        return tuple(name for name in names if name is not None)

    def compute_follow_up(
        self, table: Table, horizon: float | None, death_competes: bool
    ) -> DatedFollowUp:
        """Compute the follow-up of each row of `table`, from its start to its earliest later date.

        The event, death, loss and the end of records each end follow-up. An event on the day of
        death, or up to 31 days later, is an event at death. `horizon` and `death_competes`
        determine which inconsistent dates would bias the risk, and so raise an `InputError`.
        """
        birth = self.birth
        if isinstance(birth, str) and contains_birth_years(table[birth]):
            birth = (birth,)
        days, exclusion_masks = self._read_days(table, birth if isinstance(birth, tuple) else ())
        no_dates, start = np.full(table.n, np.nan), days[self.start]
        onset = np.fmin.reduce([days[name] for name in self.events])
        death, lost = (days[name] if name else no_dates for name in (self.death, self.lost))
        onset = self._move_late_events_to_death(onset, death)
        end = self._get_end_days(table, days) if self.end or self.ends else no_dates
        exit_day = np.fmin.reduce([onset, death, lost, end])

        event_name = " or ".join(self.events)
        exclusion_masks[f"missing {self.start}"] = np.isnan(start)
        exclusion_masks[f"{event_name} before the start"] = onset < start
        if self.event_at_start == "prevalent":
            exclusion_masks[f"{event_name} on the start date"] = (onset == start) & (death != start)
        exclusion_masks["follow-up that ended before the start"] = (exit_day < start) & ~(
            onset < start
        )
        is_excluded = np.any(list(exclusion_masks.values()), axis=0)
        exclusion_masks |= self._find_missing_end(end, exit_day, is_excluded)
        if self.is_checked:
            rows = np.flatnonzero(~np.any(list(exclusion_masks.values()), axis=0))
            columns = (values[rows] for values in (start, onset, death, lost, end, exit_day))
            self._check_timeline(Timeline(event_name, *columns), horizon, death_competes)
        origin, entry = start, None
        if birth:
            origin = days[birth] if isinstance(birth, str) else estimate_birth_days(table, birth)
            entry = _validate_entry_ages(self.start, (start - origin) / DAYS_PER_YEAR)
            exclusion_masks[f"missing {' or '.join(convert_to_list(birth))}"] = np.isnan(origin)
            origin = np.minimum(origin, start)
        exit = np.where(is_excluded, np.nan, (exit_day - origin) / DAYS_PER_YEAR)
        event = onset == exit_day
        return DatedFollowUp(entry, exit, event, (death == exit_day) & ~event, exclusion_masks)

    def _read_days(
        self, table: Table, birth_columns: Sequence[str]
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """Return each date column of `table` as calendar days, and the masks of its placeholders.

        `birth_columns` hold a year or a month, and are skipped. Placeholders become NaN.
        """
        non_date_columns = [*birth_columns, self.end if self.ends else None]
        columns = {name: table[name] for name in self.columns if name not in non_date_columns}
        has_fixed_dates = bool(self.ends or self.null_date or birth_columns)
        parsed = parse_date_columns(columns, self.order, self.origin, has_fixed_dates)
        days = {name: np.floor(values) for name, values in parsed.items()}
        optional_days = {name: days[name] for name in (*self.events, self.death, self.lost) if name}
        if self.null_date:
            for values in optional_days.values():
                values[values == convert_to_day(self.null_date)] = np.nan
        if self.is_checked:
            reject_null_dates(optional_days, days[self.start])
        placeholder_masks = {}
        for name, values in days.items():
            placeholder_masks[f"a placeholder date in {name}"] = mask = is_placeholder_date(values)
            values[mask] = np.nan
        return days, placeholder_masks

    def _move_late_events_to_death(self, onset: Array, death: Array) -> Array:
        """Return the days `onset`, with any shortly after `death` moved to it, and warn of them."""
        is_late = (onset > death) & (onset <= death + _MAX_DAYS_AFTER_DEATH)
        if not is_late.any():
            return onset
        warn(
            t"{Count(int(is_late.sum()))} event(s) are dated 1 to {_MAX_DAYS_AFTER_DEATH} "
            t"days after {self.death!r}, and count as events on the day of death."
        )
        return np.where(is_late, death, onset)

    def _check_timeline(
        self, timeline: Timeline, horizon: float | None, death_competes: bool
    ) -> None:
        """Raise an `InputError` if `timeline` would bias the risk at `horizon`, in years.

        Deaths after the end of follow-up matter only if `death_competes`.
        """
        if not len(timeline.start):
            return
        horizon_days = horizon * DAYS_PER_YEAR if horizon else np.inf
        timeline.reject_censoring_dates()
        if self.event_at_start is None:
            timeline.reject_start_day_surplus(horizon_days)
        if self.end and not self.ends:
            timeline.reject_last_contact_as_end(death_competes)
        end_days = sorted({convert_to_day(day) for _, day in self.ends})
        groups = [timeline.end == day for day in end_days] if len(end_days) > 1 else [slice(None)]
        for rows in groups:
            timeline.reject_truncated_records(rows, horizon_days)

    def _get_end_days(self, table: Table, days: Mapping[str, Array]) -> Array:
        """Return the day on which each row of `table` has its last record, or NaN if it is missing.

        `days` holds the parsed date columns, as days since 1970.
        """
        if self.end and not self.ends:
            return days[self.end]
        levels, dates = zip(*self.ends, strict=True)
        end_days = np.array(dates, dtype="datetime64[D]").astype(float)
        if self.end is None:
            return np.full(table.n, end_days[0])
        labels = table.get_labels(self.end).merge_spellings(levels)
        if undated_levels := [name for name in labels.names if name not in levels]:
            raise InputError(
                t"{Setting('end')} has no date for {undated_levels[0]!r} of {self.end!r}."
            )
        return np.append(end_days, np.nan)[labels.recode_to_levels(levels)]

    def _find_missing_end(
        self, end: Array, exit_day: Array, is_excluded: Array
    ) -> dict[str, Array]:
        """Return the reason and mask of the rows to exclude for a missing `end`, if there are any.

        Rows with no `exit_day` cannot be used. Excluding only those would keep events and drop
        non-events, so every row without `end` is excluded. The exception is an `end` column that is
        filled only for people with no other date. Rows in `is_excluded` are ignored.
        """
        has_no_exit = np.isnan(exit_day) & ~is_excluded
        if not has_no_exit.any():
            return {}
        require(
            self.end,
            t"There is no date at which follow-up ends in {format_row_count(has_no_exit.sum())}. "
            t"Give {Setting('end')}: the last day with records.",
        )
        has_other_exit = (exit_day != end) & ~has_no_exit & ~is_excluded
        end_is_fallback = has_other_exit.any() and np.isnan(end[has_other_exit]).all()
        return {f"missing {self.end}": has_no_exit if end_is_fallback else np.isnan(end)}


def _validate_entry_ages(start_column: str, ages: Array) -> Array:
    """Return `ages` clipped at 0, or raise an error that names `start_column` if implausible."""
    remedy = "That is their age at the start, in years. Check the dates of birth."
    reject_invalid_rows(start_column, ages, (ages < _MIN_AGE) | (ages > _MAX_AGE), remedy)
    return np.maximum(ages, 0)


def _parse_end_argument(end: EndOfRecords | None) -> tuple[str | None, tuple[tuple[str, str], ...]]:
    """Convert the argument `end` to the fields `Dates.end` and `Dates.ends`."""
    if not isinstance(end, Mapping):
        day = None if end is None else parse_unambiguous_date(end)
        require(
            day or isinstance(end, str | None),
            t"{Setting('end')} is a column's name or a date; got a {type(end).__name__}.",
        )
        if day:
            return None, (("", day),)
        return None if end is None else str(end), ()
    column, by_level = next(iter(end.items()), (None, None))
    message = (
        t"To end by group, give {Setting('end')} a date for each level of one column, "
        t"as 2022-10-31."
    )
    require(len(end) == 1 and isinstance(by_level, Mapping) and by_level, message)
    days = {
        format_level(level): parse_unambiguous_date(day) for level, day in (by_level or {}).items()
    }
    require(all(days.values()), message)
    return column, tuple((level, str(day)) for level, day in days.items())

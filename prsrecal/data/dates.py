"""Parse columns of dates as days since 1970, without guessing the order of day and month."""

import re
from collections.abc import Mapping, Sequence
from datetime import date, time
from typing import Any

import numpy as np
import pandas as pd

from prsrecal._core.arrays import Array
from prsrecal._core.columns import Table, reject_invalid_rows
from prsrecal._core.exceptions import InputError, require
from prsrecal._core.messages import Setting

DAYS_PER_YEAR = 365.25
_TIME_PATTERN = r"(?:[T :]+(\d{1,2}:\d\d.*))?$"
_ZONE_PATTERN = r"(?:Z|UTC|GMT)?(?:[+-]\d\d(?::?\d\d)?)?$"
_SERIAL_PATTERN = r"-?\d{1,5}(?:\.\d+)?"
_YEAR_FIRST_PATTERN = r"^(\d{4})[-/. ]?(\d\d?)[-/. ]?(\d\d?)" + _TIME_PATTERN
_YEAR_LAST_PATTERN = r"^(\d\d?)[-/. ]+(\d\d?)[-/. ]+(\d{4})" + _TIME_PATTERN
_DAY_THEN_MONTH_NAME_PATTERN = (
    r"^(\d\d?)(?:st|nd|rd|th)?[-/. ]*([A-Za-z]{3,9})[-/., ]*(\d{4})" + _TIME_PATTERN
)
_MONTH_NAME_THEN_DAY_PATTERN = (
    r"^([A-Za-z]{3,9})[-/. ]*(\d\d?)(?:st|nd|rd|th)?[-/., ]+(\d{4})" + _TIME_PATTERN
)
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTH_NUMBERS = {
    name[:n]: str(i) for i, name in enumerate(_MONTH_NAMES.split(), 1) for n in (3, 4, 9)
}
"""Each month's number, keyed by its full name and by its first three and four letters."""
_EPOCH = date(1970, 1, 1)
_SECONDS_PER_DAY = 86_400
_VALID_YEARS = frozenset([1, *range(1700, 2201), 9999])
"""Databases write the years 1 and 9999 for "none". Any other year outside the range is a typo."""
_EXCEL_ORIGIN = "1899-12-30"
_EXCEL_LEAP_DAY = 60
"""Excel's serial number for 29 February 1900, which did not exist. Lower ones are a day behind."""
_EXCEL_SERIAL_RANGE = (10_000, 30_000)
"""Undeclared serial numbers must all exceed the first, which no age or year does. One must exceed
the second, which is after 2040 in SAS, Stata and R."""
_INSPECTED_ROW_COUNT = 1000
"""The leading rows that are searched for a column's first non-missing value."""
_MIN_BIRTH_YEAR, _MAX_BIRTH_YEAR = 1800, 2100
"""The range of valid birth years, which rejects two-digit years and months."""
_PLACEHOLDERS = np.array(
    ["1900-01-01", "1901-01-01", "1902-02-02", "1903-03-03", "1909-09-09", "2037-07-07"],
    dtype="datetime64[D]",
).astype(float)
"""UK Biobank's codes for an event whose date is not known."""
_PLAUSIBLE_PLACEHOLDERS = np.array(
    ["1904-04-04", "1910-01-01", "1920-01-01", "1930-01-01"], dtype="datetime64[D]"
).astype(float)
"""UK Biobank's codings 1313 and 586. In another cohort they can be real dates, as of birth."""
_NEIGHBOUR_DAYS = 5 * DAYS_PER_YEAR
"""One of those is a real date if its column has an ordinary date within this distance."""


def is_placeholder_date(days: Array) -> Array:
    """Return the mask of the column `days` since 1970 that are UK Biobank's special dates."""
    is_placeholder = np.zeros(len(days), dtype=bool)
    early_limit = _PLAUSIBLE_PLACEHOLDERS.max() + _NEIGHBOUR_DAYS
    rows = np.flatnonzero((days <= early_limit) | (days >= _PLACEHOLDERS.max()))
    candidates = np.floor(days[rows])
    ordinary = candidates[~np.isin(candidates, [*_PLACEHOLDERS, *_PLAUSIBLE_PLACEHOLDERS])]
    isolated = [
        day for day in _PLAUSIBLE_PLACEHOLDERS if not (abs(ordinary - day) <= _NEIGHBOUR_DAYS).any()
    ]
    is_placeholder[rows] = np.isin(candidates, [*_PLACEHOLDERS, *isolated])
    return is_placeholder


def format_day(day: float) -> str:
    """Format `day`, in days since 1970, as an ISO date."""
    return str(np.datetime64(int(np.floor(day)), "D"))


def convert_to_day(iso_date: str) -> int:
    """Convert `iso_date` to days since 1970."""
    return (date.fromisoformat(iso_date) - _EPOCH).days


def parse_unambiguous_date(value: object) -> str | None:
    """Return `value` as an ISO date, or None if it is not a date or its order is ambiguous."""
    text = pd.Series([_convert_to_text(value)], dtype=object)
    days = {_parse_days(text, order)[0] for order in ("dmy", "mdy")}
    dates = {format_day(day) for day in days if pd.notna(day)}
    return dates.pop() if len(dates) == 1 else None


def parse_date_origin(origin: str | date | None) -> str | None:
    """Return the argument `date_origin` as the ISO date of serial number 0, or None if unset."""
    if origin is None:
        return None
    day = _EXCEL_ORIGIN if str(origin).lower() == "excel" else parse_unambiguous_date(origin)
    require(day, t"{Setting('date_origin')} is 'excel' or a date, as 1960-01-01; got {origin!r}.")
    return day


def contains_birth_years(values: Any) -> bool:
    """Return whether every non-missing value in the column `values` is a four-digit year."""
    if values.dtype.kind == "M":
        return False
    texts = filter(None, map(_convert_to_text, pd.Series(values).dropna().unique()))
    return all(
        text.isdecimal() and _MIN_BIRTH_YEAR <= int(text) <= _MAX_BIRTH_YEAR for text in texts
    )


def contains_dates(values: Any) -> bool:
    """Return whether the column `values` has a date dtype, or its first non-missing value is a
    date.
    """
    if values.dtype.kind != "O":
        return values.dtype.kind == "M"
    leading_values = pd.Series(values[:_INSPECTED_ROW_COUNT]).dropna()
    first_text = pd.Series([_convert_to_text(value) for value in leading_values[:1]], dtype=object)
    return any(_parse_days(first_text, order).notna().any() for order in ("dmy", "mdy"))


def read_ordering_column(table: Table, column: str) -> Array:
    """Return `column` of `table` as floats, with dates converted to years such as 2020.17."""
    if not contains_dates(table[column]):
        return table.get_floats(column)
    return 1970 + parse_date_columns({column: table[column]})[column] / DAYS_PER_YEAR


def parse_date_columns(
    columns: Mapping[str, Any],
    order: str | None = None,
    origin: str | None = None,
    needs_origin: bool = False,
) -> dict[str, Array]:
    """Convert each of `columns` to days since 1970 in local time, with NaN where it is empty.

    `order` is "dmy" or "mdy", for dates with the year last. If it is None, a day above 12 in any
    column determines it for all of them. Invalid or ambiguous dates raise an `InputError`.

    `origin` is the ISO date from which serial numbers count. It may be None if all the dates are
    Excel's serial numbers, whose differences do not depend on it, unless `needs_origin` is true.
    """
    days = {
        name: _convert_datetimes(values)
        for name, values in columns.items()
        if values.dtype.kind == "M"
    }
    if len(days) == len(columns):
        return days
    factorized = {
        name: pd.factorize(pd.Series(values))
        for name, values in columns.items()
        if name not in days
    }
    text_sources = [
        (name, code) for name, (_, values) in factorized.items() for code in range(len(values))
    ]
    text = pd.Series(
        [_convert_to_text(value) for _, values in factorized.values() for value in values],
        dtype=object,
    )

    def describe_first(mask: pd.Series) -> str:
        """Describe the text, column and row of the first distinct value that `mask` selects."""
        text_index = int(mask.to_numpy().argmax())
        name, code = text_sources[text_index]
        return f"{text[text_index]!r} in {name!r}, row {(factorized[name][0] == code).argmax() + 1}"

    is_serial = text.str.fullmatch(_SERIAL_PATTERN).astype(bool)
    serials = text[is_serial].astype(float)
    if len(serials) and origin is None:
        has_only_serials = not (days or needs_origin) and (is_serial | (text == "")).all()
        lowest, highest = _EXCEL_SERIAL_RANGE
        require(
            has_only_serials and serials.min() > lowest and serials.max() > highest,
            t"{describe_first(is_serial)} is not a date. If it is a count of days, give "
            t"{Setting('date_origin', 'excel')}, or the date of day 0: 1960-01-01 in SAS and "
            t"Stata, 1970-01-01 in R. Otherwise write it as 2020-03-04.",
        )
    origin = origin or _EXCEL_ORIGIN
    if origin == _EXCEL_ORIGIN:
        serials += (serials >= 1) & (serials < _EXCEL_LEAP_DAY)
    serial_days = serials + convert_to_day(origin)
    orders = [order] if order else ["dmy", "mdy"]
    dates_by_order = {
        candidate: _parse_days(text, candidate).fillna(serial_days) for candidate in orders
    }
    failures_by_order = {
        candidate: dates.isna() & (text != "") for candidate, dates in dates_by_order.items()
    }
    valid_orders = [candidate for candidate in orders if not failures_by_order[candidate].any()]
    if not valid_orders:
        is_unparsable = pd.concat(failures_by_order, axis=1).all(axis=1)
        if is_unparsable.any():
            order_text = f" in the order {order}" if order else ""
            raise InputError(
                f"{describe_first(is_unparsable)} is not a date{order_text}. "
                "Write it as 2020-03-04, with a four-digit year."
            )
        raise InputError(
            f"The dates mix two orders: {describe_first(failures_by_order['mdy'])} has the day "
            f"first, and {describe_first(failures_by_order['dmy'])} the month. "
            "Write them all as 2020-03-04."
        )
    dates = dates_by_order[valid_orders[0]]
    if (is_ambiguous := dates.notna() & (dates != dates_by_order[valid_orders[-1]])).any():
        raise InputError(
            t"{describe_first(is_ambiguous)} could have the day or the month first. Set "
            t"{Setting('date_order')} to 'dmy' or 'mdy'.",
        )
    distinct_days, offset = dates.to_numpy(float), 0
    for name, (codes, values) in factorized.items():
        days[name] = np.append(distinct_days[offset : offset + len(values)], np.nan)[codes]
        offset += len(values)
    return days


def estimate_birth_days(table: Table, columns: Sequence[str]) -> Array:
    """Return each person's date of birth in days since 1970, from a year and an optional month.

    `columns` names them in `table`. The date is the 15th of the month, or 1 July without a month.
    """
    years = table.get_floats(columns[0])
    is_invalid = (years < _MIN_BIRTH_YEAR) | (years > _MAX_BIRTH_YEAR) | (years % 1 > 0)
    reject_invalid_rows(
        columns[0], years, is_invalid, "Give the year of birth in four digits, and then the month."
    )
    if len(columns) == 1:
        months, day_offset = np.full(table.n, 7.0), 0
    else:
        labels, day_offset = table.get_labels(columns[1]), 14
        month_texts = [_MONTH_NUMBERS.get(name.strip().lower(), name) for name in labels.names]
        month_numbers = pd.to_numeric(
            pd.Series(month_texts, dtype=object), errors="coerce"
        ).to_numpy(float)
        is_invalid = np.append(~np.isin(month_numbers, range(1, 13)), False)[labels.codes]
        names = np.array([*labels.names, ""])[labels.codes]
        reject_invalid_rows(
            columns[1], names, is_invalid, "A month is a number from 1 to 12, or its English name."
        )
        months = np.append(month_numbers, np.nan)[labels.codes]
    months_since_epoch = 12 * (years - 1970) + months - 1
    month_start = (
        np.nan_to_num(months_since_epoch)
        .astype("datetime64[M]")
        .astype("datetime64[D]")
        .astype(float)
    )
    return np.where(np.isnan(months_since_epoch), np.nan, month_start + day_offset)


def _convert_to_text(value: object) -> str:
    """Convert `value` to stripped text, writing a whole float such as 20200304.0 as an integer."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _convert_datetimes(values: Any) -> Array:
    """Convert the datetime column `values` to days since 1970, in its own time zone."""
    seconds = pd.DatetimeIndex(values).tz_localize(None).to_numpy().astype("datetime64[s]")
    return np.where(np.isnat(seconds), np.nan, seconds.view(np.int64) / _SECONDS_PER_DAY)


def _parse_days(text: pd.Series, order: str) -> pd.Series:
    """Parse each of `text` as local days since 1970, or NaN, using `order` if the year is last."""
    days = pd.Series(np.nan, text.index)
    formats = (
        (_YEAR_FIRST_PATTERN, "ymd"),
        (_YEAR_LAST_PATTERN, order),
        (_DAY_THEN_MONTH_NAME_PATTERN, "dmy"),
        (_MONTH_NAME_THEN_DAY_PATTERN, "mdy"),
    )
    # Without separators, only eight digits are a date: 43831 is a spreadsheet's count of days.
    is_candidate = ~text.str.fullmatch(rf"\d{{1,7}}|\d{{4}}\W\d+|{_SERIAL_PATTERN}").astype(bool)
    for pattern, fields in formats:
        components = (
            text[is_candidate & days.isna()]
            .str.extract(pattern)
            .set_axis([*fields, "time"], axis=1)
        )
        components = components.dropna(subset="y").astype(object)
        if len(components):
            month = components["m"].map(lambda name: _MONTH_NUMBERS.get(name.lower(), name))
            fields_by_row = zip(components["y"], month, components["d"], strict=True)
            whole_days = np.array([_count_days(*row_fields) for row_fields in fields_by_row])
            times = components["time"].where(components["time"].notna(), "0:00")
            fractions = {value: _parse_time_of_day(value) for value in times.unique()}
            days[components.index] = whole_days + times.map(fractions).to_numpy(float)
    return days


def _count_days(year: str, month: str, day: str) -> float:
    """Return the days from 1970 to `year`, `month` and `day`, or NaN if they are not a date."""
    try:
        days = (date(int(year), int(month), int(day)) - _EPOCH).days
    except ValueError:
        return np.nan
    return days if int(year) in _VALID_YEARS else np.nan


def _parse_time_of_day(text: str) -> float:
    """Return the time `text` as a fraction of a day, ignoring any UTC offset, or NaN if invalid."""
    text = re.sub(_ZONE_PATTERN, "", text.upper().replace(" ", ""))
    hour, remainder = text.split(":", 1)
    if remainder.endswith(("AM", "PM")):
        hour = str(int(hour) % 12 + (12 if remainder.endswith("PM") else 0))
        remainder = remainder[:-2]
    try:
        parsed = time.fromisoformat(f"{hour:0>2}:{remainder}")
    except ValueError:
        return np.nan
    return (3600 * parsed.hour + 60 * parsed.minute + parsed.second) / _SECONDS_PER_DAY

"""Compute follow-up time from two columns of dates."""

import numpy as np
import pandas as pd

from prsrecal._core.arguments import check_choice
from prsrecal._core.column_names import find_column
from prsrecal._core.exceptions import InputError, warn
from prsrecal._core.messages import format_row_count
from prsrecal.data.dates import (
    DAYS_PER_YEAR,
    is_placeholder_date,
    parse_date_columns,
    parse_date_origin,
)


def follow_up(
    table: pd.DataFrame,
    start: str,
    end: str,
    order: str | None = None,
    *,
    date_origin: str | None = None,
) -> pd.Series:
    """Compute the years from the dates in `start` to those in `end`, as calendar days / 365.25.

    Dates may have the year first (2020-03-04, 20200304), a month's name (4 Mar 2020, 04MAR2020) or
    the year last (04/03/2020). With the year last, a day above 12 in either column shows the order;
    if none does, `order` is needed. Years must have four digits.

    Parameters
    ----------
    table : DataFrame
        The table, with its dates as text or as datetimes.
    start, end : str
        The names of the two columns of dates.
    order : {"dmy", "mdy"}, optional
        Whether the day or the month comes first when the year is last.
    date_origin : str, optional
        For dates stored as counts of days: "excel", or the date of day 0, as "1960-01-01".

    Returns
    -------
    Series
        NaN where either date is missing, or is one of UK Biobank's placeholders.

    Examples
    --------
    >>> visits = pd.DataFrame({"seen": ["01/03/2016"], "left": ["2020-03-01"]})
    >>> follow_up(visits, "seen", "left", order="dmy").tolist()
    [4.0]
    """
    if order is not None:
        check_choice("order", order, ("dmy", "mdy"))
    names = [find_column(table, start), find_column(table, end)]
    columns = {name: table[name].array for name in names}
    days_by_column = parse_date_columns(columns, order, parse_date_origin(date_origin))
    for name, days in days_by_column.items():
        placeholder_mask = is_placeholder_date(days)
        if placeholder_mask.any():
            warn(
                f"{name!r} has a placeholder in {format_row_count(placeholder_mask.sum())}, taken "
                "as a missing date."
            )
            days_by_column[name] = np.where(placeholder_mask, np.nan, days)
    start_days, end_days = (np.floor(days_by_column[name]) for name in names)
    is_reversed = end_days < start_days
    if is_reversed.any():
        index = int(is_reversed.argmax())
        start_date, end_date = (str(table[name].iloc[index]) for name in names)
        raise InputError(
            f"Follow-up ends before it starts in {format_row_count(int(is_reversed.sum()))}: "
            f"{end_date!r} in {names[1]!r}, row {index + 1}, is before {start_date!r}. Correct "
            "the dates, or leave those people out."
        )
    return pd.Series((end_days - start_days) / DAYS_PER_YEAR, table.index, name="follow_up")

"""`follow_up` parses dates in many formats, and rejects ambiguous or invalid ones."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from prsrecal.errors import DataWarning, InputError
from prsrecal.files import follow_up


def compute_days(starts, ends, order=None):
    return follow_up(pd.DataFrame({"start": starts, "end": ends}), "Start", "end", order) * 365.25


@pytest.mark.parametrize(
    "end",
    [
        *("2020-03-14", "2020/3/14", "14/03/2020", "3/14/2020", "14.3.2020", "14MAR2020"),
        *("14 March 2020", "Mar 14th, 2020", "2020-03-14T02:00:00+02:00", "3/14/2020 12:00 AM"),
        *("14MAR2020:23:59:59", "14MAR2020:00:00:00.000", "2020-03-14T23:30:00-08:00"),
        *("2020-03-14 00:30+0100", pd.Timestamp("2020-03-14 00:30", tz="Asia/Tokyo")),
        *(20200314, 20200314.0, date(2020, 3, 14), pd.Timestamp("2020-03-14")),
    ],
)
def test_each_date_format_gives_the_same_duration(end):
    assert compute_days(["2020-02-28"], [end])[0] == pytest.approx(15)  # 2020 is a leap year


def test_day_month_order_is_inferred_from_either_column_or_required():
    assert compute_days(["01/02/2021"], ["13/02/2021"])[0] == pytest.approx(12)
    assert compute_days(["01/02/2021"], ["02/13/2021"])[0] == pytest.approx(42)
    with pytest.raises(InputError, match=r"'01/02/2021' in 'start', row 1.*'dmy' or 'mdy'"):
        compute_days(["01/02/2021"], ["01/03/2021"])
    assert compute_days(["01/02/2021"], ["01/03/2021"], "dmy")[0] == pytest.approx(28)
    assert compute_days(["01/02/2021"], ["01/03/2021"], "mdy")[0] == pytest.approx(1)


def test_serial_dates_count_from_their_origin():
    assert compute_days([43831], [43900.75])[0] == pytest.approx(69)
    for serial, origin in (43900, "excel"), (21984, "1960-01-01"):
        table = pd.DataFrame({"start": ["2020-01-01"], "end": [serial]})
        assert follow_up(table, "start", "end", date_origin=origin)[0] == pytest.approx(69 / 365.25)


def test_special_dates_are_missing_unless_the_column_has_real_dates_nearby():
    special_dates = ["1904-04-04", "1910-01-01", "1920-01-01", "1930-01-01"]
    with pytest.warns(DataWarning, match="placeholder in 4 rows"):
        assert compute_days([*special_dates, "2010-05-06"], "2020-01-01").isna().sum() == 4
    assert compute_days(["1930-01-01", "1931-01-01"], "2020-01-01").notna().all()


def test_missing_dates_give_missing_times():
    assert compute_days(["2020-01-01", None], [np.nan, "2020-01-01"]).isna().all()
    assert compute_days([np.nan], [np.nan]).isna().all()


@pytest.mark.parametrize(
    ("start", "end", "message"),
    [
        ("13/01/2020", "02/13/2020", "mix two orders"),
        ("2020-01-01", "2021-02-29", "'2021-02-29' in 'end', row 1 is not a date"),
        ("2020-01-01", "14/03/21", "four-digit year"),
        ("2020-01-01", "2020-11", "not a date"),
        ("2020-01-01", 43900, "date_origin='excel'"),
        (21915, 21984, "1960-01-01 in SAS"),
        (55.5, 61.25, "not a date"),
        ("2020-01-01", "2020-03-04 25:00", "not a date"),
        ("2020-01-02", "2020-01-01", "ends before it starts in 1 row"),
    ],
)
def test_invalid_dates_raise_input_error(start, end, message):
    with pytest.raises(InputError, match=message):
        compute_days([start], [end])

"""Test that follow-up derived from dates equals the equivalent numeric follow-up."""

import datetime

import numpy as np
import pandas as pd
import pytest

import prsrecal as pr
from tests.support.analyses import assert_tables_close
from tests.support.biobank import END_DATE_BY_COUNTRY, simulate_biobank_extract
from tests.support.report_parser import ParsedReport

DATA = simulate_biobank_extract()
DATE_COLUMNS = ["seen", "chd", "died", "lost", "end", "born"]
INCIDENT = DATA[~DATA["prevalent"]].eval("exit = age + years\nill = status == 1")
ESTIMATOR = pr.SurvivalRecalibration(pr.SurvivalModel.from_coefficients({"z": 1}), solver="fast")
COMPETING = pr.TimeToEvent("years", "status", cause=1, horizon=10)


def build_outcome(**overrides):
    columns = {"start": "seen", "event": "chd", "death": "died", "lost": "lost", "end": "end"}
    return pr.TimeToEvent.from_dates(**columns | {"horizon": 10} | overrides)


def assert_fit_matches_numeric(data, outcome, numeric_outcome, **window):
    result, expected = ESTIMATOR.fit(data, outcome), ESTIMATOR.fit(INCIDENT, numeric_outcome)
    assert (result.n, result.events) == (expected.n, expected.events)
    assert_tables_close(result.predict(DATA[:9], **window), expected.predict(DATA[:9], **window))
    return result


DATE_FORMATS = {
    "datetimes": lambda dates: dates,
    "zoned": lambda dates: dates.dt.tz_localize("UTC"),
    "objects": lambda dates: dates.dt.date,
    "iso": lambda dates: dates.dt.strftime("%Y-%m-%d").fillna(""),
    "day first": lambda dates: dates.dt.strftime("%d/%m/%Y"),
    "sas": lambda dates: dates.dt.strftime("%d%b%Y").str.upper(),
    "digits": lambda dates: dates.dt.strftime("%Y%m%d").astype(float),
}


@pytest.mark.parametrize("format_dates", DATE_FORMATS.values(), ids=DATE_FORMATS)
def test_death_competes_and_prevalent_cases_are_counted(format_dates):
    result = assert_fit_matches_numeric(
        DATA.assign(**DATA[DATE_COLUMNS].apply(format_dates)), build_outcome(), COMPETING
    )
    assert result.excluded == {"chd before the start": DATA["prevalent"].sum()}


def test_death_is_censored_when_death_competes_is_false():
    assert_fit_matches_numeric(
        DATA, build_outcome(death_competes=False), pr.TimeToEvent("years", "ill", horizon=10)
    )


def test_end_accepts_a_date_per_group():
    assert_fit_matches_numeric(
        DATA.drop(columns="end"), build_outcome(end={"country": END_DATE_BY_COUNTRY}), COMPETING
    )


@pytest.mark.parametrize("end", ["2022-10-31", "31 Oct 2022", datetime.date(2022, 10, 31)], ids=str)
def test_end_accepts_a_single_date(end):
    english = DATA[DATA["country"] == "England"]
    assert_tables_close(
        *(
            ESTIMATOR.fit(english, build_outcome(end=argument, horizon=None)).params
            for argument in (end, "end")
        )
    )


@pytest.mark.parametrize("birth", ["born", ("birth_year", "birth_month"), ("birth_year", "name")])
def test_birth_makes_age_the_time_scale(birth):
    age_outcome = pr.TimeToEvent("exit", "status", "age", cause=1, horizon=10)
    data = DATA.assign(name=DATA["born"].dt.month_name())
    assert_fit_matches_numeric(data, build_outcome(birth=birth), age_outcome, start=55)


def test_earliest_event_column_is_used():
    is_odd_row = DATA.index % 2 == 1
    later_dates = DATA["chd"] + pd.Timedelta(400, "D")
    data = DATA.assign(
        mi=DATA["chd"].where(is_odd_row, later_dates), stroke=DATA["chd"].where(~is_odd_row)
    )
    assert_fit_matches_numeric(data, build_outcome(event=["mi", "stroke"]), COMPETING)


def test_end_may_be_missing_for_every_row_with_another_date():
    data = DATA.assign(end=DATA["end"].where(DATA[["chd", "died", "lost"]].isna().all(axis=1)))
    assert ESTIMATOR.fit(data, build_outcome()).n == len(INCIDENT)


def test_rows_with_missing_end_are_excluded_regardless_of_outcome():
    is_missing = DATA.index % 5 == 0
    result = ESTIMATOR.fit(DATA.assign(end=DATA["end"].mask(is_missing)), build_outcome())
    assert_tables_close(result.params, ESTIMATOR.fit(DATA[~is_missing], build_outcome()).params)


@pytest.mark.parametrize(
    "day", ["1900-01-01", "1901-01-01", "1902-02-02", "1903-03-03", "2037-07-07"]
)
@pytest.mark.parametrize("column", ["chd", "died", "seen"])
def test_rows_with_placeholder_dates_are_excluded(column, day):
    data = DATA.copy()
    data.loc[INCIDENT.index[:3], column] = pd.Timestamp(day)
    result = ESTIMATOR.fit(data, build_outcome(horizon=None))
    assert result.excluded[f"a placeholder date in {column}"] == 3
    assert_tables_close(
        result.params,
        ESTIMATOR.fit(data.drop(INCIDENT.index[:3]), build_outcome(horizon=None)).params,
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"end": None}, "no date at which follow-up ends.*`end`"),
        ({"event": "died"}, "death itself"),
        ({"end": {"country": {"England": "2022-10-31"}}}, "no date for 'Scotland'"),
        ({"birth": "end"}, "Check the dates of birth"),
        ({"birth": ("birth_month", "birth_year")}, "year of birth in four digits"),
        ({"lost": "country"}, "is not a date"),
    ],
)
def test_invalid_date_arguments_raise_input_error(overrides, message):
    with pytest.raises(pr.InputError, match=message):
        ESTIMATOR.fit(DATA, build_outcome(**overrides))


def test_the_report_counts_prevalent_cases_and_states_the_dates(tmp_path):
    page = ParsedReport(ESTIMATOR.fit(DATA, build_outcome()), tmp_path, data=DATA, seed=1, folds=3)
    counts = [DATA["prevalent"].sum(), len(INCIDENT)]
    assert page.get_row("Less those with chd before the start") == [f"{n:,}" for n in counts]
    assert "Death was a competing event" in page.text
    assert "cross-validated" in page.text


def test_durations_in_object_column_are_rejected():
    for duration in (pd.Timedelta(9, "D"), np.timedelta64(9, "D"), datetime.timedelta(days=9)):
        durations = pd.Series([duration] * 3, dtype=object)
        with pytest.raises(pr.InputError, match="dates or durations"):
            ESTIMATOR.fit(
                {"t": durations, "e": [0, 1, 1], "z": [1, 2, 3]}, pr.TimeToEvent("t", "e")
            )

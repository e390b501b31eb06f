"""Each date convention gives the true risk, or an error whose remedy gives it."""

import numpy as np
import pandas as pd
import pytest

import prsrecal as pr
from prsrecal.files import follow_up

FIRST_DAY, END = pd.Timestamp("2008-01-01"), pd.Timestamp("2020-12-31")
EVENT_RATE, DEATH_RATE, ROW_COUNT = 0.015, 0.03, 12_000
SOURCE = pr.SurvivalModel.from_coefficients({"z": 1})


def convert_to_offsets(years):
    return pd.to_timedelta(np.floor(np.minimum(years, 50) * 365.25), "D")


def simulate_cohort(recruitment_years=2.0):
    """Return constant hazards, unrelated to `z`. A quarter of events are fatal on the same day."""
    rng = np.random.default_rng(1)
    start = pd.Series(FIRST_DAY + convert_to_offsets(rng.uniform(0, recruitment_years, ROW_COUNT)))
    onset, death = (
        start + convert_to_offsets(rng.exponential(1 / rate, ROW_COUNT) + 0.01)
        for rate in (EVENT_RATE, DEATH_RATE)
    )
    onset = onset.where((onset <= death) & (onset <= END))
    death = death.mask(onset.notna() & (rng.random(ROW_COUNT) < 0.25), onset)
    columns = {"start": start, "onset": onset, "death": death.where(death <= END)}
    return pd.DataFrame(columns).assign(z=rng.normal(size=ROW_COUNT))


COHORT = simulate_cohort()


def compute_true_risk(horizon=10):
    total_rate = EVENT_RATE + DEATH_RATE
    return EVENT_RATE / total_rate * -np.expm1(-horizon * total_rate)


def fit_mean_risk(data, outcome):
    return pr.SurvivalRecalibration(SOURCE, solver="fast").fit(data, outcome).predict(data).mean()


def estimate_risk(data, **overrides):
    arguments = {"start": "start", "event": "onset", "death": "death", "end": END, "horizon": 10}
    return fit_mean_risk(data, pr.TimeToEvent.from_dates(**arguments | overrides))


@pytest.fixture(scope="module")
def clean_risk():
    risk = estimate_risk(COHORT)
    assert risk == pytest.approx(compute_true_risk(), rel=0.05)
    return pytest.approx(risk)


@pytest.mark.parametrize(
    "render",
    [
        lambda dates: dates + np.timedelta64(23, "h"),
        lambda dates: dates.dt.tz_localize("Asia/Tokyo"),
        lambda dates: dates.dt.strftime("%Y-%m-%dT23:30:00-08:00"),
        lambda dates: dates.dt.strftime("%d%b%Y:14:05:00").str.upper(),
        lambda dates: dates.dt.strftime("%Y-%m-%d").fillna("9999-12-31"),
    ],
)
def test_dates_are_compared_by_local_calendar_day(render, clean_risk):
    assert estimate_risk(COHORT.assign(onset=render(COHORT["onset"]))) == clean_risk


def test_event_up_to_31_days_after_death_is_an_event_at_death(clean_risk):
    is_fatal = COHORT["onset"] == COHORT["death"]
    delay = pd.to_timedelta(is_fatal * 1, "D")
    with pytest.warns(pr.DataWarning, match=f"{is_fatal.sum()} event.* after 'death'"):
        assert estimate_risk(COHORT.assign(onset=COHORT["onset"] + 31 * delay)) == clean_risk
    assert estimate_risk(COHORT.assign(onset=COHORT["onset"] + 32 * delay)) == pytest.approx(
        estimate_risk(COHORT.assign(onset=COHORT["onset"].mask(is_fatal)))
    )


@pytest.mark.parametrize("stray_interval", [ROW_COUNT, 60])
@pytest.mark.parametrize("recruitment_years", [0, 2])
def test_records_that_stop_before_end_are_rejected(recruitment_years, stray_interval):
    cohort = simulate_cohort(recruitment_years)
    is_recorded = (cohort["onset"] < "2015-01-01") | ((cohort.index + 1) % stray_interval == 0)
    data = cohort.assign(onset=cohort["onset"].where(is_recorded))
    with pytest.raises(pr.InputError, match=r"events up to 2014-1.*`end`.*`horizon`"):
        estimate_risk(data)
    risk = estimate_risk(data, end="2014-12-31", horizon=6)
    assert risk == pytest.approx(compute_true_risk(6), rel=0.06)
    assert estimate_risk(data, check_dates=False) < 0.9 * compute_true_risk()


def test_records_that_stop_in_one_country_are_rejected():
    data = COHORT.assign(country=np.where(COHORT.index % 5, "A", "B"))
    data["onset"] = data["onset"].mask((data["country"] == "B") & (data["onset"] > "2015-12-31"))
    with pytest.raises(pr.InputError, match="events up to 2015"):
        estimate_risk(data, end={"country": {"A": END, "B": "2020-08-31"}})
    risk = estimate_risk(data, end={"country": {"A": END, "B": "2015-12-31"}})
    assert risk == pytest.approx(compute_true_risk(), rel=0.05)


def test_last_contact_as_end_is_rejected(clean_risk):
    lag = convert_to_offsets(np.random.default_rng(2).exponential(0.5, ROW_COUNT))
    data = COHORT.assign(contact=COHORT["death"].fillna(END) - lag)
    data["contact"] = data[["contact", "start", "onset"]].max(axis=1)
    with pytest.raises(pr.InputError, match=r"deaths are after.*last contact"):
        estimate_risk(data, end="contact")
    with pytest.raises(pr.InputError, match=r"events are after.*last contact"):
        estimate_risk(data, event="death", death=None, end="contact")
    data["exit"] = data[["onset", "death"]].min(axis=1).fillna(END)
    assert estimate_risk(data, end="exit") == clean_risk


@pytest.mark.parametrize(
    "fill",
    [COHORT["death"].fillna(END), COHORT["death"], END, COHORT["death"].isna().map({True: END})],
)
def test_censoring_dates_in_the_event_column_are_rejected(fill):
    with pytest.raises(pr.InputError, match="appears to hold censoring dates"):
        estimate_risk(COHORT.assign(onset=COHORT["onset"].fillna(fill)))


def test_exit_dates_with_a_status_column_give_the_true_risk(clean_risk):
    data = COHORT.assign(exit=COHORT["onset"].fillna(COHORT["death"]).fillna(END))
    data["status"] = np.select([data["onset"].notna(), data["death"].notna()], [1, 2])
    data["years"] = follow_up(data, "start", "exit")
    assert fit_mean_risk(data, pr.TimeToEvent("years", "status", cause=1, horizon=10)) == clean_risk


def test_surplus_on_the_start_date_needs_a_declaration():
    is_prevalent = COHORT.index % 30 == 0
    data = COHORT.assign(onset=COHORT["onset"].mask(is_prevalent, COHORT["start"]))
    with pytest.raises(pr.InputError, match=r"start date in 400 rows.*event_at_start='prevalent'"):
        estimate_risk(data)
    expected = estimate_risk(COHORT[~is_prevalent])
    assert estimate_risk(data, event_at_start="prevalent") == pytest.approx(expected, rel=1e-3)
    risk = estimate_risk(data, event_at_start="incident")
    assert risk == pytest.approx((1 + 29 * expected) / 30, rel=0.01)


def test_deaths_on_day_0_count_in_an_acute_cohort():
    days = np.where(COHORT.index % 5, 0, 1 + COHORT.index % 7)  # 80% of deaths are on day 0.
    died = (COHORT["start"] + pd.to_timedelta(days, "D")).where(COHORT.index % 4 == 0)
    data = COHORT.assign(onset=died)
    assert estimate_risk(data, death=None, horizon=1) == pytest.approx(0.25, abs=0.005)


@pytest.mark.parametrize("null_date", ["1900-01-01", "1899-12-30", "1970-01-01"])
@pytest.mark.parametrize("column", ["onset", "death"])
def test_date_that_means_none_needs_a_declaration(column, null_date, clean_risk):
    data = COHORT.fillna({column: pd.Timestamp(null_date)})
    with pytest.raises(pr.InputError, match=f"'{column}' is .*null_date='{null_date}'"):
        estimate_risk(data)
    assert estimate_risk(data, null_date=null_date) == clean_risk


def test_excel_serials_need_an_origin_only_beside_a_real_date(clean_risk):
    dates = COHORT.drop(columns="z").assign(end=END)
    data = COHORT.assign(**dates.apply(lambda column: (column - FIRST_DAY).dt.days + 39_448))
    assert estimate_risk(data, end="end") == clean_risk
    with pytest.raises(pr.InputError, match="date_origin='excel'"):
        estimate_risk(data)
    assert estimate_risk(data, date_origin="excel") == clean_risk

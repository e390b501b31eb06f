"""``fit --context age --birth-date`` equals the library, for each way of giving dates."""

import numpy as np
import pytest

import prsrecal as pr
from tests.updating.combinations import END_DATE, HORIZON, simulate_cohort

FIT = f"fit dates.csv --context age --start-date recruited --horizon {HORIZON} --out fitted.json"
EVENT_DATE_FLAGS = f"--event-date event_date --lost-date death_date --end-date {END_DATE}"
DATE_FLAGS = {
    "event_date": f"{EVENT_DATE_FLAGS} --birth-date birth",
    "year_month": f"{EVENT_DATE_FLAGS} --birth-date birth_year,birth_month",
    "exit_date": "--event event --end-date exit_date --birth-date birth",
}


def build_outcome(date_format):
    birth = ["birth_year", "birth_month"] if date_format == "year_month" else "birth"
    return pr.TimeToEvent.from_dates(
        "recruited", "event_date", lost="death_date", end=END_DATE, birth=birth, horizon=HORIZON
    )


def write_cohort(has_age_column):
    """The `age` column is permuted, so a fit that confuses it with attained age differs."""
    cohort = simulate_cohort().drop(columns="age")
    if has_age_column:
        cohort["age"] = simulate_cohort()["age"].to_numpy()[::-1]
    cohort.to_csv("dates.csv", index=False)
    return cohort


@pytest.mark.parametrize(
    "flags", ["", "--folds 2 --seed 1", "--by sex", "--add incomplete_bmi --impute 2 --seed 1"]
)
@pytest.mark.parametrize("has_age_column", [False, True])
@pytest.mark.parametrize("date_format", DATE_FLAGS)
def test_attained_age_equals_library(run, date_format, has_age_column, flags):
    data, outcome = write_cohort(has_age_column), build_outcome(date_format)
    output = run.json(f"{FIT} --score pgs {DATE_FLAGS[date_format]} {flags}")
    add = "incomplete_bmi" if "--impute" in flags else None
    source = pr.SurvivalModel.from_coefficients({"pgs": 1})
    estimator = pr.ByContext(pr.SurvivalRecalibration(source, add=add), "age")
    if "--by" in flags:
        estimator = pr.ByGroup(estimator, "sex")
    if "--impute" in flags:
        data = pr.impute(data, ["pgs", add], outcome, 2, seed=1)
    if "--folds" in flags:
        metrics = pr.cross_validate(estimator, data, outcome, 2, 1).metrics
        actual_auc = output["validation"]["metrics"]["after"]["auc"]["estimate"]
        assert actual_auc == pytest.approx(metrics.loc["auc", "estimate"])
    model, patients = pr.load("fitted.json"), simulate_cohort().dropna(subset="incomplete_bmi")[:20]
    assert "age" not in model.columns
    expected = estimator.fit(data, outcome).predict(patients, start="age", interval=True)
    np.testing.assert_allclose(
        model.predict(patients, start="age", interval=True), expected, rtol=1e-6
    )


@pytest.mark.parametrize("date_format", DATE_FLAGS)
def test_single_horizon_source_reads_age_column(run, date_format):
    cohort = write_cohort(has_age_column=True)
    run(f"{FIT} --risk published_risk {DATE_FLAGS[date_format]}")
    source = pr.SurvivalModel.from_risk("published_risk", HORIZON)
    result = pr.ByContext(pr.SurvivalRecalibration(source), "age").fit(
        cohort, build_outcome(date_format)
    )
    np.testing.assert_allclose(
        pr.load("fitted.json").predict(cohort), result.predict(cohort), rtol=1e-6
    )


@pytest.mark.parametrize("date_format", ["event_date", "year_month"])
def test_single_horizon_source_requires_age_column(run, date_format):
    write_cohort(has_age_column=False)
    assert "no column 'age'" in run.get_error(
        f"{FIT} --risk published_risk {DATE_FLAGS[date_format]}"
    )


def test_single_horizon_source_falls_back_to_entry_age(run):
    write_cohort(has_age_column=False)
    run(f"{FIT} --risk published_risk {DATE_FLAGS['exit_date']}")
    cohort, source = simulate_cohort(), pr.SurvivalModel.from_risk("published_risk", HORIZON)
    result = pr.ByContext(pr.SurvivalRecalibration(source), "age").fit(
        cohort, build_outcome("exit_date")
    )
    patients = cohort.rename(columns={"age": "years from birth to recruited"})
    np.testing.assert_allclose(
        pr.load("fitted.json").predict(patients), result.predict(cohort), rtol=1e-6
    )

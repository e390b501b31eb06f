"""Simulations in which a plausible simplification would give a biased estimate with no warning."""

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import norm

import prsrecal as pr
from tests.reference.cohorts import load_reference_cohort
from tests.support.reference_answers import INDEX_SOURCE, build_survival_outcome

ROW_COUNT = 40_000
TEN_YEARS = pr.SurvivalModel.from_risk("risk", horizon=10)


def simulate_competing_risks(rng, event_rate, competing_rate, end, horizon):
    """Simulate follow-up to `end` under two constant hazards, with true risks at `horizon`."""
    ends = np.array([end, rng.exponential(1 / event_rate), rng.exponential(1 / competing_rate)])
    risk = (
        event_rate
        / (event_rate + competing_rate)
        * -np.expm1(-horizon * (event_rate + competing_rate))
    )
    return pd.DataFrame({"time": ends.min(axis=0), "status": ends.argmin(axis=0), "risk": risk})


def test_correct_ten_year_risk_is_preserved_under_rising_hazard():
    rng = np.random.default_rng(1)
    rate = 0.002 * np.exp(0.6 * rng.normal(size=ROW_COUNT))
    onset, end = np.sqrt(rng.exponential(1 / rate)), np.minimum(rng.uniform(2, 14, ROW_COUNT), 10)
    people = {"risk": -np.expm1(-100 * rate), "time": np.minimum(onset, end), "ill": onset <= end}
    outcome = pr.TimeToEvent("time", "ill", horizon=10)
    for family in ("cox", "weibull", "exponential"):
        result = pr.SurvivalRecalibration(TEN_YEARS, "intercept", family).fit(people, outcome)
        np.testing.assert_allclose(result.predict(people), people["risk"], rtol=0.04)


def test_correct_cumulative_incidence_is_calibrated_and_preserved():
    rng = np.random.default_rng(2)
    z, end = rng.normal(size=ROW_COUNT), np.minimum(rng.exponential(15, ROW_COUNT), 10)
    people = simulate_competing_risks(rng, 0.03 * np.exp(0.6 * z), 0.06 * np.exp(0.3 * z), end, 10)
    outcome = pr.TimeToEvent("time", "status", cause=1, horizon=10)
    estimates = pr.SurvivalRecalibration(TEN_YEARS).fit(people, outcome).calibration
    assert (abs(estimates["estimate"] - [0, 1, 1]) < 3 * estimates["se"]).all()
    level = pr.SurvivalRecalibration(TEN_YEARS, "intercept").fit(people, outcome)
    np.testing.assert_allclose(level.predict(people), people["risk"], rtol=0.04)


def test_each_stratum_has_its_own_competing_hazard():
    rng = np.random.default_rng(3)
    z, male = rng.normal(size=ROW_COUNT), rng.random(ROW_COUNT) < 0.5
    people = simulate_competing_risks(
        rng, 0.01 * np.exp(0.5 * z), np.where(male, 0.05, 0.025), np.full(ROW_COUNT, 30), 30
    )
    people = people.assign(z=z, sex=np.where(male, "M", "F"))
    rates = {"sex": ["F", "F", "M", "M"], "age": [0, 20] * 2, "rate": [0.01] * 4}
    source = pr.SurvivalModel.from_incidence(rates, {"z": 0.5}, by="sex")
    result = pr.SurvivalRecalibration(source).fit(people, pr.TimeToEvent("time", "status", cause=1))
    ratios = result.predict(people, horizon=30) / people["risk"]
    np.testing.assert_allclose(ratios.groupby(people["sex"]).mean(), 1, atol=0.05)


def test_liability_r2_by_group_uses_each_groups_prevalence():
    rng = np.random.default_rng(4)
    z, noise = rng.normal(size=(2, 5 * ROW_COUNT))
    prevalence = rng.choice([0.01, 0.15], 5 * ROW_COUNT)
    case = np.sqrt(0.1) * z + np.sqrt(0.9) * noise > norm.isf(prevalence)
    people = pd.DataFrame({"z": z, "y": case, "group": prevalence})
    sample, outcome = (
        people.groupby("y").head(15_000),
        pr.Binary("y", prevalence=case.mean(), matched=False),
    )
    metrics = pr.assess(pr.BinaryModel.from_score("z"), sample, outcome, by="group").metrics
    estimates = metrics.xs("r2_liability", level="measure")
    assert (abs(estimates["estimate"] - 0.1) < 3 * estimates["se"]).all()


def test_closed_test_retains_correct_source_with_few_clusters():
    rng, columns = np.random.default_rng(5), list("abcdef")
    source = pr.BinaryModel.from_coefficients(dict.fromkeys(columns, 0.3), intercept=-1)
    test, is_unchanged = pr.ClosedTest(pr.LogisticRecalibration(source)), []
    for _ in range(40):
        people = pd.DataFrame(rng.normal(size=(1500, 6)), columns=columns)
        people = people.assign(y=rng.random(1500) < source.predict(people), site=people.index % 12)
        is_unchanged.append(test.fit(people, pr.Binary("y", cluster="site")).method == "none")
    assert np.mean(is_unchanged) >= 0.85


def test_calibration_error_interval_contains_its_estimate():
    rng = np.random.default_rng(6)
    eta = rng.normal(-2, 1, 3000)
    people = {"eta": eta, "y": rng.random(3000) < expit(eta)}
    result = pr.LogisticRecalibration(pr.BinaryModel.from_logit("eta"), "spline").fit(people, "y")
    errors = pr.assess(result, people, "y", replicates=40, seed=1).metrics.loc[["ici", "e90"]]
    assert errors["estimate"].between(errors["lower"], errors["upper"]).all()


def test_every_method_predicts_at_the_outcomes_horizon():
    people = load_reference_cohort("yearly")
    source = pr.SurvivalRecalibration(INDEX_SOURCE).fit(
        people, build_survival_outcome("plain", horizon=8)
    )
    for method in ("none", "intercept"):
        result = pr.SurvivalRecalibration(source, method).fit(
            people, build_survival_outcome("plain", horizon=3)
        )
        np.testing.assert_array_equal(result.predict(people), result.predict(people, horizon=3))

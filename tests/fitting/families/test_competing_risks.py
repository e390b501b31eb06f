"""Cumulative incidence against riskRegression's CSC (competing.R) and brute-force integration."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import prsrecal as pr
from tests.reference.cohorts import load_reference_cohort
from tests.support.reference_answers import (
    INDEX_SOURCE,
    INDEX_VALUES,
    build_survival_outcome,
    load_reference_values,
)

R = {name: answer["plain"] for name, answer in load_reference_values("competing")["csc"].items()}
PEOPLE = pd.DataFrame({"pi": np.linspace(-2, 3, 6), "age": [0, 0.3, 1, 2.2, 3, 4.9]})

with_steps = partial(pr.SurvivalRecalibration, baseline="steps")


def fit_model(name, family="cox"):
    estimator = with_steps(INDEX_SOURCE, family=family)
    return estimator.fit(
        load_reference_cohort(name), build_survival_outcome("plain", "status", cause=1)
    ).model


def integrate_risk(model, people, start, end, steps=20_000):
    """Return each person's risk, summed over a fine grid and every step of a Cox baseline."""
    causes, risks = (model, model.competing), []
    jumps = np.concatenate([getattr(cause.baseline, "times", ()) for cause in causes])
    ratios = np.exp([cause.lp.evaluate(people) for cause in causes])
    for cause_ratio, competing_ratio, start_time, end_time in np.broadcast(*ratios, start, end):
        grid = np.union1d(
            start_time + (end_time - start_time) * np.linspace(0, 1, steps) ** 3, jumps
        )
        grid = np.union1d(grid, jumps * (1 - 1e-9))
        grid = grid[(grid >= start_time) & (grid <= end_time)]
        cause_hazards, competing_hazards = (
            ratio * np.diff(cause.baseline.cumulative(grid))
            for ratio, cause in zip((cause_ratio, competing_ratio), causes, strict=True)
        )
        risks.append(sum_incidence(cause_hazards, competing_hazards))
    return risks


def sum_incidence(cause_hazards, competing_hazards):
    """Return the risk from two hazards whose ratio is constant within each step."""
    total = np.maximum(cause_hazards + competing_hazards, 1e-300)
    return np.sum(np.exp(total - np.cumsum(total)) * cause_hazards / total * -np.expm1(-total))


@pytest.mark.parametrize(("name", "rtol"), [("untied", 1e-3), ("mgus2", 0.021), ("yearly", 0.16)])
def test_slopes_and_risks_match_csc(name, rtol):
    """CSC takes each step of the baselines at once, which overstates a risk if steps are large."""
    model, answer = fit_model(name), R[name]
    slopes = [
        np.diff(cause.lp.evaluate({"pi": [0, 1]})).item() for cause in (model, model.competing)
    ]
    np.testing.assert_allclose(slopes, answer["slopes"], rtol=1e-6)
    risks = model.predict({"pi": INDEX_VALUES}, horizon=[2.5, 5])
    for setting in ("product_limit", "exponential"):
        np.testing.assert_allclose(risks, answer[setting], rtol=rtol, err_msg=setting)


def test_with_no_predictors_and_yearly_ties_the_risk_is_aalen_johansens():
    """Efron's sum for d of n people falls short of -ln(1 - d/n) by about 1 in 2n."""
    observed = load_reference_values("assessment")["followed"]["yearly"]["plain"]["aalen_johansen"][
        0
    ]
    estimator = with_steps(pr.SurvivalModel.from_coefficients({}), "intercept")
    result = estimator.fit(
        load_reference_cohort("yearly"), build_survival_outcome("plain", "status", cause=1)
    )
    risk = result.predict(
        {"anyone": [0]}, horizon=load_reference_values("assessment")["horizon"]
    ).item()
    np.testing.assert_allclose(risk, observed, rtol=1e-3)


def test_with_yearly_ties_the_mean_risk_is_the_aalen_johansen_risk():
    observed = load_reference_values("assessment")["followed"]["yearly"]["plain"]["aalen_johansen"][
        0
    ]
    risks = fit_model("yearly").predict(
        load_reference_cohort("yearly"), horizon=load_reference_values("assessment")["horizon"]
    )
    np.testing.assert_allclose(risks.mean(), observed, rtol=0.005)


@pytest.mark.parametrize(("name", "rtol"), [("untied", 0.03), ("mgus2", 0.17)])
def test_intervals_match_csc_standard_errors(name, rtol):
    """CSC's errors are robust and ours rest on the model, which suits mgus2 less well."""
    predicted = fit_model(name).predict({"pi": INDEX_VALUES}, horizon=5, interval=True)
    hazard = -np.log1p(-predicted)
    se = (
        np.log(hazard["upper"] / hazard["risk"])
        / 1.959964
        * hazard["risk"]
        * (1 - predicted["risk"])
    )
    np.testing.assert_allclose(se, np.array(R[name]["se"])[:, 1], rtol=rtol)


@pytest.mark.parametrize("name", ["yearly", "mgus2", "untied"])
@pytest.mark.parametrize("family", ["cox", "weibull"])
def test_fitted_baselines_match_numerical_integration(name, family):
    """Long baselines are summed in blocks, which shows most at the highest risks."""
    model, rtol = fit_model(name, family), 1e-9 if (name, family) == ("yearly", "cox") else 3e-4
    risks_from_zero = model.predict(PEOPLE, horizon=9)
    np.testing.assert_allclose(risks_from_zero, integrate_risk(model, PEOPLE, 0, 9), rtol=rtol)
    risks_from_age = model.predict(PEOPLE, start="age", horizon=4.5)
    expected = integrate_risk(model, PEOPLE, PEOPLE["age"], PEOPLE["age"] + 4.5)
    np.testing.assert_allclose(risks_from_age, expected, rtol=rtol)


def test_risk_never_falls_across_a_step_of_the_competing_hazard():
    source = pr.SurvivalModel.from_coefficients(
        {"pi": 1}, pr.PiecewiseBaseline([5, 10], [0.3, 0.7])
    )
    estimator = with_steps(source, family="exponential")
    model = estimator.fit(
        load_reference_cohort("yearly"), build_survival_outcome("plain", "status", cause=1)
    ).model
    risks = model.predict(PEOPLE, horizon=[0.999, 1, 4.999, 5])
    assert (np.diff(risks) >= 0).all()
    np.testing.assert_allclose(risks[5], integrate_risk(model, PEOPLE, 0, 5), rtol=1e-6)


@pytest.mark.parametrize(
    ("cause_parameters", "competing_parameters", "ages", "horizon"),
    [
        ((0.727, 0.439), (0.01, 1.5), 1, 5),
        ((0.05, 1.2), (0.3, 0.6), 1, 10),
        ((1e-7, 3), (1e-14, 7.3), 15, 20),
    ],
)
def test_weibull_baselines_match_numerical_integration(
    cause_parameters, competing_parameters, ages, horizon
):
    death = pr.SurvivalModel.from_coefficients(
        {"pi": 0.3}, pr.WeibullBaseline(*competing_parameters)
    )
    model = pr.SurvivalModel.from_coefficients(
        {"pi": 1}, pr.WeibullBaseline(*cause_parameters), death
    )
    people = PEOPLE.assign(age=PEOPLE["age"] * ages)
    expected = integrate_risk(model, people, people["age"], people["age"] + horizon)
    risks = model.predict(people, start="age", horizon=horizon)
    np.testing.assert_allclose(risks, expected, rtol=1e-4)

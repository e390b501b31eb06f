"""Fine-Gray sources, against R's crr and against a known truth."""

from copy import replace

import numpy as np
import pandas as pd
import pytest

import prsrecal as pr
from prsrecal.data import subdistribution
from tests.reference.cohorts import load_reference_cohort
from tests.support.reference_answers import load_reference_values

R = load_reference_values("fine_gray")
AS_IN_R = pr.TimeToEvent("time", "status", cause=1, censoring="marginal", small_sample=False)


def build_crr_model(name):
    answer = R[name]["plain"]
    return pr.SurvivalModel.from_coefficients(
        dict(zip(["x1", "x2", "x3"], answer["crr"]["params"], strict=True)),
        baseline_survival=dict(zip(answer["times"], 1 - np.array(answer["at_zero"]), strict=True)),
        subdistribution=True,
    )


@pytest.mark.parametrize(("name", "ties"), [("mgus2", 0.01), ("untied", 1e-6)])
def test_a_refit_is_fine_and_grays_model(name, ties, monkeypatch):
    """crr takes ties by Breslow's method, and its errors allow for estimating the weights."""
    monkeypatch.setattr(subdistribution, "_TARGET_ROW_COUNT", 10**7)
    data, answer, source = load_reference_cohort(name), R[name]["plain"], build_crr_model(name)
    risks = np.array(answer["risks"])
    assert source.predict(data[:5], answer["times"]).to_numpy() == pytest.approx(risks)
    update = pr.SurvivalRecalibration(source, "refit", shrink=False, baseline="steps")
    result = update.fit(data, AS_IN_R)
    assert result.params.tolist() == pytest.approx(answer["efron"]["params"], abs=1e-7)
    assert result.bse.tolist() == pytest.approx(np.diag(answer["efron"]["covariance"]) ** 0.5)
    assert result.params.tolist() == pytest.approx(answer["crr"]["params"], abs=ties)
    assert result.bse.tolist() == pytest.approx(
        np.diag(answer["crr"]["covariance"]) ** 0.5, 0.001 + 2 * ties
    )
    assert result.predict(data[:5], answer["times"]).to_numpy() == pytest.approx(risks, 2 * ties)
    assert result.model.subdistribution
    assert result.model.competing is None


def test_coarse_censoring_weights_approximate_crr(monkeypatch):
    monkeypatch.setattr(subdistribution, "_TARGET_ROW_COUNT", 0)
    update = pr.SurvivalRecalibration(build_crr_model("untied"), "refit", shrink=False)
    result, answer = update.fit(load_reference_cohort("untied"), AS_IN_R), R["untied"]["plain"]
    assert (abs(result.params - answer["crr"]["params"]) < 0.02 * result.bse).all()


def test_crr_model_is_calibrated_in_its_training_cohort():
    outcome = pr.TimeToEvent("time", "status", cause=1, horizon=R["mgus2"]["plain"]["times"][-1])
    metrics = pr.assess(build_crr_model("mgus2"), load_reference_cohort("mgus2"), outcome).metrics
    assert metrics.loc["oe_ratio", "estimate"] == pytest.approx(1, abs=0.03)
    assert metrics.loc["slope", "lower"] < 1 < metrics.loc["slope", "upper"]


def simulate_fine_gray_cohort(n=40_000):
    """Simulate Fine and Gray's design, with more censoring at high scores."""
    rng = np.random.default_rng(3)
    z = rng.normal(size=n)
    ratio, u = np.exp(0.6 * z), rng.random(n)
    is_first_cause = u < 1 - 0.7**ratio
    time_quantile = np.where(is_first_cause, (1 - (1 - u) ** (1 / ratio)) / 0.3, rng.random(n))
    onset = -5 * np.log1p(-time_quantile) * np.where(is_first_cause, 1, np.exp(-0.4 * z))
    end = np.minimum(rng.exponential(12 * np.exp(-0.5 * z)), 10)
    status = np.where(onset > end, 0, 2 - is_first_cause)
    people = pd.DataFrame({"z": z, "time": np.minimum(onset, end), "status": status})
    grid = np.linspace(0.25, 10, 40)
    survival = dict(zip(grid, 1 + 0.3 * np.expm1(-grid / 5), strict=True))
    truth = pr.SurvivalModel.from_coefficients(
        {"z": 0.6}, baseline_survival=survival, subdistribution=True
    )
    return people.assign(site=people.index % 3), truth


PEOPLE, TRUTH = simulate_fine_gray_cohort()
WRONG = replace(TRUTH, lp=pr.terms.linear({"z": 0.9}, 0.4))


@pytest.mark.parametrize("horizon", [8, None])
@pytest.mark.parametrize(
    "update",
    [
        *(pr.SurvivalRecalibration(WRONG, family=f) for f in ("auto", "exponential", "weibull")),
        pr.SurvivalRecalibration(WRONG, periods=[3]),
        pr.SurvivalRecalibration(TRUTH, "intercept"),
        pr.ClosedTest(pr.SurvivalRecalibration(WRONG)),
        pr.ByGroup(pr.SurvivalRecalibration(WRONG), "site"),
        pr.Stack([WRONG, pr.SurvivalModel.from_coefficients({"site": 1})]),
    ],
)
def test_updates_give_the_true_incidence(update, horizon):
    result = update.fit(PEOPLE, pr.TimeToEvent("time", "status", cause=1, horizon=horizon))
    patients = {"z": [-1, 0, 1.5], "site": [0, 1, 2]}
    for time in 2, 7:
        predicted, expected = (
            result.predict(patients, time, interval=0.9999),
            TRUTH.predict(patients, time),
        )
        assert expected.between(predicted["lower"], predicted["upper"]).all()
        assert (predicted["upper"] / predicted["lower"] < 1.5).all()
    assert result.model.subdistribution


def test_true_model_has_unit_oe_events_without_a_horizon():
    result = pr.SurvivalRecalibration(TRUTH).fit(PEOPLE, pr.TimeToEvent("time", "status", cause=1))
    ratio = result.calibration.loc["oe_events"]
    assert abs(ratio["estimate"] - 1) < 3 * ratio["se"] < 0.04


def test_competing_events_coded_as_censoring_are_refused():
    people = PEOPLE.assign(event=PEOPLE["status"] == 1, risk=TRUTH.predict(PEOPLE, 8))
    censored = pr.TimeToEvent("time", "event", horizon=8)
    column = pr.SurvivalModel.from_risk("risk", 8, subdistribution=True)
    logistic = pr.LogisticRecalibration(column)
    updated = logistic.fit(people, replace(censored, event="status", cause=1))
    for call in (
        lambda: pr.assess(TRUTH, people, censored),
        lambda: pr.assess(updated, people, censored),
        lambda: pr.SurvivalRecalibration(column).fit(people, censored),
        lambda: pr.cross_validate(logistic, people, censored),
    ):
        with pytest.raises(pr.InputError, match="allow for a competing event"):
            call()


def test_with_deaths_censored_a_cause_specific_model_is_judged_by_its_net_risk():
    rng = np.random.default_rng(0)
    z = rng.normal(size=30_000)
    onset, death = rng.exponential(20 / np.exp(0.5 * z)), rng.exponential(10, len(z))
    people = {"z": z, "time": np.minimum(onset, death), "event": onset < death}
    dying = pr.SurvivalModel.from_coefficients({}, pr.WeibullBaseline(0.1, 1))
    model = pr.SurvivalModel.from_coefficients({"z": 0.5}, pr.WeibullBaseline(0.05, 1), dying)
    outcome = pr.TimeToEvent("time", "event", horizon=10, competing_events="censored")
    with pytest.warns(pr.DataWarning, match="net risk"):
        metrics = pr.assess(model, people, outcome).metrics
    assert metrics.loc["oe_ratio", "estimate"] == pytest.approx(1, abs=0.025)

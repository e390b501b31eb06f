"""Test censoring weights and concordance against explicit sums over pairs."""

import numpy as np
import pytest
from statsmodels.genmod.families import Binomial, links
from statsmodels.genmod.generalized_linear_model import GLM

import prsrecal as pr
from tests.reference.cohorts import load_reference_cohort
from tests.support.reference_answers import build_survival_outcome


def compute_censoring_survival(time, is_censored, weight):
    """Return the Kaplan-Meier probability of no censoring before each `time`; events come first."""
    probability = np.ones(len(time))
    for t in np.unique(time[is_censored]):
        censored_weight = weight[is_censored & (time == t)].sum()
        probability[time > t] *= 1 - censored_weight / (censored_weight + weight[time > t].sum())
    return probability


@pytest.mark.parametrize("name", ["mgus2", "yearly", "untied"])
@pytest.mark.parametrize("design", ["plain", "entry+weights"])
@pytest.mark.parametrize("competing", [False, True])
def test_concordance_and_auc_match_explicit_pair_counts(name, design, competing):
    data, horizon = load_reference_cohort(name).head(500), 5
    status = np.where(data["time"] <= horizon, data["status" if competing else "event"], 0)
    time, risk = np.minimum(data["time"].to_numpy(), horizon), data["rival"].to_numpy()
    weight = data["weight"].to_numpy() if "weights" in design else np.ones(len(data))
    is_censored = (status == 0) & (time < horizon)
    censoring_weight = 1 / compute_censoring_survival(time, is_censored, weight)

    # Rows are people with the event; columns are their comparators.
    pair_weight = np.outer(weight * (status == 1), weight)
    is_followed_longer = (time > time[:, None]) | ((time == time[:, None]) & (status != 1))
    has_earlier_competing_event = (status == 2) & (time < time[:, None])
    weights = {
        "harrell_c": pair_weight * (is_followed_longer | has_earlier_competing_event),
        "uno_c": pair_weight
        * censoring_weight[:, None]
        * (
            is_followed_longer * censoring_weight[:, None]
            + has_earlier_competing_event * censoring_weight
        ),
        "auc": pair_weight
        * np.outer(censoring_weight, censoring_weight * ((status != 1) & ~is_censored)),
    }
    is_concordant = (np.sign(risk[:, None] - risk) + 1) / 2

    causes = {"event": "status", "cause": 1} if competing else {}
    outcome = build_survival_outcome(design, horizon=horizon, **causes)
    metrics = pr.assess(pr.BinaryModel.from_risk("rival"), data, outcome).metrics
    expected = [
        np.average(is_concordant, weights=pair_weights) for pair_weights in weights.values()
    ]
    np.testing.assert_allclose(metrics.loc[list(weights), "estimate"], expected, rtol=1e-10)


@pytest.mark.parametrize("link", [links.Logit(), links.CLogLog()])
def test_a_risk_at_one_horizon_is_fitted_with_censoring_weights(link):
    data, source = load_reference_cohort("yearly"), pr.SurvivalModel.from_risk("risk", horizon=5)
    time, weight = np.minimum(data["time"].to_numpy(), 5), data["weight"].to_numpy()
    is_censored = (data["status"].to_numpy() == 0) & (time < 5)
    x = np.column_stack([np.ones(len(data)), link(data["risk"])])
    weights = weight * ~is_censored / compute_censoring_survival(time, is_censored, weight)
    model = GLM(data["event"] * (data["time"] <= 5), x, Binomial(link), var_weights=weights)
    expected = model.fit(tol_criterion="params", tol=1e-12)
    estimator = pr.LogisticRecalibration(source)
    if isinstance(link, links.CLogLog):
        estimator = pr.SurvivalRecalibration(source, family="exponential")
    result = estimator.fit(data, build_survival_outcome("weights", "status", cause=1, horizon=5))
    np.testing.assert_allclose(result.params, expected.params, rtol=1e-6)
    np.testing.assert_allclose(result.predict(data), expected.fittedvalues, rtol=1e-6)

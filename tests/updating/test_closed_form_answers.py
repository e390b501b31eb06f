"""Estimates that have a closed-form solution."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import prsrecal as pr
from tests.support.published_figures import assert_matches_published

RISK_SOURCE = pr.BinaryModel.from_risk("risk")


def build_constant_risk_cohort(risk, events, n):
    """Return `n` people with the same `risk`, of whom `events` have the event."""
    return pd.DataFrame({"risk": risk, "y": np.arange(n) < events})


@pytest.mark.parametrize(
    ("risk", "events", "intercept"), [(0.40, 20, "-2.5390"), (0.25, 40, "-1.0986")]
)
def test_constant_risk_is_updated_to_the_event_fraction(risk, events, intercept):
    people = build_constant_risk_cohort(risk, events, 400)
    result = pr.LogisticRecalibration(RISK_SOURCE, "intercept").fit(people, "y")
    assert_matches_published(result.params, intercept)
    np.testing.assert_allclose(result.params, logit(events / 400) - logit(risk), rtol=1e-9)
    np.testing.assert_allclose(result.predict(people), events / 400, rtol=1e-9)


def test_slope_of_a_constant_risk_is_refused():
    with pytest.raises(pr.FitError, match="same for everyone"):
        pr.LogisticRecalibration(RISK_SOURCE, "slope").fit(
            build_constant_risk_cohort(0.40, 20, 400), "y"
        )


def test_a_stated_prevalence_sets_the_intercept():
    estimator = pr.LogisticRecalibration(RISK_SOURCE, "intercept")
    result = estimator.fit(
        build_constant_risk_cohort(0.25, 200, 400), pr.Binary("y", prevalence=0.10, matched=False)
    )
    assert_matches_published(result.params, "-1.0986")


def test_two_risk_levels_determine_intercept_and_slope():
    people = pd.concat(
        [build_constant_risk_cohort(expit(-2), 10, 100), build_constant_risk_cohort(0.5, 40, 100)]
    )
    result = pr.LogisticRecalibration(RISK_SOURCE, "slope").fit(people, "y")
    assert_matches_published(result.params, "-0.4055 0.8959")
    np.testing.assert_allclose(result.params, [logit(0.4), np.log(6) / 2], rtol=1e-9)
    assert_matches_published(result.calibration.loc["citl", "estimate"], "-0.3514")


def test_an_intercept_and_slope_are_applied_on_the_logit_scale():
    risk_model = pr.BinaryModel.from_coefficients({pr.terms.logit("risk"): 0.8}, intercept=-0.2)
    assert_matches_published(risk_model.predict({"risk": [0.20]}), "0.212648")
    logit_model = pr.BinaryModel.from_coefficients({"eta": 1.2}, intercept=0.3)
    assert_matches_published(logit_model.predict({"eta": [-1.0]}), "0.2891")


def test_the_intercept_for_a_prevalence_allows_for_the_spread_of_the_score():
    model = pr.BinaryModel.from_prevalence(0.05, {"z": np.log(2)})
    assert_matches_published(logit(model.predict({"z": [0.0]})), "-3.155454")


def test_delayed_entry_matches_six_person_solution():
    people = {
        "entry": [0, 0, 0, 5, 5, 5],
        "exit": [1, 2, 8, 6, 7, 9],
        "event": [1, 1, 0, 1, 1, 0],
        "x": [0, 1, 0, 1, 0, 1],
    }
    source = pr.SurvivalModel.from_coefficients({"x": 1})
    estimator = pr.SurvivalRecalibration(source, baseline="steps")
    result = estimator.fit(people, pr.TimeToEvent("exit", "event", entry="entry"))
    assert_matches_published(result.params, "0.3465736")
    assert_matches_published(
        -np.log1p(-result.predict({"x": [0]}, horizon=[1, 7])), "0.2928932 1.207107"
    )


@pytest.mark.parametrize("source", [RISK_SOURCE, pr.SurvivalModel.from_risk("risk", horizon=10)])
def test_score2_factors_for_men_in_the_low_risk_region(source):
    risk = np.array([0.001, 0.02, 0.1, 0.4, 0.9])
    expected = 1 - np.exp(-np.exp(-0.5699 + 0.7476 * np.log(-np.log(1 - risk))))
    rescaled = pr.rescale(source, (-0.5699, 0.7476))
    np.testing.assert_allclose(rescaled.predict({"risk": risk}), expected, rtol=1e-10)

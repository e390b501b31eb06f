"""Recalibration to published figures, and the polygenic tables, by algebra."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import logit
from scipy.stats import norm

import prsrecal as pr
from tests.reference.cohorts import load_reference_cohort
from tests.support.reference_answers import (
    INDEX_SOURCE,
    LOGISTIC_SOURCE,
    build_binary_outcome,
    build_survival_outcome,
    load_reference_values,
)


def compute_cloglog(risk):
    return np.log(-np.log1p(-risk))


MODELS = [
    (LOGISTIC_SOURCE, logit, {}),
    (INDEX_SOURCE, compute_cloglog, {"horizon": 5, "start": "entry"}),
]


@pytest.mark.parametrize(("source", "link", "window"), MODELS)
def test_matching_a_prevalence_is_one_shift_to_that_mean(source, link, window):
    people = load_reference_cohort("yearly")
    risks = pr.match_prevalence(source, 0.03, people, **window).predict(people, **window)
    np.testing.assert_allclose(risks.mean(), 0.03, rtol=1e-10)
    assert np.ptp(link(risks) - link(source.predict(people, **window))) < 1e-10


@pytest.mark.parametrize(("source", "link", "window"), MODELS)
def test_an_added_score_has_its_effect_and_keeps_the_calibration(source, link, window):
    people = load_reference_cohort("yearly")
    before = source.predict(people, **window)
    after = pr.add_score(source, {"extra": 0.4}, people, **window).predict(people, **window)
    np.testing.assert_allclose(after.mean(), before.mean(), rtol=1e-10)
    index = source.lp.evaluate(people)
    np.testing.assert_allclose(after @ index, before @ index, rtol=1e-7)
    residual = link(after) - link(before) - 0.4 * people["extra"]
    np.testing.assert_allclose(abs(np.corrcoef(residual, index)[0, 1]), 1, rtol=1e-12)


def test_scale_factors_are_recovered_and_reproduce_the_registry():
    factors = pd.DataFrame({"scale1": [-0.7, -0.57], "scale2": [0.7, 0.75]}, index=["F", "M"])
    bands = pd.DataFrame({"sex": ["F", "M"] * 3, "expected": [0.01, 0.02, 0.04, 0.07, 0.1, 0.2]})
    first, second = factors.loc[bands["sex"]].to_numpy().T
    bands["observed"] = 1 - np.exp(-np.exp(first + second * compute_cloglog(bands["expected"])))
    estimated = pr.scale_factors(bands, by="sex")
    np.testing.assert_allclose(estimated, factors, rtol=1e-10)
    local = pr.rescale(pr.BinaryModel.from_risk("expected"), estimated)
    np.testing.assert_allclose(local.predict(bands), bands["observed"], rtol=1e-10)


def test_rescaling_a_survival_model_acts_on_its_risk_at_the_horizon():
    index = np.array([-1.0, 0, 2])
    risks = pr.rescale(INDEX_SOURCE, (-0.5, 0.8), horizon=10).predict({"pi": index})
    expected = -0.5 + 0.8 * (index + np.log(0.05 * 10**1.2))
    np.testing.assert_allclose(compute_cloglog(risks), expected, rtol=1e-10)


@pytest.mark.parametrize("design", ["plain", "weights", "prevalence"])
def test_percentile_tables_follow_the_populations_weights(design):
    people = load_reference_cohort("untied").sort_values("pi")
    event, weight = people["event"], people["weight"] if design == "weights" else 1.0
    if design == "prevalence":
        weight = np.where(event, 0.05 / event.mean(), 0.95 / (1 - event.mean()))
    weight = np.broadcast_to(weight, len(people))
    below = 100 * (np.cumsum(weight) - weight) / weight.sum() + 1e-9

    def compute_band_risk(low, high):
        return np.average(event, weights=weight * ((low <= below) & (below < high)))

    bands = pr.risk_by_percentile("pi", people, build_binary_outcome(design), cuts=[20, 95])
    np.testing.assert_allclose(
        bands["risk"],
        [compute_band_risk(0, 20), compute_band_risk(20, 95), compute_band_risk(95, 100)],
        rtol=1e-10,
    )
    top = pr.top_against_rest("pi", people, build_binary_outcome(design), top=[5]).iloc[0]
    high, remainder_risk = compute_band_risk(95, 100), compute_band_risk(0, 95)
    expected = [high, remainder_risk, np.exp(logit(high) - logit(remainder_risk))]
    np.testing.assert_allclose(top[["risk", "risk_in_rest", "odds_ratio"]], expected, rtol=1e-8)


def test_the_odds_ratio_of_the_top_has_woolfs_interval():
    people = {"z": range(200), "y": [0] * 160 + [1] * 20 + [0] * 12 + [1] * 8}
    top = pr.top_against_rest("z", people, "y", top=[10]).iloc[0]
    margin = norm.isf(0.025) * np.sqrt(1 / 160 + 1 / 20 + 1 / 12 + 1 / 8)
    expected = 8 / 12 / (20 / 160) * np.exp([0, -margin, margin])
    np.testing.assert_allclose(top[["odds_ratio", "lower", "upper"]], expected, rtol=1e-7)


def test_risk_by_age_is_the_risk_at_each_normal_quantile():
    ages, percentiles = np.array([2.0, 4, 9]), np.array([1, 50, 90])
    hazard = 0.05 * (ages**1.2 - 2**1.2)
    expected = 1 - np.exp(-np.outer(hazard, np.exp(norm.ppf(percentiles / 100))))
    np.testing.assert_allclose(
        pr.risk_by_age(INDEX_SOURCE, ages, percentiles), expected, rtol=1e-10
    )


@pytest.mark.parametrize("family", ["logistic", "cox"])
def test_added_value_matches_difference_of_r_fits(family):
    people, covariates = load_reference_cohort("yearly"), ["x1", "x2", "x3"]
    fits = load_reference_values("revision")["ladder"]["yearly"]["plain"][family]
    if family == "logistic":
        outcome, measure, build_source = "event", "auc", pr.BinaryModel.from_score
    else:
        outcome, measure = build_survival_outcome("plain"), "harrell_c"

        def build_source(column):
            return pr.SurvivalModel.from_coefficients({column: 1})

    scores = people.assign(
        before=people[covariates] @ fits["refit"]["params"][-3:],
        after=people[[*covariates, "extra"]] @ fits["refit_add"]["params"][-4:],
    )
    assessment = pr.assess(
        {name: build_source(name) for name in ("before", "after")}, scores, outcome
    )
    values = assessment.metrics["estimate"].xs(measure, level="measure")
    difference = assessment.differences.loc[
        ("after - before", measure), ["estimate", "lower", "upper"]
    ]
    table = pr.added_value("extra", covariates, people, outcome)
    np.testing.assert_allclose(table.loc[measure], [*values, *difference], rtol=1e-6)
    residual_sd = (
        sm.OLS(people["extra"], sm.add_constant(people[covariates])).fit().mse_resid ** 0.5
    )
    per_sd = np.exp(fits["refit_add"]["params"][-1] * residual_sd)
    np.testing.assert_allclose(table["added"].iloc[-1], per_sd, rtol=1e-6)

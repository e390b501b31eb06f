"""Test that ratios, slopes and percentile labels match their definitions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import binom

import prsrecal as pr
from benchmarks.simulation import assumption_cohorts as cohorts
from benchmarks.simulation.assumption_cohorts import (
    TEN_YEARS,
    build_follow_up_table,
    draw_binary_outcomes,
)
from benchmarks.simulation.assumptions import TEN_YEAR_RISK_SOURCE
from tests.support.analyses import (
    FAMILIES,
    build_family_estimator,
    build_family_outcome,
    simulate_analysis_cohort,
)

SCORE = pr.BinaryModel.from_score("score")


def test_the_ratio_per_sd_is_within_ancestry():
    rng, n = np.random.default_rng(1), 100_000
    ancestry, z = 1 * (rng.random(n) < 0.3), rng.normal(size=n)
    data = pd.DataFrame({"g": ancestry, "PC1": ancestry + rng.normal(0, 0.05, n)})
    data = data.assign(
        score=z + 2 * data["PC1"], y=draw_binary_outcomes(rng, expit(-2.7 + np.log(1.5) * z))
    )
    estimator = pr.LogisticRecalibration(SCORE)
    actual = [
        pr.screen(["score"], data, "y", covariates=["PC1"])["odds_ratio_per_sd"].item(),
        pr.added_value("score", ["PC1"], data, "y").loc["odds_ratio_per_sd", "added"],
        pr.LogisticRecalibration(SCORE, add="PC1").fit(data, "y").effect.loc["per SD", "estimate"],
        pr.ByGroup(estimator, "g").fit(data, "y").effect.loc["per SD", "estimate"],
    ]
    reference = pr.LogisticRecalibration(SCORE).fit(data.assign(score=z), "y").effect.loc["per SD"]
    assert actual == pytest.approx([reference["estimate"]] * 4, abs=0.01)


def test_ratio_with_an_interaction_is_averaged_over_the_cohort():
    rng, n = np.random.default_rng(1), 100_000
    data = pd.DataFrame({"score": rng.normal(size=n), "age": rng.uniform(40, 70, n)})
    effect = np.log(1.5) - 0.008 * (data["age"] - 55)
    data["y"] = draw_binary_outcomes(rng, expit(-2.5 + effect * data["score"]))
    result = pr.LogisticRecalibration(SCORE, add=["age", pr.terms.product("score", "age")])
    assert result.fit(data, "y").effect["estimate"].tolist() == pytest.approx([1.5] * 2, abs=0.05)


@pytest.mark.parametrize("design", [{}, {"weights": "weight"}, {"event": "status", "cause": 1}])
@pytest.mark.parametrize("family", FAMILIES[1:])
def test_oe_ratio_agrees_between_results_and_assessments(family, design):
    data, estimator, survival_outcome = (
        simulate_analysis_cohort(2000),
        build_family_estimator(family),
        build_family_outcome(family, **design),
    )
    assessment = pr.assess(estimator.source, data, survival_outcome, by="site")
    actual = estimator.fit(data, survival_outcome).calibration.loc["oe_ratio"]
    np.testing.assert_allclose(actual, assessment.overall().metrics.loc["oe_ratio"])
    groups = pr.ByGroup(estimator, "site").fit(data, survival_outcome).groups["source_oe_ratio"]
    np.testing.assert_allclose(
        groups, assessment.metrics["estimate"].xs("oe_ratio", level=1), rtol=0.01
    )


def test_closed_test_controls_false_positives_with_competing_events():
    test = pr.ClosedTest(
        pr.SurvivalRecalibration(TEN_YEAR_RISK_SOURCE, family="cox", solver="fast")
    )
    competing, rng = pr.TimeToEvent("time", "event", cause=1, horizon=10), np.random.default_rng(1)
    results = [
        test.fit(cohorts.simulate_competing_death(rng, 10_000), competing) for _ in range(60)
    ]
    assert sum(result.method != "none" for result in results) <= binom.isf(1e-4, 60, 0.05)
    ratios = [result.calibration.loc["oe_ratio", "estimate"] for result in results]
    assert np.mean(ratios) == pytest.approx(1, abs=0.015)


@pytest.mark.parametrize("cause", [None, 1])
def test_risks_that_round_to_one_keep_their_order(cause):
    rng = np.random.default_rng(1)
    z = rng.normal(size=2000)
    data = build_follow_up_table(rng.exponential(20 / np.exp(z)), rng.uniform(5, 15, 2000), z=z)
    survival_outcome = pr.TimeToEvent("time", "event", cause=cause, horizon=10)
    centred, uncentred = (
        pr.assess(
            pr.SurvivalModel.from_coefficients({"z": 1}, pr.WeibullBaseline(rate, 1)),
            data,
            survival_outcome,
        ).metrics.loc[["slope", "auc", "harrell_c"], "estimate"]
        for rate in (0.05, 8)
    )
    np.testing.assert_allclose(uncentred, centred, rtol=1e-6)


@settings(max_examples=25)
@given(st.integers(2, 12), st.integers(0, 100))
def test_percentile_labels_match_group_fractions_with_ties(alleles, seed):
    rng = np.random.default_rng(seed)
    data = {"score": rng.binomial(alleles, 0.15, 2000), "y": rng.random(2000) < 0.2}
    top = pr.top_against_rest("score", data, "y")
    label_percentages = [float(name.rstrip("%")) for name in top.index]
    assert label_percentages == pytest.approx((top["n"] / 20).tolist(), rel=0.06)
    bands = pr.risk_by_percentile("score", data, "y")
    assert bands["to"].tolist() == pytest.approx((bands["n"].cumsum() / 20).tolist(), abs=0.51)


def test_the_verdict_quotes_the_ratio_of_the_table():
    censored_data = cohorts.simulate_age_dependent_censoring(
        np.random.default_rng(1), 5000, "random"
    )
    source = pr.SurvivalModel.from_coefficients({"age": 0.075}, pr.WeibullBaseline(2e-4, 1))
    result = pr.SurvivalRecalibration(source).fit(censored_data, TEN_YEARS)
    ratio, events = result.calibration.loc[["oe_ratio", "oe_events"], "estimate"]
    assert round(100 * ratio) != round(100 * events)
    for summary in (result.summary(), pr.assess(source, censored_data, TEN_YEARS).summary()):
        assert f" {100 * ratio:.0f} events occur for every 100" in " ".join(summary.split())

"""Default risks are the true ones, in cohorts that break an assumption."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import prsrecal as pr
from benchmarks.simulation import assumption_cohorts as cohorts
from benchmarks.simulation import assumptions, baselines, shrinkage, stability
from benchmarks.simulation.assumption_cohorts import TEN_YEARS
from benchmarks.simulation.assumptions import (
    LOGIT_SOURCE,
    RISK_SOURCE,
    SCORE_SOURCE,
    TEN_YEAR_RISK_SOURCE,
    compare_top_risks,
)
from tests.support.analyses import (
    FAMILIES,
    build_family_estimator,
    build_family_outcome,
    build_source_models,
    simulate_analysis_cohort,
)

NEEDS_PERIODS = "fading effect, score"


def create_rng():
    return np.random.default_rng(1)


@pytest.mark.parametrize("case", [case for case in assumptions.CASES if case != NEEDS_PERIODS])
def test_risks_are_within_five_percent_of_the_truth(case):
    actual = assumptions.STUDY.simulate_draws((case,), range(assumptions.STUDY.draw_count)).mean()
    assert actual["found"] == pytest.approx(actual["true"], rel=0.05)


def test_periods_correct_a_raw_score_with_decreasing_effect():
    people = cohorts.simulate_waning_effect(create_rng(), 200_000)
    actual = compare_top_risks(
        pr.SurvivalRecalibration(SCORE_SOURCE, periods=[3]).fit(people, TEN_YEARS), people
    )
    assert actual["found"] == pytest.approx(actual["true"], rel=0.03)


@pytest.mark.parametrize("timed", [False, True])
def test_each_group_shows_its_own_effect_of_an_added_score(timed):
    people = cohorts.simulate_group_specific_effect(create_rng(), 100_000, timed)
    estimator = pr.LogisticRecalibration(LOGIT_SOURCE, add="z")
    if timed:
        estimator = pr.SurvivalRecalibration(
            pr.SurvivalModel.from_coefficients({"eta": 1}), add="z"
        )
    result = pr.ByGroup(estimator, "group").fit(people, TEN_YEARS if timed else "event")
    assert result.groups["z"].tolist() == pytest.approx(np.log([1.7, 1.2]), abs=0.05)
    assert result.tests.loc["equal effects of z", "p_value"] < 1e-10
    assert "raw_z" in result.summary()
    plotted = np.concatenate([line.get_xdata() for line in pr.plots.forest(result, "z").lines])
    assert np.isin(result.groups["z"], plotted).all()


def test_marginal_weights_are_biased_where_weights_by_risk_are_not():
    people = cohorts.simulate_age_dependent_censoring(create_rng(), 100_000, "young")
    ratios = {
        censoring: pr.assess(
            RISK_SOURCE, people, pr.TimeToEvent("time", "event", horizon=10, censoring=censoring)
        ).metrics.loc["oe_ratio", "estimate"]
        for censoring in ("risk", "marginal")
    }
    assert ratios["risk"] == pytest.approx(1, abs=0.03)
    assert ratios["marginal"] > 1.15


def test_compared_models_share_their_censoring_weights():
    people = cohorts.simulate_age_dependent_censoring(create_rng(), 100_000, "young")
    models = {"without age": pr.BinaryModel.from_risk("without_age"), "right": RISK_SOURCE}
    observed = pr.assess(models, people, TEN_YEARS).metrics["estimate"].xs("observed", level=1)
    assert observed["without age"] == observed["right"]
    assert observed["right"] == pytest.approx(people["true"].mean(), rel=0.03)


def test_risk_based_censoring_weights_add_little_error_in_small_cohorts():
    errors = stability.STUDY.run(40, only="700").iloc[0]
    for measure in stability.MEASURES:
        assert errors[f"{measure} risk"] < 1.1 * errors[f"{measure} marginal"]


def test_the_default_family_suits_the_source():
    people, rates = cohorts.simulate_age_scale_cohort(create_rng(), 5000)
    by_age = pr.TimeToEvent("time", "event", "entry")
    assert pr.SurvivalRecalibration(rates).fit(people, by_age).family == "exponential"
    assert pr.SurvivalRecalibration(SCORE_SOURCE).fit(people, by_age).family == "cox"
    people = cohorts.simulate_waning_effect(create_rng(), 5000)
    assert pr.SurvivalRecalibration(TEN_YEAR_RISK_SOURCE).fit(people, TEN_YEARS).family == "cloglog"


def test_cox_window_needs_people_at_risk_but_no_event():
    people, _ = cohorts.simulate_age_scale_cohort(create_rng(), 5000)
    first = people.loc[people["event"] == 1, "time"].min()
    result = pr.SurvivalRecalibration(SCORE_SOURCE).fit(
        people, pr.TimeToEvent("time", "event", "entry")
    )
    assert result.predict({"z": [0]}, start=40, until=first - 0.1).item() > 0
    for start, until in ((39.5, 60), (60, 83)):
        with pytest.raises(pr.InputError, match=r"known only from|past"):
            result.predict({"z": [0]}, start=start, until=until)


def test_noise_covariates_shrink_a_strong_score_by_under_five_percent():
    actual = shrinkage.ADDED_PREDICTORS_STUDY.run(100, only="0.0,2000").iloc[0]
    unadjusted_slope = actual["slope of the first, alone"]
    assert actual["slope of the first, default"] > 0.95 * unadjusted_slope
    assert actual["slope of the first, common"] < 0.7 * unadjusted_slope


@pytest.mark.parametrize("cell", ["0.3,2000", "0.7,2000"])
def test_correlated_scores_predict_no_worse_than_with_one_factor(cell):
    actual = shrinkage.ADDED_PREDICTORS_STUDY.run(30, only=cell).iloc[0]
    assert actual["error default"] <= actual["error common"]


def test_single_prevalence_requires_matched_except_for_a_raw_score():
    _, sample = cohorts.simulate_age_matched_sample(create_rng(), 50_000)
    single_prevalence = pr.Binary("event", prevalence=0.05)
    estimator = pr.LogisticRecalibration(RISK_SOURCE)
    for call in (
        estimator.fit,
        lambda *a: pr.assess(RISK_SOURCE, *a),
        lambda *a: pr.bootstrap(estimator, *a),
    ):
        with pytest.raises(pr.InputError, match=r"(?s)matched=False.*strata"):
            call(sample, single_prevalence)
    score = pr.LogisticRecalibration(pr.BinaryModel.from_score("true"))
    assert score.fit(sample, single_prevalence).n == len(sample)


@pytest.mark.parametrize("with_shares", [False, True])
def test_measures_with_strata_are_the_populations(with_shares):
    people, sample = cohorts.simulate_age_matched_sample(create_rng(), 400_000)
    design = {"prevalence": people.groupby("band")["event"].mean().to_dict(), "strata": "band"}
    if with_shares:  # as many from each band, so cases no longer show the bands' sizes
        sample = sample.groupby(["band", "event"]).head(500)
        design["shares"] = people["band"].value_counts().to_dict()
    actual = pr.assess(RISK_SOURCE, sample, pr.Binary("event", **design)).metrics
    expected = pr.assess(RISK_SOURCE, people, "event").metrics["estimate"]
    assert actual.loc["observed", "estimate"] == pytest.approx(expected["observed"])
    for measure in ("auc", "slope", "oe_ratio", "brier"):
        estimate, se = actual.loc[measure, ["estimate", "se"]]
        assert estimate == pytest.approx(expected[measure], abs=3 * se)


@settings(max_examples=20)
@given(
    st.sampled_from(FAMILIES[1:]),
    st.sampled_from(["weibull", "piecewise", "one horizon", "table", "updated cox"]),
    st.integers(0, 100),
)
def test_method_none_changes_no_risk_when_events_compete(family, name, seed):
    source, data = build_source_models()[name], simulate_analysis_cohort(300, seed)
    result = build_family_estimator(family, "none", source).fit(
        data, build_family_outcome(family, event="status", cause=1)
    )
    pd.testing.assert_series_equal(result.predict(data, 4), source.predict(data, 4), rtol=1e-12)


@pytest.mark.parametrize("shape", baselines.CUMULATIVE_HAZARDS)
def test_smooth_baseline_is_as_accurate_as_step_baseline(shape):
    assert (
        baselines.summarise_baseline_errors(
            baselines.STUDY.simulate_draws((shape, 100), range(40))
        )["ratio"]
        < 1.05
    )


@pytest.mark.parametrize("design", [{}, {"weights": "weight"}])
def test_a_smooth_baseline_gives_the_risk_of_the_steps_at_the_horizon(design):
    smooth, steps = (
        build_family_estimator("cox", baseline=kind)
        .fit(simulate_analysis_cohort(), build_family_outcome("cox", **design))
        .predict(simulate_analysis_cohort())
        for kind in ("smooth", "steps")
    )
    np.testing.assert_allclose(smooth, steps, rtol=1e-10)

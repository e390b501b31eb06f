"""Survival updates over time: the end of a baseline, periods, and competing events."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import prsrecal as pr
from tests.support.analyses import (
    FAMILIES,
    assert_tables_close,
    build_family_estimator,
    build_source_models,
    build_survival_source,
    simulate_analysis_cohort,
)

DATA = simulate_analysis_cohort()
FULL_FOLLOW_UP = pr.TimeToEvent("time", "event")
COMPETING = pr.TimeToEvent("time", "status", cause=1)
parametrize_family = pytest.mark.parametrize("family", FAMILIES[1:])


@pytest.mark.parametrize("family", ["exponential", "weibull"])
def test_follow_up_is_cut_where_the_baseline_ends(family):
    estimator = build_family_estimator(family, source=build_source_models()["piecewise"])
    result = estimator.fit(DATA, FULL_FOLLOW_UP)
    assert_tables_close(
        result.params, estimator.fit(DATA, pr.TimeToEvent("time", "event", horizon=5)).params
    )
    lost = DATA.query("time > 5")["event"].sum()
    assert result.events == DATA["event"].sum() - lost
    assert f"cut at 5, where the source's baseline ends; {lost} events beyond" in result.notes[0]
    assert "cut at 5" in result.summary()


def test_cox_uses_follow_up_past_the_sources_baseline():
    result = build_family_estimator("cox", source=build_source_models()["piecewise"]).fit(
        DATA, FULL_FOLLOW_UP
    )
    assert result.events == DATA["event"].sum()
    assert_tables_close(
        result.predict(DATA, 8),
        build_family_estimator("cox").fit(DATA, FULL_FOLLOW_UP).predict(DATA, 8),
    )


@parametrize_family
def test_observed_and_expected_events_by_period(family):
    table = build_family_estimator(family).fit(DATA, FULL_FOLLOW_UP).by_period
    ratio = np.exp(build_survival_source().lp.evaluate(DATA))
    for period, row in table.iterrows():
        start, end = map(float, period.strip("(]").split(","))
        end = end if period != table.index[-1] else DATA["time"].max()
        expected = ratio @ (0.06 * (DATA["time"].clip(start, end) ** 1.1 - start**1.1))
        observed = DATA["event"][DATA["time"].between(start, end, "right")].sum()
        assert_tables_close(
            row[["observed", "expected", "oe_events"]], [observed, expected, observed / expected]
        )
    assert table["observed"].sum() == DATA["event"].sum()


def test_summary_reports_a_time_varying_oe_ratio():
    source = pr.SurvivalModel.from_coefficients({"x1": 0.6}, pr.WeibullBaseline(0.2, 0.5))
    result = build_family_estimator("exponential", source=source).fit(DATA, FULL_FOLLOW_UP)
    assert "one constant factor is not enough" in " ".join(result.summary().split())


def simulate_decreasing_effect():
    """Return a source, and data with a log hazard ratio of 1 up to time 1 and 0 after it."""
    rng = np.random.default_rng(0)
    x, cumulative_hazard = rng.normal(size=3000), rng.exponential(size=3000)
    initial_rate = 0.3 * np.exp(x)
    time = np.where(
        cumulative_hazard < initial_rate,
        cumulative_hazard / initial_rate,
        1 + (cumulative_hazard - initial_rate) / 0.3,
    )
    source = pr.SurvivalModel.from_coefficients({"x": 1}, pr.WeibullBaseline(0.3, 1))
    return source, pd.DataFrame({"x": x, "time": time.clip(max=4), "event": time < 4})


@parametrize_family
def test_period_slopes_recover_a_decreasing_effect(family):
    source, data = simulate_decreasing_effect()
    result = build_family_estimator(family, source=source, periods=[1]).fit(data, FULL_FOLLOW_UP)
    slopes = ["slope (0, 1]", "slope (1, inf)"]
    assert (np.abs(result.params[slopes] - [1, 0]) < 3 * result.bse[slopes]).all()
    assert result.tests.loc["constant slope", "p_value"] < 1e-10
    x = np.array([-1, 1])
    truth = -np.expm1(-0.3 * np.exp(x) - 0.3 * 2)
    np.testing.assert_allclose(result.predict({"x": x}, 3), truth, atol=0.03)


def test_proportional_hazards_test_rejects_only_a_varying_effect():
    source, data = simulate_decreasing_effect()
    for estimator, table, is_time_varying in (
        (build_family_estimator("cox", source=source), data, True),
        (build_family_estimator("cox"), DATA, False),
    ):
        tests = estimator.fit(table, FULL_FOLLOW_UP).proportional_hazards(table)
        assert (tests.loc["constant slope", "p_value"] < 0.01) == is_time_varying


@parametrize_family
def test_competing_events_lower_the_risk_with_equal_coefficients(family):
    with_competing, single_cause = (
        build_family_estimator(family).fit(DATA, outcome) for outcome in (COMPETING, FULL_FOLLOW_UP)
    )
    assert_tables_close(with_competing.params, single_cause.params)
    assert (with_competing.predict(DATA, 6) < single_cause.predict(DATA, 6)).all()
    assessment = pr.assess(
        with_competing, DATA, pr.TimeToEvent("time", "status", cause=1, horizon=6)
    )
    assert assessment.metrics.loc["oe_ratio", "estimate"] == pytest.approx(1, abs=0.04)


@pytest.fixture(scope="module", params=FAMILIES[1:])
def period_result(request):
    return build_family_estimator(request.param, periods=[2]).fit(DATA, FULL_FOLLOW_UP)


@settings(max_examples=20)
@given(first=st.floats(0.1, 4), second=st.floats(0.1, 4))
def test_survival_multiplies_over_consecutive_windows(period_result, first, second):
    first_survival, second_survival, total_survival = (
        1 - period_result.predict(DATA[:5], *window)
        for window in ((first,), (second, first), (first + second,))
    )
    assert_tables_close(first_survival * second_survival, total_survival)
    assert ((total_survival > 0) & (total_survival <= first_survival) & (first_survival <= 1)).all()

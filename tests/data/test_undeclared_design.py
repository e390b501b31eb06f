"""Weights at most 1, and competing events with no code, are resolved or need a declaration."""

import numpy as np
import pandas as pd
import pytest

import prsrecal as pr

DEATH_MODEL = pr.SurvivalModel.from_coefficients({}, pr.WeibullBaseline(0.04, 1))
SOURCE = pr.SurvivalModel.from_coefficients({"z": 0.5}, pr.WeibullBaseline(0.02, 1), DEATH_MODEL)
UPDATE = pr.SurvivalRecalibration(SOURCE, solver="fast")


def simulate_cohort(competing_events, earliest_end=8, row_count=30_000):
    rng = np.random.default_rng(0)
    z = rng.normal(size=row_count)
    onset, death = rng.exponential(50 / np.exp(0.5 * z)), rng.exponential(25, row_count)
    end = rng.uniform(earliest_end, 14, row_count)
    end = np.minimum(end, death) if competing_events == "censored" else end
    event = onset < np.minimum(death, end)
    return pd.DataFrame({"z": z, "time": np.where(event, onset, end), "event": event})


def assert_calibrated(cohort, outcome):
    expected = SOURCE.predict(cohort, horizon=10).mean()
    assert UPDATE.fit(cohort, outcome).predict(cohort).mean() == pytest.approx(expected, rel=0.04)
    oe_ratio = pr.assess(SOURCE, cohort, outcome).metrics.loc["oe_ratio", "estimate"]
    assert oe_ratio == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("competing_events", ["censored", "unrecorded"])
def test_competing_hazard_needs_competing_events_declared(competing_events):
    cohort, outcome = simulate_cohort(competing_events), pr.TimeToEvent("time", "event", horizon=10)
    for analyse in UPDATE.fit, lambda *arguments: pr.assess(SOURCE, *arguments):
        with pytest.raises(pr.InputError, match=f"competing_events='{competing_events}'"):
            analyse(cohort, outcome)
    assert_calibrated(
        cohort, pr.TimeToEvent("time", "event", horizon=10, competing_events=competing_events)
    )


def test_no_censoring_before_the_horizon_implies_unrecorded_competing_events():
    cohort = simulate_cohort("unrecorded", earliest_end=11)
    assert_calibrated(cohort, pr.TimeToEvent("time", "event", horizon=10))


def test_closed_test_rejects_unrecorded_competing_events():
    outcome = pr.TimeToEvent("time", "event", horizon=10, competing_events="unrecorded")
    with pytest.raises(pr.InputError, match="leave out ClosedTest"):
        pr.ClosedTest(UPDATE).fit(simulate_cohort("unrecorded", row_count=1000), outcome)


@pytest.mark.parametrize("slope", [-0.5, 0, 0.5])
def test_weights_scaled_to_a_maximum_of_1_equal_the_unscaled_weights(slope):
    cohort = simulate_cohort("censored", row_count=3000)
    cohort["w"] = 10 * np.exp(slope * cohort["z"]) + cohort.index % 2
    cohort["inverse_probability"] = cohort["w"] / cohort["w"].max()
    estimator = pr.LogisticRecalibration(pr.BinaryModel.from_score("z"), solver="fast")
    scaled, unscaled = (
        estimator.fit(cohort, pr.Binary("event", weights=name)).params.tolist()
        for name in ("inverse_probability", "w")
    )
    assert scaled == pytest.approx(unscaled)


def test_weights_of_1_for_every_case_are_rejected_as_inclusion_probabilities():
    cohort = simulate_cohort("censored", row_count=3000)
    cohort["w"] = np.where(cohort["event"], 1, 0.2)
    with pytest.raises(pr.InputError, match="inclusion='w'"):
        pr.LogisticRecalibration(pr.BinaryModel.from_score("z")).fit(
            cohort, pr.Binary("event", "w")
        )

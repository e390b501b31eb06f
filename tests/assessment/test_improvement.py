"""Test the NRI and IDI against Hmisc, survey, Kaplan-Meier curves and exact identities."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lifelines import KaplanMeierFitter

import prsrecal as pr
from benchmarks.simulation.improvement import compute_true_improvement
from tests.reference.cohorts import load_reference_cohort
from tests.support.reference_answers import (
    build_binary_outcome,
    list_reference_cases,
    load_reference_values,
)

MODELS = {name: pr.BinaryModel.from_risk(name) for name in ("rival", "risk")}
CASES = [
    (section, *case)
    for section in ("plain", "surveyed")
    for case in list_reference_cases("improvement", section)
]


@pytest.mark.parametrize(("section", "name", "design"), CASES)
def test_nri_and_idi_match_r_reference(section, name, design):
    data = load_reference_cohort(name)
    data = data.assign(
        risk=data["risk"].mask(np.isclose(data["risk"], data["rival"], rtol=1e-8), data["rival"])
    )
    table = pr.assess(MODELS, data, build_binary_outcome(design)).improvement([0.2, 0.4])
    for measure, (estimate, se) in load_reference_values("improvement")[section][name][
        design
    ].items():
        assert table.loc[measure, "estimate"] == pytest.approx(estimate, rel=1e-8)
        # Hmisc divides the IDI's squares by n - 1.
        tolerance = 1 / data["event"].sum() if (section, measure) == ("plain", "idi") else 1e-6
        assert table.loc[measure, "se"] == pytest.approx(se, rel=tolerance)


def test_censored_nri_matches_pencina_kaplan_meier_formula():
    """P(up | event) = P(event | up) P(up) / P(event), with one curve for each direction."""
    rng, n = np.random.default_rng(1), 4000
    is_upgraded = rng.random(n) < 0.3
    onset, end = (
        rng.exponential(np.where(is_upgraded, 8, 20)),
        rng.exponential(np.where(is_upgraded, 4, 30)),
    )
    data = pd.DataFrame({"time": np.minimum(onset, end), "event": onset < end, "rival": 0.3})
    data["risk"] = np.where(is_upgraded, 0.45, 0.2)
    table = pr.assess(MODELS, data, pr.TimeToEvent("time", "event", horizon=5)).improvement(0.4)

    curves = (
        KaplanMeierFitter().fit(*data.loc[mask, ["time", "event"]].T.to_numpy(float))
        for mask in (is_upgraded, ~is_upgraded)
    )
    risk_up, risk_down = (1 - curve.predict(5) for curve in curves)
    expected = compute_true_improvement(
        data["rival"], data["risk"], np.where(is_upgraded, risk_up, risk_down), 0.4
    )
    assert table.loc[list(expected), "estimate"].to_dict() == pytest.approx(expected, rel=1e-9)


@settings(derandomize=True, max_examples=20, deadline=None, database=None)
@given(st.integers(0, 1000), st.floats(0.1, 0.6))
def test_improvement_is_antisymmetric_and_components_sum_to_total(seed, threshold):
    assessment = pr.assess(
        MODELS, load_reference_cohort("untied").sample(150, random_state=seed), "event"
    )
    forward, reverse = (
        assessment.improvement(threshold),
        assessment.improvement(threshold, "risk", "rival"),
    )
    np.testing.assert_allclose(forward["estimate"], -reverse["estimate"], atol=1e-12)
    total, events, nonevents = forward["estimate"].to_numpy().reshape(3, 3).T
    np.testing.assert_allclose(total, events + nonevents, atol=1e-12)


def test_fully_shrunk_predictor_gives_zero_improvement():
    source = MODELS["risk"]
    updates = {
        "old": pr.LogisticRecalibration(source),
        "new": pr.LogisticRecalibration(source, add="noise", shrink=0.0),
    }
    table = pr.cross_validate(
        updates, load_reference_cohort("untied"), "event", 3, seed=1
    ).improvement()
    assert (table["estimate"] == 0).all()


def test_group_improvement_equals_that_of_the_subset():
    data = load_reference_cohort("untied")
    grouped = pr.assess(MODELS, data, "event", by="stage").improvement(0.3)
    subset = pr.assess(MODELS, data[data["stage"] == "b"], "event").improvement(0.3)
    pd.testing.assert_frame_equal(grouped.loc["b"], subset)

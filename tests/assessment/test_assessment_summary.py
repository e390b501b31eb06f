"""Test an assessment's kind of evidence, its curves in edge cases, and HTML escaping."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import prsrecal as pr
from tests.support.analyses import (
    FAMILIES,
    assert_tables_close,
    build_family_estimator,
    build_family_outcome,
    build_source_models,
    simulate_analysis_cohort,
)

DATA = simulate_analysis_cohort()
FROM_RISK = pr.BinaryModel.from_risk("risk")


@pytest.mark.parametrize("family", FAMILIES)
def test_saved_model_recognises_its_training_data(family, tmp_path):
    data = DATA.assign(x1=DATA["x1"].mask(DATA.index < 5))
    result = build_family_estimator(family).fit(data, build_family_outcome(family))
    pr.save(result, tmp_path / "model.json")
    csv_round_trip = pd.read_csv(io.StringIO(data.sample(frac=1, random_state=0).to_csv()))
    recoded = data.replace({name: {0: "no", 1: "yes"} for name in ("y", "event")})
    for equivalent_data in (data, data.dropna(), csv_round_trip, recoded):
        assessment = pr.assess(
            pr.load(tmp_path / "model.json"), equivalent_data, build_family_outcome(family)
        )
        assert assessment.kind == "apparent"
    assert "apparent" in assessment.summary().casefold()
    new_data_and_outcome = simulate_analysis_cohort(seed=5), build_family_outcome(family)
    assert pr.assess(result, *new_data_and_outcome).kind == "unverified"
    assert pr.assess(result, *new_data_and_outcome, new_people=True).kind == "external"
    unchanged = build_family_estimator(family, "none").fit(data, build_family_outcome(family))
    assert pr.assess(unchanged, data, build_family_outcome(family)).kind == "external"


@pytest.mark.parametrize("family", ["logistic", "cox"])
def test_group_metrics_equal_those_of_the_subset(family):
    source, design = (
        build_family_estimator(family).source,
        build_family_outcome(family, weights="weight"),
    )
    assessment = pr.assess(source, DATA, design, by="site")
    for site, rows in DATA.groupby("site"):
        assert_tables_close(assessment.metrics.loc[site], pr.assess(source, rows, design).metrics)


def test_four_distinct_risks_give_four_kaplan_meier_points():
    from lifelines import KaplanMeierFitter

    assessment = pr.assess(build_source_models()["table"], DATA, build_family_outcome("cox"))
    observed = [
        1 - KaplanMeierFitter().fit(rows["time"], rows["event"]).predict(4)
        for _, rows in DATA.groupby("stage")
    ]
    for table in (assessment.curve, assessment.grouped()):
        assert_tables_close(table["observed"], observed)
        assert_tables_close(
            table["expected"], build_source_models()["table"].predict({"stage": [1, 2, 3, 4]}, 4)
        )
        assert table.eval("lower < observed < upper").all()


def test_curve_ranges_and_default_thresholds_adapt_to_rare_outcomes():
    rng = np.random.default_rng(0)
    risk = expit(rng.normal(-5.5, 0.5, 100_000)).clip(max=0.019)
    assessment = pr.assess(FROM_RISK, {"risk": risk, "y": rng.binomial(1, risk)}, "y")
    for table in (assessment.curve, assessment.grouped()):
        assert table.eval("0 < lower < observed < upper < 0.03").all()
        assert table.eval("lower < expected < upper").mean() >= 0.8
    assert assessment.decision_curve().reset_index()["threshold"].max() <= 0.02


def test_follow_up_without_censoring_is_a_binary_outcome():
    data = DATA.assign(time=np.where(DATA["y"], DATA["time"].clip(upper=4), 4))
    survival_outcome, binary_outcome = pr.TimeToEvent("time", "y", horizon=4), pr.Binary("y")
    designs = survival_outcome, binary_outcome
    actual, expected = (pr.assess(FROM_RISK, data, design).metrics for design in designs)
    assert_tables_close(actual.loc[expected.index, "estimate"], expected["estimate"])
    actual, expected = (
        build_family_estimator("logistic").fit(data, design).params for design in designs
    )
    assert_tables_close(actual, expected)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(1, 9), st.booleans(), st.integers(1, 5)), max_size=25))
def test_weighted_measures_match_their_definitions_in_small_cohorts(rows):
    data = pd.DataFrame([*rows, (3, True, 1), (4, False, 2)], columns=["risk", "y", "w"])
    data["risk"] /= 10
    assessment = pr.assess(FROM_RISK, data, pr.Binary("y", weights="w"))
    repeated_rows = data.loc[data.index.repeat(data["w"])]
    risk, y = repeated_rows["risk"].to_numpy(), repeated_rows["y"].to_numpy()
    auc = (np.sign(risk[y][:, None] - risk[~y]).mean() + 1) / 2
    expected = [auc, np.mean((y - risk) ** 2), y.mean() / risk.mean()]
    assert_tables_close(assessment.metrics.loc[["auc", "brier", "oe_ratio"], "estimate"], expected)
    assert "auc" in assessment.summary(min_count=0)


def test_html_summaries_escape_user_text():
    tag = "<i>"
    data = DATA.assign(site=tag + DATA["site"]).add_prefix(tag)
    data.loc[0, f"{tag}risk"] = np.nan
    source = pr.BinaryModel.from_risk(f"{tag}risk")
    estimator = build_family_estimator("logistic", source=source, add=f"{tag}sex")
    design, site = pr.Binary(f"{tag}y", weights=f"{tag}weight"), f"{tag}site"
    for summarised in (
        pr.ClosedTest(estimator).fit(data, design),
        pr.ByGroup(estimator, site).fit(data, design),
        pr.Stack({tag: source, "again": source}).fit(data, design),
        pr.assess({tag: source}, data, design, by=site),
        pr.bootstrap({tag: estimator}, data, design, replicates=2, seed=1),
    ):
        assert tag in summarised.summary()
        assert tag not in summarised._repr_html_()
        assert "&lt;i&gt;" in summarised._repr_html_()

"""Test measures against pROC, rms, survey, riskRegression and survival (assessment.R)."""

import numpy as np
import pytest

import prsrecal as pr
from tests.reference.cohorts import COHORT_BUILDERS, load_reference_cohort
from tests.support.reference_answers import (
    INDEX_SOURCE,
    build_binary_outcome,
    build_survival_outcome,
    list_reference_cases,
    load_reference_values,
)

REFERENCE = load_reference_values("assessment")
HORIZON = REFERENCE["horizon"]
MODELS = {name: pr.BinaryModel.from_risk(name) for name in ("risk", "rival")}
ESTIMATE_AND_SE = ["estimate", "se"]


@pytest.mark.parametrize("name", COHORT_BUILDERS)
def test_binary_measures_match_delong_and_val_prob(name):
    assessment, reference = (
        pr.assess(MODELS, load_reference_cohort(name), "event"),
        REFERENCE["binary"][name]["plain"],
    )
    metrics, differences = (
        assessment.metrics.loc["risk"],
        assessment.differences.loc["rival - risk"],
    )
    np.testing.assert_allclose(metrics.loc["auc", ESTIMATE_AND_SE], reference["auc"], rtol=1e-6)
    np.testing.assert_allclose(
        differences.loc["auc", ESTIMATE_AND_SE], reference["difference"], rtol=1e-6
    )
    actual = metrics.loc[["r2_nagelkerke", "brier", "slope"], "estimate"]
    np.testing.assert_allclose(actual, list(reference["val_prob"].values()), rtol=1e-6)


@pytest.mark.parametrize(("name", "design"), list_reference_cases("assessment", "survey"))
@pytest.mark.parametrize("group", ["all", "a"])
def test_measures_match_survey_under_each_design_and_subgroup(name, design, group):
    """Without strata or clusters survey's variance has a factor n / (n - 1), and ours has none."""
    data = load_reference_cohort(name)
    assessment = pr.assess(
        MODELS["risk"], data, build_binary_outcome(design), by=None if group == "all" else "stage"
    )
    tables = [assessment.metrics, assessment.at_thresholds([0.3]).droplevel("threshold")]
    rows_by_measure = {
        measure: row
        for table in tables
        for measure, row in (table if group == "all" else table.loc["a"]).iterrows()
    }
    factor = np.sqrt(len(data) / (len(data) - 1)) if design == "weights" else 1
    if "cluster" in design and group == "a":  # survey also counts clusters outside the group.
        cohort_clusters, group_clusters = (
            rows["family"].nunique() for rows in (data, data[data["stage"] == "a"])
        )
        factor = np.sqrt(
            cohort_clusters / (cohort_clusters - 1) * (group_clusters - 1) / group_clusters
        )
    for measure, reference in REFERENCE["survey"][name][design][group].items():
        actual = rows_by_measure[measure][ESTIMATE_AND_SE] * [1, factor]
        np.testing.assert_allclose(actual, reference, rtol=1e-6, atol=1e-9, err_msg=measure)


@pytest.mark.parametrize(("name", "design"), list_reference_cases("assessment", "score"))
def test_censoring_weighted_measures_against_score(name, design):
    causes = {"event": "status", "cause": 1} if design == "competing" else {}
    assessment = pr.assess(
        MODELS,
        load_reference_cohort(name),
        build_survival_outcome("plain", horizon=HORIZON, **causes),
    )
    metrics, differences = (
        assessment.metrics.loc["risk"],
        assessment.differences.loc["rival - risk"],
    )
    reference, n = REFERENCE["score"][name][design], assessment.n
    scaled = metrics.loc["scaled_brier", "estimate"]
    np.testing.assert_allclose(scaled, reference["scaled_brier"], rtol=1e-6)
    for measure in ("auc", "brier"):
        for table, key in ((metrics, measure), (differences, f"{measure}_difference")):
            estimate, se = table.loc[measure, ESTIMATE_AND_SE]
            np.testing.assert_allclose(estimate, reference[key][0], rtol=1e-6, err_msg=key)
            # Score takes the SD of the influence values, with its n - 1.
            se *= np.sqrt(n / (n - 1)) if measure == "brier" else 1
            # In whole years, Score's errors differ from the jackknife's; see test_influence.py.
            rtol = 0.03 if (name, measure) == ("yearly", "brier") else 1e-3
            np.testing.assert_allclose(se, reference[key][1], rtol=rtol, err_msg=key)


@pytest.mark.parametrize(("name", "design"), list_reference_cases("assessment", "followed"))
def test_observed_risk_and_concordance_against_survival(name, design):
    """Clustered errors have the factor m / (m - 1) for m clusters, which survival leaves out."""
    data, reference = load_reference_cohort(name), REFERENCE["followed"][name][design]
    net, crude = (
        pr.assess(
            MODELS["rival"], data, build_survival_outcome(design, horizon=HORIZON, **causes)
        ).metrics
        for causes in ({}, {"event": "status", "cause": 1})
    )
    rows = {
        "kaplan_meier": net.loc["observed"],
        "aalen_johansen": crude.loc["observed"],
        "harrell_c": net.loc["harrell_c"],
        "uno_c": net.loc["uno_c"],
    }
    factor = np.sqrt(1 - ("cluster" in design) / data["family"].nunique())
    for key, expected in reference.items():
        np.testing.assert_allclose(
            rows[key][ESTIMATE_AND_SE] * [1, factor], expected, rtol=1e-6, err_msg=key
        )


@pytest.mark.parametrize(("name", "design"), list_reference_cases("assessment", "smooth"))
def test_smooth_curve_and_band_match_r_reference(name, design):
    """The knots are smoothed quantiles, so the curve differs slightly from R's."""
    reference = REFERENCE["smooth"][name][design]
    if design == "survival":
        baseline = pr.WeibullBaseline(1 / HORIZON, 1)
        source = pr.SurvivalModel.from_coefficients({"cloglog": 1}, baseline)
        outcome = build_survival_outcome("plain", horizon=HORIZON)
    else:
        source, outcome = MODELS["risk"], "event"
    data = load_reference_cohort(name).assign(cloglog=lambda d: np.log(-np.log1p(-d["risk"])))
    assessment = pr.assess(source, data, outcome)
    errors = assessment.metrics.loc[["ici", "e50", "e90"], "estimate"]
    np.testing.assert_allclose(errors, reference["errors"], atol=1e-3)
    curve = assessment.curve
    columns = ("observed", "lower", "upper")
    band = [np.interp(reference["at"], curve["expected"], curve[column]) for column in columns]
    np.testing.assert_allclose(np.transpose(band), reference["band"], atol=1e-3)


@pytest.mark.parametrize("design", ["plain", "weights"])
def test_the_curve_over_time_ends_at_the_aalen_johansen_risk(design):
    data, outcome = (
        load_reference_cohort("mgus2"),
        build_survival_outcome(design, "status", cause=1, horizon=HORIZON),
    )
    end = pr.assess(INDEX_SOURCE, data, outcome).survival_curves(bins=1).iloc[-1]
    observed = REFERENCE["followed"]["mgus2"][design]["aalen_johansen"][0]
    np.testing.assert_allclose(end["observed"], observed, rtol=1e-6)

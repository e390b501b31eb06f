"""The Rotterdam model in the GBSG cohort: R's figures, and McLernon et al., Ann Intern Med 2023."""

import numpy as np
import pytest
from lifelines.datasets import load_gbsg2

import prsrecal as pr
from tests.support.published_figures import assert_matches_published

FIVE_YEARS = pr.TimeToEvent("years", "event", horizon=5, censoring="marginal")
BASELINE = pr.PiecewiseBaseline([1, 2, 3, 4, 5], [0.0318, 0.0869, 0.1371, 0.1798, 0.2184])
SOURCE = pr.SurvivalModel.from_coefficients({"pi": 1}, BASELINE)


@pytest.fixture(scope="module")
def women():
    data = load_gbsg2()
    size, n = data["tsize"], np.minimum(data["pnodes"], 19)
    nonlinear_nodes = (
        n**3 - 9 / 8 * np.maximum(n - 1, 0) ** 3 + np.maximum(n - 9, 0) ** 3 / 8
    ) / 81
    index = (
        0.34184 * size.between(20, 50, inclusive="right")
        + 0.57355 * (size > 50)
        + 0.36171 * (data["tgrade"] == "III")
        + 0.30397 * n
        - 0.81117 * nonlinear_nodes
    )
    return data.assign(pi=index, years=data["time"] / 365.25, event=data["cens"])


@pytest.fixture(scope="module")
def metrics(women):
    return pr.assess(SOURCE, women, FIVE_YEARS).metrics


def test_the_shipped_model_is_the_published_equation(women):
    shipped = pr.datasets.rotterdam_model().predict(pr.datasets.gbsg(), horizon=[1, 2.5, 5])
    np.testing.assert_allclose(shipped, SOURCE.predict(women, horizon=[1, 2.5, 5]), rtol=1e-12)


@pytest.mark.parametrize(
    ("family", "method", "params", "errors"),
    [
        ("exponential", "intercept", "0.0193954", "0.0592349"),
        ("exponential", "slope", "-0.0139325 1.026079", "0.1657004 0.1207936"),
        ("cox", "slope", "1.056177", "0.1226087"),
    ],
)
def test_recalibration_matches_r_reference(women, family, method, params, errors):
    result = pr.SurvivalRecalibration(SOURCE, method, family).fit(women, FIVE_YEARS)
    assert (result.n, result.events) == (686, 285)
    assert_matches_published(result.params, params)
    assert_matches_published(result.bse, errors)


@pytest.mark.parametrize("outcome", [FIVE_YEARS, pr.TimeToEvent("years", "event")])
def test_weibull_on_both_scales_with_follow_up_cut_where_the_baseline_ends(women, outcome):
    result = pr.SurvivalRecalibration(SOURCE, family="weibull").fit(women, outcome)
    assert_matches_published(result.aft["estimate"], "-0.2637576 -0.8951458 0.8209238")
    assert_matches_published(result.aft["se"], "0.1517437 0.104859 0.042233")
    assert_matches_published(result.params, "0.3212937 1.090413 1.21814")


def test_cox_interval_and_updated_risks(women):
    result = pr.SurvivalRecalibration(SOURCE).fit(women, FIVE_YEARS)
    assert_matches_published([*result.params, *result.conf_int().loc["slope"]], "1.06 0.82 1.30")
    assert_matches_published(result.predict({"pi": [1]}, horizon=[2, 5]), "0.2104385 0.4609936")


def test_calibration_and_harrells_c(metrics):
    level = metrics.loc[["observed", "expected", "oe_ratio"], "estimate"]
    assert_matches_published(level, "0.5083551 0.4996753 1.017371")
    assert_matches_published(metrics.loc["slope", ["estimate", "se"]], "1.056177 0.1226087")
    assert_matches_published(metrics.loc["harrell_c", ["estimate", "se"]], "0.6524008 0.0167169")


def test_censoring_weighted_measures(metrics):
    values = metrics.loc[["uno_c", "auc", "brier", "scaled_brier"], "estimate"]
    assert_matches_published(values, "0.63537 0.68068 0.22386 0.10432", rtol=1e-3)
    assert_matches_published(metrics.loc[["auc", "brier"], "se"], "0.0281 0.0079", rtol=1e-3)


def test_measures_match_the_publication(metrics):
    names = ["oe_ratio", "harrell_c", "uno_c", "auc", "brier", "scaled_brier"]
    assert_matches_published(metrics.loc[names, "estimate"], "1.02 0.65 0.64 0.68 0.22 0.10")


def test_calibration_errors_match_the_publication(metrics):
    assert_matches_published(
        metrics.loc[["ici", "e50", "e90"], "estimate"], "0.030 0.026 0.075", rtol=1e-3
    )

"""A TIMI-II-like model in GUSTO-I: R's figures, and Steyerberg's chapter 20."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import prsrecal as pr
from tests.support.published_figures import assert_matches_published

COEFFICIENTS = {
    "shock": 1.79,
    "over65": 0.99,
    "high_risk": 0.92,
    "diabetes": 0.74,
    "hypotension": 0.69,
    "tachycardia": 0.46,
    "slow_relief": 0.53,
    "female": 0.47,
}
SOURCE = pr.BinaryModel.from_coefficients(COEFFICIENTS, intercept=-4.465)
REFIT = "-5.058931 2.389622 1.591318 0.8459431 0.0674229 1.211277 0.6478442 0.2629323 0.630856"


@pytest.fixture(scope="module")
def gusto(external_data_directory):
    return pd.read_csv(external_data_directory / "gusto.csv.gz")


@pytest.fixture(scope="module")
def region(gusto):
    return gusto[gusto["region"] == 1]


def fit_update(data, method, **settings):
    return pr.LogisticRecalibration(SOURCE, method, **settings).fit(data, "day30")


def test_auc_in_all_patients(gusto):
    assert_matches_published(
        pr.assess(SOURCE, gusto, "day30").metrics.loc["auc", "estimate"], "0.784"
    )


def test_recalibration_matches_r_reference(region):
    intercept_fit, slope_fit = fit_update(region, "intercept"), fit_update(region, "slope")
    assert (intercept_fit.n, intercept_fit.events) == (2188, 135)
    assert_matches_published([*intercept_fit.params, *intercept_fit.bse], "-0.2957664 0.0930389")
    assert_matches_published(slope_fit.params, "0.0009646 1.148272")
    assert_matches_published(slope_fit.bse, "0.2093719 0.0952348")
    assert_matches_published(fit_update(region, "slope", firth=True).params, "-0.0017669 1.144046")


def test_deviances_match_r_reference(region):
    deviances = [-2 * fit_update(region, m).llf for m in ("none", "intercept", "slope", "refit")]
    assert_matches_published(deviances, "858.7763 847.8851 845.3805 822.2576")


def test_refit_and_its_shrinkage(region):
    result = fit_update(region, "refit")
    assert_matches_published(result.params[["intercept", *COEFFICIENTS]], REFIT)
    assert_matches_published(result.shrinkage, "0.6972691")
    recalibrated = 1.148272 * pd.Series(COEFFICIENTS)
    shrunk = recalibrated + 0.6972691 * (result.params[list(COEFFICIENTS)] - recalibrated)
    final = result.coefficients.loc[list(COEFFICIENTS), "final"]
    np.testing.assert_allclose(final, shrunk, rtol=1e-6)
    np.testing.assert_allclose(result.predict(region).sum(), 135, rtol=1e-8)


def test_shrinkage_limits_equal_recalibration_and_refit(region):
    fully_shrunk, unshrunk = (
        fit_update(region, "refit", shrink=s).predict(region) for s in (0.0, 1.0)
    )
    np.testing.assert_allclose(fully_shrunk, fit_update(region, "slope").predict(region), rtol=1e-8)
    intercept, *slopes = map(float, REFIT.split())
    refitted = intercept + region[list(COEFFICIENTS)] @ slopes
    np.testing.assert_allclose(logit(unshrunk), refitted, atol=5e-6)


def test_closed_test_matches_r_reference(region):
    result = pr.ClosedTest(pr.LogisticRecalibration(SOURCE)).fit(region, "day30")
    assert result.tests["df"].to_dict() == {"none": 9, "intercept": 8, "slope": 7}
    assert_matches_published(result.tests["p_value"], "3.2066e-5 1.2160e-3 1.6226e-3")
    assert result.method == "refit"


def test_measures_match_r_reference(region):
    metrics = pr.assess(SOURCE, region, "day30").metrics
    values = metrics.loc[["auc", "brier", "oe_ratio"], "estimate"]
    assert_matches_published(values, "0.7973264 0.0516384 0.7794173")
    assert_matches_published(metrics.loc["auc", "se"], "0.0190916")


@pytest.mark.parametrize(("n", "slope", "auc"), [(200, 1.02, 0.777), (500, 0.99, 0.784)])
def test_small_samples_with_firth_and_shrinkage(gusto, n, slope, auc):
    """The mean slope and AUC in the other patients match within the error of 60 draws."""
    columns, rng, estimates = ["day30", *COEFFICIENTS], np.random.default_rng(1), []
    pattern = gusto.groupby(columns).ngroup().to_numpy()
    patterns = gusto[columns].groupby(pattern).first()
    for _ in range(60):
        sampled = rng.choice(len(gusto), n, replace=False)
        result = fit_update(gusto.iloc[sampled], "refit", firth=True)
        held_out = patterns.assign(
            count=np.bincount(np.delete(pattern, sampled), None, len(patterns))
        )
        assessment = pr.assess(result, held_out, pr.Binary("day30", weights="count"))
        estimates.append(assessment.metrics.loc[["slope", "auc"], "estimate"])
    draws = pd.DataFrame(estimates)
    assert (draws.sem() < [0.08, 0.003]).all()
    assert (abs(draws.mean() - [slope, auc]) < 3 * draws.sem()).all()


def test_plain_refits_of_200_patients_are_often_separated(gusto):
    rng, refused = np.random.default_rng(1), []
    for _ in range(150):
        sampled = gusto.iloc[rng.choice(len(gusto), 200, replace=False)]
        tables = (
            np.bincount(2 * sampled[name] + sampled["day30"], None, 4) for name in COEFFICIENTS
        )
        if any(table.min() == 0 and table[2:].any() for table in tables):
            with pytest.raises(pr.FitError, match="firth=True") as error:
                fit_update(sampled, "refit")
            refused.append(error)
    np.testing.assert_allclose(len(refused) / 150, 0.38, atol=0.1)

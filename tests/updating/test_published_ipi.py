"""The lymphoma index of van Houwelingen (Stat Med 2000) and Steyerberg's chapter 20."""

import numpy as np
import pandas as pd
import pytest

import prsrecal as pr
from tests.support.published_figures import assert_matches_published

IPI = pr.SurvivalModel.from_survival_table(pr.datasets.ipi_table(), group="ipi", time="years")
DEATH = pr.TimeToEvent("years", "died")


def simulate_patients(alpha, beta, gamma, n=60_000):
    """Simulate `n` people from ln H0(T) = alpha + beta * PI + gamma * e, censored by year 10."""
    rng = np.random.default_rng(1)
    group = rng.integers(1, 5, n)
    index = np.array([-1.638283, -0.823763, -0.513819, 0])[group - 1]
    transformed = alpha + beta * index + gamma * np.log(rng.exponential(size=n))
    death, end = np.exp((transformed + 0.318818) / 0.439258), rng.uniform(2, 10, n)
    return pd.DataFrame({"ipi": group, "years": np.minimum(death, end), "died": death <= end})


def test_the_published_table_gives_the_baseline_and_the_index():
    assert_matches_published([np.log(IPI.baseline.rate), IPI.baseline.shape], "-0.318818 0.439258")
    assert_matches_published([IPI.baseline.rate, IPI.baseline.shape], "0.727 0.439")
    index = IPI.lp.evaluate({"ipi": [1, 2, 3, 4]})
    assert_matches_published(index, "-1.638283 -0.823763 -0.513819 0.000000")


@pytest.mark.parametrize("truth", [(-0.24, -0.68, 0.65), (0, -1, 1)])
def test_weibull_recalibration_recovers_the_validation_values(truth):
    result = pr.SurvivalRecalibration(IPI, family="weibull").fit(simulate_patients(*truth), DEATH)
    aft = result.aft.loc[["alpha", "beta", "gamma"]]
    assert (aft["se"] < 0.012).all()
    assert (abs(aft["estimate"] - np.array(truth)) < 3 * aft["se"]).all()
    alpha, beta, gamma = aft["estimate"]
    np.testing.assert_allclose(result.params, [-alpha / gamma, -beta / gamma, 1 / gamma])


def test_the_cox_slope_is_the_weibull_slope_on_the_hazard_scale():
    result = pr.SurvivalRecalibration(IPI).fit(simulate_patients(-0.24, -0.68, 0.65), DEATH)
    assert abs(result.params["slope"] - 0.68 / 0.65) < 3 * result.bse["slope"]


def test_the_exponential_intercept_is_the_log_of_observed_over_expected():
    cohort = simulate_patients(-0.436, -1, 1)
    result = pr.SurvivalRecalibration(IPI, "intercept", "exponential").fit(cohort, DEATH)
    hazard = IPI.baseline.rate * cohort["years"] ** IPI.baseline.shape
    observed, expected = cohort["died"].sum(), hazard @ np.exp(IPI.lp.evaluate(cohort))
    np.testing.assert_allclose(result.params, np.log(observed / expected), rtol=1e-9)
    np.testing.assert_allclose(result.bse, observed**-0.5, rtol=1e-7)
    assert result.aft.loc["alpha", "estimate"] == -result.params["intercept"]
    assert abs(result.params["intercept"] - 0.436) < 3 * result.bse["intercept"]
    ratio = result.calibration.loc["oe_events"]
    assert ratio["lower"] < 1.55 < ratio["upper"]

"""Robust tests and shrinkage allow for a covariance that rests on few clusters."""

from copy import replace

import pytest
from scipy import stats

import prsrecal as pr

COHORT = pr.datasets.gbsg().assign(site=lambda d: d.index % 12)
OUTCOME = pr.TimeToEvent("years", "event", horizon=5, cluster="site")
REFIT = pr.SurvivalRecalibration(pr.datasets.rotterdam_model(), "refit")


def test_the_p_value_is_hotellings_and_shrinkage_follows_it():
    plain = replace(OUTCOME, small_sample=False)
    wald, df, p_value = pr.ClosedTest(REFIT).fit(COHORT, plain).tests.loc["slope"]
    assert p_value == pytest.approx(stats.f.sf(wald * (12 - df) / (df * 11), df, 12 - df))
    p_value = pr.ClosedTest(REFIT).fit(COHORT, OUTCOME).tests.loc["slope", "p_value"]
    equivalent = stats.chi2.isf(p_value, df)
    assert REFIT.fit(COHORT, OUTCOME).shrinkage == pytest.approx(max(0, 1 - df / equivalent))


def test_the_cluster_cannot_be_a_predictor_too():
    estimator = pr.SurvivalRecalibration(pr.datasets.rotterdam_model(), add="site")
    with pytest.raises(pr.InputError, match="both a predictor and the cluster"):
        estimator.fit(COHORT.astype({"site": "category"}), OUTCOME)

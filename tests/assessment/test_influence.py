"""Test analytic standard errors against the infinitesimal jackknife over clusters."""

import numpy as np
import pandas as pd
import pytest

import prsrecal as pr
from tests.reference.cohorts import load_reference_cohort
from tests.support.reference_answers import INDEX_SOURCE, build_survival_outcome

CLUSTER_COUNT = 8


@pytest.mark.parametrize("causes", [{}, {"event": "status", "cause": 1}])
def test_standard_errors_match_jackknife_under_censoring_with_ties(causes):
    """As in R, Uno's C takes its censoring weights as known; the other measures allow for them."""
    data = load_reference_cohort("yearly").assign(family=lambda d: d["family"] % CLUSTER_COUNT)
    outcome = build_survival_outcome("weights+cluster", horizon=5, **causes)

    def compute_measures(weight):
        assessment = pr.assess(INDEX_SOURCE, data.assign(weight=weight), outcome)
        decisions = assessment.at_thresholds([0.3]).droplevel("threshold")
        return pd.concat([assessment.metrics.dropna().drop("uno_c"), decisions])

    unperturbed = compute_measures(data["weight"])
    influence = [
        (compute_measures(data["weight"] * (1 + 1e-5 * (data["family"] == k))) - unperturbed)[
            "estimate"
        ]
        / 1e-5
        for k in range(CLUSTER_COUNT)
    ]
    variance = sum(values**2 for values in influence) * CLUSTER_COUNT / (CLUSTER_COUNT - 1)
    variance["auc"] *= len(data) / (len(data) - 1)  # riskRegression applies this factor.
    if not causes:  # As in R, survival regressions have no small-sample factor for clusters.
        variance[["citl", "slope"]] *= (CLUSTER_COUNT - 1) / CLUSTER_COUNT
    assert len(variance) == 16
    np.testing.assert_allclose(unperturbed["se"], np.sqrt(variance), rtol=1e-4)

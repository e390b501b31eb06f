"""Test net benefit against dcurves, and sample sizes against pmvalsampsize and Riley et al."""

import numpy as np
import pytest
from scipy.stats import logistic, norm

import prsrecal as pr
from tests.reference.cohorts import load_reference_cohort
from tests.support.reference_answers import (
    build_binary_outcome,
    build_survival_outcome,
    list_reference_cases,
    load_reference_values,
)

REFERENCE = load_reference_values("packages")
SOURCE = pr.BinaryModel.from_risk("risk")


@pytest.mark.parametrize(("name", "design"), list_reference_cases("packages", "dcurves"))
def test_net_benefit_matches_dcurves(name, design):
    """dcurves takes Kaplan-Meier among the flagged, which is one censoring curve for each side."""
    outcome = (
        build_survival_outcome("plain", horizon=4.3)
        if design == "survival"
        else build_binary_outcome(design)
    )
    data, reference = load_reference_cohort(name), REFERENCE["dcurves"][name][design]
    curve = pr.assess(SOURCE, data, outcome).decision_curve(REFERENCE["thresholds"])
    np.testing.assert_allclose(curve["treat_all"], reference["all"], rtol=1e-9)
    if design != "survival":
        np.testing.assert_allclose(curve["net_benefit"], reference["risk"], rtol=1e-9)
        return
    np.testing.assert_allclose(curve["net_benefit"], reference["risk"], atol=0.005)
    for threshold, expected in zip(REFERENCE["thresholds"], reference["risk"], strict=True):
        flagged = data[data["risk"] >= threshold]
        net_benefit = pr.assess(SOURCE, flagged, outcome).decision_curve([threshold])["net_benefit"]
        np.testing.assert_allclose(net_benefit * len(flagged) / len(data), expected, rtol=1e-9)


@pytest.mark.parametrize("reference", REFERENCE["pmvalsampsize"])
def test_sample_size_matches_pmvalsampsize(reference):
    """pmvalsampsize rounds its standard errors and simulates the slope's information."""
    np.testing.assert_allclose(pr.sample_size(**reference["study"])["n"], reference["n"], rtol=0.01)


def test_sample_sizes_are_the_minimum_that_meet_riley_criteria():
    p, c, z = 0.018, 0.8, norm.isf(0.025)
    sizes = pr.sample_size(p, c, oe_width=1, logits=(-5, 2.5))["n"]
    moments = [
        norm.expect(lambda x, k=k: x**k * logistic.pdf(x), loc=-5, scale=2.5) for k in range(3)
    ]

    def compute_widths(n):
        margin = z * np.sqrt((1 - p) / (n[0] * p))
        slope = moments[0] / (n[1] * (moments[0] * moments[2] - moments[1] ** 2))
        pairs = 1 + (n[2] / 2 - 1) * (1 - c) / (2 - c) + (n[2] / 2 - 1) * c / (1 + c)
        auc = c * (1 - c) * pairs / (n[2] ** 2 * p * (1 - p))
        return np.array([np.exp(margin) - np.exp(-margin), *(2 * z * np.sqrt([slope, auc]))])

    assert (compute_widths(sizes.to_numpy()) <= [1, 0.2, 0.1]).all()
    assert (compute_widths(sizes.to_numpy() - 1) > [1, 0.2, 0.1]).all()

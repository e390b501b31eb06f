"""Logistic recalibration against R's glm, sandwich, survey and brglm2 (logistic.R)."""

import numpy as np
import pytest

import prsrecal as pr
from tests.reference.cohorts import COHORT_BUILDERS, load_reference_cohort
from tests.support.reference_answers import (
    INDEX_VALUES,
    LOGISTIC_SOURCE,
    assert_fit_matches_reference,
    build_binary_outcome,
    list_reference_cases,
    load_reference_values,
)

R = load_reference_values("logistic")
BY_LOGIT = pr.BinaryModel.from_logit("eta")


@pytest.mark.parametrize(("name", "design"), list_reference_cases("logistic", "sandwich"))
def test_weights_and_clusters_against_sandwich(name, design):
    for method, answer in R["sandwich"][name][design].items():
        result = pr.LogisticRecalibration(BY_LOGIT, method).fit(
            load_reference_cohort(name), build_binary_outcome(design)
        )
        assert_fit_matches_reference(result, answer)
        np.testing.assert_allclose(result.llf, answer["loglik"], rtol=1e-9)
        risks = result.predict({"eta": INDEX_VALUES - 1}, interval=True)
        np.testing.assert_allclose(risks, answer["risks"], rtol=1e-6)


@pytest.mark.parametrize(("name", "design"), list_reference_cases("logistic", "survey"))
def test_clusters_and_case_control_samples_against_svyglm(name, design):
    for method, answer in R["survey"][name][design].items():
        result = pr.LogisticRecalibration(BY_LOGIT, method).fit(
            load_reference_cohort(name), build_binary_outcome(design)
        )
        assert_fit_matches_reference(result, answer)


@pytest.mark.parametrize("name", COHORT_BUILDERS)
def test_firth_matches_brglm2_under_separation(name):
    separated = load_reference_cohort(name).head(60)
    separated = separated.assign(x2=1.0 * ((separated["event"] == 0) & (separated.index % 4 == 3)))
    for method, answer in R["firth"][name]["plain"].items():
        assert_fit_matches_reference(
            pr.LogisticRecalibration(LOGISTIC_SOURCE, method, firth=True).fit(separated, "event"),
            answer,
        )


@pytest.mark.parametrize("name", COHORT_BUILDERS)
def test_likelihood_ratio_tests_and_dfbeta_match_r(name):
    result = pr.LogisticRecalibration(BY_LOGIT).fit(load_reference_cohort(name), "event")
    answer = R["checks"][name]["plain"]
    tests = result.tests.loc[["citl = 0", "slope = 1", "intercept = 0, slope = 1"]]
    np.testing.assert_allclose(tests["statistic"], answer["tests"], rtol=1e-6)
    assert tests["df"].tolist() == [1, 1, 2]
    np.testing.assert_allclose(
        result.influence(load_reference_cohort(name)).head(), answer["dfbeta"], rtol=1e-6
    )

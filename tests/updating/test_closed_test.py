"""The closed test's degrees of freedom, statistics and selected method."""

import numpy as np
import pytest
from scipy.special import expit

import prsrecal as pr
from tests.support.analyses import (
    BASELINE,
    FAMILIES,
    assert_tables_close,
    build_family_estimator,
    build_family_outcome,
    build_source_models,
    simulate_analysis_cohort,
)

DATA = simulate_analysis_cohort()
SINGLE_TERM_SOURCE = pr.SurvivalModel.from_coefficients({"x1": 1}, BASELINE)


@pytest.mark.parametrize(
    ("estimator", "df"),
    [
        (build_family_estimator("logistic"), [5, 4, 3]),
        (build_family_estimator("exponential"), [5, 4, 3]),
        (build_family_estimator("weibull"), [6, 4, 3]),
        (build_family_estimator("cox"), [5, 4, 3]),
        (build_family_estimator("cox", source=build_source_models()["no baseline"]), [0, 4, 3]),
        (build_family_estimator("logistic", add="marker"), [6, 5, 4]),
        (build_family_estimator("logistic", source=build_source_models()["risk"]), [2, 1, 0]),
        (build_family_estimator("weibull", source=SINGLE_TERM_SOURCE), [3, 1, 0]),
        (build_family_estimator("cox", source=build_source_models()["one horizon"]), [2, 1, 0]),
    ],
)
def test_degrees_of_freedom(estimator, df):
    result = pr.ClosedTest(estimator).fit(DATA, build_family_outcome(estimator.family))
    assert result.tests["df"].to_dict() == dict(
        zip(["none", "intercept", "slope"], df, strict=True)
    )
    assert df[-1] or result.method != "refit"  # a lone score's largest model is "slope"


@pytest.mark.parametrize("family", FAMILIES)
def test_statistics_are_likelihood_ratios(family):
    tests = (
        pr.ClosedTest(build_family_estimator(family)).fit(DATA, build_family_outcome(family)).tests
    )
    for method in tests.index:
        test_family = "exponential" if (family, method) == ("cox", "none") else family
        small, large = (
            build_family_estimator(test_family, m).fit(DATA, build_family_outcome(test_family)).llf
            for m in (method, "refit")
        )
        assert_tables_close(tests.loc[method, "statistic"], 2 * (large - small))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("design", [{"weights": "weight"}, {"cluster": "family"}], ids=str)
def test_a_sampling_design_gives_robust_wald_tests(family, design):
    design = design | {"small_sample": False}
    refit = build_family_estimator(family, "refit").fit(
        DATA, build_family_outcome(family, **design)
    )
    difference = refit.params - refit.coefficients["source"]
    difference = difference.drop(["intercept", "shape"], errors="ignore")
    wald = difference @ np.linalg.solve(
        refit.cov_params().loc[difference.index, difference.index], difference
    )
    tests = (
        pr.ClosedTest(build_family_estimator(family))
        .fit(DATA, build_family_outcome(family, **design))
        .tests
    )
    assert_tables_close(tests.loc["intercept", "statistic"], wald)


@pytest.mark.parametrize(
    ("truth", "method"),
    [("eta", "none"), ("eta + 1", "intercept"), ("eta / 2", "slope"), ("eta + x2", "refit")],
)
def test_selects_the_simplest_correct_method(truth, method):
    data = simulate_analysis_cohort(4000)
    data["y"] = np.random.default_rng(1).binomial(1, expit(data.eval(truth)))
    result = pr.ClosedTest(build_family_estimator("logistic"), alpha=0.01).fit(data, "y")
    assert result.method == method
    assert_tables_close(
        result.predict(data),
        build_family_estimator("logistic", method).fit(data, "y").predict(data),
    )
    assert (result.effect_sizes >= 1).all()
    assert result.effect_sizes.get(method, 1) < 1.15

"""Updates beyond recalibration against glm, coxph, survreg and rms (revision.R), and SciPy."""

import numpy as np
import pytest
from scipy.optimize import minimize

import prsrecal as pr
from tests.reference.cohorts import COHORT_BUILDERS, load_reference_cohort
from tests.support.reference_answers import (
    INDEX_SOURCE,
    LOGISTIC_SOURCE,
    SURVIVAL_SOURCE,
    assert_fit_matches_reference,
    build_binary_outcome,
    build_survival_outcome,
    list_reference_cases,
    load_reference_values,
)

R_VALUES = load_reference_values("revision")
CANDIDATES = ["extra", "noise", "stage"]
NESTED_MODEL_CASES = [
    (*case, f)
    for case in list_reference_cases("revision", "ladder")
    for f in R_VALUES["ladder"][case[0]][case[1]]
]


def build_estimator(family, method="slope", **settings):
    if family == "logistic":
        return pr.LogisticRecalibration(LOGISTIC_SOURCE, method, **settings)
    return pr.SurvivalRecalibration(SURVIVAL_SOURCE, method, family, **settings)


def fit_update(name, design, family, method, **settings):
    outcome = (
        build_binary_outcome(design) if family == "logistic" else build_survival_outcome(design)
    )
    return build_estimator(family, method, **settings).fit(load_reference_cohort(name), outcome)


def sort_parameter_names(result, terms):
    """Return the names in `result.params` in the order of `terms`, between intercept and shape."""
    order = ["intercept", *terms, "shape"]
    return sorted(result.params.index, key=lambda name: order.index(name.partition("[")[0]))


@pytest.mark.parametrize(("name", "design", "family"), NESTED_MODEL_CASES)
def test_refits_and_added_predictors(name, design, family):
    answers = R_VALUES["ladder"][name][design][family]
    refit = fit_update(name, design, family, "refit")
    assert_fit_matches_reference(refit, answers["refit"])
    np.testing.assert_allclose(refit.shrinkage, answers["shrinkage"], rtol=1e-6)
    assert_fit_matches_reference(
        fit_update(name, design, family, "slope", add=["extra", "stage"]), answers["add"]
    )
    assert_fit_matches_reference(
        fit_update(name, design, family, "refit", add="extra"), answers["refit_add"]
    )


@pytest.mark.parametrize(("name", "design", "family"), NESTED_MODEL_CASES)
def test_forward_selection_matches_exhaustive_search(name, design, family):
    """Two of the source's three predictors span the same models, so likelihoods are compared."""
    answers = R_VALUES["ladder"][name][design][family]
    revised = fit_update(name, design, family, "revise")
    np.testing.assert_allclose(revised.llf, answers["revise"]["loglik"], rtol=1e-9)
    extended = fit_update(name, design, family, "revise", candidates=CANDIDATES)
    np.testing.assert_allclose(extended.llf, answers["revise_candidates"]["loglik"], rtol=1e-9)
    refit, answer = (
        fit_update(name, design, family, "refit", candidates=CANDIDATES),
        answers["refit_candidates"],
    )
    assert_fit_matches_reference(refit, answer, sort_parameter_names(refit, answer["terms"]))


@pytest.mark.parametrize("name", R_VALUES["closed"])
@pytest.mark.parametrize("family", ["logistic", "cox", "exponential"])
def test_closed_test_matches_r_reference(name, family):
    outcome = "event" if family == "logistic" else build_survival_outcome("plain")
    tests = pr.ClosedTest(build_estimator(family)).fit(load_reference_cohort(name), outcome).tests
    np.testing.assert_allclose(
        tests["statistic"], R_VALUES["closed"][name]["plain"][family], rtol=1e-6
    )
    assert tests["df"].tolist() == [4, 3, 2]


@pytest.mark.parametrize("name", R_VALUES["splines"])
def test_splines_against_rms(name):
    answer = R_VALUES["splines"][name]["plain"]
    logistic_estimator = pr.LogisticRecalibration(
        pr.BinaryModel.from_logit("pi"), "spline", knots=answer["knots"]
    )
    result = logistic_estimator.fit(load_reference_cohort(name), "event")
    assert_fit_matches_reference(result, answer["logistic"])
    risks = result.predict({"pi": [-4, -1, 0.25, 1.5, 4]})
    np.testing.assert_allclose(risks, answer["risks"], rtol=1e-6)
    assert_fit_matches_reference(
        fit_update(name, "plain", "cox", "spline", knots=answer["knots"]), answer["cox"]
    )


@pytest.mark.parametrize("name", COHORT_BUILDERS)
@pytest.mark.parametrize("survival", [False, True])
def test_stacking_against_a_bounded_optimiser(name, survival):
    data = load_reference_cohort(name).head(400)
    data = data.assign(years=data["time"] + data.index * 1e-6).sort_values("years", ascending=False)
    data = data.assign(flipped=data["noise"] - data["x1"], blurred=data["noise"] + data["pi"])
    columns = ["flipped", "blurred", "pi", "x1", "x2"]
    x, event, weight = (data[c].to_numpy() for c in (columns, "event", "weight"))

    def compute_loss(theta):
        lp = x @ theta[1:]
        if survival:
            return -(weight * event) @ (lp - np.log(np.cumsum(weight * np.exp(lp))))
        return weight @ (np.log(1 + np.exp(theta[0] + lp)) - event * (theta[0] + lp))

    bounds = [(None, None)] + [(0, None)] * len(columns)
    best = minimize(compute_loss, np.zeros(len(bounds)), jac="cs", bounds=bounds, tol=1e-15).x
    if survival:
        models = {
            c: pr.SurvivalModel.from_coefficients({c: 1}, pr.WeibullBaseline(1, 1)) for c in columns
        }
        outcome = pr.TimeToEvent("years", "event", weights="weight")
    else:
        models, outcome = (
            {c: pr.BinaryModel.from_logit(c) for c in columns},
            build_binary_outcome("weights"),
        )
    weights = pr.Stack(models).fit(data, outcome).params
    np.testing.assert_allclose(weights, best[int(survival) :], atol=1e-6)


@pytest.mark.parametrize("family", ["cox", "exponential", "weibull"])
def test_a_shrunk_survival_model_has_its_baseline_estimated_again(family):
    data, answers = (
        load_reference_cohort("retinopathy"),
        R_VALUES["ladder"]["retinopathy"]["plain"][family],
    )
    result = fit_update("retinopathy", "plain", family, "refit", shrink=0.4)
    recalibrated = fit_update("retinopathy", "plain", family, "slope").params["slope"] * data["pi"]
    refitted = data[["x1", "x2", "x3"]] @ answers["refit"]["params"][family != "cox" :][:3]
    data = data.assign(pi=recalibrated + 0.4 * (refitted - recalibrated))
    level = pr.SurvivalRecalibration(INDEX_SOURCE, "intercept", family).fit(
        data, build_survival_outcome("plain")
    )
    risks = (fit.predict(data, horizon=[1, 5]) for fit in (result, level))
    np.testing.assert_allclose(*risks, rtol=1e-6)

"""One simulated cohort, with every kind of source, outcome and estimator that applies to it."""

from copy import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

import prsrecal as pr

FAMILIES = ("logistic", "exponential", "weibull", "cox")
HORIZON = 4
SMOKING = {"never": 0.0, "former": 0.2, "current": 0.5}
COEFFICIENTS = {"x1": 0.8, "x2": 0.1, "smoking": SMOKING}
BASELINE = pr.WeibullBaseline(rate=0.06, shape=1.1)
SURVIVAL_OUTCOME = pr.TimeToEvent("time", "event", horizon=HORIZON)


def simulate_analysis_cohort(row_count=900, seed=0):
    """Simulate `row_count` people from `seed`, with binary and time-to-event outcomes.

    `COEFFICIENTS` overstate the effect of x1, understate that of x2, and omit ``marker``.
    """
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        rng.normal(size=(row_count, 5)), columns=["x1", "x2", "marker", "noise", "pc"]
    )
    data["smoking"] = rng.choice(list(SMOKING), row_count)
    data["sex"] = rng.choice(["F", "M"], row_count)
    data["site"] = rng.choice(["north", "south", "west"], row_count, p=[0.5, 0.3, 0.2])
    data["stage"] = np.digitize(data["x1"], [-0.7, 0, 0.7]) + 1
    data["pgs"] = 3 + 0.02 * (data["x1"] + data["pc"])
    smoking = data["smoking"].map(SMOKING)
    data["eta"] = -1.5 + 0.8 * data["x1"] + 0.1 * data["x2"] + smoking
    data["risk"] = expit(data["eta"])
    true_predictor = 0.6 * data["x1"] + 0.5 * data["x2"] + 0.4 * data["marker"] + smoking
    true_predictor += 0.4 * (data["site"] == "south")
    data["y"] = rng.binomial(1, expit(true_predictor - 1.2))
    onset = (rng.exponential(size=row_count) / (0.06 * np.exp(true_predictor))) ** (1 / 1.2)
    times = np.array([rng.uniform(1, 12, row_count), onset, rng.exponential(15, row_count)])
    data["time"] = np.ceil(times.min(axis=0) * 12) / 12  # in months, so with many ties
    data["status"] = times.argmin(axis=0)
    data["event"] = (data["status"] == 1).astype(int)
    data["age"] = rng.integers(45, 56, row_count).astype(float)
    data["exit"] = data["age"] + data["time"]
    data["weight"] = rng.integers(1, 4, row_count)
    data["family"] = np.arange(row_count) // 3
    return data


def build_binary_source():
    """Return the logistic model with `COEFFICIENTS`."""
    return pr.BinaryModel.from_coefficients(COEFFICIENTS, intercept=-1.5)


def build_survival_source():
    """Return the survival model with `COEFFICIENTS` and `BASELINE`."""
    return pr.SurvivalModel.from_coefficients(COEFFICIENTS, BASELINE)


def build_family_estimator(family, method="slope", source=None, **settings):
    """Return the estimator of `family` with `method` and `settings`.

    `source` defaults to the model with `COEFFICIENTS`.
    """
    if family == "logistic":
        return pr.LogisticRecalibration(source or build_binary_source(), method, **settings)
    return pr.SurvivalRecalibration(source or build_survival_source(), method, family, **settings)


def build_family_outcome(family, **sampling_options):
    """Return the binary or survival outcome that `family` requires, with `sampling_options`."""
    return (
        pr.Binary("y", **sampling_options)
        if family == "logistic"
        else replace(SURVIVAL_OUTCOME, **sampling_options)
    )


@cache
def build_source_models():
    """Return one cached source model of each kind, by name."""
    binary = pr.BinaryModel
    survival = pr.SurvivalModel
    reference = simulate_analysis_cohort(seed=1)
    z = pr.adjust_ancestry("pgs", pcs=["pc"], reference=reference)
    terms = {
        pr.terms.spline("x1", [-1, 0, 1]): [0.7, 0.1],
        pr.terms.product("x1", "x2"): 0.1,
        "smoking": SMOKING,
    }
    survival_table = {
        "stage": [1, 2, 3, 4] * 2,
        "time": [2] * 4 + [5] * 4,
        "survival": [0.95, 0.9, 0.85, 0.7, 0.87, 0.75, 0.65, 0.4],
    }
    rates = pd.DataFrame({"age": [40, 50, 60, 70] * 2, "sex": [*"FFFFMMMM"]})
    rates["rate"] = [0.05, 0.07, 0.09, 0.1, 0.06, 0.08, 0.1, 0.11]
    death_rates = rates.assign(rate=rates["rate"] / 2)
    piecewise_baseline = pr.PiecewiseBaseline([1, 3, 5], [0.06, 0.2, 0.36])
    competing = pr.TimeToEvent("time", "status", cause=1)
    return {
        "risk": binary.from_risk("risk"),
        "logit": binary.from_logit("eta"),
        "score": binary.from_score("pgs"),
        "terms": binary.from_coefficients(terms, intercept=-1.5),
        "adjusted": binary.from_prevalence(0.25, {z: 0.6}),
        "updated": build_family_estimator("logistic", "spline").fit(reference, "y").model,
        "weibull": survival.from_coefficients(terms, BASELINE),
        "piecewise": survival.from_coefficients(COEFFICIENTS, piecewise_baseline),
        "no baseline": survival.from_coefficients(COEFFICIENTS),
        "one horizon": survival.from_risk("risk", horizon=HORIZON),
        "table": survival.from_survival_table(survival_table, group="stage"),
        "incidence": survival.from_incidence(
            rates, {z: 0.6}, competing=death_rates, by="sex", per=1
        ),
        "updated cox": build_family_estimator("cox").fit(reference, competing).model,
        "by period": build_family_estimator("exponential", periods=[2])
        .fit(reference, SURVIVAL_OUTCOME)
        .model,
    }


def assert_tables_close(actual, expected, tolerance=1e-8):
    """Assert that `actual` equals `expected` by position, to `tolerance` (atol and rtol)."""
    np.testing.assert_allclose(
        np.asarray(actual, float), np.asarray(expected, float), rtol=tolerance, atol=tolerance
    )

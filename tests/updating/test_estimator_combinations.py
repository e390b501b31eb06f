"""Sources, estimators, wrappers, outcomes and sampling designs work together, end to end."""

from copy import replace

import numpy as np
import pytest

import prsrecal as pr
from tests.support.analyses import (
    HORIZON,
    SMOKING,
    SURVIVAL_OUTCOME,
    build_family_estimator,
    build_source_models,
    simulate_analysis_cohort,
)

DATA = simulate_analysis_cohort(600)
TRUE_MODEL = pr.BinaryModel.from_coefficients(
    {
        "x1": 0.6,
        "x2": 0.5,
        "marker": 0.4,
        "smoking": SMOKING,
        "site": {"north": 0, "south": 0.4, "west": 0},
    },
    intercept=-1.2,
)
OUTCOMES = {
    "binary": pr.Binary("y"),
    "prevalence": pr.Binary("y", prevalence=0.2, matched=False),
    "censored": SURVIVAL_OUTCOME,
    "competing": pr.TimeToEvent("time", "status", cause=1, horizon=HORIZON),
    "ages": pr.TimeToEvent("exit", "event", entry="age", horizon=HORIZON),
    "competing ages": pr.TimeToEvent("exit", "status", entry="age", cause=1, horizon=HORIZON),
}
DESIGNS = {"weights": "weight", "cluster": "family"}
WRAPPERS = {
    "closed": pr.ClosedTest,
    "pooled": lambda estimator: pr.ByGroup(estimator, "site"),
    "separate": lambda estimator: pr.ByGroup(estimator, "sex", "none"),
    "stack": lambda estimator: pr.Stack(
        [estimator.source, build_family_estimator(estimator.family).source]
    ),
}
# The source, family, settings, wrappers from the inside out, outcome and sampling design.
COMBINATIONS = [
    ("risk", "logistic", {"method": "intercept"}, "pooled", "prevalence", "cluster"),
    ("risk", "logistic", {}, "stack pooled", "binary", "weights"),
    ("logit", "logistic", {"add": "marker"}, "closed", "competing", "weights"),
    ("score", "logistic", {"method": "spline"}, "separate", "prevalence", "weights"),
    ("terms", "logistic", {"method": "revise", "firth": True}, "", "ages", "weights cluster"),
    ("terms", "logistic", {"firth": True}, "closed separate", "binary", ""),
    ("adjusted", "logistic", {"candidates": ["x2", "noise"]}, "separate pooled", "censored", ""),
    ("updated", "logistic", {"method": "refit"}, "", "prevalence", ""),
    ("one horizon", "logistic", {}, "pooled", "competing ages", "cluster"),
    ("one horizon", "exponential", {"method": "intercept"}, "", "competing", "weights"),
    ("one horizon", "weibull", {}, "closed", "censored", "cluster"),
    ("one horizon", "cox", {"method": "spline"}, "", "ages", ""),
    ("weibull", "exponential", {"periods": [2]}, "pooled", "competing", "cluster"),
    ("weibull", "weibull", {"method": "refit"}, "separate", "competing", ""),
    ("weibull", "cox", {"method": "revise"}, "", "competing ages", "weights cluster"),
    ("piecewise", "weibull", {"method": "spline"}, "pooled", "censored", "weights"),
    ("piecewise", "cox", {"periods": [1, 2]}, "", "competing", "weights"),
    ("no baseline", "cox", {"add": "marker"}, "closed pooled", "ages", "cluster"),
    ("no baseline", "cox", {}, "stack", "competing", "weights"),
    ("table", "exponential", {"candidates": "x2"}, "pooled separate", "censored", ""),
    ("table", "cox", {"method": "intercept"}, "pooled", "competing", ""),
    ("incidence", "exponential", {}, "closed", "competing ages", "weights"),
    ("incidence", "weibull", {"method": "intercept", "add": "x2"}, "", "competing ages", ""),
    ("incidence", "cox", {}, "pooled", "competing ages", "cluster"),
    ("updated cox", "exponential", {"method": "revise"}, "", "competing", ""),
    ("updated cox", "weibull", {}, "pooled", "competing", "weights"),
    ("by period", "cox", {"method": "revise"}, "", "competing", ""),
    ("by period", "cox", {}, "closed", "censored", "weights"),
]


def build_wrapped_estimator(source, family, settings, wrappers):
    """Return the estimator of `source` in `family` with `settings`, inside the named `wrappers`."""
    estimator = build_family_estimator(family, source=build_source_models()[source], **settings)
    for wrapper in wrappers.split():
        estimator = WRAPPERS[wrapper](estimator)
    return estimator


@pytest.mark.parametrize(
    ("source", "family", "settings", "wrappers", "kind", "design"), COMBINATIONS, ids=str
)
def test_combination_fits_predicts_and_validates(
    source, family, settings, wrappers, kind, design, tmp_path
):
    estimator = build_wrapped_estimator(source, family, settings, wrappers)
    outcome = replace(OUTCOMES[kind], **{role: DESIGNS[role] for role in design.split()})
    result = estimator.fit(DATA, outcome)
    assert np.isfinite([*result.params, *result.bse]).all()
    assert f"{len(DATA)} people" in result.summary()

    window = {} if family == "logistic" else {"start": outcome.entry}
    risks = result.predict(DATA, interval=True, **window)
    assert risks.eval("0 < lower < risk < upper <= 1").all()
    width = risks.eval("upper - lower").median()
    if candidates := settings.get("candidates"):  # Intervals then allow for every candidate.
        included = build_wrapped_estimator(
            source, family, {"add": candidates, "shrink": False}, wrappers
        )
        included_risks = included.fit(DATA, outcome).predict(DATA, interval=True, **window)
        assert width == pytest.approx(included_risks.eval("upper - lower").median(), rel=0.25)
    else:
        assert width < 0.3
    pr.save(result, tmp_path / "model.json")
    assert pr.load(tmp_path / "model.json").predict(DATA, interval=True, **window).equals(risks)

    assessments = {
        "apparent": pr.assess(result, DATA, outcome),
        "cross-validated": pr.cross_validate(estimator, DATA, outcome, folds=3, seed=1),
        "bootstrap-corrected": pr.bootstrap(estimator, DATA, outcome, replicates=2, seed=1),
    }
    apparent = assessments["apparent"].metrics

    # An interval for one person is at least about as wide as that for the mean risk. With k
    # parameters the mean leverage is k / n, so it is at most about sqrt(k) times as wide.
    observed, observed_se = apparent.loc["observed", ["estimate", "se"]]
    binomial_se = np.sqrt(observed * (1 - observed) / len(DATA))  # For a known prevalence.
    mean_risk_width = 2 * 1.96 * max(observed_se, binomial_se)
    parameter_count = sum(len(block.covariance) for block in result.model.uncertainty)
    assert 0.75 < width / mean_risk_width < 1.5 * np.sqrt(parameter_count)

    # The update discriminates, but no better than the predictor that generated the outcomes.
    auc, auc_se = apparent.loc["auc", ["estimate", "se"]]
    true_auc = pr.assess(TRUE_MODEL, DATA, outcome).metrics.loc["auc", "estimate"]
    assert 0.5 + 3 * auc_se < auc < true_auc + auc_se
    oe_ratio_se = apparent.loc["oe_ratio", "se"]
    for evidence, assessment in assessments.items():
        assert (assessment.kind, assessment.failures) == (evidence, {})
        assert assessment.metrics["estimate"].notna().all()
        assert assessment.metrics.loc["oe_ratio", "estimate"] == pytest.approx(
            1, abs=2 * oe_ratio_se
        )
        assert assessment.metrics.loc["auc", "estimate"] == pytest.approx(auc, abs=3 * auc_se)

    assert 0 < result.curvature(DATA)["p_value"] <= 1
    if family != "logistic":
        assert 0 < result.proportional_hazards(DATA).loc["constant slope", "p_value"] <= 1
    if wrappers in ("", "closed"):
        assert result.influence(DATA).columns.equals(result.params.index)

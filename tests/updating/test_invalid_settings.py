"""A setting that is wrong, or that would be ignored, is refused with a reason."""

from copy import replace

import numpy as np
import pytest

import prsrecal as pr
from tests.support.analyses import (
    SURVIVAL_OUTCOME,
    build_binary_source,
    build_family_estimator,
    build_source_models,
    simulate_analysis_cohort,
)

DATA = simulate_analysis_cohort(400)
LOGISTIC, COX = build_family_estimator("logistic"), build_family_estimator("cox")
AT_ENTRY = pr.TimeToEvent("exit", "event", entry="age")


def fit_binary():
    return LOGISTIC.fit(DATA, "y")


def fit_survival():
    return COX.fit(DATA, SURVIVAL_OUTCOME)


INVALID_CALLS_BY_MESSAGE = {
    "Did you mean 'slope'": lambda: build_family_estimator("logistic", "Slope"),
    "Did you mean 'weibull'": lambda: build_family_estimator("wiebull"),
    "Expected a model": lambda: pr.LogisticRecalibration("risk"),
    "Use LogisticRecalibration": lambda: pr.SurvivalRecalibration(build_binary_source()),
    "Use SurvivalRecalibration": lambda: pr.LogisticRecalibration(COX.source),
    "raw score has no risk scale": lambda: build_family_estimator(
        "logistic", "intercept", build_source_models()["score"]
    ),
    "raw score has no risks": lambda: build_source_models()["score"].predict(DATA),
    "needs family='cox'": lambda: build_family_estimator(
        "weibull", source=build_source_models()["no baseline"]
    ),
    "takes no new predictors": lambda: build_family_estimator("cox", "none", add="marker"),
    "nothing to shrink": lambda: build_family_estimator("cox", shrink=0.5),
    "from 0 to 1": lambda: build_family_estimator("cox", "refit", shrink=50),
    "entry_level is for selection": lambda: build_family_estimator("cox", "refit", entry_level=0.1),
    "`knots` is for": lambda: build_family_estimator("cox", knots=4),
    "`periods` is for": lambda: build_family_estimator("cox", "refit", periods=[2]),
    "increasing": lambda: build_family_estimator("cox", periods=[2, 1]),
    "fits nothing by Firth": lambda: build_family_estimator("logistic", "none", firth=True),
    "firth": lambda: build_family_estimator("logistic", firth="no").fit(DATA, "y"),
    "give their name": lambda: build_family_estimator("cox", add=DATA["marker"]),
    "coefficient": lambda: build_family_estimator("logistic", add={"marker": 0.3}),
    "chooses the method itself": lambda: pr.ClosedTest(build_family_estimator("cox", "spline")),
    "put it inside": lambda: pr.ClosedTest(pr.ByGroup(COX, "site")),
    "fits nothing by group": lambda: pr.ByGroup(build_family_estimator("cox", "none"), "site"),
    "`spread` is for": lambda: pr.ByGroup(COX, "site", "none", spread={"level": 1}),
    "limit is 1,000": lambda: pr.ByGroup(LOGISTIC, "x1").fit(simulate_analysis_cohort(1100), "y"),
    "Expected an estimator": lambda: pr.ByGroup(build_binary_source(), "site"),
    "not both": lambda: pr.Stack([LOGISTIC.source, COX.source]),
    "names of columns, not their values": lambda: LOGISTIC.fit(DATA, DATA["y"]),
    "column": lambda: LOGISTIC.fit(DATA, None),
    "prevalence must be": lambda: pr.Binary("y", prevalence=4),
    "needs follow-up": lambda: COX.fit(DATA, "y"),
    "Give `horizon`": lambda: LOGISTIC.fit(DATA, pr.TimeToEvent("time", "event")),
    "no event of cause 3": lambda: COX.fit(DATA, pr.TimeToEvent("time", "status", cause=3)),
    "too few to estimate errors": lambda: LOGISTIC.fit(DATA, pr.Binary("y", cluster="sex")),
    "as ages": lambda: build_family_estimator(
        "weibull", source=build_source_models()["incidence"]
    ).fit(DATA, replace(SURVIVAL_OUTCOME, competing_events="censored")),
    "since entry": lambda: build_family_estimator(
        "weibull", source=build_source_models()["one horizon"]
    ).fit(DATA, AT_ENTRY),
    "Use the model's": lambda: build_family_estimator(
        "logistic", source=build_source_models()["one horizon"]
    ).fit(DATA, pr.TimeToEvent("time", "event", horizon=2)),
    "Leave out horizon": lambda: fit_binary().predict(DATA, 5),
    "above 0 and below 1": lambda: fit_binary().predict(DATA, interval=95),
    "interval": lambda: fit_binary().predict(DATA, interval="yes"),
    "holds no covariance": lambda: build_binary_source().predict(DATA, interval=True),
    "start.*finite number": lambda: fit_survival().predict(DATA, 2, start=np.nan),
    "cannot be negative": lambda: fit_survival().predict(DATA, 2, start=-1),
    "either `horizon` or `until`": lambda: fit_survival().predict(DATA, 2, until=3),
    "Pass the fitting data": lambda: fit_binary().influence(DATA[1:]),
    "Only a survival model": lambda: fit_binary().proportional_hazards(DATA),
    "coefficient of x1": lambda: pr.BinaryModel.from_coefficients({"x1": np.nan}, 0),
    r"take -ln\(S\)": lambda: pr.PiecewiseBaseline([1, 2], [0.9, 0.8]),
    "implausibly high": lambda: pr.SurvivalModel.from_incidence(
        {"age": [40, 50], "rate": [120, 300]}, {"x1": 1}
    ),
    "knots": lambda: pr.terms.spline("x1", 4),
    "pcs|principal components": lambda: pr.adjust_ancestry("pgs", pcs=4, reference=DATA),
    "call fit": lambda: pr.assess(LOGISTIC, DATA, "y"),
    "threshold must be": lambda: pr.assess(fit_binary(), DATA, "y").at_thresholds(10),
    "use assess": lambda: pr.cross_validate(fit_binary(), DATA, "y"),
    "there are 400": lambda: pr.cross_validate(LOGISTIC, DATA, "y", folds=401),
    "takes no folds": lambda: pr.cross_validate(LOGISTIC, DATA, "y", 5, leave_out="site"),
    "name": lambda: pr.cross_validate(LOGISTIC, DATA, "y", leave_out=["site"]),
    "itself fitted": lambda: pr.bootstrap(
        build_family_estimator("logistic", source=fit_binary()), DATA, "y"
    ),
    "up to 360": lambda: pr.learning_curve(LOGISTIC, DATA, "y", [400]),
    "`scores` takes": lambda: pr.screen(None, DATA, "y"),
}


@pytest.mark.parametrize("reason", INVALID_CALLS_BY_MESSAGE)
def test_invalid_call_raises_input_error(reason):
    with pytest.raises(pr.InputError, match=reason):
        INVALID_CALLS_BY_MESSAGE[reason]()

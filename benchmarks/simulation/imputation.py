"""Measure bias and coverage after multiple imputation of a predictor that is 30% missing."""

import warnings
from copy import replace

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import prsrecal as pr
from benchmarks.simulation.assumption_cohorts import (
    TEN_YEARS,
    build_follow_up_table,
    draw_binary_outcomes,
)
from benchmarks.simulation.study import DrawResult, Study, with_fast_solver

TRUE_SLOPE = 0.8
COEFFICIENTS = {"x": 0.9, "age": 0.5, "smoking": {"never": 0, "former": 0.3, "current": 0.8}}
BINARY_SOURCE = pr.BinaryModel.from_coefficients(COEFFICIENTS, intercept=0)
ESTIMATORS = {
    "logistic": pr.LogisticRecalibration(BINARY_SOURCE),
    "cox": pr.SurvivalRecalibration(pr.SurvivalModel.from_coefficients(COEFFICIENTS)),
}
PATIENT = {"x": [1.0], "age": [1.0], "smoking": ["current"], "risk": [expit(2.2)]}


def simulate_draw(
    rng: np.random.Generator, family: str, missing_columns: str, row_count: int = 2000
) -> DrawResult:
    """Fit `family` to ten imputations of `row_count` people; check its slope and one risk.

    `missing_columns` is space-separated. Their values are missing at random: more often in the
    young and in those without the event.
    """
    age = rng.normal(size=row_count)
    people = {"age": age, "x": 0.4 * age + 0.9 * rng.normal(size=row_count)}
    people["smoking"] = np.array(["never", "former", "current"])[
        rng.binomial(2, expit(age / 2 - 0.5))
    ]
    source_index = BINARY_SOURCE.lp.evaluate(people).to_numpy()
    linear_predictor = TRUE_SLOPE * source_index - 2.2
    estimator = with_fast_solver(ESTIMATORS[family])
    data = pd.DataFrame(people).assign(
        event=draw_binary_outcomes(rng, expit(linear_predictor)), risk=expit(source_index)
    )
    outcome = pr.Binary("event")
    true_risk = expit(TRUE_SLOPE * logit(PATIENT["risk"][0]) - 2.2)
    if family == "cox":
        data = build_follow_up_table(
            rng.exponential(10 / np.exp(linear_predictor)), rng.uniform(4, 20, row_count), **people
        )
        outcome = TEN_YEARS
        true_risk = -np.expm1(-np.exp(logit(true_risk)))
    if missing_columns == "risk":
        estimator = replace(estimator, source=pr.BinaryModel.from_risk("risk"))
    for name in missing_columns.split():
        data[name] = data[name].mask(
            rng.random(row_count) < expit(-0.75 - 0.6 * age - data["event"])
        )
    with warnings.catch_warnings(action="ignore", category=pr.DataWarning):
        imputations = pr.impute(
            data, [*estimator.columns, "age"], outcome, m=10, seed=int(rng.integers(2**31))
        )
        result = estimator.fit(imputations, outcome)
    (lower, upper) = result.conf_int().loc["slope"]
    risk = result.predict(PATIENT, interval=True)
    return {
        "slope": result.params["slope"],
        "covers": 100.0 * (lower < TRUE_SLOPE < upper),
        "risk / true": risk["risk"].item() / true_risk,
        "risk covers": 100.0 * (risk["lower"].item() < true_risk < risk["upper"].item()),
    }


def summarise_draws(draws: pd.DataFrame) -> pd.Series:
    """Return the means of `draws` and the standard error of the mean slope."""
    return pd.Series({**draws.mean(), "slope se": draws["slope"].sem()})


CELLS = [("logistic", "x"), ("logistic", "x smoking"), ("logistic", "risk"), ("cox", "x")]
STUDY = Study(("family", "missing"), CELLS, 400, simulate_draw, summarise_draws)

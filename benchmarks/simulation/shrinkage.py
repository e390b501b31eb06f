"""Evaluate shrinkage: its degrees of freedom after selection, and its rule for added predictors."""

from copy import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import prsrecal as pr
from benchmarks.simulation.assumption_cohorts import (
    PC_NAMES,
    simulate_correlated_scores,
    simulate_null_pcs,
)
from benchmarks.simulation.assumptions import LOGIT_SOURCE
from benchmarks.simulation.population import compute_logistic_slope
from benchmarks.simulation.study import DrawResult, Study, fit_without_warnings

PREDICTOR_NAMES = [f"x{j}" for j in range(16)]
SOURCE_COEFFICIENTS = np.r_[np.linspace(0.5, 0.15, 8), np.zeros(8)]
"""The source has eight predictors; the other eight are candidates."""
DEPARTURES = {
    "null": np.zeros(16),
    "sparse": 0.35 * (np.eye(16)[4] + np.eye(16)[8]),
    "dense": 0.125 * np.resize([1, -1], 16),
}
"""The true coefficients minus 0.85 times the source's."""
SOURCE = pr.BinaryModel.from_coefficients(
    dict(zip(PREDICTOR_NAMES[:8], SOURCE_COEFFICIENTS[:8], strict=True)), intercept=-1.3
)
REVISION = pr.LogisticRecalibration(SOURCE, "revise", candidates=PREDICTOR_NAMES[8:])
TEST_PREDICTORS = np.random.default_rng(0).standard_normal((16, 4000))


def simulate_draw(rng: np.random.Generator, departure: str, row_count: int) -> DrawResult:
    """Return each shrinkage rule's test error and slope, after selection in `row_count` people.

    `departure` is a key of `DEPARTURES`. The rules ``candidates`` and ``chosen`` shrink by ``max(0,
    1 - df / chi2)``, where df counts the candidate terms or the selected terms.
    """
    true_coefficients = 0.85 * SOURCE_COEFFICIENTS + DEPARTURES[departure]
    predictors = rng.standard_normal((16, row_count))
    data = dict(
        zip(PREDICTOR_NAMES, predictors, strict=True),
        y=rng.random(row_count) < expit(true_coefficients @ predictors - 1.6),
    )
    unshrunk = fit_without_warnings(replace(REVISION, shrink=False), data, "y")
    chi2, candidate_count = unshrunk.tests.loc["no gain over recalibration", ["statistic", "df"]]
    selected_count = len(unshrunk.params) - 2
    rules = ["recalibrated", "default", "candidates", "chosen", "unshrunk"]
    results = dict.fromkeys(rules, unshrunk)
    if selected_count:
        results["default"] = fit_without_warnings(REVISION, data, "y")
        results["recalibrated"] = fit_without_warnings(pr.LogisticRecalibration(SOURCE), data, "y")
        for rule, df in (("candidates", candidate_count), ("chosen", selected_count)):
            results[rule] = fit_without_warnings(
                replace(REVISION, shrink=max(0.0, 1 - df / chi2)), data, "y"
            )
    row = {}
    true_risk = expit(true_coefficients @ TEST_PREDICTORS - 1.6)
    for rule, result in results.items():
        predicted = result.predict(
            dict(zip(PREDICTOR_NAMES, TEST_PREDICTORS, strict=True))
        ).to_numpy()
        row[f"error {rule}"] = np.mean((predicted - true_risk) ** 2)
        row[f"slope {rule}"] = compute_logistic_slope(logit(predicted), true_risk)
    return row


def summarise_draws(draws: pd.DataFrame) -> pd.Series:
    """Return the root mean square errors of `draws` in percentage points, and median slopes."""
    errors = 100 * np.sqrt(draws.filter(like="error").mean())
    return pd.concat([errors, draws.filter(like="slope").median()])


STUDY = Study(
    ("truth", "n"),
    [(departure, row_count) for departure in DEPARTURES for row_count in (250, 1000, 4000)],
    150,
    simulate_draw,
    summarise_draws,
)


def simulate_added_predictors(
    rng: np.random.Generator, correlation: float, row_count: int
) -> DrawResult:
    """Return each rule's test error and first coefficient, after a fit to `row_count` people.

    The added predictors are a score and ten null PCs if `correlation` is 0, and otherwise ten
    correlated scores.
    """
    if correlation:
        names = PC_NAMES
        simulate_cohort = partial(simulate_correlated_scores, correlation=correlation)
    else:
        names, simulate_cohort = ["z", *PC_NAMES], simulate_null_pcs
    data = simulate_cohort(rng, row_count)
    test_data = simulate_cohort(rng, 4000)
    row = {}
    rules = {"default": (names, True), "common": (names, "common"), "alone": (names[:1], True)}
    for rule, (added_columns, shrink) in rules.items():
        result = fit_without_warnings(
            pr.LogisticRecalibration(LOGIT_SOURCE, add=added_columns, shrink=shrink), data, "event"
        )
        row[f"error {rule}"] = np.mean((result.predict(test_data) - test_data["true"]) ** 2)
        row[f"slope of the first, {rule}"] = result.coefficients.loc[names[0], "final"]
    return row


def summarise_added_draws(draws: pd.DataFrame) -> pd.Series:
    """Return the root mean square errors of `draws` in percentage points, and mean coefficients."""
    errors = 100 * np.sqrt(draws.filter(like="error").mean())
    return pd.concat([errors, draws.filter(like="slope").mean()])


ADDED_PREDICTORS_STUDY = Study(
    ("correlation", "n"),
    [
        (correlation, row_count)
        for correlation in (0.0, 0.3, 0.7)
        for row_count in (500, 2000, 8000)
    ],
    200,
    simulate_added_predictors,
    summarise_added_draws,
)

"""Evaluate `ByContext` for a score whose effect decreases with genetic distance and with age."""

import numpy as np
import pandas as pd
from scipy.special import expit

import prsrecal as pr
from benchmarks.simulation.assumption_cohorts import build_follow_up_table
from benchmarks.simulation.study import DrawResult, Study, fit_without_warnings

CONTEXT_COLUMNS = ["distance", "age", "sex"]
ESTIMATORS = {
    "logistic": pr.LogisticRecalibration(pr.BinaryModel.from_logit("eta"), add="z"),
    "cox": pr.SurvivalRecalibration(pr.SurvivalModel.from_coefficients({"eta": 1}), add="z"),
}


def simulate_admixed_cohort(rng: np.random.Generator, row_count: int, varies: bool) -> pd.DataFrame:
    """Simulate `row_count` people, half of them genetically close to the score's training sample.

    ``lp`` is the true linear predictor. If `varies`, its level and the effect of ``z`` depend on
    the context, through functions that no spline represents exactly.
    """
    distance = np.where(
        rng.random(row_count) < 0.5, rng.exponential(0.05, row_count), rng.beta(2, 2, row_count)
    )
    age = rng.uniform(40, 70, row_count)
    is_male = rng.random(row_count) < 0.5
    z = rng.normal(size=row_count)
    eta = -2.5 + 0.04 * (age - 55) + 0.3 * (is_male - 0.5) + rng.normal(0, 0.4, row_count)
    level_shift = 0.45 * np.tanh(1.5 * distance) - 0.15
    slope_shift = (
        0.45 * (np.exp(-1.5 * distance) - 0.7) - 0.008 * (age - 55) + 0.08 * (is_male - 0.5)
    )
    columns = {"distance": distance, "age": age, "sex": np.where(is_male, "M", "F"), "z": z}
    return pd.DataFrame(columns).assign(
        eta=eta, lp=eta + 0.45 * z + varies * (level_shift + slope_shift * z)
    )


def simulate_context_draw(
    rng: np.random.Generator, family: str, sampling: str, varies: bool, row_count: int
) -> DrawResult:
    """Compare an overall fit of `family` with a fit by context, in new people.

    The training cohort has `row_count` people, whose non-cases are subsampled if `sampling` is
    ``weights``. `varies` sets whether the true calibration depends on the context.
    """
    data = simulate_admixed_cohort(rng, row_count, varies)
    test_data = simulate_admixed_cohort(rng, 2000, varies)
    sampling_options = {"weights": "w"} if sampling == "weights" else {}
    if family == "logistic":
        data = data.assign(event=rng.random(row_count) < expit(data["lp"]))
        true_risk = expit(test_data["lp"])
        outcome: pr.Binary | pr.TimeToEvent = pr.Binary("event", **sampling_options)
    else:
        onset = rng.exponential(10 / np.exp(data["lp"]))
        data = build_follow_up_table(onset, rng.uniform(5, 25, row_count), **data)
        true_risk = -np.expm1(-np.exp(test_data["lp"]))
        outcome = pr.TimeToEvent("time", "event", horizon=10, **sampling_options)
    if sampling_options:
        is_case = data["event"] == 1
        data = data.assign(w=np.where(is_case, 1, 5))[is_case | (rng.random(row_count) < 0.2)]
    overall_risk = fit_without_warnings(ESTIMATORS[family], data, outcome).predict(test_data)
    result = fit_without_warnings(pr.ByContext(ESTIMATORS[family], CONTEXT_COLUMNS), data, outcome)
    risks = result.predict(test_data, interval=True)
    return {
        "error overall": np.mean((overall_risk - true_risk) ** 2),
        "error by context": np.mean((risks["risk"] - true_risk) ** 2),
        "covers": true_risk.between(risks["lower"], risks["upper"]).mean(),
        "finds variation": result.tests.loc["nothing varies", "p_value"] < 0.05,
    }


def summarise_context_draws(draws: pd.DataFrame) -> pd.Series:
    """Return root mean square errors in percentage points, and the other means of `draws` in %."""
    means = draws.astype(float).mean()
    return 100 * means.mask(means.index.str.startswith("error"), np.sqrt(means))


CELLS = [
    (family, sampling, varies, row_count)
    for family, sampling, row_count in (
        ("logistic", "cohort", 60_000),
        ("logistic", "cohort", 5000),
        ("logistic", "weights", 60_000),
        ("cox", "cohort", 60_000),
    )
    for varies in (True, False)
]
STUDY = Study(
    ("family", "sampling", "varies", "n"),
    CELLS,
    100,
    simulate_context_draw,
    summarise_context_draws,
)

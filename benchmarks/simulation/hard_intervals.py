"""Measure the coverage of 95% intervals after model selection, and with only six clusters."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

import prsrecal as pr
from benchmarks.simulation.assumption_cohorts import (
    TEN_YEARS,
    build_follow_up_table,
    draw_binary_outcomes,
)
from benchmarks.simulation.coverage import build_estimator, check_coverage
from benchmarks.simulation.study import DrawResult, Study, compute_percentages, fit_without_warnings

CANDIDATES = [f"x{j}" for j in range(5)]
PATIENTS = pd.DataFrame(0.0, ["typical", "high", "unusual"], ["eta", *CANDIDATES]).assign(
    eta=[-2.5, -0.64, -2.5], x0=[0, 0, 2.33]
)
"""Patients at the median, and at the 99th percentile of the source or of the first candidate."""
SOURCES = {
    "logistic": pr.BinaryModel.from_logit("eta"),
    "cox": pr.SurvivalModel.from_coefficients({"eta": 1}, pr.WeibullBaseline(0.1, 1)),
}


def _compute_risk(family: str, linear_predictor: Any) -> Any:
    """Convert `linear_predictor` to a risk with the inverse link of `family`."""
    return expit(linear_predictor) if family == "logistic" else -np.expm1(-np.exp(linear_predictor))


def _add_outcomes(
    rng: np.random.Generator, family: str, people: Any, linear_predictor: Any
) -> pd.DataFrame:
    """Return `people` with outcomes of `family` drawn from `linear_predictor`."""
    if family == "logistic":
        return pd.DataFrame({**people, "event": draw_binary_outcomes(rng, expit(linear_predictor))})
    return build_follow_up_table(
        rng.exponential(10 / np.exp(linear_predictor)),
        rng.uniform(5, 25, len(linear_predictor)),
        **people,
    )


def simulate_model_selection(
    rng: np.random.Generator, family: str, selection_method: str, effect_size: float
) -> DrawResult:
    """Record whether each patient's risk interval covers after `selection_method` in `family`.

    For the closed test, the source's true slope is ``1 - effect_size``. For forward selection, the
    first candidate's true coefficient is `effect_size`.
    """
    people = {name: rng.normal(size=2000) for name in CANDIDATES}
    people["eta"] = rng.normal(-2.5, 0.8, 2000)

    def compute_true_predictor(table: Any) -> Any:
        """Return the true linear predictor of each row of `table`."""
        departure = -table["eta"] - 2 if selection_method == "closed test" else table["x0"]
        return np.asarray(table["eta"] + effect_size * departure)

    estimator = build_estimator(family, SOURCES[family])
    if selection_method == "closed test":
        estimator = pr.ClosedTest(estimator)
    else:
        estimator = type(estimator)(estimator.source, candidates=CANDIDATES)
    data = _add_outcomes(rng, family, people, compute_true_predictor(people))
    result = fit_without_warnings(estimator, data, "event" if family == "logistic" else TEN_YEARS)
    truth = dict(
        zip(PATIENTS.index, _compute_risk(family, compute_true_predictor(PATIENTS)), strict=True)
    )
    return check_coverage(result.predict(PATIENTS, interval=True), truth)


def simulate_six_centres(rng: np.random.Generator, family: str) -> DrawResult:
    """Record the coverage of cluster-robust intervals for `family` with six centres.

    The centres have unequal sizes, and their levels have a standard deviation of 0.3.
    """
    relative_sizes = rng.lognormal(0, 0.7, 6)
    centre = rng.choice(6, 3000, p=relative_sizes / relative_sizes.sum())
    eta = rng.normal(-2, 0.8, 3000)
    linear_predictor = eta + rng.normal(0, 0.3, 6)[centre]
    data = _add_outcomes(rng, family, {"eta": eta, "centre": centre}, linear_predictor)
    outcome: Any = pr.Binary("event", cluster="centre")
    if family == "cox":
        outcome = pr.TimeToEvent("time", "event", horizon=10, cluster="centre")
    normal_quantiles = ndtri(np.linspace(0.0005, 0.9995, 1000))
    true_mean, predicted_mean = (
        _compute_risk(family, -2 + sd * normal_quantiles).mean() for sd in (np.hypot(0.8, 0.3), 0.8)
    )
    with warnings.catch_warnings(action="ignore", category=pr.DataWarning):
        result = fit_without_warnings(build_estimator(family, SOURCES[family]), data, outcome)
        metrics = pr.assess(SOURCES[family], data, outcome).metrics
    risks = {
        name: _compute_risk(family, patient_eta + 0.3 * normal_quantiles).mean()
        for name, patient_eta in PATIENTS["eta"][:2].items()
    }
    return (
        check_coverage(result.calibration, {"oe_ratio": true_mean / predicted_mean})
        | check_coverage(metrics, {"observed": true_mean})
        | check_coverage(result.predict(PATIENTS, interval=True), risks, "risk ")
    )


STUDIES = {
    "after-selection": Study(
        ("family", "how", "size"),
        [
            (family, selection_method, effect_size)
            for family in SOURCES
            for selection_method in ("closed test", "forward selection")
            for effect_size in (0.0, 0.1, 0.2, 0.4)
        ],
        500,
        simulate_model_selection,
        compute_percentages,
    ),
    "six-centres": Study(
        ("family",), [(name,) for name in SOURCES], 1000, simulate_six_centres, compute_percentages
    ),
}

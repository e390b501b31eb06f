"""Compare the error of the smooth Cox baseline between its knots with that of a step function."""

import warnings

import numpy as np
import pandas as pd

import prsrecal as pr
from benchmarks.simulation.assumption_cohorts import TEN_YEARS, build_follow_up_table
from benchmarks.simulation.assumptions import SCORE_SOURCE
from benchmarks.simulation.study import DrawResult, Study, fit_without_warnings

TIME_GRID = np.linspace(0, 10, 2001)
CUMULATIVE_HAZARDS = {
    "early": (TIME_GRID / 10) ** 0.4,
    "constant": TIME_GRID / 10,
    "rising": np.expm1(0.2 * TIME_GRID) / np.expm1(2),
    "hump": -np.expm1(-((TIME_GRID / 3) ** 3)) * 0.6 + 0.04 * TIME_GRID,
}
"""Cumulative hazards, which reach 1 at ten years."""
PREDICTION_TIMES = np.arange(0.137, 10, 0.25)
PATIENTS = {"z": np.array([-1.0, 0, 1, 2])}


def simulate_draw(rng: np.random.Generator, shape: str, event_count: int) -> DrawResult:
    """Return each baseline's mean squared risk error for hazard `shape` and `event_count`."""
    row_count, hazard = 7 * event_count, 0.18 * CUMULATIVE_HAZARDS[shape]
    z = rng.normal(size=row_count)
    onset = np.interp(
        rng.exponential(size=row_count) / np.exp(0.5 * z), hazard, TIME_GRID, right=np.inf
    )
    people = build_follow_up_table(onset, rng.uniform(3, 15, row_count), z=z)
    true_risk = -np.expm1(
        -np.outer(np.exp(0.5 * PATIENTS["z"]), np.interp(PREDICTION_TIMES, TIME_GRID, hazard))
    )
    row = {}
    for baseline in ("smooth", "steps"):
        result = fit_without_warnings(
            pr.SurvivalRecalibration(SCORE_SOURCE, baseline=baseline), people, TEN_YEARS
        )
        with warnings.catch_warnings(
            action="ignore", category=pr.DataWarning
        ):  # a step baseline starts at 0
            risks = result.predict(PATIENTS, PREDICTION_TIMES).to_numpy()
        row[baseline] = np.mean((risks - true_risk) ** 2)
    return row


def summarise_baseline_errors(draws: pd.DataFrame) -> pd.Series:
    """Return the root mean square errors of `draws`, in percentage points, and their ratio."""
    errors = 100 * np.sqrt(draws.mean())
    return pd.Series({**errors, "ratio": errors["smooth"] / errors["steps"]})


STUDY = Study(
    ("shape", "events"),
    [(shape, event_count) for shape in CUMULATIVE_HAZARDS for event_count in (100, 1000)],
    300,
    simulate_draw,
    summarise_baseline_errors,
)

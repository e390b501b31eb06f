"""Measure the precision lost to risk-dependent censoring weights when censoring is random."""

import warnings
from functools import cache

import numpy as np
import pandas as pd

import prsrecal as pr
from benchmarks.simulation import population
from benchmarks.simulation.assumption_cohorts import simulate_age_dependent_censoring
from benchmarks.simulation.assumptions import RISK_SOURCE
from benchmarks.simulation.study import DrawResult, Study

MEASURES = ("oe_ratio", "auc", "brier")


@cache
def compute_true_metrics() -> dict[str, float]:
    """Return the metrics of the true risks, in a cached population of 500,000."""
    risk = simulate_age_dependent_censoring(np.random.default_rng(0), 500_000, "random")[
        "true"
    ].to_numpy()
    return population.compute_population_metrics(risk, risk)


def simulate_draw(rng: np.random.Generator, row_count: int) -> DrawResult:
    """Return each metric's error under both censoring models, in `row_count` people.

    Three quarters of the censoring times precede the horizon.
    """
    people, row = simulate_age_dependent_censoring(rng, row_count, "random"), {}
    for censoring in ("risk", "marginal"):
        outcome = pr.TimeToEvent("time", "event", horizon=10, censoring=censoring)
        with warnings.catch_warnings(action="ignore", category=pr.DataWarning):
            estimates = pr.assess(RISK_SOURCE, people, outcome).metrics["estimate"]
        row |= {
            f"{name} {censoring}": estimates[name] - compute_true_metrics()[name]
            for name in MEASURES
        }
    return row


def compute_root_mean_square(draws: pd.DataFrame) -> pd.Series:
    """Return the root mean square of each column of `draws`."""
    return (draws**2).mean().pow(0.5).sort_index()


STUDY = Study(("n",), [(200,), (700,), (3000,)], 300, simulate_draw, compute_root_mean_square)

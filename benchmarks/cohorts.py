"""Seeded, simulated cohorts for the timing benchmarks, with their models and outcomes."""

from functools import cache

import numpy as np
import pandas as pd

import prsrecal as pr

DAYS_PER_YEAR = 365
BINARY_SOURCE = pr.BinaryModel.from_risk("risk")
SURVIVAL_SOURCE = pr.SurvivalModel.from_coefficients({"pi": 1.0}, pr.WeibullBaseline(1e-5, 1.1))
NO_BASELINE_SOURCE = pr.SurvivalModel.from_coefficients({"pi": 1.0})
FOLLOW_UP = pr.TimeToEvent("days", "died")
TEN_YEAR_OUTCOME = pr.TimeToEvent("days", "died", horizon=10 * DAYS_PER_YEAR)
AGE_SCALE_OUTCOME = pr.TimeToEvent("age_out", "died", entry="age_in")
SCORE_DISTRIBUTIONS = {
    "normal": lambda rng, row_count: rng.normal(size=row_count),
    "heavy tails": lambda rng, row_count: (rng.standard_t(3, row_count) / 1.6).clip(-40, 40),
    "skewed points": lambda rng, row_count: (np.ceil(rng.gamma(2, 3, row_count)) - 7) / 4.3,
}
"""Samplers of the standardised score. The last imitates an integer clinical score."""


@cache
def simulate_cohort(row_count: int, distribution: str = "normal") -> pd.DataFrame:
    """Return a cached cohort of `row_count` people whose score has the named `distribution`.

    About 8% have the binary outcome ``y``. About 11% have the event ``died`` within 15 years, at a
    time that is in ``exact`` and, rounded up, in ``days``. ``first`` and ``status`` add a competing
    event. ``eta`` is the source's log odds and ``pi`` its prognostic index.
    """
    rng = np.random.default_rng([1, row_count])
    z = SCORE_DISTRIBUTIONS[distribution](rng, row_count)
    eta, pi = -2.5 + 0.8 * z, 0.6 * z
    event_time = (rng.exponential(size=row_count) / (0.4e-5 * np.exp(0.85 * pi))) ** (1 / 1.25)
    censoring_time = rng.uniform(3, 15, row_count) * DAYS_PER_YEAR
    competing_time = rng.exponential(100 * DAYS_PER_YEAR, row_count)
    exact_time = np.minimum(event_time, censoring_time)
    age_in = rng.integers(40 * DAYS_PER_YEAR, 70 * DAYS_PER_YEAR, row_count).astype(float)
    return pd.DataFrame(
        {
            "eta": eta,
            "risk": 1 / (1 + np.exp(-eta)),
            "y": (rng.random(row_count) < 1 / (1 + np.exp(0.5 - 0.85 * eta))).astype(int),
            "pi": pi,
            "days": np.ceil(exact_time),
            "exact": exact_time,
            "died": (event_time < censoring_time).astype(int),
            "first": np.ceil(np.minimum(exact_time, competing_time)),
            "status": np.where(competing_time < exact_time, 2, event_time < censoring_time),
            "age_in": age_in,
            "age_out": age_in + np.ceil(exact_time),
            "weight": rng.uniform(0.5, 3, row_count),
            "family": rng.integers(row_count // 3, size=row_count),
            "site": rng.integers(100, size=row_count),
        }
    )


@cache
def simulate_wide_cohort(row_count: int, score_count: int) -> pd.DataFrame:
    """Return `row_count` people with `score_count` more columns x0, x1, ..., of decreasing signal.

    Each is standard normal noise plus a multiple of the prognostic index.
    """
    cohort = simulate_cohort(row_count)
    rng = np.random.default_rng([2, row_count])
    scores = rng.normal(size=(score_count, row_count))
    scores += np.linspace(0.5, 0, score_count)[:, None] * cohort["pi"].to_numpy()
    return pd.concat([cohort, pd.DataFrame(scores.T).add_prefix("x")], axis=1)


def build_rate_tables() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the incidence and mortality tables, by single year of age from 0 to 90."""
    age = np.arange(91)
    incidence = pd.DataFrame({"age": age, "rate": 0.0045 / (1 + np.exp((52 - age) / 6))})
    return incidence, incidence.assign(rate=5e-5 * np.exp(0.085 * age))

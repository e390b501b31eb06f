"""Measure how often the checks of `TimeToEvent.from_dates` reject valid and faulty cohorts."""

from typing import Any

import numpy as np
import pandas as pd

import prsrecal as pr
from benchmarks.simulation.study import DrawResult, Study, compute_percentages
from prsrecal._core.columns import Table
from prsrecal._core.exceptions import suppress_warnings
from prsrecal.data.observed_outcomes import read_outcomes

HAZARDS = ("constant", "rising", "cure", "late cure", "acute", "acute only")
DESIGNS = ("one end", "monthly", "yearly", "countries", "exit date", "deregistration")
FAULTS = ("truncated", "last contact", "censoring dates", "start surplus", "null date")
ROW_COUNTS = (200, 1000, 5000, 50_000, 500_000)
FIRST_DAY, STUDY_YEARS = np.datetime64("2008-01-01"), 13
END_YEARS_BY_COUNTRY = {"England": 13, "Scotland": 12, "Wales": 8}


def draw_onset_years(rng: np.random.Generator, hazard: str, row_count: int) -> np.ndarray:
    """Draw `row_count` times from entry to the event, for the shape `hazard` and a random level."""
    risk = rng.uniform(0.05, 0.4)
    background = rng.exponential(10 / risk, row_count)
    is_susceptible = rng.random(row_count) < risk
    match hazard:
        case "constant":
            return background
        case "rising":
            return 10 * (background / 10) ** (1 / rng.uniform(1.5, 4))
        case "cure" | "late cure":
            shape = rng.uniform(0.7, 1.3) if hazard == "cure" else rng.uniform(1.5, 3)
            years = rng.uniform(0.5, 3) * rng.weibull(shape, row_count)
            return np.where(is_susceptible, years, np.inf)
    years = rng.uniform(2, 10) / 365.25 * rng.weibull(0.5, row_count)  # 27% to 51% are on day 0.
    return np.where(is_susceptible, years, background if hazard == "acute" else np.inf)


def convert_to_dates(years: np.ndarray, unit: str = "D") -> np.ndarray:
    """Convert `years` since `FIRST_DAY` to dates rounded down to `unit`, or NaT if not finite."""
    days = np.where(np.isfinite(years), np.floor(years * 365.25), np.nan)
    dates = FIRST_DAY + days.astype("timedelta64[D]")
    return dates.astype(f"datetime64[{unit}]").astype("datetime64[s]")


def simulate_draw(rng: np.random.Generator, scenario: str, row_count: int) -> DrawResult:
    """Record whether `row_count` people are rejected, in a valid or a faulty `scenario`.

    A valid scenario is a hazard with a random design. A faulty one has a constant hazard.
    """
    hazard, design = "constant", "one end"
    if scenario in HAZARDS:
        # Dates rounded to years cannot tell an acute event from disease at baseline.
        designs = [name for name in DESIGNS if name != "yearly" or "acute" not in scenario]
        hazard, design = scenario, rng.choice(designs)
    entry = rng.uniform(0, rng.choice([0, 0.5, 2.5, 6]), row_count)
    start = np.floor(entry * 365.25) / 365.25 + 1e-9
    onset = start + draw_onset_years(rng, hazard, row_count)
    death = start + rng.uniform(20, 45) * rng.weibull(rng.uniform(1, 2.5), row_count)
    onset[onset > np.minimum(death, STUDY_YEARS)] = np.inf
    is_fatal = np.isfinite(onset) & (rng.random(row_count) < rng.choice([0, 0.25]))
    death = np.where(is_fatal, onset, np.where(death < STUDY_YEARS + 2, death, np.inf))
    end = np.full(row_count, float(STUDY_YEARS))
    if design == "exit date":
        end = np.minimum.reduce([onset, death, end])
    elif design == "deregistration":
        end = np.minimum.reduce([start + rng.exponential(15, row_count), death, end])
    match scenario:
        case "truncated":
            onset[onset > 8] = np.inf
        case "last contact":
            end = np.maximum(np.minimum(death, end) - rng.exponential(0.5, row_count), start)
            end = np.where(np.isfinite(onset), np.maximum(end, onset), end)
        case "censoring dates":
            onset = np.minimum.reduce([onset, death, end])
        case "start surplus":
            onset = np.where(rng.random(row_count) < 0.05, start, onset)
        case "null date":
            onset[np.isinf(onset)] = -38
    unit = {"monthly": "M", "yearly": "Y"}.get(design, "D")
    years = {"start": start, "onset": onset, "death": death}
    people = pd.DataFrame({name: convert_to_dates(values, unit) for name, values in years.items()})
    people["end"] = convert_to_dates(end)
    end_argument: Any = "end"
    if design == "countries":
        people["country"] = rng.choice(list(END_YEARS_BY_COUNTRY), row_count, p=[0.8, 0.12, 0.08])
        end_argument = {
            "country": {name: f"{2007 + n}-12-31" for name, n in END_YEARS_BY_COUNTRY.items()}
        }
    outcome = pr.TimeToEvent.from_dates("start", "onset", "death", end=end_argument, horizon=10)
    try:
        with suppress_warnings():
            read_outcomes(Table(people, outcome.columns), outcome)
    except pr.InputError:
        return {"refused": True}
    return {"refused": False}


STUDY = Study(
    ("scenario", "people"),
    [(scenario, row_count) for scenario in (*HAZARDS, *FAULTS) for row_count in ROW_COUNTS],
    300,
    simulate_draw,
    compute_percentages,
)

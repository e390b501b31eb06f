"""Measure the size of the closed test, with robust variances too, for an equation of many terms."""

import numpy as np

import prsrecal as pr
from benchmarks.simulation.study import DrawResult, Study, compute_percentages, fit_without_warnings

PCE = pr.equations.pce()
SAMPLING_OPTIONS = {
    "cohort": {},
    "case-cohort": {"weights": "w"},
    "families": {"cluster": "family"},
}


def simulate_draw(rng: np.random.Generator, sampling: str, row_count: int = 4000) -> DrawResult:
    """Record which tests reject the correct equation in `row_count` people under `sampling`."""
    people = pr.datasets.simulated_heart_cohort(row_count)
    onset = rng.exponential(10 / np.exp(PCE.lp.evaluate(people)))
    censoring_time = rng.uniform(6, 16, row_count)
    event = onset <= censoring_time
    people = people.assign(
        years=np.minimum(onset, censoring_time),
        event=event,
        family=people.index // 4,
        w=np.where(event, 1, 4),
    )
    if sampling == "case-cohort":
        people = people[event | (rng.random(row_count) < 0.25)]
    outcome = pr.TimeToEvent("years", "event", horizon=10, **SAMPLING_OPTIONS[sampling])
    closed_test = pr.ClosedTest(pr.SurvivalRecalibration(PCE))
    p_values = fit_without_warnings(closed_test, people, outcome).tests["p_value"]
    return (p_values < 0.05).to_dict()


STUDY = Study(
    ("sampling",), [(name,) for name in SAMPLING_OPTIONS], 300, simulate_draw, compute_percentages
)

"""Measure how time and memory grow from 500,000 rows to 5,000,000."""

import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

import prsrecal as pr
from benchmarks import cohorts
from benchmarks.timing import format_duration, print_header, print_row, time_call


def measure_peak_memory(function: Callable[[], Any]) -> int:
    """Return the peak number of bytes that `function` allocates, which excludes its input."""
    tracemalloc.start()
    function()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes


def report_scaling(name_filter: str) -> None:
    """Print time and peak memory for each job whose name contains `name_filter`.

    Memory is given as a multiple of the size of the job's input columns, at 8 bytes a value.
    """
    cox = pr.SurvivalRecalibration(cohorts.SURVIVAL_SOURCE)
    logistic = pr.LogisticRecalibration(cohorts.BINARY_SOURCE)
    fits = {
        "Logistic": (logistic, pr.Binary("y")),
        "Logistic, weights and clusters": (logistic, pr.Binary("y", "weight", cluster="family")),
        "Cox": (cox, cohorts.FOLLOW_UP),
        "Cox, untied times": (cox, pr.TimeToEvent("exact", "died")),
        "Cox, delayed entry": (
            pr.SurvivalRecalibration(cohorts.NO_BASELINE_SOURCE),
            cohorts.AGE_SCALE_OUTCOME,
        ),
        "Cox, weights": (cox, pr.TimeToEvent("days", "died", weights="weight")),
        "Exponential": (
            pr.SurvivalRecalibration(cohorts.SURVIVAL_SOURCE, family="exponential"),
            cohorts.FOLLOW_UP,
        ),
        "Weibull": (
            pr.SurvivalRecalibration(cohorts.SURVIVAL_SOURCE, family="weibull"),
            cohorts.FOLLOW_UP,
        ),
    }
    jobs = {
        name: (partial(estimator.fit, outcome=outcome), [*estimator.columns, *outcome.columns])
        for name, (estimator, outcome) in fits.items()
    }

    def compute_metrics(data: pd.DataFrame, model: Any, outcome: Any) -> pd.DataFrame:
        """Return the metrics of `model` against `outcome` in `data`."""
        return pr.assess(model, data, outcome).metrics

    jobs["Binary assessment"] = (
        partial(compute_metrics, model=cohorts.BINARY_SOURCE, outcome="y"),
        ["risk", "y"],
    )
    jobs["Survival assessment"] = (
        partial(compute_metrics, model=cohorts.SURVIVAL_SOURCE, outcome=cohorts.TEN_YEAR_OUTCOME),
        ["pi", "days", "died"],
    )
    print_header(
        "Scaling",
        "Job",
        "500,000",
        "5,000,000",
        "Growth (target 13x)",
        "Peak memory over its columns (8x for a fit)",
    )
    for name, (function, columns) in jobs.items():
        if name_filter.casefold() in name.casefold():
            small_seconds = time_call(partial(function, cohorts.simulate_cohort(500_000))).seconds
            large_seconds = time_call(
                partial(function, cohorts.simulate_cohort(5_000_000)), budget_seconds=10
            ).seconds
            memory_ratio = measure_peak_memory(
                partial(function, cohorts.simulate_cohort(5_000_000))
            ) / (8 * 5_000_000 * len(columns))
            print_row(
                name,
                format_duration(small_seconds),
                format_duration(large_seconds),
                f"{large_seconds / small_seconds:.1f}x",
                f"{memory_ratio:.1f}x",
            )

"""Measure how often implausible medians and ratios given as coefficients are refused."""

from collections.abc import Callable
from typing import Any

import numpy as np

import prsrecal as pr
from benchmarks.simulation.study import DrawResult, Study, compute_percentages
from prsrecal._core.columns import Table
from prsrecal._core.exceptions import InputError
from prsrecal.models import Model
from prsrecal.models.eligibility import iter_limit_violations

MEDIAN_RANGES = {
    "total_cholesterol": (120, 350),
    "hdl": (32, 80),
    "sbp": (105, 180),
    "egfr": (12, 100),
    "acr": (6, 1500),
}
"""The range of valid cohorts' medians, in mg/dL, mmHg, mL/min/1.73 m² and mg/g."""
LOG_SD_RANGES = {
    "total_cholesterol": (0.12, 0.28),
    "hdl": (0.15, 0.32),
    "sbp": (0.07, 0.16),
    "egfr": (0.15, 0.35),
    "acr": (0.6, 1.3),
}
"""The range of the SD of each measurement's logarithm."""
PCE, KFRE = pr.equations.pce(), pr.equations.kfre("elsewhere", unit="mg/g")


def is_refused(build_model: Callable[[], Model], data: dict) -> bool:
    """Return whether `build_model`, or checking its model against `data`, raises `InputError`."""
    try:
        list(iter_limit_violations([build_model().lp], Table(data, list(data))))
    except InputError:
        return True
    return False


def simulate_median_draw(rng: np.random.Generator, row_count: int) -> DrawResult:
    """Return whether a valid cohort of `row_count` people, and each faulty copy, is refused."""
    data = {"age": rng.uniform(40, 75, row_count)}
    for name, (lower, upper) in MEDIAN_RANGES.items():
        log_median = rng.uniform(np.log(lower), np.log(upper))
        data[name] = rng.lognormal(log_median, rng.uniform(*LOG_SD_RANGES[name]), row_count)
    data["acr"] = data["acr"].clip(0.9, 30_000)
    # The faults apply to a general population, with medians of 5.2 and 1.4 mmol/L and 80 mmHg.
    total, hdl = rng.lognormal(np.log([5.2, 1.4]) + rng.normal(0, 0.07, 2), 0.2, (row_count, 2)).T
    diastolic = rng.normal(rng.uniform(72, 88), 9, row_count)
    return {
        "valid": is_refused(lambda: PCE, data) or is_refused(lambda: KFRE, data),
        **{
            f"cholesterol x {factor}": is_refused(
                lambda: PCE, data | {"total_cholesterol": total * factor, "hdl": hdl * factor}
            )
            for factor in (18, 88.57)
        },
        "diastolic": is_refused(lambda: PCE, data | {"sbp": diastolic}),
        "acr in mg/mmol": is_refused(lambda: KFRE, data | {"acr": data["acr"] / 8.84}),
    }


def simulate_ratio_draw(rng: np.random.Generator, row_count: int, predictors: str) -> DrawResult:
    """Return whether valid coefficients, and their ratios, are refused for `row_count` people.

    There are 2 to 8 standardised or binary predictors, and one more that `predictors` selects:
    "age" in years, a "categorical" one or another "standardised" one.
    """
    data, coefs = dict[str, Any](), dict[str, Any]()
    for index in range(rng.integers(2, 9)):
        name, is_binary = f"x{index}", rng.random() < 0.5
        data[name] = rng.binomial(1, 0.3, row_count) if is_binary else rng.normal(size=row_count)
        coefs[name] = round(rng.normal(0.6, 0.5), 3)
    sd = rng.uniform(4, 15) if predictors == "age" else 1.0
    data["z"], coefs["z"] = rng.normal(0, sd, row_count), round(rng.uniform(0.2, 1.2) / sd, 3)
    ratios: dict[str, Any] = {name: round(float(np.exp(value)), 3) for name, value in coefs.items()}
    if predictors == "categorical":
        effect = round(rng.normal(0.6, 0.5), 2)
        coefs["group"], ratios["group"] = {"a": 0, "b": effect}, {"a": 1, "b": np.exp(effect)}
    return {
        "valid": is_refused(lambda: pr.SurvivalModel.from_coefficients(coefs), data),
        "ratios": is_refused(lambda: pr.SurvivalModel.from_coefficients(ratios), data),
    }


ROW_COUNTS = (200, 5000, 500_000)
STUDIES = {
    "medians": Study(
        ("rows",),
        [(count,) for count in ROW_COUNTS],
        300,
        simulate_median_draw,
        compute_percentages,
    ),
    "ratios": Study(
        ("rows", "predictors"),
        [(count, kind) for count in ROW_COUNTS for kind in ("age", "categorical", "standardised")],
        300,
        simulate_ratio_draw,
        compute_percentages,
    ),
}

"""Measure the size of the `along` calibration tests and the coverage of `combine`'s intervals."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import prsrecal as pr
from benchmarks.simulation import coverage
from benchmarks.simulation.assumptions import LOGIT_SOURCE
from benchmarks.simulation.designs import DESIGNS
from benchmarks.simulation.study import DrawResult, Study, compute_percentages, fit_without_warnings


def simulate_along_tests(rng: np.random.Generator, is_survival: bool, sampling: str) -> DrawResult:
    """Record which tests reject a correct model, along its own score and along a noise column.

    `is_survival` and `sampling` select the design.
    """
    design = DESIGNS[is_survival, sampling]
    models, data = coverage.prepare_model_comparison(design, design.draw_sample(rng, 300))
    data["noise"] = rng.normal(size=len(data["z"]))
    with warnings.catch_warnings(action="ignore", category=pr.DataWarning):
        tests = pr.assess(models["source"], data, design.outcome, along=["z", "noise"]).along
    return {f"{column} {name}": p_value < 0.05 for (column, name), p_value in tests.stack().items()}


def simulate_site_combination(
    rng: np.random.Generator, site_count: int, level_sd: float
) -> DrawResult:
    """Record the coverage of `combine`'s intervals for a new site and for the mean site.

    Each of `site_count` sites has 3,000 people and its own case mix. Calibration levels have the
    standard deviation `level_sd`, and slopes half of it.
    """
    levels = rng.normal(-0.3, level_sd, site_count + 1)
    slopes = rng.normal(0.9, level_sd / 2, site_count + 1)
    results = []
    for level, slope in zip(levels[1:], slopes[1:], strict=True):
        eta = rng.normal(rng.normal(-2, 0.3), 1, 3000)
        y = rng.random(3000) < expit(level - 2 + slope * (eta + 2))
        results.append(
            fit_without_warnings(pr.LogisticRecalibration(LOGIT_SOURCE), {"eta": eta, "y": y}, "y")
        )
    people, row = pd.DataFrame({"eta": [-3.0, -2.0, 0.0]}), {}
    for interval, level, slope in ("new site", levels[0], slopes[0]), ("mean", -0.3, 0.9):
        risks = pr.combine(results, interval).predict(people, interval=True)  # type: ignore[arg-type]
        true_risk = expit(level - 2 + slope * (people["eta"] + 2))
        row[interval] = true_risk.between(risks["lower"], risks["upper"]).mean()
    return row


STUDIES = {
    "along": Study(
        ("timed", "sampling"), list(DESIGNS), 400, simulate_along_tests, compute_percentages
    ),
    "combine": Study(
        ("sites", "spread"),
        [(site_count, level_sd) for site_count in (3, 6, 15) for level_sd in (0.0, 0.3)],
        400,
        simulate_site_combination,
        compute_percentages,
    ),
}

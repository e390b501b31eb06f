"""Compare cross-validated and bootstrap-corrected metrics with their values in new people."""

import warnings
from copy import replace

import numpy as np
import pandas as pd
from scipy.special import expit

import prsrecal as pr
from benchmarks.simulation.coverage import build_estimator
from benchmarks.simulation.designs import DESIGNS, Columns
from benchmarks.simulation.population import compute_logistic_slope
from benchmarks.simulation.study import DrawResult, Study

NOISE_COLUMNS = [f"noise{j}" for j in range(5)]
MEASURES = ("auc", "brier", "slope")
EVENT_COUNT, TEST_EVENT_COUNT, REPLICATE_COUNT = 100, 2000, 20


def simulate_draw(rng: np.random.Generator, family: str, sampling: str) -> DrawResult:
    """Return each estimate of each metric for an overfitted `family` refit under `sampling`.

    The refit is unshrunk and adds five null predictors.
    """
    design = DESIGNS[family != "logistic", sampling]

    def draw_sample_with_noise(event_count: int) -> Columns:
        """Draw a sample of about `event_count` events and add the null predictors."""
        data = design.draw_sample(rng, event_count)
        return data | {name: rng.standard_normal(len(data["z"])) for name in NOISE_COLUMNS}

    refit = replace(
        build_estimator(family, design.source), method="refit", add=NOISE_COLUMNS, shrink=False
    )
    data = draw_sample_with_noise(EVENT_COUNT)
    seed = int(rng.integers(2**31))
    bootstrapped = pr.bootstrap(refit, data, design.outcome, REPLICATE_COUNT, seed)
    cross_validated = pr.cross_validate(refit, data, design.outcome, seed=seed)
    external = pr.assess(
        bootstrapped.models["model"],
        draw_sample_with_noise(TEST_EVENT_COUNT),
        design.outcome,
        new_people=True,
    )
    estimates = {
        "new": external.metrics["estimate"],
        "apparent": bootstrapped.optimism["apparent"],
        "cross-validated": cross_validated.metrics["estimate"],
        "bootstrap": bootstrapped.metrics["estimate"],
    }
    return {
        f"{name} {method}": values[name]
        for name in MEASURES
        for method, values in estimates.items()
    }


def summarise_draws(draws: pd.DataFrame) -> pd.Series:
    """Return the means of `draws`, and the standard error of cross-validated minus new."""
    standard_errors = {
        f"{measure} se": (draws[f"{measure} cross-validated"] - draws[f"{measure} new"]).sem()
        for measure in MEASURES
    }
    return pd.concat([draws.mean(), pd.Series(standard_errors)])


STUDY = Study(
    ("family", "sampling"),
    [("logistic", "cohort"), ("logistic", "weights"), ("cox", "cohort")],
    60,
    simulate_draw,
    summarise_draws,
)


def simulate_held_out_slope(rng: np.random.Generator, update: str, effect: float) -> DrawResult:
    """Return the slope in new people, and the cross-validated slope before and after correction.

    The score has the log odds ratio `effect` in 1,000 people with about 100 events. If `update` is
    ``five added``, the fit adds five null predictors.
    """

    def simulate_people(row_count: int) -> Columns:
        """Simulate the predictors and true risks of `row_count` people."""
        columns = {name: rng.standard_normal(row_count) for name in ["z", *NOISE_COLUMNS]}
        return columns | {"true": expit(-2.3 + effect * columns["z"])}

    data, test_data = simulate_people(1000), simulate_people(10_000)
    data["event"] = rng.random(1000) < data["true"]
    added_columns = NOISE_COLUMNS if update == "five added" else None
    estimator = pr.LogisticRecalibration(
        pr.BinaryModel.from_score("z"), add=added_columns, solver="fast"
    )
    with warnings.catch_warnings(action="ignore", category=pr.DataWarning):
        assessment = pr.cross_validate(estimator, data, "event", seed=int(rng.integers(2**31)))
    linear_predictor = assessment.models["model"].lp.evaluate(test_data).to_numpy()
    held_out_data = assessment.predictions.assign(event=data["event"])
    uncorrected = pr.assess(pr.BinaryModel.from_risk("risk"), held_out_data, "event")
    return {
        "new": compute_logistic_slope(linear_predictor, test_data["true"]),
        "pooled": uncorrected.metrics.loc["slope", "estimate"],
        "corrected": assessment.metrics.loc["slope", "estimate"],
    }


HELD_OUT_SLOPE_STUDY = Study(
    ("update", "effect"),
    [(update, effect) for update in ("slope", "five added") for effect in (0.3, 0.5, 0.8)],
    400,
    simulate_held_out_slope,
    pd.DataFrame.median,
)

"""Compare the prediction error of partial pooling, separate fits and one overall fit."""

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

import prsrecal as pr
from benchmarks.simulation.population import Array
from benchmarks.simulation.study import DrawResult, Study
from prsrecal.data import Cohort, Outcome
from prsrecal.updating.estimator import fit_risk_model

GROUP_SIZES = {
    3: [3000, 500, 200],
    5: [3000, 800, 400, 250, 150],
    12: [2000, 800, 500, 400, 300, 300, 200, 200, 150, 150, 100, 100],
}
BETWEEN_GROUP_SDS = {"identical": (0, 0), "moderate": (0.25, 0.15), "far": (1.0, 0.4)}
"""The between-group standard deviations of the level and of the slope."""
ESTIMATORS = {
    "logistic": pr.LogisticRecalibration(pr.BinaryModel.from_score("z")),
    "cox": pr.SurvivalRecalibration(pr.SurvivalModel.from_coefficients({"z": 1})),
}
SCORE_QUANTILES = ndtri((np.arange(50) + 0.5) / 50)


def simulate_draw(
    rng: np.random.Generator, family: str, group_count: int, heterogeneity: str
) -> DrawResult:
    """Return each method's mean squared error of risk for `family`, weighting groups equally.

    `group_count` is a key of `GROUP_SIZES`, and `heterogeneity` a key of `BETWEEN_GROUP_SDS`.
    """
    level, slope = rng.normal([-2.1, 0.7], BETWEEN_GROUP_SDS[heterogeneity], (group_count, 2)).T

    def compute_true_predictor(group: Array, z: Array) -> Array:
        """Return the true linear predictor at the score `z` in `group`."""
        return level[group] + slope[group] * z

    group = np.repeat(np.arange(group_count), GROUP_SIZES[group_count])
    data = {"group": group, "z": rng.standard_normal(len(group))}
    test_data = {
        "group": np.repeat(np.arange(group_count), len(SCORE_QUANTILES)),
        "z": np.tile(SCORE_QUANTILES, group_count),
    }
    outcome: Outcome
    if family == "logistic":
        data["y"] = rng.random(len(group)) < expit(compute_true_predictor(**data))
        outcome = pr.Binary("y")
        true_risk = expit(compute_true_predictor(**test_data))
        prediction_options = {}
    else:
        onset = rng.exponential(np.exp(-compute_true_predictor(**data)))
        censoring_time = rng.uniform(0.5, 2, len(group))
        data |= {"time": np.minimum(onset, censoring_time), "y": onset < censoring_time}
        outcome = pr.TimeToEvent("time", "y")
        prediction_options = {"horizon": 1}
        true_risk = -np.expm1(-np.exp(compute_true_predictor(**test_data)))
    overall = ESTIMATORS[family]
    methods = {
        "overall": overall,
        "separate": pr.ByGroup(overall, "group", "none"),
        "partial": pr.ByGroup(overall, "group"),
    }
    cohort = Cohort.from_data(data, outcome, ["group", "z"]).take_resample(np.arange(len(group)))
    return {
        name: np.mean(
            (
                fit_risk_model(method, [cohort]).predict(test_data, **prediction_options).to_numpy()
                - true_risk
            )
            ** 2
        )
        for name, method in methods.items()
    }


def summarise_draws(draws: pd.DataFrame) -> pd.Series:
    """Return the root mean square errors of risk over `draws`, in percentage points."""
    return 100 * np.sqrt(draws.mean())


STUDY = Study(
    ("family", "groups", "spread"),
    [
        (family, group_count, heterogeneity)
        for family in ESTIMATORS
        for group_count in GROUP_SIZES
        for heterogeneity in BETWEEN_GROUP_SDS
    ],
    60,
    simulate_draw,
    summarise_draws,
)

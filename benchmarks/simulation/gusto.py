"""Repeat Steyerberg's study: update a model in a few GUSTO-I patients and assess it in others."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

import prsrecal as pr

SOURCE = pr.BinaryModel.from_coefficients(
    {
        "shock": 1.79,
        "over65": 0.99,
        "high_risk": 0.92,
        "diabetes": 0.74,
        "hypotension": 0.69,
        "tachycardia": 0.46,
        "slow_relief": 0.53,
        "female": 0.47,
    },
    intercept=-4.465,
)
METHODS = {
    "slope": pr.LogisticRecalibration(SOURCE),
    "refit": pr.LogisticRecalibration(SOURCE, "refit", shrink=False),
    "shrunk": pr.LogisticRecalibration(SOURCE, "refit"),
    "Firth, shrunk": pr.LogisticRecalibration(SOURCE, "refit", firth=True),
}
DEFAULT_DRAW_COUNT = 150


def run_study(
    path: Path,
    draw_count: int | None = None,
    job_count: int = 1,
    sizes: Sequence[int] = (200, 500, 1000, 2000),
    methods: Sequence[str] = tuple(METHODS),
) -> pd.DataFrame:
    """Return the learning curve of `methods` at the sample `sizes`, for the table at `path`.

    Each size has `draw_count` draws, run in `job_count` processes.
    """
    estimators = {name: METHODS[name] for name in methods}
    patients = pd.read_csv(path)
    curve = pr.learning_curve(
        estimators, patients, "day30", sizes, draw_count or DEFAULT_DRAW_COUNT, 1, n_jobs=job_count
    )
    return curve[["failed", "slope", "median_slope", "auc"]]

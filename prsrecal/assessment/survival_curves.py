"""Predicted and observed risk over follow-up, by risk group."""

import numpy as np
import pandas as pd

from prsrecal._core.arrays import Array
from prsrecal._core.categorical import partition_by_code
from prsrecal._numerics.event_times import choose_axis_times
from prsrecal.assessment.calibration_curves import TIME_TOLERANCE, compute_cumulative_incidence
from prsrecal.assessment.metrics import Metrics
from prsrecal.display.tables import TableSchema
from prsrecal.models import Model, SurvivalModel, prediction

SURVIVAL_CURVE_SCHEMA = TableSchema(counts=("n", "at_risk"))
_TIME_POINT_COUNT = 101
_MAX_PREDICTED_ROW_COUNT = 2000
"""A larger group's mean predicted curve is that of this many quantiles of its risks."""


def compute_survival_curves(
    metrics: Metrics, model: Model, codes: Array, times: Array | None = None
) -> pd.DataFrame:
    """Tabulate the mean risk that `model` predicts, and the observed risk, over time by risk group.

    `codes` is each person's group. `times` run from 0 to the horizon, and by default are an even
    grid with the plot's axis ticks added.
    """
    cohort, tables = metrics.cohort, dict[int, pd.DataFrame]()
    if times is None:
        ticks = choose_axis_times(cohort.get_required_horizon())
        grid = np.linspace(0, cohort.get_required_horizon(), _TIME_POINT_COUNT)
        times = np.union1d(ticks, grid[~np.isclose(grid, ticks[:, None], atol=0).any(axis=0)])
    for _, rows in partition_by_code(codes):
        sample = cohort.sample.take(rows)
        exit_counts = np.sort(sample.rounded_follow_up).searchsorted(times * (1 - TIME_TOLERANCE))
        columns = {
            "n": sample.n,
            "at_risk": sample.n - exit_counts,
            "expected": _compute_expected_curve(metrics, model, rows, times),
            "observed": compute_cumulative_incidence(sample, times),
        }
        tables[len(tables) + 1] = pd.DataFrame(columns, index=pd.Index(times, name="time"))
    return pd.concat(tables, names=["bin"])


def _compute_expected_curve(
    metrics: Metrics, model: Model, rows: Array, times: Array
) -> list[float]:
    """Return the mean risk that `model` predicts for `rows` by each of `times`.

    A model with no baseline curve gives NaN before the last time, which is the horizon.
    """
    cohort = metrics.cohort
    weights = None if cohort.sample.weights is None else cohort.sample.weights[rows]
    if not (isinstance(model, SurvivalModel) and model.has_curve):
        return [np.nan] * (len(times) - 1) + [np.average(metrics.risk[rows], weights=weights)]
    if len(rows) > _MAX_PREDICTED_ROW_COUNT:
        order = np.argsort(metrics.predictions.ranking_values[rows])
        cumulative_weights = np.cumsum(np.ones(len(order)) if weights is None else weights[order])
        probabilities = (np.arange(_MAX_PREDICTED_ROW_COUNT) + 0.5) / _MAX_PREDICTED_ROW_COUNT
        indices = np.searchsorted(cumulative_weights / cumulative_weights[-1], probabilities)
        rows, weights = rows[order[indices]], None
    table = cohort.table.take(rows)
    start = np.zeros(1) if cohort.sample.entry is None else cohort.sample.entry[rows]
    risks = (
        prediction.compute_window_risk(model, table, start, start + time, extrapolate=True)
        for time in times[1:]
    )
    return [0, *(np.average(risk, weights=weights) for risk in risks)]

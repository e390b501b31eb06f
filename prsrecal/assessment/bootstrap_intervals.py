"""Bootstrap intervals for the measures of fixed models that have no analytic interval."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from prsrecal._core import parallel
from prsrecal._core.arrays import Array
from prsrecal.assessment.measure_registry import MEASURES
from prsrecal.assessment.metric_store import Cell, MetricStore, build_cell_metrics
from prsrecal.assessment.metrics import Metrics
from prsrecal.assessment.predictions import Predictions
from prsrecal.data import Cohort, random_subsets
from prsrecal.inference.estimates import Estimate

REPLICATES_PER_TASK = 10
"""The number of bootstrap samples that one parallel task processes."""


def compute_bootstrap_estimates(
    store: MetricStore, groupings: Sequence[str], replicate_count: int, seed: int, n_jobs: int
) -> dict[Cell, dict[str, Estimate]]:
    """Return bootstrap intervals for the measures that have no analytic one, such as the ICI.

    The result is keyed by model and subgroup, then by measure. It covers the whole cohort and the
    subgroups of each column in `groupings`.

    The intervals are Wald's. Resampling inflates an absolute error, so a percentile interval could
    exclude the estimate.
    """
    tasks = parallel.split_into_batches(replicate_count, REPLICATES_PER_TASK)
    run_task = partial(_measure_replicates, store.cohorts, store.predictions, groupings, seed)
    batches = parallel.run_tasks(run_task, tasks, len(tasks), n_jobs, "Resampling")
    replicates = [replicate for batch in batches for replicate in batch]
    estimates: dict[Cell, dict[str, Estimate]] = {}
    for cell in (cell for by in (None, *groupings) for cell in store.get_cells(by)):
        names = _get_resampled_names(store.get_metrics(cell))
        draws = [run[cell] for run in replicates if cell in run and np.isfinite(run[cell]).all()]
        if not names or len(draws) < 2:
            continue
        analytic_estimates, estimates[cell] = store.get_estimates(cell), {}
        for name, se in zip(names, np.std(draws, axis=0, ddof=1), strict=True):
            estimate = Estimate.from_se(analytic_estimates[name].estimate, se)
            if MEASURES[name].is_non_negative:
                estimate = estimate._replace(lower=max(estimate.lower, 0.0))
            estimates[cell][name] = estimate
    return estimates


def _get_resampled_names(metrics: Metrics) -> list[str]:
    """Return the names of the measures in `metrics` that have a bootstrap interval."""
    return [name for name in metrics.measure_names if MEASURES[name].has_bootstrap_interval]


def _measure_replicates(
    cohorts: list[Cohort],
    predictions: list[dict[str, Predictions]],
    groupings: Sequence[str],
    seed: int,
    replicates: range,
) -> list[dict[Cell, Array]]:
    """Compute the measures that need a bootstrap interval, in the samples numbered `replicates`.

    Each sample gives a dict from a model and subgroup to an array of point estimates. The subgroups
    are the whole cohort and the categories of each column in `groupings`.

    Successive replicates are drawn from successive imputed copies in `cohorts` and `predictions`.
    """
    results = []
    for replicate in replicates:
        copy_index = replicate % len(cohorts)
        rng = np.random.default_rng([seed, replicate])
        rows, clusters = random_subsets.draw_bootstrap_rows(cohorts[copy_index].sample, rng)
        resample = cohorts[copy_index].take_resample(rows, clusters)
        resample_predictions = {
            name: model_predictions.select_rows(rows)
            for name, model_predictions in predictions[copy_index].items()
        }
        values = {}
        for by in (None, *groupings):
            cell_metrics = build_cell_metrics(resample, resample_predictions, by, is_resample=True)
            for cell, metrics in cell_metrics.items():
                is_resampled = np.isin(metrics.measure_names, _get_resampled_names(metrics))
                values[cell] = metrics.point_estimates[is_resampled]
        results.append(values)
    return results

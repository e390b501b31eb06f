"""Compare updating methods at several sample sizes, in the user's own data."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from prsrecal._core import parallel
from prsrecal._core.arguments import convert_to_list, validate_integer
from prsrecal._core.columns import TableLike
from prsrecal._core.exceptions import require
from prsrecal.assessment.assessment_inputs import Stratifiers
from prsrecal.assessment.metrics import Metrics
from prsrecal.assessment.predictions import Predictions
from prsrecal.assessment.resampling.candidates import FIT_FAILURES, Candidates, CandidatesLike
from prsrecal.data import Cohort, Outcome
from prsrecal.data.random_subsets import draw_subsample_mask
from prsrecal.models import Model
from prsrecal.updating.estimator import Estimator, fit_risk_model

_REPORTED_MEASURES = ["auc", "brier", "oe_ratio", "slope", "ici"]
_MAX_TRAINING_FRACTION = 0.9
"""The largest fraction of the cohort in a training sample, so that some people remain to test."""
_DRAWS_PER_TASK = 5
"""The number of training samples that one parallel task processes."""


def learning_curve(
    estimators: CandidatesLike,
    data: TableLike,
    outcome: Outcome | str,
    sizes: Sequence[int],
    draws: int = 50,
    seed: int | None = None,
    *,
    n_jobs: int = 1,
) -> pd.DataFrame:
    """Fit each method to random samples of each size, and assess it in everyone else.

    Parameters
    ----------
    estimators : dict of estimators and fixed models
    data : table
    outcome : Binary, TimeToEvent or str
    sizes : sequence of int
        The numbers of people in a sample; at most 90% of the cohort. Clusters are drawn whole.
    draws : int
        The number of samples of each size. Every method is fitted to the same samples.
    seed, n_jobs
        As in `cross_validate`.

    Returns
    -------
    DataFrame
        A row per ``size`` and ``model``. Over the draws that could be fitted: the mean ``auc``,
        ``brier``, ``oe_ratio``, ``slope`` and ``ici``, and the ``median_slope``. ``failed`` counts
        the other draws, and ``wins`` is the share of all draws with the lowest Brier score.

    Examples
    --------
    >>> import prsrecal as pr
    >>> source = pr.BinaryModel.from_risk("published_risk")
    >>> methods = {m: pr.LogisticRecalibration(source, m) for m in ("none", "slope")}
    >>> curve = pr.learning_curve(methods, pr.datasets.simulated_cohort(), "disease", [5000], 5, 1)
    >>> curve["wins"].to_dict()
    {(5000, 'none'): 0.0, (5000, 'slope'): 1.0}
    """
    candidates = Candidates.from_arguments(estimators, data, outcome, Stratifiers())
    seed = parallel.resolve_seed(seed)
    sizes = [validate_integer("A size", size, 2) for size in convert_to_list(sizes)]
    max_size = int(_MAX_TRAINING_FRACTION * candidates.cohort.sample.n)
    require(
        sizes and max(sizes) <= max_size,
        f"Sizes can be up to {max_size:,}, leaving people to test on; got `sizes`={sizes}.",
    )
    candidates.predict_cohorts()  # This raises if a model does not suit the outcome.
    batches = parallel.split_into_batches(validate_integer("draws", draws, 1), _DRAWS_PER_TASK)
    tasks = [(size, batch) for size in dict.fromkeys(sizes) for batch in batches]
    methods = candidates.models | candidates.estimators
    run_task = partial(_evaluate_draws, methods, candidates.worker_cohorts, seed)
    task_rows = parallel.run_tasks(run_task, tasks, len(tasks), n_jobs, "Learning curve")
    table = pd.DataFrame([row for rows in task_rows for row in rows])
    table = table.reindex(columns=["size", "draw", "model", "failed", *_REPORTED_MEASURES])
    table["wins"] = table["brier"] <= table.groupby(["size", "draw"])["brier"].transform("min")
    groups = table.groupby(["size", "model"], sort=False)
    means = groups[_REPORTED_MEASURES].mean()
    return means.assign(
        median_slope=groups["slope"].median(),
        failed=groups["failed"].sum(),
        wins=groups["wins"].mean(),
    )


def _evaluate_draws(
    methods: dict[str, Estimator | Model],
    cohorts: list[Cohort],
    seed: int,
    task: tuple[int, range],
) -> list[dict[str, Any]]:
    """Return a row of out-of-sample measures for each of `methods` in each draw of `task`.

    `task` is a sample size and a range of draw numbers. A fit pools all the imputed `cohorts`, and
    successive draws are tested in successive copies.
    """
    size, draws = task
    rows = []
    for draw in draws:
        cohort = cohorts[draw % len(cohorts)]
        is_training = draw_subsample_mask(
            cohort.sample, size, np.random.default_rng([seed, size, draw])
        )
        test_cohort = cohort.take_resample(np.flatnonzero(~is_training))
        for name, method in methods.items():
            row: dict[str, Any] = {"size": size, "draw": draw, "model": name, "failed": True}
            rows.append(row)
            try:
                if isinstance(method, Estimator):
                    training = [copy.take_resample(np.flatnonzero(is_training)) for copy in cohorts]
                    method = fit_risk_model(method, training)
                predictions = Predictions.from_model(method, test_cohort, True)
            except FIT_FAILURES:
                continue
            metrics = Metrics(test_cohort, predictions, is_resample=True)
            row.update(
                zip(metrics.measure_names, metrics.point_estimates, strict=True), failed=False
            )
    return rows

"""Build an assessment's tables: one per cell, pooled over imputed copies, and then stacked.

In every function, `by` is the column of groups, or None for the whole cohort.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

from prsrecal._core.arrays import Array
from prsrecal._core.exceptions import FitError, InputError, require
from prsrecal._core.messages import Setting
from prsrecal._numerics.descriptive_statistics import compute_weighted_quantiles
from prsrecal.assessment import decisions, survival_curves
from prsrecal.assessment.calibration_curves import assign_risk_groups
from prsrecal.assessment.covariate_calibration import CovariateCalibration
from prsrecal.assessment.improvement import estimate_improvement
from prsrecal.assessment.metric_store import MetricStore
from prsrecal.assessment.metrics import Metrics
from prsrecal.display.tables import TableSchema
from prsrecal.inference.estimates import tabulate_rows
from prsrecal.inference.imputation_pooling import pool_tables
from prsrecal.models.term_classes import Term

_DEFAULT_THRESHOLD_COUNT = 100
_TOP_THRESHOLD_QUANTILE = 0.99
"""The default thresholds end at this quantile of risk, since few people lie beyond it."""
_TOP_THRESHOLD_RANGE = (1e-6, 0.95)
"""The limits on the last default threshold, which keep its odds positive and finite."""


def tabulate_cells(
    store: MetricStore,
    by: str | None,
    build_table: Callable[[Metrics], pd.DataFrame],
    schema: TableSchema,
    *,
    needs_risks: bool = True,
    align_copies: Callable[[Sequence[pd.DataFrame]], Sequence[pd.DataFrame]] = list,
) -> pd.DataFrame:
    """Call `build_table` for each cell (one model in one subgroup of `by`), and stack the tables.

    Imputed copies are pooled as `schema` declares, after `align_copies` gives their tables the same
    rows. A cell is omitted if its table cannot be computed, or if `needs_risks` is true and its
    model gives only a score, with no absolute risks.
    """
    require(
        store.get_metrics(store.get_cells(by)[0]).has_binary_outcome,
        t"This table needs a horizon, but the outcome has no {Setting('horizon')}.",
    )
    require(
        store.risk_model_names or not needs_risks,
        "This table needs predicted risks, and a raw score has no risks. Recalibrate it first.",
    )
    tables = {}
    for cell in store.get_cells(by):
        if store.get_metrics(cell).has_risks or not needs_risks:
            with suppress(InputError, FitError):  # The summary's notes give the reason.
                copies = [build_table(metrics) for metrics in store.get_copies(cell)]
                tables[cell] = pool_tables(align_copies(copies), schema)
    require(tables, "This needs events, and follow-up to the horizon. See the summary's notes.")
    return store.stack_tables(tables)


def choose_default_thresholds(store: MetricStore) -> Array:
    """Return evenly spaced thresholds up to a high quantile of the predicted risks in `store`."""
    weights, probability = store.cohort.sample.weights, np.array([_TOP_THRESHOLD_QUANTILE])
    risks = [predictions.risk for predictions in store.predictions[0].values()]
    top_risk = max(
        (
            compute_weighted_quantiles(risk, weights, probability)[0]
            for risk in risks
            if risk is not None
        ),
        default=1,
    )
    top_threshold = np.clip(float(f"{top_risk:.1g}"), *_TOP_THRESHOLD_RANGE)
    return np.arange(1, _DEFAULT_THRESHOLD_COUNT + 1) / _DEFAULT_THRESHOLD_COUNT * top_threshold


def build_threshold_table(store: MetricStore, by: str | None, thresholds: Array) -> pd.DataFrame:
    """Tabulate sensitivity, specificity, predictive values and net benefit at risk `thresholds`.

    There are rows for each model in each subgroup of the column `by`, or overall if `by` is None.
    Rows for the paired differences in net benefit between models follow.
    """
    schema = decisions.CLASSIFICATION_SCHEMA
    classify = partial(decisions.tabulate_classification, thresholds=thresholds)
    table = tabulate_cells(store, by, classify, schema)
    subtract = partial(decisions.tabulate_net_benefit_differences, thresholds=thresholds)
    differences = {
        pair: store.pool_table(subtract, schema, *cells)
        for pair, cells in store.get_pairs(by).items()
        # A cell has a Brier score if it has both risks and an outcome at the horizon.
        if all("brier" in store.get_metrics(cell).statistics for cell in cells)
    }
    return pd.concat([table, store.stack_tables(differences)]) if differences else table


def build_reclassification_table(
    store: MetricStore, by: str | None, thresholds: Array, before: str, after: str
) -> pd.DataFrame:
    """Cross-tabulate the models `before` and `after` in the risk categories of `thresholds`."""
    reclassify = partial(decisions.tabulate_reclassification, thresholds=thresholds)
    tables = {
        cell: store.pool_table(
            reclassify, decisions.RECLASSIFICATION_SCHEMA, cell._replace(model=before), cell
        )
        for cell in store.get_cells(by)
        if cell.model == after
    }
    return store.stack_tables(tables).droplevel("model")


def build_improvement_table(
    store: MetricStore, by: str | None, thresholds: Array | None, before: str, after: str
) -> pd.DataFrame:
    """Tabulate the NRI at `thresholds`, and the IDI, of the model `after` over `before`."""
    estimate = partial(estimate_improvement, thresholds=thresholds)
    tables = {}
    for cell in store.get_cells(by):
        if cell.model == after:
            with suppress(InputError):  # No one in this group is followed to the horizon.
                rows = store.pool_estimates(estimate, "plain", cell._replace(model=before), cell)
                tables[cell] = tabulate_rows(rows).rename_axis("measure")
    require(tables, "No group is followed to the horizon. Choose a shorter one.")
    return store.stack_tables(tables).droplevel("model")


def build_survival_table(store: MetricStore, by: str | None, group_count: int) -> pd.DataFrame:
    """Tabulate predicted and observed risk over time in `group_count` groups of predicted risk."""

    def build_curves(metrics: Metrics, model_name: str) -> pd.DataFrame:
        """Tabulate the predicted and observed risk over time by risk group, in one imputed copy."""
        weights = metrics.cohort.sample.weights
        codes = assign_risk_groups(metrics.predictions.ranking_values, weights, group_count)
        return survival_curves.compute_survival_curves(metrics, store.models[model_name], codes)

    schema = survival_curves.SURVIVAL_CURVE_SCHEMA
    tables = {
        cell: store.pool_table(partial(build_curves, model_name=cell.model), schema, cell)
        for cell in store.get_cells(by)
        if store.get_metrics(cell).has_follow_up and cell.model in store.risk_model_names
    }
    require(tables, "Curves over time need follow-up, and a model with risks.")
    return store.stack_tables(tables)


def tabulate_covariates(
    store: MetricStore,
    by: str | None,
    terms: Sequence[Term],
    pool_copies: Callable[[list[CovariateCalibration]], pd.DataFrame],
) -> pd.DataFrame:
    """Tabulate calibration along each covariate in `terms`, for each model and subgroup of `by`.

    `pool_copies` combines one covariate's results in the imputed copies into one table, such as of
    p-values or of curves. `by` is None for the whole cohort.
    """
    require(terms, t"This assessment has no covariates. Give {Setting('along')} when assessing.")
    tables = {}
    for cell in store.get_cells(by):
        if calibrations := store.get_covariate_calibrations(cell, terms):
            term_tables = {name: pool_copies(copies) for name, copies in calibrations.items()}
            tables[cell] = pd.concat(term_tables, names=["column"])
    require(tables, "This needs events, a horizon, risks, and a column that varies.")
    return store.stack_tables(tables)

"""Classification, net benefit and reclassification at thresholds of predicted risk."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from prsrecal._core.arguments import convert_to_list, validate_float
from prsrecal._core.arrays import Array
from prsrecal._core.categorical import partition_by_code
from prsrecal._core.exceptions import require
from prsrecal._numerics.event_times import TIE_TOLERANCE
from prsrecal._numerics.rubins_rules import PoolingScale
from prsrecal._numerics.sorted_search import count_at_or_below
from prsrecal.assessment.calibration_curves import OBSERVED_RISK_COLUMNS, estimate_observed_risk
from prsrecal.assessment.discrimination import sum_weights_by_rank
from prsrecal.assessment.influence_statistics import Statistic, compute_weighted_mean
from prsrecal.assessment.metrics import Metrics
from prsrecal.display.tables import EstimateColumns, TableSchema
from prsrecal.inference.estimates import Estimate, tabulate_rows

type Thresholds = float | Sequence[float] | Array

_PROPORTION_SCALES: dict[str, PoolingScale] = dict.fromkeys(
    ("flagged", "sensitivity", "specificity", "ppv", "npv"), "logit"
)
CLASSIFICATION_SCHEMA = TableSchema(estimates=(EstimateColumns(se="se", scale=_PROPORTION_SCALES),))
RECLASSIFICATION_SCHEMA = TableSchema(
    estimates=(OBSERVED_RISK_COLUMNS,), counts=("n", "events"), fractions=("share",)
)
_MAX_ROC_POINT_COUNT = 200
_MIN_TOTAL_WEIGHT = 1e-300
"""The floor on the weight of the cases or the controls, which avoids dividing 0 by 0."""


def validate_thresholds(thresholds: Thresholds) -> Array:
    """Return the distinct `thresholds` in increasing order. Each must lie between 0 and 1."""
    values = np.unique(
        [validate_float("A threshold", value, 0, 1) for value in convert_to_list(thresholds)]
    )
    require(len(values), "`thresholds` is empty. Give one or more thresholds of risk.")
    return values


def count_thresholds_reached(metrics: Metrics, thresholds: Array) -> Array:
    """Return how many of the increasing `thresholds` each person's risk equals or exceeds."""
    return count_at_or_below(thresholds * (1 - TIE_TOLERANCE), metrics.risk)


def compute_decision_curve(metrics: Metrics, thresholds: Array) -> pd.DataFrame:
    """Tabulate the net benefit of the model, and of treating everyone, at each of `thresholds`.

    At the threshold t it is ``TP/n - FP/n * t / (1 - t)`` (Vickers and Elkin, 2006).
    """
    sample, category_count = metrics.binary_sample, len(thresholds) + 1
    codes = count_thresholds_reached(metrics, thresholds) + category_count * sample.event
    weights = np.bincount(codes, sample.weights, 2 * category_count).reshape(2, category_count)
    false_positives, true_positives = (
        np.cumsum(weights[:, ::-1], axis=1)[:, ::-1] / sample.total_weight
    )
    odds = thresholds / (1 - thresholds)
    columns = {
        "net_benefit": true_positives[1:] - odds * false_positives[1:],
        "treat_all": true_positives[0] - odds * false_positives[0],
    }
    return pd.DataFrame(columns, index=pd.Index(thresholds, name="threshold"))


def compute_net_benefit(metrics: Metrics, threshold: float) -> Statistic:
    """Compute the net benefit of treating at risks >= `threshold`, with its influence values."""
    sample = metrics.binary_sample
    is_flagged = count_thresholds_reached(metrics, np.array([threshold]))
    benefit = np.where(sample.event, 1, -threshold / (1 - threshold))
    return compute_weighted_mean(sample, is_flagged * benefit)


def tabulate_classification(metrics: Metrics, thresholds: Array) -> pd.DataFrame:
    """Tabulate the fraction flagged, accuracy and net benefit at each of `thresholds`."""
    tables = {
        threshold: tabulate_rows(_estimate_classification(metrics, threshold))
        for threshold in thresholds.tolist()
    }
    return pd.concat(tables, names=["threshold", "measure"])


def _estimate_classification(metrics: Metrics, threshold: float) -> dict[str, Estimate]:
    """Estimate the performance of flagging everyone whose risk is at least `threshold`.

    The measures are the fraction flagged, sensitivity, specificity, PPV, NPV and net benefit.
    """
    sample = metrics.binary_sample
    is_flagged = count_thresholds_reached(metrics, np.array([threshold])) > 0
    flagged_fraction = compute_weighted_mean(metrics.cohort.sample, is_flagged)
    estimates = {"flagged": flagged_fraction.to_proportion(sample)}
    for name, is_correct, mask in (
        ("sensitivity", is_flagged, sample.event),
        ("specificity", ~is_flagged, ~sample.event),
        ("ppv", sample.event, is_flagged),
        ("npv", ~sample.event, ~is_flagged),
    ):
        proportion = compute_weighted_mean(sample, is_correct, mask)
        estimates[name] = proportion.to_proportion(sample, int(mask.sum()))
    estimates["net_benefit"] = compute_net_benefit(metrics, threshold).to_estimate(sample)
    return estimates


def tabulate_net_benefit_differences(new: Metrics, old: Metrics, thresholds: Array) -> pd.DataFrame:
    """Tabulate the net benefit of `new` less that of `old`, with paired intervals."""
    tables = {}
    for threshold in thresholds.tolist():
        difference = compute_net_benefit(new, threshold) - compute_net_benefit(old, threshold)
        tables[threshold] = tabulate_rows({"net_benefit": difference.to_estimate(new.design)})
    return pd.concat(tables, names=["threshold", "measure"])


def format_risk_categories(thresholds: Array) -> list[str]:
    """Return the names of the categories that `thresholds` bound, such as ``5% to <10%``."""
    edges = [f"{100 * threshold:.4g}%" for threshold in thresholds]
    inner_names = [f"{lower} to <{upper}" for lower, upper in pairwise(edges)]
    return [f"<{edges[0]}", *inner_names, f"≥{edges[-1]}"]


def tabulate_reclassification(old: Metrics, new: Metrics, thresholds: Array) -> pd.DataFrame:
    """Tabulate the people, and their observed risk, by risk category under `old` and `new`."""
    cohort, names, records = old.cohort, format_risk_categories(thresholds), {}
    old_codes = count_thresholds_reached(old, thresholds)
    new_codes = count_thresholds_reached(new, thresholds)
    for code, rows in partition_by_code(old_codes * len(names) + new_codes):
        subgroup = cohort.take_subgroup(rows)
        risk, _, lower, upper = estimate_observed_risk(subgroup)
        fraction = subgroup.sample.total_weight / cohort.sample.total_weight
        key = names[code // len(names)], names[code % len(names)]
        records[key] = len(rows), subgroup.events, fraction, risk, lower, upper
    index = pd.MultiIndex.from_tuples(list(records), names=["before", "after"])
    columns = ["n", "events", "share", "observed", "lower", "upper"]
    return pd.DataFrame(list(records.values()), index, columns)


def compute_roc_curve(metrics: Metrics) -> pd.DataFrame:
    """Tabulate the ROC curve at up to `_MAX_ROC_POINT_COUNT` points, evenly spaced along it."""
    weights = sum_weights_by_rank(metrics.binary_sample, metrics.ranks)[:, ::-1].cumsum(axis=1)
    totals: Array = np.maximum(weights[:, -1:], _MIN_TOTAL_WEIGHT)
    rates: Array = weights / totals
    false_positive_rate, sensitivity = np.column_stack([[0, 0], rates])
    distance = false_positive_rate + sensitivity
    indices = np.searchsorted(distance, np.linspace(0, distance[-1], _MAX_ROC_POINT_COUNT))
    indices = np.unique(np.minimum(indices, len(distance) - 1))
    columns = {
        "false_positive_rate": false_positive_rate[indices],
        "sensitivity": sensitivity[indices],
    }
    return pd.DataFrame(columns).rename_axis("point")

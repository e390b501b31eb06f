"""Non-parametric observed risk: in groups of predicted risk, and over time."""

from copy import replace

import numpy as np
import pandas as pd

from prsrecal._core.arrays import Array
from prsrecal._core.categorical import partition_by_code
from prsrecal._core.exceptions import InputError
from prsrecal._numerics.descriptive_statistics import compute_weighted_quantiles
from prsrecal._numerics.event_times import count_times_up_to, find_distinct_times
from prsrecal._numerics.sorted_search import count_strictly_below
from prsrecal._numerics.sums import compute_prefix_sums
from prsrecal.assessment.influence_statistics import compute_weighted_mean
from prsrecal.assessment.predictions import Predictions
from prsrecal.data import Cohort, Sample
from prsrecal.data.censoring import assign_censoring_bands
from prsrecal.display.tables import EstimateColumns, TableSchema
from prsrecal.inference.estimates import Estimate

OBSERVED_RISK_COLUMNS = EstimateColumns(estimate="observed", scale="logit")
CALIBRATION_CURVE_SCHEMA = TableSchema(estimates=(OBSERVED_RISK_COLUMNS,))
RISK_GROUP_SCHEMA = TableSchema(estimates=(OBSERVED_RISK_COLUMNS,), counts=("n", "events"))
HISTOGRAM_SCHEMA = TableSchema(counts=("n",), fractions=("share",))

TIME_TOLERANCE = 1e-9
"""Two times whose relative difference is below this are treated as equal."""
_PROBE_ROW_COUNT = 1000
"""The number of leading rows that are checked first for many distinct values."""


def estimate_observed_risk(cohort: Cohort) -> Estimate:
    """Estimate the fraction of `cohort` with the event, using its own censoring weights.

    The estimate is NaN if no one is followed to the horizon. At a fraction of 0 or 1, the interval
    uses Kish's effective sample size.
    """
    try:
        sample = cohort.as_binary_sample()
    except InputError:
        return Estimate(np.nan)
    weights = sample.apply_weights(np.ones(sample.n))
    effective_size = weights.sum() ** 2 / (weights @ weights)
    return compute_weighted_mean(sample, sample.event).to_proportion(sample, effective_size)


def assign_risk_groups(index: Array, weights: Array | None, group_count: int) -> Array:
    """Return each person's quantile group of `index`, such as a linear predictor, as a code from 0.

    The `group_count` groups have about equal total `weights`, and tied values have the same code.
    With no more distinct values than groups, each value is its own group.
    """
    if len(pd.unique(index[:_PROBE_ROW_COUNT])) <= group_count:
        distinct = pd.unique(index)
        if len(distinct) <= group_count:
            return np.searchsorted(np.sort(distinct), index)
    boundaries = np.unique(
        compute_weighted_quantiles(index, weights, np.arange(1, group_count) / group_count)
    )
    return count_strictly_below(boundaries, index)


def tabulate_risk_groups(cohort: Cohort, risk: Array, codes: Array) -> pd.DataFrame:
    """Tabulate the mean predicted `risk` (``expected``) and the observed risk in each risk group.

    `codes` gives the group of each person in `cohort`. ``lower`` and ``upper`` are the 95%
    confidence limits of ``observed``.
    """
    records = []
    for _, rows in partition_by_code(codes):
        group = replace(cohort, sample=cohort.sample.take(rows))
        expected = np.average(risk[rows], weights=group.sample.weights)
        observed, _, lower, upper = estimate_observed_risk(group)
        records.append((len(rows), group.events, expected, observed, lower, upper))
    columns = ["n", "events", "expected", "observed", "lower", "upper"]
    return pd.DataFrame(records, pd.RangeIndex(1, len(records) + 1, name="bin"), columns)


def tabulate_quantile_groups(
    cohort: Cohort, predictions: Predictions, group_count: int
) -> pd.DataFrame:
    """Tabulate predicted and observed risk in `group_count` quantile groups of `predictions`."""
    codes = assign_risk_groups(predictions.ranking_values, cohort.sample.weights, group_count)
    return tabulate_risk_groups(cohort, np.asarray(predictions.risk), codes)


def tabulate_risk_histogram(sample: Sample, risk: Array, edges: Array) -> pd.DataFrame:
    """Tabulate the count and weighted fraction of `sample` with a `risk` between two `edges`."""
    columns = {
        "lower": edges[:-1],
        "upper": edges[1:],
        "n": np.histogram(risk, edges)[0],
        "share": np.histogram(risk, edges, weights=sample.weights)[0] / sample.total_weight,
    }
    return pd.DataFrame(columns).rename_axis("bin")


def compute_cumulative_incidence(sample: Sample, times: Array) -> Array:
    """Estimate the risk in `sample` by each of the increasing `times` since entry.

    The estimate is the weighted mean of Aalen-Johansen curves within quantile strata of the
    sample's predictor of censoring, if it has one. This allows censoring to depend on that
    predictor.
    """
    is_followed = ~(sample.any_event | sample.find_censored_before(times[-1]))
    band_codes = assign_censoring_bands(sample.censoring_score, is_followed)
    if band_codes is None:
        return _compute_aalen_johansen(sample, times)
    bands = [sample.take(rows) for _, rows in partition_by_code(band_codes)]
    curves = [_compute_aalen_johansen(band, times) for band in bands]
    return np.average(curves, axis=0, weights=[band.total_weight for band in bands])


def _compute_aalen_johansen(sample: Sample, times: Array) -> Array:
    """Compute the Aalen-Johansen incidence in `sample` at `times`, or NaN after all follow-up.

    It is ``sum(S(t-) * events(t) / at_risk(t))`` over the event times t, where S is the
    Kaplan-Meier probability of no event of any cause.
    """
    follow_up, has_any_event = sample.rounded_follow_up, sample.any_event
    event_times = find_distinct_times(follow_up[has_any_event])
    time_indices = count_times_up_to(event_times, follow_up)
    exits, events, all_events = (
        np.bincount(time_indices, sample.apply_weights(indicator), len(event_times) + 1)[1:]
        for indicator in (np.ones(sample.n), sample.event, has_any_event)
    )
    at_risk = np.cumsum(exits[::-1])[::-1]
    survival_before = np.concatenate([[1.0], np.cumprod(1 - all_events / at_risk)])[:-1]
    risk = compute_prefix_sums(survival_before * events / at_risk)
    is_in_follow_up = times <= follow_up.max() * (1 + TIME_TOLERANCE)
    return np.where(is_in_follow_up, risk[count_times_up_to(event_times, times)], np.nan)

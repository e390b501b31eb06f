"""A source's observed and expected events in each period of follow-up."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from prsrecal._core.arrays import Array, divide_or_zero, iterate_row_chunks
from prsrecal._numerics.event_times import build_round_time_grid, round_interval_outward
from prsrecal._numerics.links import compute_capped_exp
from prsrecal._numerics.small_sample import compute_widening_factor, widen_covariance_for_wald_test
from prsrecal._numerics.sorted_search import count_at_or_below
from prsrecal.data import Sample
from prsrecal.fitting.families.family import ModelFrame
from prsrecal.inference.estimates import ChiSquareTest, Estimate
from prsrecal.models import baselines

_TARGET_PERIOD_COUNT = 6
"""The approximate number of periods."""
_FIRST_PERIOD_DIVISOR = 20
"""The first period is longer than the range of follow-up divided by this."""
_MAX_EDGE_FRACTION = 0.99
"""The last period starts before this fraction of the end of follow-up."""
_EDGE_TOLERANCE = 1e-12
"""An event within this relative distance of an edge is in the period that ends there."""


class Period(NamedTuple):
    """The event count, the expected count and their ratio with its 95% interval in one period."""

    events: int
    observed: float
    """The total weight of the events."""
    expected: float
    oe_events: float
    lower: float
    upper: float


def compute_oe_by_period(frame: ModelFrame) -> tuple[dict[str, Period], dict[str, ChiSquareTest]]:
    """Estimate observed/expected events by period of follow-up in `frame`, and test equality.

    Periods have rounded edges. The variance of a log ratio is ``1 / observed``, or the sandwich
    variance under a sampling design. The Wald test needs two periods with observed and expected
    events, and is otherwise omitted.
    """
    follow_up, sample = frame.follow_up, frame.sample
    edges = _choose_period_edges(follow_up)
    event_rows, period_count = follow_up.event_rows, len(edges) - 1
    event_periods = count_at_or_below(
        np.array(edges[1:-1]), follow_up.exit[event_rows], 1 - _EDGE_TOLERANCE
    )
    weights = np.ones(len(event_rows)) if sample.weights is None else sample.weights[event_rows]
    observed, expected = np.bincount(event_periods, weights, period_count), np.zeros(period_count)
    influence = np.empty((period_count, sample.n if sample.needs_robust_variance else 0))
    for chunk, exposure, hazard_ratios in _iter_exposures(frame, edges[1:]):
        expected += exposure @ hazard_ratios
        if sample.needs_robust_variance:
            np.multiply(exposure, hazard_ratios, out=influence[:, chunk])
    names = [f"({low:g}, {high:g}]" for low, high in pairwise(edges)]
    usable = np.flatnonzero(np.minimum(observed, expected) > 0)
    log_ratios = np.log(observed[usable] / expected[usable])
    covariance, df = np.diag(1 / observed[usable]), np.full(len(usable), np.inf)
    if sample.needs_robust_variance and len(usable):
        influence *= -divide_or_zero(np.ones(period_count), expected)[:, None]
        influence[event_periods, event_rows] += weights / observed[event_periods]
        covariance, df = sample.compute_covariance_and_df(
            influence if len(usable) == period_count else influence[usable]
        )
    log_ses = np.full(period_count, np.nan)
    log_ses[usable] = np.sqrt(np.diag(covariance)) * compute_widening_factor(df)
    periods = {}
    for k, event_count in enumerate(np.bincount(event_periods, minlength=period_count).tolist()):
        oe_events = observed[k] / expected[k] if expected[k] > 0 else np.nan
        interval = Estimate.from_positive_value(oe_events, oe_events * log_ses[k])
        event_total = event_count if sample.weights is None else float(observed[k])
        periods[names[k]] = Period(
            event_count, event_total, float(expected[k]), oe_events, interval.lower, interval.upper
        )
    if len(usable) < 2:
        return periods, {}
    covariance = widen_covariance_for_wald_test(covariance, df, sample.cluster_count)
    contrast = np.diff(np.eye(len(usable)), axis=0)
    test = ChiSquareTest.from_wald(
        contrast @ log_ratios, contrast @ covariance @ contrast.T, sample.cluster_count
    )
    return periods, {"constant O/E": test}


def _choose_period_edges(follow_up: Sample) -> list[float]:
    """Return the boundaries of about six periods of `follow_up`, as round numbers.

    They increase, and include the start and the end of follow-up, rounded outward.
    """
    first_entry = 0.0 if follow_up.entry is None else float(follow_up.entry.min())
    begin, end = round_interval_outward(first_entry, float(follow_up.exit.max()))
    inner_edges = [
        t
        for t in build_round_time_grid(begin, end, _TARGET_PERIOD_COUNT)
        if begin + (end - begin) / _FIRST_PERIOD_DIVISOR < t < end * _MAX_EDGE_FRACTION
    ]
    return [begin, *inner_edges, end]


def _iter_exposures(frame: ModelFrame, ends: list[float]) -> Iterator[tuple[slice, Array, Array]]:
    """Yield each chunk of rows of `frame`, its exposures and its weighted hazard ratios.

    An exposure is the baseline hazard that a row accumulates in one period, and `ends` are the
    periods' end times. The exposures have shape (period_count, chunk_length).
    """
    sample = frame.sample
    assert frame.baseline is not None
    end_hazards = [baselines.evaluate_baseline(frame.baseline, frame.table, end) for end in ends]
    limits = np.reshape([np.zeros_like(end_hazards[0]), *end_hazards], (1 + len(ends), -1))
    limits = np.broadcast_to(limits, (len(limits), sample.n))
    for rows in iterate_row_chunks(sample.n):
        low, high = limits[:-1, rows], limits[1:, rows]
        exposure = sample.exit[rows].clip(low, high)
        exposure -= low if sample.entry is None else sample.entry[rows].clip(low, high)
        yield rows, exposure, sample.apply_weights(compute_capped_exp(frame.index[rows]), rows)

"""Count people in ordered bins, and merge adjacent bins until no published count is small."""

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal.data import Sample
from prsrecal.display.disclosure import DisclosureRule
from prsrecal.display.row_selection import smooth_histogram

_TIME_TOLERANCE = 1e-9
"""The relative rounding error within which an exit counts as at a time, and not after it."""


def count_outcomes(event: Array, bin_codes: Array, bin_count: int = 0) -> Array:
    """Count the events (row 0) and the non-events (row 1) in each bin, with shape (2, bins).

    `event` is each person's boolean outcome and `bin_codes` their bin. `bin_count` is the minimum
    number of bins. Counts are unweighted.
    """
    bin_count = max(bin_count, bin_codes.max() + 1)
    return np.array([np.bincount(bin_codes[mask], minlength=bin_count) for mask in (event, ~event)])


def merge_bins(event: Array, bin_codes: Array, bin_count: int, rule: DisclosureRule) -> Array:
    """Merge adjacent bins until each has ``rule.min_count`` events and as many non-events.

    `event` and `bin_codes` are each person's outcome and bin. Returns, for each of the `bin_count`
    original bins, the index of its merged bin.
    """
    return rule.merge_into_runs(*count_outcomes(event, bin_codes, bin_count))


def select_cut_points(
    event: Array, bin_codes: Array, cut_count: int, rule: DisclosureRule
) -> Array:
    """Return a mask of the `cut_count` boundaries between ordered bins that may be published.

    `event` and `bin_codes` are each person's outcome and bin. Between the selected boundaries, the
    numbers of events and of non-events are each 0 or at least ``rule.min_count``.
    """
    return (
        np.diff(
            rule.merge_into_runs(*count_outcomes(event, bin_codes, cut_count + 1), allow_zero=True)
        )
        > 0
    )


def compute_histogram(values: Array, weights: Array, edges: Array, rule: DisclosureRule) -> Array:
    """Return the weighted fraction of `values` in each histogram bin that `edges` bound.

    To hide counts below ``rule.min_count``, sparse tails are set to 0 and other sparse bins are
    averaged with their neighbours.
    """
    counts = np.histogram(values, edges)[0]
    fractions = np.histogram(values, edges, weights=weights)[0] / weights.sum()
    return smooth_histogram(counts, fractions, rule)


def compute_inner_range(values: Array, rule: DisclosureRule) -> Array:
    """Return the `min_count`-th lowest and the `min_count`-th highest of `values`.

    This range limits a published curve, so that neither of its ends rests on fewer than
    ``rule.min_count`` people.
    """
    rank = max(rule.min_count, 1)
    return np.partition(values, [rank - 1, -rank])[[rank - 1, -rank]]


def count_at_risk(sample: Sample, times: Array, rule: DisclosureRule) -> Array:
    """Return the number at risk in `sample` at each of `times`, or NaN where it is suppressed.

    Times are suppressed so that no number at risk, and no count of events, competing events or
    censorings between two published times, is positive and below ``rule.min_count``.
    """
    period_count = len(times) - 1
    periods = (
        times.searchsorted(sample.rounded_follow_up * (1 - _TIME_TOLERANCE)).clip(1, period_count)
        - 1
    )
    exit_masks = (
        sample.event,
        sample.any_event & ~sample.event,
        sample.find_censored_before(times[-1]),
    )
    exits = np.array([np.bincount(periods[mask], minlength=period_count) for mask in exit_masks])
    at_risk = sample.n - exits.sum(axis=0).cumsum()
    is_visible = np.diff(rule.merge_into_runs(*exits, allow_zero=True), append=-1) != 0
    if rule.is_small(at_risk[-1]):  # Otherwise the last count would follow by subtraction.
        is_visible[np.flatnonzero(is_visible)[-2:]] = False
    return np.append(sample.n, np.where(is_visible & ~rule.is_small(at_risk), at_risk, np.nan))

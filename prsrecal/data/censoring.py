"""Estimate inverse-probability-of-censoring weights, and their effect on influence values."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from prsrecal._core.arrays import LARGE_CHUNK_SIZE, Array, divide_or_zero, iterate_row_chunks
from prsrecal._core.categorical import partition_by_code
from prsrecal._numerics.descriptive_statistics import compute_weighted_quantiles
from prsrecal._numerics.event_times import TIE_TOLERANCE, find_distinct_times
from prsrecal._numerics.sorted_search import count_at_or_below, count_strictly_below
from prsrecal._numerics.sums import compute_prefix_sums, compute_suffix_sums, sum_by_code

_MAX_BAND_COUNT = 20
"""The largest number of bands of the censoring score, each with its own Kaplan-Meier curve."""
_FOLLOWED_PER_BAND = 25
"""The number of people followed to the horizon without an event that each band requires."""
_MIN_FOLLOWED_COUNT = 10
"""A band with fewer such people is merged with a neighbour, because their weights would be large.
"""
_PEOPLE_PER_SHARED_TIME = 5
"""Bands share one time grid if there are more people than this per band and censoring time."""
_LEFT_LIMIT_FACTOR = 1 - 2 * TIE_TOLERANCE
"""Multiplying a time by this moves it before every time that is tied with it."""


def assign_censoring_bands(score: Array | None, is_followed: Array) -> Array | None:
    """Assign each person to a stratum (band) with its own Kaplan-Meier curve of censoring.

    The bands are quantile groups of `score`, a predictor of censoring such as predicted risk.
    `is_followed` marks the people followed to the horizon without an event. Their number determines
    the number of bands, and a band with too few of them is merged with a neighbour. Return the band
    codes, or None if `score` is None or there is only one band.
    """
    band_count = min(int(np.count_nonzero(is_followed)) // _FOLLOWED_PER_BAND, _MAX_BAND_COUNT)
    if score is None or band_count < 2:
        return None
    edges = np.unique(
        compute_weighted_quantiles(score, None, np.arange(1, band_count) / band_count)
    )
    bands = count_strictly_below(edges, score)
    cumulative_counts = (
        np.bincount(bands.compress(is_followed), minlength=len(edges) + 1).cumsum().tolist()
    )
    retained_edges, previous_count = [], 0
    for edge, cumulative_count in zip(edges, cumulative_counts, strict=False):
        if (
            min(cumulative_count - previous_count, cumulative_counts[-1] - cumulative_count)
            >= _MIN_FOLLOWED_COUNT
        ):
            retained_edges.append(edge)
            previous_count = cumulative_count
    merged_codes = np.append(np.searchsorted(retained_edges, edges), len(retained_edges)).astype(
        np.uint8
    )
    return merged_codes.take(bands) if retained_edges else None


class _CensoringCurve(NamedTuple):
    """One band's Kaplan-Meier curve of censoring, with a discrete hazard at each of `times`."""

    times: Array
    hazard: Array
    remaining: Array
    """The total weight that is still under follow-up after each censoring time."""

    @property
    def uncensored_probability(self) -> Array:
        """The probability of remaining uncensored after 0, 1, 2, ... of the censoring times."""
        return np.cumprod(np.append(1.0, 1 - self.hazard))


@dataclass(frozen=True)
class Censoring:
    """Kaplan-Meier curves G of censoring before a horizon, one for each band of people.

    Events precede censoring at tied times. Under the weights 1 / G, the mean outcome in a band
    equals its Kaplan-Meier or Aalen-Johansen risk.
    """

    bands: Array | None
    """Each person's band, which indexes `curves`, or None if there is only one."""
    curves: tuple[_CensoringCurve, ...]
    cells: Array
    """Each person's cell, ``2 * interval + is_censored``.

    `interval` is the number of the band's censoring times before the person's time, plus the number
    of intervals in all earlier bands.
    """
    weights: Array | None
    """The sampling weights."""

    @classmethod
    def from_follow_up(
        cls, time: Array, is_censored: Array, weights: Array | None, bands: Array | None
    ) -> Censoring:
        """Estimate the Kaplan-Meier curve of censoring in each stratum, for censoring weights.

        `time` is each person's follow-up, `is_censored` marks the censored, `weights` are the
        sampling weights, and `bands` are the stratum codes (None for one stratum). Every array has
        shape (n,).
        """
        grids, cells = _index_censoring_intervals(time, is_censored, bands)
        cells *= 2
        cells += is_censored
        _, band_sums = _sum_by_cell(cells, weights, grids)
        curves = []
        for grid, sums in zip(grids, band_sums, strict=True):
            censored_weight, remaining = (
                sums[:-1, 1],
                compute_suffix_sums(sums[:, 0] + sums[:, 1])[:-1],
            )
            curves.append(
                _CensoringCurve(
                    grid, divide_or_zero(censored_weight, censored_weight + remaining), remaining
                )
            )
        return cls(bands, tuple(curves), cells, weights)

    @property
    def reaches_horizon(self) -> bool:
        """Whether every stratum has someone followed to the horizon, so that 1 / G is finite.

        G is the stratum's Kaplan-Meier probability of remaining uncensored.
        """
        return all(curve.remaining[-1:].all() for curve in self.curves)

    @property
    def inverse_probability(self) -> Array:
        """Each person's inverse-probability-of-censoring weight, or 0 if they were censored.

        It is 1 / G, where G is the probability of remaining uncensored until just before their own
        follow-up time.
        """
        inverse = 1 / np.concatenate([curve.uncensored_probability for curve in self.curves])
        return np.column_stack([inverse, 0 * inverse]).take(self.cells)

    def compute_uncensored_probabilities(self, times: Array) -> Array:
        """Return the Kaplan-Meier probability of remaining uncensored just before each of `times`.

        The result has one row per censoring stratum (band) and one column per time.
        """
        return np.array(
            [
                curve.uncensored_probability[
                    count_at_or_below(curve.times, times, _LEFT_LIMIT_FACTOR)
                ]
                for curve in self.curves
            ]
        )

    def add_weight_influence(self, scores: Array) -> None:
        """Add to `scores`, in place, each person's influence through the censoring weights.

        `scores` (n,) are the people's weighted contributions to an estimating equation. The added
        term makes the variance allow for the censoring curve being estimated.

        The term is the sampling weight times ``sum_t m(t) * (dN(t) - Y(t) * h(t))`` over censoring
        times t. m(t) is the sum of the scores of those followed beyond t, divided by their weight;
        h is the censoring hazard; dN and Y indicate being censored, and at risk of it, at t.
        """
        effects, band_sums = _sum_by_cell(
            self.cells, scores, [curve.times for curve in self.curves]
        )
        for curve, sums in zip(self.curves, band_sums, strict=True):
            later_mean = compute_suffix_sums(sums[:, 0] + sums[:, 1])[:-1] / curve.remaining
            sums[:, 0] = -compute_prefix_sums(later_mean * curve.hazard)  # for the uncensored
            sums[:-1, 1] = later_mean + sums[1:, 0]  # for the censored
        for rows in iterate_row_chunks(len(scores), LARGE_CHUNK_SIZE):
            effect = effects.take(self.cells[rows])
            scores[rows] += effect if self.weights is None else effect * self.weights[rows]


def _sum_by_cell(
    cells: Array, values: Array | None, grids: list[Array]
) -> tuple[Array, list[Array]]:
    """Sum `values` by interval between censoring times and by censoring status; count if None.

    `cells` has each person's ``2 * interval + is_censored``, and `grids` has each stratum's
    censoring times. Return the sums, with one row per interval and columns for the uncensored and
    the censored, and a list of views of those rows, one per stratum.
    """
    band_ends = np.cumsum([len(grid) + 1 for grid in grids])
    sums = sum_by_code(cells, values, 2 * int(band_ends[-1])).reshape(-1, 2)
    return sums, np.split(sums, band_ends[:-1])


def _index_censoring_intervals(
    time: Array, is_censored: Array, bands: Array | None
) -> tuple[list[Array], Array]:
    """Return each stratum's distinct censoring times, and each person's interval between them.

    The interval is the number of the stratum's censoring times strictly before the person's `time`,
    plus the number of intervals in earlier strata. `bands` has the stratum codes, or is None for
    one stratum. All arrays have shape (n,). If there are few distinct times, as with whole days,
    all strata share one grid of times, which avoids a sort by stratum.
    """
    grid, band_count = (
        find_distinct_times(time.compress(is_censored)),
        1 if bands is None else int(bands.max()) + 1,
    )
    if bands is None or band_count * len(grid) < len(time) / _PEOPLE_PER_SHARED_TIME:
        intervals = count_at_or_below(grid, time, _LEFT_LIMIT_FACTOR)
        if bands is not None:
            intervals += bands * np.int32(len(grid) + 1)
        return [grid] * band_count, intervals
    grids, intervals, offset = [], np.empty(len(time), dtype=np.intp), 0
    for _, members in partition_by_code(bands):
        (grid,), band_intervals = _index_censoring_intervals(
            time[members], is_censored[members], None
        )
        grids.append(grid)
        intervals[members] = offset + band_intervals
        offset += len(grid) + 1
    return grids, intervals

"""Select the knots of a smooth Cox baseline, and find intervals with an empty risk set."""

from bisect import bisect
from collections.abc import Iterator, Sequence

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._numerics.event_times import (
    choose_time_resolution,
    compute_step_multiples,
    count_times_up_to,
    list_round_steps,
)
from prsrecal._numerics.sums import compute_prefix_sums

MIN_EVENTS_PER_INTERVAL = 10
"""The minimum event count between knots, so that no knot or increment identifies a person."""
_MAX_GRID_SIZE = 100
"""A grid of candidate knots with more points than this is truncated."""
_TRUNCATED_GRID_STEPS = 8
"""The number of steps that a truncated grid retains."""


def select_round_knots(
    times: Array, event_counts: Array, span: tuple[float, float], horizons: Sequence[float] = ()
) -> Array:
    """Select round-number times as the knots of a smooth baseline hazard over the interval `span`.

    `event_counts` holds the number of events at each of the sorted `times`. A candidate is accepted
    if it leaves at least `MIN_EVENTS_PER_INTERVAL` events in both adjacent intervals: prediction
    `horizons` first, then successively finer grids. The result includes both ends of `span`.
    """
    cumulative_events = compute_prefix_sums(event_counts)
    begin, end = span
    knots, knot_counts = [begin, end], [0, int(cumulative_events[-1])]
    for candidates in (np.array(horizons, dtype=float), *_iter_candidate_grids(begin, end)):
        interior = candidates[(begin < candidates) & (candidates < end)]
        for time, count in zip(
            interior.tolist(),
            cumulative_events[count_times_up_to(times, interior)].tolist(),
            strict=True,
        ):
            index = bisect(knots, time)
            if (
                min(count - knot_counts[index - 1], knot_counts[index] - count)
                >= MIN_EVENTS_PER_INTERVAL
            ):
                knots.insert(index, time)
                knot_counts.insert(index, count)
    return np.array(knots)


def _iter_candidate_grids(begin: float, end: float) -> Iterator[Array]:
    """Yield grids of candidate knots between the times `begin` and `end`, from coarse to fine.

    Each grid holds multiples of a round-number step. The finest grids cover only the start, where a
    hazard (after surgery, for example) is steep.
    """
    for step in list_round_steps(end - begin):
        first_multiple, last_multiple = np.floor(begin / step) + 1, np.floor(end / step)
        if last_multiple - first_multiple >= _MAX_GRID_SIZE:
            last_multiple = first_multiple + _TRUNCATED_GRID_STEPS
        yield compute_step_multiples(np.arange(first_multiple, last_multiple + 1), step)


def find_follow_up_gaps(
    entry: Array, exit: Array, span: tuple[float, float]
) -> tuple[tuple[float, float], ...]:
    """Return the (start, end) of each interval within follow-up in which no one is at risk.

    `entry` and `exit` have one time per person. Entries are rounded down and exits up, to a unit
    that depends on the length of `span`, the baseline's first and last time.
    """
    unit = choose_time_resolution(span[1] - span[0])
    entry_bins, exit_bins = (
        np.floor(entry / unit).astype(np.intp),
        np.ceil(exit / unit).astype(np.intp),
    )
    origin, bin_count = entry_bins.min(), exit_bins.max() - entry_bins.min() + 1
    entry_counts, exit_counts = (
        np.bincount(bins - origin, minlength=bin_count) for bins in (entry_bins, exit_bins)
    )
    is_empty = np.cumsum(entry_counts - exit_counts)[:-1] == 0
    edges = compute_step_multiples(
        origin + np.flatnonzero(np.diff(is_empty, prepend=False, append=False)), unit
    )
    return tuple(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))

"""Build the risk sets of Fine and Gray's subdistribution hazard (JASA 1999;94:496).

A person with a competing event at T stays at risk at a later time t with weight G(t) / G(T), where
G is the probability of being uncensored. Here that person gets one row for each possible censoring
time, weighted by its probability, so that any model family can fit the result.
"""

from copy import replace

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.categorical import partition_by_code
from prsrecal._core.exceptions import require
from prsrecal._core.messages import Setting
from prsrecal._numerics.event_times import count_times_up_to, find_distinct_times
from prsrecal._numerics.sums import compute_prefix_sums
from prsrecal.data.censoring import Censoring, assign_censoring_bands
from prsrecal.data.sample import Sample

_TARGET_ROW_COUNT = 200_000
"""The approximate limit on the added rows. G is coarsened if its exact steps would need more."""
_MIN_STEP_COUNT = 12
"""The fewest steps to which G is coarsened, however many rows they need."""


def compute_late_event_time(sample: Sample) -> float:
    """Return the 90th percentile of the event times in `sample`, or of all times without events.

    Censoring after this time has little effect on a fitted hazard model, so it can stand in for a
    horizon.
    """
    times = sample.follow_up[sample.event] if sample.event.any() else sample.follow_up
    return float(np.quantile(times, 0.9))


def build_subdistribution_sample(sample: Sample) -> Sample:
    """Expand `sample` for a Fine-Gray model, so that people with a competing event remain at risk.

    Each such person gets one row per time at which they might have been censored, weighted by its
    Kaplan-Meier probability.

    The result has no competing events, and `person_indices` maps its rows to those of `sample`.
    """
    assert sample.competing is not None
    require(
        sample.entry is None,
        t"A subdistribution hazard counts from each person's entry. Give the time since entry, "
        t"with no {Setting('entry')}.",
    )
    is_followed = ~sample.any_event & (sample.exit >= compute_late_event_time(sample))
    bands = assign_censoring_bands(sample.censoring_score, is_followed)
    event_times = find_distinct_times(sample.exit[sample.event])
    max_steps = max(
        _MIN_STEP_COUNT, 2 * _TARGET_ROW_COUNT // int(np.count_nonzero(sample.competing))
    )
    unchanged_rows = np.flatnonzero(~sample.competing)
    row_blocks = [(unchanged_rows, sample.exit[unchanged_rows], np.ones(len(unchanged_rows)))]
    for _, members in [(0, np.arange(sample.n))] if bands is None else partition_by_code(bands):
        person_rows, times, probabilities = _list_possible_exits(
            sample.take(members), sample.exit.max(), event_times, max_steps
        )
        row_blocks.append((members[person_rows], times, probabilities))
    person_rows, times, probabilities = map(np.concatenate, zip(*row_blocks, strict=True))
    expanded = sample.take(person_rows)
    return replace(
        expanded,
        time=times,
        weights=expanded.apply_weights(probabilities),
        competing=None,
        person_indices=person_rows,
    )


def _list_possible_exits(
    band: Sample, end: float, event_times: Array, max_steps: int
) -> tuple[Array, Array, Array]:
    """List when each person with a competing event might later have been censored, for Fine-Gray.

    `band` is the sample of one stratum, which has its own Kaplan-Meier curve of censoring.

    Return three arrays with one element per person and possible time: the row index in `band`, the
    time, and its probability given no censoring before the competing event. Follow-up stops at
    `end`. Censoring times between consecutive `event_times` are merged, and then grouped by
    probability if their number exceeds `max_steps`.
    """
    censoring = Censoring.from_follow_up(
        band.exit, band.find_censored_before(end), band.weights, None
    )
    (curve,), intervals = censoring.curves, censoring.cells // 2
    times, uncensored = np.append(curve.times, end), np.append(curve.uncensored_probability, 0.0)
    weighted_time_sums = compute_prefix_sums(-np.diff(uncensored) * times)

    # Censoring times with no event between them are one step, at their mean.
    steps = count_times_up_to(event_times, curve.times)
    if len(np.unique(steps)) > max_steps:
        steps = np.floor(max_steps * (1 - uncensored[:-2]) / (1 - uncensored[-2]))
    edges = np.append(np.flatnonzero(np.diff(steps, prepend=-1)), [len(steps), len(times)])

    competing = np.flatnonzero(np.asarray(band.competing))
    row, step = np.nonzero(intervals[competing, None] < edges[1:])
    first_interval = intervals[competing][row]
    low, high = np.maximum(edges[step], first_interval), edges[step + 1]
    has_mass = uncensored[low] > uncensored[high]
    row, first_interval, low, high = (
        indices[has_mass] for indices in (row, first_interval, low, high)
    )
    probability = uncensored[low] - uncensored[high]
    mean_time = np.clip(
        (weighted_time_sums[high] - weighted_time_sums[low]) / probability,
        times[low],
        times[high - 1],
    )
    return competing[row], mean_time, probability / uncensored[first_interval]

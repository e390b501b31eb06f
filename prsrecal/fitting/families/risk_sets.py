"""The rows at risk at each event time, indexed once so that every later sum takes linear time."""

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.categorical import partition_by_code
from prsrecal._numerics.event_times import count_times_up_to, find_distinct_times
from prsrecal._numerics.sums import sum_by_code
from prsrecal.data import Sample
from prsrecal.fitting.families.time_tree import TimeTree


class RiskSets:
    """The distinct event times of `sample`, and the range of them at which each row is at risk.

    Attributes
    ----------
    times
        The event times of each stratum in turn, with shape (time_count,).
    stratum_slices
        The slice of `times` for each code in `strata`.
    starts, stops
        Row i is at risk at ``times[starts[i]:stops[i]]``, the times in (entry, exit]. `starts` is
        None if there is neither delayed entry nor stratification.
    event_rows, event_time_indices
        Each event's row in `sample`, and the index of its time in `times`.
    event_counts
        The number of events at each time.
    cell_count
        The length of the arrays that `accumulate_changes` fills.
    """

    def __init__(self, sample: Sample, strata: Array | None) -> None:
        """Index the rows of `sample` within `strata`, which holds a code for each row."""
        self.event_rows = sample.event_rows
        if strata is None:
            self.times, self.starts, self.stops = _index_event_times(sample)
            self.stratum_slices = [slice(0, len(self.times))]
        else:
            self.starts, self.stops = np.empty((2, sample.n), dtype=np.intp)
            self.stratum_slices, stratum_times, offset = [], [], 0
            for _, rows in partition_by_code(strata):
                entry = None if sample.entry is None else sample.entry[rows]
                stratum = Sample(sample.event[rows], time=sample.exit[rows], entry=entry)
                times, starts, stops = _index_event_times(stratum)
                self.starts[rows] = offset if starts is None else offset + starts
                self.stops[rows] = offset + stops
                stratum_times.append(times)
                self.stratum_slices.append(slice(offset, offset + len(times)))
                offset += len(times)
            self.times = np.concatenate(stratum_times)
        self.event_time_indices = self.stops[self.event_rows] - 1
        if self.starts is not None:
            # An event within rounding error of its entry is still in its own risk set.
            event_starts = self.starts[self.event_rows]
            self.starts[self.event_rows] = np.minimum(event_starts, self.event_time_indices)
        self.event_counts = np.bincount(self.event_time_indices, minlength=len(self.times))
        # Censoring at a horizon gives many rows the last stop. `np.add.at` is faster if those rows
        # alternate between two cells, so every second one is moved to an extra cell.
        self.cell_count = len(self.times) + 2
        self.stops[::2] += self.stops[::2] == len(self.times)

    def accumulate_changes(self, changes: Array, values: Array, rows: slice) -> None:
        """Add the `values` of `rows` to `changes` at their stops, and subtract at their starts.

        A row's start and stop are the numbers of event times at or before its entry and exit.
        `changes` is updated in place, and its reverse cumulative sum gives risk-set totals.
        """
        np.add.at(changes, self.stops[rows], values)
        if self.starts is not None:
            np.subtract.at(changes, self.starts[rows], values)

    @staticmethod
    def sum_over_risk_sets(changes: Array) -> Array:
        """Return the total over the rows at risk at each event time, by a reverse cumulative sum.

        `changes`, with shape (..., time_count + 2), has each row's value added at its exit and
        subtracted at its entry. The result has shape (..., time_count).
        """
        return np.cumsum(changes[..., :0:-1], axis=-1)[..., :0:-1]

    def compute_increase_at_risk(self, cumulative: Array, rows: slice) -> Array:
        """Return the increase in `cumulative` while each of `rows` is at risk.

        `cumulative` has shape (..., time_count + 1) and starts at 0.
        """
        increase = cumulative.take(self.stops[rows], axis=-1, mode="clip")
        if self.starts is not None:
            increase -= cumulative.take(self.starts[rows], axis=-1)
        return increase

    def build_time_tree(self, rows: Array) -> TimeTree:
        """Build the tree that sums over the at-risk ranges of `rows` without cancellation error."""
        assert self.starts is not None
        return TimeTree(self.starts[rows], self.stops[rows], len(self.times))

    def sum_over_events(self, values: Array) -> Array:
        """Sum `values`, which has one entry per event, over the events at each time."""
        return sum_by_code(self.event_time_indices, values, len(self.times))


def _index_event_times(sample: Sample) -> tuple[Array, Array | None, Array]:
    """Return (times, starts, stops), so that row i is at risk at ``times[starts[i]:stops[i]]``.

    `times` are the sorted distinct event times of `sample`. `starts` and `stops` count those at or
    before each row's entry and exit. `starts` is None without delayed entry.
    """
    times = find_distinct_times(sample.exit[sample.event_rows])
    starts = None if sample.entry is None else count_times_up_to(times, sample.entry)
    return times, starts, count_times_up_to(times, sample.exit)

"""Sums over ranges of event times by a segment tree, which needs no subtraction."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._numerics.sums import sum_by_code


@dataclass(frozen=True)
class TimeTree:
    """Ranges ``starts[i] <= k < stops[i]`` of time indices, split into nodes of 1, 2, 4... times.

    A difference of cumulative sums is faster, but loses every digit beside a value 1e16 times
    larger.
    """

    starts: Array
    stops: Array
    time_count: int

    def _iter_nodes(self) -> Iterator[tuple[int, Array, Array]]:
        """Decompose the ranges of event-time indices into segment-tree nodes, shortest first.

        Yield (length, ranges, node_indices): range ``ranges[i]`` includes the `length` consecutive
        times that start at ``node_indices[i] * length``.
        """
        low, high = self.starts, np.minimum(self.stops, self.time_count)
        for level in range(self.time_count.bit_length()):
            for bounds, node_indices in ((low, low), (high, high - 1)):
                ranges = np.flatnonzero((bounds % 2 == 1) & (low < high))
                if len(ranges):
                    yield 1 << level, ranges, node_indices[ranges]
            low, high = (low + 1) // 2, high // 2

    def sum_by_time(self, values: Array) -> Array:
        """Sum `values` (k, range_count) over the ranges that hold each time: (k, time_count)."""
        sums = np.zeros((len(values), self.time_count))
        for length, ranges, node_indices in self._iter_nodes():
            node_sums = sum_by_code(node_indices, values[:, ranges], self.time_count // length)
            sums[:, : node_sums.shape[1] * length] += node_sums.repeat(length, axis=1)
        return sums

    def sum_by_range(self, increments: Array) -> Array:
        """Sum `increments` (..., time_count) over the times in each range: (..., range_count)."""
        sums = np.zeros((*increments.shape[:-1], len(self.starts)))
        for length, ranges, node_indices in self._iter_nodes():
            node_sums = np.add.reduceat(increments, np.arange(0, self.time_count, length), axis=-1)
            sums[..., ranges] += node_sums[..., node_indices]
        return sums

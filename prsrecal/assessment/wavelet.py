"""Dominance sums between cases and comparators, by a wavelet matrix.

Case i and comparator j form a pair if ``case_keys[i] < comparator_keys[j]`` and
``i < positions[j]``. The keys are compared one digit at a time, from the most significant. At each
digit the cases are sorted by the preceding digits, and each comparator has a position among them.
Cumulative sums over the cases then cover every pair whose keys first differ at that digit (Claude,
Navarro and Ordóñez, 2015).
"""

from typing import NamedTuple

import numpy as np

from prsrecal._core.arrays import Array, order_by_code
from prsrecal._numerics.sums import compute_prefix_sums, compute_suffix_sums, sum_by_code

_BITS_PER_DIGIT = 2
_BASE = 1 << _BITS_PER_DIGIT


class _DigitLevel(NamedTuple):
    """The arrays of a wavelet matrix for one digit of the keys."""

    order: Array
    """The indices of the cases, after the stable sort by this digit."""
    next_positions: Array
    """The position after that sort, by digit and position before it: (_BASE, case_count + 1)."""
    cells: Array
    """Each comparator's flat index in `next_positions`."""


class WaveletMatrix:
    """An index of the pairs that `case_keys`, `comparator_keys` and `positions` define."""

    def __init__(self, case_keys: Array, comparator_keys: Array, positions: Array) -> None:
        self.key_count, self.case_count = int(comparator_keys.max(initial=0)) + 1, len(case_keys)
        self.comparator_keys, self.levels = comparator_keys, list[_DigitLevel]()
        # Each key gets a sentinel comparator at position 0. Subtracting its sum removes the cases
        # whose leading digits differ from the key's.
        all_keys = np.arange(self.key_count)
        keys = np.append(comparator_keys, all_keys)
        positions = np.append(positions, np.zeros_like(all_keys))
        order = np.arange(self.case_count)
        bit_count = max(self.key_count - 1, int(case_keys.max())).bit_length()
        for shift in reversed(range(0, bit_count, _BITS_PER_DIGIT)):
            digits = (case_keys.take(order) >> shift) & (_BASE - 1)
            next_positions = np.cumsum(np.append(-1, digits) == np.arange(_BASE)[:, None])
            cells = (((all_keys >> shift) & (_BASE - 1)) * (self.case_count + 1)).take(keys)
            cells += positions
            next_positions.take(cells, out=positions, mode="wrap")
            order = order.take(order_by_code(digits))
            self.levels.append(_DigitLevel(order, next_positions.reshape(_BASE, -1), cells))

    def sum_by_comparator(self, case_weights: Array) -> Array:
        """Sum `case_weights` over each comparator's pairs.

        Case i pairs with comparator j if its key is lower and ``i < positions[j]``. For a C
        statistic, those are the earlier events with a predicted risk no higher than the
        comparator's.
        """
        sums = np.zeros(len(self.comparator_keys) + self.key_count, dtype=case_weights.dtype)
        lower_digit_sums = np.zeros((_BASE, self.case_count + 1), dtype=case_weights.dtype)
        for order, next_positions, cells in self.levels:
            cumulative = compute_prefix_sums(case_weights.take(order))
            for digit in range(1, _BASE):
                digit_sums = cumulative.take(next_positions[digit - 1])
                np.add(lower_digit_sums[digit - 1], digit_sums, out=lower_digit_sums[digit])
            sums += lower_digit_sums.take(cells)
        sums, sentinel_sums = sums[: -self.key_count], sums[-self.key_count :]
        sums -= sentinel_sums.take(self.comparator_keys)
        return sums

    def sum_by_case(self, comparator_weights: Array) -> Array:
        """For each case, sum `comparator_weights` over the comparators that it pairs with.

        Case i pairs with comparator j if its key is lower and ``i < positions[j]``. For a C
        statistic, those are the people followed for longer whose predicted risk is at least the
        case's.
        """
        sentinel_weights = sum_by_code(self.comparator_keys, comparator_weights, self.key_count)
        sums = np.zeros(self.case_count, dtype=sentinel_weights.dtype)
        for order, next_positions, cells in self.levels:
            cell_sums = sum_by_code(
                cells[: -self.key_count], comparator_weights, next_positions.size
            )
            np.subtract.at(cell_sums, cells[-self.key_count :], sentinel_weights)
            higher_digit_sums = cell_sums.reshape(next_positions.shape)
            for digit in range(_BASE - 2, 0, -1):
                higher_digit_sums[digit] += higher_digit_sums[digit + 1]
            position_sums = sum_by_code(
                next_positions[:-1].ravel(), higher_digit_sums[1:].ravel(), self.case_count + 1
            )
            np.add.at(sums, order, compute_suffix_sums(position_sums)[:-1])
        return sums

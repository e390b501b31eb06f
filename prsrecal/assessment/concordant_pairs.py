"""Weighted counts of concordant pairs, in O(n log(case_count)) time.

A case i and a comparator j form a pair if ``keys[i] < keys[j]``. Every person, case or not, can be
a comparator. The pair is concordant if ``ranks[i] > ranks[j]``, and a tie counts as one half.
Keys and ranks are integers from 0.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from prsrecal._core.arrays import Array, evaluate_in_chunks, iterate_row_chunks
from prsrecal._core.categorical import partition_by_code
from prsrecal._numerics.sorted_search import count_at_or_below
from prsrecal._numerics.sums import compute_prefix_sums, compute_suffix_sums, sum_by_code
from prsrecal.assessment.wavelet import WaveletMatrix

_MAX_CASES_PER_BAND = 4**7 - 1
"""The keys of a band of this size, once renumbered, have at most seven base-4 digits."""
_MAX_TABLE_CELLS_PER_ROW = 4
"""A table by key and rank is used if it has at most this many cells per person."""


class Pairs(Protocol):
    """Sums over the pairs whose case is one of the rows `cases`."""

    cases: Array

    def sum_by_case(self, comparator_weights: Array) -> tuple[Array, Array]:
        """Return two sums of `comparator_weights` for each case, for a concordance statistic.

        The first is over all its comparators: the people with a higher key (follow-up order). The
        second is over those who also rank higher in risk (discordant), with ties as one half.
        """

    def sum_by_comparator(self, case_weights: Array, concordance: float) -> Array:
        """For each person, sum ``case_weights * (is_concordant - concordance)`` over cases.

        The cases are those with a lower key (follow-up order). `concordance` is the overall C
        statistic, and a tie in risk counts as one half. The sums enter the influence values of C.
        """


def build_pairs(keys: Array, ranks: Array, cases: Array) -> Pairs:
    """Build the structure that sums over the comparable pairs of a concordance statistic.

    Each row in `cases` is paired with everyone who has a higher value of `keys`, the integer order
    of follow-up times. `ranks` are the integer ranks of predicted risk.
    """
    cell_count = (int(keys.max()) + 1) * (int(ranks.max()) + 1)
    if cell_count <= _MAX_TABLE_CELLS_PER_ROW * len(keys):
        return TabledPairs(keys, ranks, cases)
    return SortedPairs(keys, ranks, cases)


@dataclass(frozen=True)
class WeightedPairs:
    """Pairs whose weight is ``real(case_weights[i] * comparator_weights[j])``.

    Complex weights give a sum of two products in one pass.
    """

    pairs: Pairs
    case_weights: Array
    comparator_weights: Array

    @cached_property
    def _sums_by_case(self) -> tuple[Array, Array]:
        """For each case, the total weight of its comparable pairs and of its concordant pairs."""
        total, discordant = self.pairs.sum_by_case(self.comparator_weights)
        return (self.case_weights * total).real, (self.case_weights * (total - discordant)).real

    @property
    def weight_scale(self) -> float:
        """The weight of pairing every case with everyone, which sets the size of rounding error."""
        return float(abs(self.case_weights.sum() * self.comparator_weights.sum()))

    @property
    def total_weight(self) -> float:
        """The weight of all pairs."""
        return float(self._sums_by_case[0].sum())

    @property
    def concordant_weight(self) -> float:
        """The weight of the concordant pairs."""
        return float(self._sums_by_case[1].sum())

    def compute_pair_influence(self, concordance: float, denominator: float) -> Array:
        """Sum ``weight * (is_concordant - concordance) / denominator`` over each person's pairs.

        This is each person's influence on the C statistic `concordance`, both as a case and as a
        comparator. `denominator` is the total weight of all comparable pairs.
        """
        weights = self.comparator_weights
        sums = self.pairs.sum_by_comparator(self.case_weights / denominator, concordance)
        influence = evaluate_in_chunks(lambda rows: (sums[rows] * weights[rows]).real, len(weights))
        total, concordant = self._sums_by_case
        influence[self.pairs.cases] += (concordant - concordance * total) / denominator
        return influence


class TabledPairs:
    """`Pairs` from cumulative sums of a table by key and rank, for a score with few values."""

    def __init__(self, keys: Array, ranks: Array, cases: Array) -> None:
        columns = np.cumsum(np.bincount(ranks) > 0) - 1
        self.cases, self.shape = cases, (int(keys.max()) + 1, int(columns[-1]) + 1)
        self.cells = evaluate_in_chunks(
            lambda rows: keys[rows] * self.shape[1] + columns.take(ranks[rows]), len(keys)
        )
        """Each person's flat index in the table."""

    def _tabulate_weights(self, cells: Array, weights: Array) -> Array:
        """Sum `weights` into a table of follow-up order by risk rank, at flat indices `cells`."""
        return sum_by_code(cells, weights, self.shape[0] * self.shape[1]).reshape(self.shape)

    def sum_by_case(self, comparator_weights: Array) -> tuple[Array, Array]:
        """Return two sums of `comparator_weights` for each case, for a concordance statistic.

        The first is over all its comparators: the people with a higher key (follow-up order). The
        second is over those who also rank higher in risk (discordant), with ties as one half.
        """
        table = self._tabulate_weights(self.cells, comparator_weights)
        total, discordant = _sum_preceding_rows(table[::-1, ::-1])
        keys, columns = np.divmod(self.cells[self.cases], self.shape[1])
        return total[::-1, 0][keys], discordant[::-1, ::-1][keys, columns]

    def sum_by_comparator(self, case_weights: Array, concordance: float) -> Array:
        """For each person, sum ``case_weights * (is_concordant - concordance)`` over cases.

        The cases are those with a lower key (follow-up order). `concordance` is the overall C
        statistic, and a tie in risk counts as one half. The sums enter the influence values of C.
        """
        table = self._tabulate_weights(self.cells[self.cases], case_weights)
        total, discordant = _sum_preceding_rows(table)
        return ((1 - concordance) * total - discordant).take(self.cells)


def _sum_preceding_rows(table: Array) -> tuple[Array, Array]:
    """Sum the rows that precede each row of `table`, in two ways.

    The first result, with shape (rows, 1), is over all columns. The second, with the shape of
    `table`, is over the columns that precede each cell, plus half of the cell's own column. With
    rows in time order and columns in risk order, they are the weights of the comparable and the
    discordant pairs.
    """
    preceding = np.zeros_like(table)
    np.cumsum(table[:-1], axis=0, out=preceding[1:])
    cumulative = preceding.cumsum(axis=1)
    return cumulative[:, -1:], cumulative - preceding * 0.5


class _RankBand(NamedTuple):
    """A slice of the sorted `cases`, and the `comparators` whose ranks lie among theirs."""

    cases: slice
    comparators: Array
    comparator_keys: Array
    wavelet: WaveletMatrix


class SortedPairs:
    """`Pairs` from cumulative sums over the cases, sorted by rank and then by key.

    A comparator whose key exceeds every case's needs no comparison of keys. The others are divided
    into bands of rank, whose arrays fit in the processor's cache. A wavelet matrix sums the pairs
    within a band, and cumulative sums by key give those between bands.
    """

    def __init__(self, keys: Array, ranks: Array, cases: Array) -> None:
        self.keys, self.cases, self.key_count = keys, cases, int(keys.max()) + 1
        case_keys, case_ranks = keys.take(cases), ranks.take(cases)
        self.order = np.argsort(case_ranks * self.key_count + case_keys)
        self.case_keys, case_ranks = case_keys.take(self.order), case_ranks.take(self.order)
        counts_by_rank = np.bincount(case_ranks, minlength=ranks.max() + 1)
        cumulative_counts = np.cumsum(counts_by_rank)
        self.positions = cumulative_counts.take(ranks)
        """The number of cases at or below each person's rank; 0 unless their key exceeds all."""

        exceeds_all_cases = keys > self.case_keys.max()
        banded_rows = np.flatnonzero(~exceeds_all_cases & (keys > self.case_keys.min()))
        members = dict(
            partition_by_code((self.positions.take(banded_rows) - 1) // _MAX_CASES_PER_BAND)
        )
        self.bands = [
            self._build_band(chunk, banded_rows.take(members.get(band, banded_rows[:0])))
            for band, chunk in enumerate(iterate_row_chunks(len(cases), _MAX_CASES_PER_BAND))
        ]
        self.positions *= exceeds_all_cases

        # The tied pairs of a row in `tied_rows` are with the sorted cases from start to stop.
        self.tied_rows = np.flatnonzero((counts_by_rank > 0).take(ranks))
        self.tie_starts = (cumulative_counts - counts_by_rank).take(ranks[self.tied_rows])
        case_sort_keys = case_ranks * float(self.key_count) + self.case_keys
        tied_sort_keys = ranks[self.tied_rows] * float(self.key_count) + keys[self.tied_rows]
        self.tie_stops = count_at_or_below(case_sort_keys + 1, tied_sort_keys)

    def _build_band(self, cases: slice, comparators: Array) -> _RankBand:
        """Build the wavelet matrix that sums discordant pairs within one range of risk ranks.

        `cases` is a slice of the cases sorted by rank. `comparators` are the row indices of the
        people whose ranks lie in the same range.
        """
        case_keys, comparator_keys = self.case_keys[cases], self.keys.take(comparators)
        dense_keys = np.cumsum(np.bincount(case_keys + 1, minlength=self.key_count + 1) > 0)
        positions = self.positions.take(comparators) - cases.start
        wavelet = WaveletMatrix(
            dense_keys.take(case_keys), dense_keys.take(comparator_keys), positions
        )
        return _RankBand(cases, comparators, comparator_keys, wavelet)

    def sum_by_case(self, comparator_weights: Array) -> tuple[Array, Array]:
        """Return two sums of `comparator_weights` for each case, for a concordance statistic.

        The first is over all its comparators: the people with a higher key (follow-up order). The
        second is over those who also rank higher in risk (discordant), with ties as one half.
        """
        weights_by_key = sum_by_code(self.keys, comparator_weights, self.key_count)
        total = compute_suffix_sums(weights_by_key).take(self.keys[self.cases])
        weights_by_position = sum_by_code(self.positions, comparator_weights, len(self.cases) + 1)
        tie_weights = comparator_weights[self.tied_rows] * 0.5
        np.add.at(weights_by_position, self.tie_starts, tie_weights)
        np.subtract.at(weights_by_position, self.tie_stops, tie_weights)
        sorted_discordant = compute_suffix_sums(weights_by_position)[:-1]
        higher_band_weights = np.zeros(self.key_count, dtype=total.dtype)
        for cases, comparators, comparator_keys, wavelet in reversed(self.bands):
            weights = comparator_weights[comparators]
            between_bands = compute_suffix_sums(higher_band_weights).take(self.case_keys[cases])
            sorted_discordant[cases] += wavelet.sum_by_case(weights) + between_bands
            np.add.at(higher_band_weights, comparator_keys, weights)
        discordant = np.empty_like(total)
        discordant[self.order] = sorted_discordant
        return total, discordant

    def sum_by_comparator(self, case_weights: Array, concordance: float) -> Array:
        """For each person, sum ``case_weights * (is_concordant - concordance)`` over cases.

        The cases are those with a lower key (follow-up order). `concordance` is the overall C
        statistic, and a tie in risk counts as one half. The sums enter the influence values of C.
        """
        weights = case_weights[self.order]
        totals = (1 - concordance) * compute_prefix_sums(
            sum_by_code(self.case_keys, weights, self.key_count)
        )
        discordant = compute_prefix_sums(weights)
        sums = evaluate_in_chunks(
            lambda rows: totals.take(self.keys[rows]) - discordant.take(self.positions[rows]),
            len(self.keys),
        )
        lower_band_weights = np.zeros(self.key_count, dtype=weights.dtype)
        for cases, comparators, comparator_keys, wavelet in self.bands:
            within_band = wavelet.sum_by_comparator(weights[cases])
            between_bands = compute_prefix_sums(lower_band_weights).take(comparator_keys)
            np.subtract.at(sums, comparators, within_band + between_bands)
            np.add.at(lower_band_weights, self.case_keys[cases], weights[cases])
        tie_weights = discordant.take(self.tie_stops) - discordant.take(self.tie_starts)
        sums[self.tied_rows] += tie_weights * 0.5
        return sums

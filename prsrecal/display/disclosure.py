"""The disclosure rule: the threshold below which a count may not be published."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from prsrecal._core.arguments import validate_integer
from prsrecal._core.arrays import Array
from prsrecal._core.messages import Message, Setting

MIN_COUNT = 10
"""The default of every `min_count` parameter."""
SHOW_ALL = Setting("min_count", 0)
"""The setting that disables suppression."""


@dataclass(frozen=True)
class DisclosureRule:
    """The smallest positive count of people, events or non-events that may be published.

    Apply it with `suppression.suppress_small_counts`. Its methods are the primitives of that
    function, and of the code that merges sparse bins.
    """

    min_count: int = MIN_COUNT

    def __post_init__(self) -> None:
        validate_integer("min_count", self.min_count, 0)

    @property
    def is_active(self) -> bool:
        """Whether the rule suppresses any count, which needs a `min_count` above 1."""
        return self.min_count > 1

    def is_small(self, count: Any) -> Any:
        """Return whether `count`, a number or an array, is positive and below `min_count`."""
        return (count > 0) & (count < self.min_count)

    def mask_small_count(self, count: int) -> int | None:
        """Return `count`, or None if it is positive and below `min_count`, so must be hidden."""
        return None if self.is_small(count) else count

    def allows_measures(self, person_count: Any, event_count: Any) -> Any:
        """Return whether statistics may be published for a group with these counts.

        Both its events and its non-events, ``person_count - event_count``, must reach `min_count`.
        Zero events are not allowed either, because they would disclose every person's outcome.
        """
        return (event_count >= self.min_count) & (person_count - event_count >= self.min_count)

    def merge_into_runs(self, *counts: Array, allow_zero: bool = False) -> Array:
        """Merge adjacent bins until their counts may be published; return each bin's run index.

        A run is a merged sequence of bins, numbered from 0. Each array of `counts` has one count
        per bin, such as its events. A run ends as soon as, in every array, its sum and the sum of
        all later bins both reach `min_count` (or are zero, if `allow_zero` is true).
        """
        count_matrix = np.array(counts)
        bin_count = count_matrix.shape[1]
        if (count_matrix >= self.min_count).all():
            return np.arange(bin_count)
        run_indices = np.zeros(bin_count, dtype=np.intp)
        run_index, run_totals = 0, np.zeros(len(counts))
        for bin_index, bin_counts in enumerate(count_matrix.T):
            run_indices[bin_index] = run_index
            run_totals = run_totals + bin_counts
            totals = np.append(run_totals, count_matrix[:, bin_index + 1 :].sum(axis=1))
            if ((totals >= self.min_count) | (allow_zero & (totals == 0))).all():
                run_index, run_totals = run_index + 1, np.zeros(len(counts))
        return run_indices


def describe_small_cohort(rule: DisclosureRule) -> Message:
    """Return the message that a cohort has too few events or non-events to publish its measures."""
    return Message(
        t"The cohort has fewer than {rule.min_count:,} people with the event, or without it, "
        t"and measures of performance would give that count away. {SHOW_ALL} shows them.",
    )


def describe_hidden_rows(row_noun: str, rule: DisclosureRule) -> Message:
    """Return the message that `rule` hides some table rows, which would reveal a small count.

    `row_noun` names the rows in the plural, such as "groups".
    """
    return Message(
        t"Some {row_noun} are not shown, as they would reveal a count under {rule.min_count:,}. "
        t"{SHOW_ALL} shows them.",
    )

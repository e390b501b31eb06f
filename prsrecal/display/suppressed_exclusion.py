"""Suppress and format the counts of rows that were excluded for one reason."""

from typing import NamedTuple, Self

from prsrecal._core.messages import Count
from prsrecal.display.counts import EventCount, SupersetCount, SuppressedCount
from prsrecal.display.disclosure import DisclosureRule
from prsrecal.display.suppression import suppress_small_counts

type ExclusionCounts = tuple[str, int, int | None, int]
"""The fields of `data.exclusions.Exclusion`: ``reason``, ``left_out``, ``events``, ``in_all``."""


class SuppressedExclusion(NamedTuple):
    """What may be published of an exclusion. `events` is None if unknown or of too few rows."""

    reason: str
    left_out: SuppressedCount
    events: SuppressedCount | None
    in_all: SuppressedCount
    overlaps_earlier_reason: bool

    @classmethod
    def from_exclusion(cls, exclusion: ExclusionCounts, rule: DisclosureRule) -> Self:
        """Replace the small counts of one exclusion reason by bounds, under the disclosure `rule`.

        `exclusion` holds the reason, the number of rows first excluded for it, their events (or
        None), and the number of all rows to which it applies.
        """
        reason, row_count, event_count, total_row_count = exclusion
        left_out = suppress_small_counts(Count(row_count), rule)
        in_all = suppress_small_counts(SupersetCount(total_row_count, row_count), rule)
        events = None
        if event_count is not None and left_out.exact_value:
            events = suppress_small_counts(EventCount(event_count, row_count), rule)
        return cls(reason, left_out, events, in_all, total_row_count > row_count)

    @property
    def is_empty(self) -> bool:
        """Whether earlier reasons already excluded every row to which this reason applies."""
        return self.left_out.exact_value == 0

    def format_text(self) -> str:
        """Format the exclusion, as in "50 with missing bmi (12 events; 70 in all)".

        The 50 were first excluded for this reason; the 70 include those excluded for an earlier
        one.
        """
        details = []
        if self.events is not None:
            noun = "event" if self.events.exact_value == 1 else "events"
            details.append(f"{self.events} {noun}")
        if self.overlaps_earlier_reason:
            details.append(f"{self.in_all} in all")
        text = f"{self.left_out} with {self.reason}"
        return f"{text} ({'; '.join(details)})" if details else text

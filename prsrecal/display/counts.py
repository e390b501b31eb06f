"""Counts that declare what else could disclose them, and the values that replace them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from prsrecal._core.messages import Count, Text


@dataclass(frozen=True)
class EventCount(Count):
    """Events among `person_count` people. Subtraction gives the count of non-events."""

    person_count: int


@dataclass(frozen=True)
class SupersetCount(Count):
    """A count that includes the published `subset_count`. Subtraction gives the remainder."""

    subset_count: int


@dataclass(frozen=True)
class FlowTotal(Count):
    """The people who remain in a participant flow before the `later_removals`."""

    later_removals: tuple[int, ...]

    @classmethod
    def from_removals(cls, final_count: int, removals: Sequence[int]) -> list[Self]:
        """Return the number of people left at each step of a participant flow, in order.

        `removals` has the number excluded at each step. The result has the total before each
        removal, followed by `final_count`, the number left after the last.
        """
        suffixes = [tuple(removals[start:]) for start in range(len(removals) + 1)]
        return [cls(final_count + sum(suffix), suffix) for suffix in suffixes]


@dataclass(frozen=True)
class CohortNote:
    """A note about a cohort. Its counts could be subtracted from the cohort's published totals."""

    text: Text
    person_count: int
    event_count: int


@dataclass(frozen=True)
class CountDependent[T]:
    """A `value` that `replacement` replaces if any of `supporting_counts` is small."""

    value: T
    supporting_counts: Sequence[int]
    replacement: T


@dataclass(frozen=True)
class SuppressedCount:
    """What may be published about a count: its exact value, a bound, or nothing.

    Examples
    --------
    >>> str(SuppressedCount("exact", 1200)), str(SuppressedCount("fewer than", 10))
    ('1,200', 'fewer than 10')
    """

    relation: Literal["exact", "fewer than", "more than", "all but fewer than", "hidden"]
    number: int = 0
    """The exact count or the bound. It is never a suppressed value."""

    @property
    def exact_value(self) -> int | None:
        """The count, or None if it is suppressed."""
        return self.number if self.relation == "exact" else None

    def __str__(self) -> str:
        if self.relation == "hidden":
            return "hidden"
        prefix = "" if self.relation == "exact" else f"{self.relation} "
        return f"{prefix}{self.number:,}"


HIDDEN_COUNT = SuppressedCount("hidden")

"""Context names that stand for a computed term and not for a column: genetic distance and age."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from prsrecal.data import Outcome, TimeToEvent
from prsrecal.models.term_classes import Term
from prsrecal.updating.estimator import Estimator

_DISTANCE, _AGE = "distance", "age"


@dataclass(frozen=True)
class NamedContext:
    """The `names` of a context for `ByContext`, of which `derived_names` are computed."""

    names: tuple[str, ...]
    derived_names: frozenset[str]

    @classmethod
    def from_available_inputs(
        cls,
        names: Sequence[str],
        estimator: Estimator[Any],
        available_columns: Collection[str],
        *,
        has_principal_components: bool,
        has_birth_dates: bool,
        has_computed_entry_age: bool,
    ) -> NamedContext:
        """Decide which of `names` are computed, before the data are read.

        With principal components, ``distance`` is the genetic distance unless it is one of
        `available_columns`. With dates of birth, ``age`` is attained age if `estimator` supports
        it. Otherwise it is the column of that name or, failing that, a computed age at entry.
        """
        derived_names = set()
        if has_principal_components and _DISTANCE not in available_columns:
            derived_names.add(_DISTANCE)
        uses_entry_age = has_computed_entry_age and _AGE not in available_columns
        if has_birth_dates and (estimator.supports_attained_age or uses_entry_age):
            derived_names.add(_AGE)
        return cls(tuple(names), frozenset(derived_names))

    @property
    def input_names(self) -> list[str]:
        """The names that are read from the data."""
        return [name for name in self.names if name not in self.derived_names]

    def resolve_terms(self, outcome: Outcome, build_distance: Callable[[], Term]) -> list[Any]:
        """Return the context as `ByContext` takes it, calling `build_distance` if it is needed.

        `ByContext` reads attained age as ``"age"`` if `outcome` has dates, and otherwise as the
        outcome's `entry` column.
        """
        terms: dict[str, Term | str | None] = {}
        if _DISTANCE in self.derived_names and _DISTANCE in self.names:
            terms[_DISTANCE] = build_distance()
        if _AGE in self.derived_names and isinstance(outcome, TimeToEvent) and not outcome.dates:
            terms[_AGE] = outcome.entry
        return [terms.get(name, name) for name in self.names]

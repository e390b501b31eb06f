"""Find the rows whose outcome a covariate determines, such as a site that recruited only cases.

That covariate's coefficient is infinite. In the limit those rows add nothing to the likelihood, so
the other coefficients are those of the remaining rows (Albert and Anderson, Biometrika 1984).
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.exceptions import FitError, warn
from prsrecal.data import Cohort, Sample
from prsrecal.data.predictors import MIN_LEVEL_SIZE, expand_categorical_terms
from prsrecal.models import Model
from prsrecal.models.term_algebra import combine_terms
from prsrecal.models.term_classes import Column, Term

_LIMIT_OFFSET = 30.0
"""The log odds or log hazard ratio that represents infinity. Its risk is within 1e-13 of 0 or 1."""
_OFFSET_COLUMN = "(separation offset)"
_PROBE_ROW_COUNT = 200
"""The number of rows with one outcome in which a term is checked first for variation."""


class Separation(NamedTuple):
    """The rows of a cohort that its covariates separate, and the cohort without them."""

    cohort: Cohort
    remaining: Cohort
    """The rows that are not separated, to which a regression is fitted."""
    remaining_rows: Array
    """The indices of those rows in `cohort`."""
    predictors: tuple[str, ...]
    """The names of the covariates that separate rows. It is empty if none does."""

    @classmethod
    def from_cohort(
        cls, cohort: Cohort, covariates: Sequence[Term], min_count: int = MIN_LEVEL_SIZE
    ) -> Separation:
        """Find and remove, repeatedly, the rows whose outcome one of `covariates` predicts exactly.

        A category with fewer than `min_count` people is part of the reference category, as in the
        fit.
        """
        remaining, rows, predictors = cohort, np.arange(cohort.sample.n), list[str]()
        while masks := list(_iter_separated_rows(remaining, covariates, min_count)):
            predictors += [predictor for predictor, _ in masks]
            rows = rows[~np.any([mask for _, mask in masks], axis=0)]
            remaining = cohort.take_subgroup(rows)
        return cls(cohort, remaining, rows, tuple(dict.fromkeys(predictors)))

    def require_remaining_outcomes(self) -> None:
        """Raise `FitError` if removing the perfectly predicted rows leaves nothing to compare.

        The remaining rows need an event and, for a binary outcome, a non-event.
        """
        if self.predictors and not _has_both_outcomes(self.remaining.sample):
            raise FitError(
                f"The covariate {', '.join(self.predictors)} separates those with the event from "
                "all others, so the score has no estimate. Leave it out."
            )

    def warn_if_separated(self) -> None:
        """Warn of any covariates that predict some outcomes perfectly (separation).

        The warning does not name the categories, which may hold few enough people to identify them.
        """
        if self.predictors:
            warn(
                f"At some values of {', '.join(self.predictors)}, everyone or no one has the "
                "event. The score's ratio comes from the other rows. The covariates' measures "
                "include those rows, which they predict perfectly."
            )

    def compute_offsets(self) -> Array:
        """Return each row's offset to the linear predictor, in place of infinite coefficients.

        It is 30 for a perfectly predicted event, -30 for a perfectly predicted non-event, and
        otherwise 0.
        """
        offsets = np.where(self.cohort.sample.event, _LIMIT_OFFSET, -_LIMIT_OFFSET)
        offsets[self.remaining_rows] = 0
        return offsets

    def extend_models(self, models: Sequence[Model]) -> tuple[list[Model], Cohort]:
        """Extend `models`, fitted without the perfectly predicted rows, to all rows by an offset.

        The offset gives those rows a risk near 0 or 1. Returns the extended models, and the whole
        cohort with the offset as a column.
        """
        table = self.cohort.table.with_column(_OFFSET_COLUMN, self.compute_offsets())
        offset = Column(_OFFSET_COLUMN)
        extended = [
            replace(model, lp=combine_terms(0.0, [(1.0, model.lp), (1.0, offset)]))
            for model in models
        ]
        return extended, replace(self.cohort, table=table)


def _has_both_outcomes(sample: Sample) -> bool:
    """Return whether `sample` has an event and, if it is binary, a non-event."""
    return bool(sample.event.any() and (sample.time is not None or not sample.event.all()))


def _iter_separated_rows(
    cohort: Cohort, covariates: Sequence[Term], min_count: int
) -> Iterator[tuple[str, Array]]:
    """Yield the name of each of `covariates` that separates rows of `cohort`, with their mask.

    A column separates if it is constant among the events, or the non-events of a binary outcome,
    and differs in one direction elsewhere. The sum of a category's indicators tests its reference
    level. Levels with fewer than `min_count` people have no indicator.
    """
    sample, table = cohort.sample, cohort.table
    if not (covariates and _has_both_outcomes(sample)):
        return
    outcome_rows = [np.flatnonzero(sample.event)]
    if sample.time is None:
        outcome_rows.append(np.flatnonzero(~sample.event))
    columns_by_predictor: dict[str, list[Array]] = {}
    for term in expand_categorical_terms(covariates, table, min_count):
        if not term.cuts:
            columns_by_predictor.setdefault(term.predictor, []).append(term.values(table))
    for predictor, columns in columns_by_predictor.items():
        for values in [*columns, np.sum(columns, axis=0)] if len(columns) > 1 else columns:
            for rows in outcome_rows:
                if np.ptp(values[rows[:_PROBE_ROW_COUNT]]) or np.ptp(values[rows]):
                    continue
                constant = values[rows[0]]
                if (values.min() == constant) != (values.max() == constant):
                    yield predictor, values != constant

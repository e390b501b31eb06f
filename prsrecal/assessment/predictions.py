"""One model's predictions for each person in a cohort, in the forms that the measures need."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from prsrecal._core.arrays import PREDICTOR_TIE_TOLERANCE, Array
from prsrecal._core.categorical import Labels
from prsrecal._numerics.descriptive_statistics import compute_mid_ranks
from prsrecal._numerics.links import expit
from prsrecal.data import Cohort, TimeToEvent
from prsrecal.data.cohort_risks import predict_cohort_index_and_risk
from prsrecal.fitting.censoring_model import with_censoring_score
from prsrecal.fitting.families import CLOGLOG, EXPONENTIAL, LOGISTIC
from prsrecal.fitting.families.glm import GLMFamily
from prsrecal.models import BinaryModel, Model

_ROW_FIELDS = ("index", "risk", "hazard", "rank_key", "group_rank_keys")
"""The fields of `Predictions` that have a row per person."""


@dataclass(frozen=True)
class Predictions:
    """Per-person arrays. `index` is the risk on the scale of `link`, or else a raw score."""

    link: GLMFamily
    index: Array
    risk: Array | None
    hazard: Array | None = None
    """The cumulative hazard over each person's own follow-up, for a model with a baseline."""
    rank_key: Array | None = None
    """The values that rank people whose indices come from different fits."""
    group_rank_keys: Array | None = None
    """The same within the levels of each of `groupings`, with shape (n, grouping_count)."""
    groupings: tuple[str, ...] = ()

    @classmethod
    def from_model(
        cls, model: Model, cohort: Cohort, is_training_data: bool = False
    ) -> Predictions:
        """Apply `model` to `cohort`.

        `is_training_data` states that `model` was fitted to `cohort` or to a resample of it.
        """
        table, sample = cohort.table, cohort.sample
        if isinstance(model, BinaryModel):
            cohort.require_same_horizon(model.horizon)
            index = model.lp.values(table)
            return cls(LOGISTIC, index, expit(index) if model.has_risks else None)
        cohort.require_follow_up()
        if not model.has_risks:
            return cls(CLOGLOG, model.lp.values(table), None)
        index, risk = predict_cohort_index_and_risk(
            model, cohort, cohort.get_required_horizon(), is_training_data
        )
        hazard: Array | None = None
        if model.has_curve and _has_simple_follow_up(cohort):
            frame = EXPONENTIAL.prepare_frame(model, cohort)
            hazard = EXPONENTIAL.compute_expected_outcomes(frame)
            if frame.sample.person_indices is not None:
                hazard = np.bincount(frame.sample.person_indices, hazard, sample.n)
        return cls(CLOGLOG, index, risk, hazard)

    @classmethod
    def from_folds(cls, folds: Sequence[tuple[Array, Predictions]], row_count: int) -> Predictions:
        """Merge `folds`, which are disjoint rows with their predictions, into `row_count` rows.

        A row that is in no fold is NaN.
        """
        first = folds[0][1]
        arrays: dict[str, Any] = dict.fromkeys(_ROW_FIELDS)
        for name in _ROW_FIELDS:
            if all(getattr(predictions, name) is not None for _, predictions in folds):
                arrays[name] = values = np.full(
                    (row_count, *getattr(first, name).shape[1:]), np.nan
                )
                for rows, predictions in folds:
                    values[rows] = getattr(predictions, name)
        return replace(first, **arrays)

    @property
    def ranking_values(self) -> Array:
        """The values by which people are ranked and assigned to risk groups."""
        return self.index if self.rank_key is None else self.rank_key

    @cached_property
    def ranks(self) -> Array:
        """Dense ranks from 0 of each person's prediction, with rounding differences as ties."""
        order = np.argsort(self.ranking_values)
        sorted_values = self.ranking_values[order]
        ranks = np.zeros(len(order), dtype=np.intp)
        # People who are in no fold are NaN, and sort last.
        magnitude = np.fmax(abs(sorted_values[0]), abs(sorted_values[-1]))
        ranks[order[1:]] = np.cumsum(np.diff(sorted_values) > PREDICTOR_TIE_TOLERANCE * magnitude)
        return ranks

    def select_held_out(self, rows: Array, groupings: Sequence[Labels]) -> Predictions:
        """Return the predictions of one cross-validation fold's test `rows`, with their mid-ranks.

        The ranks are under this fold's fit, in the whole cohort and within each subgroup of the
        columns `groupings`. Pooling folds by linear predictor would let small differences between
        the fits reorder people, and so lower the AUC even of an update that keeps every rank.
        """
        held_out = replace(self.select_rows(rows), rank_key=compute_mid_ranks(self.ranks)[rows])
        if not groupings:
            return held_out
        keys = (self.ranks + len(self.ranks) * labels.codes for labels in groupings)
        group_ranks = [compute_mid_ranks(replace(self, rank_key=key).ranks)[rows] for key in keys]
        columns = tuple(labels.column for labels in groupings)
        return replace(held_out, group_rank_keys=np.column_stack(group_ranks), groupings=columns)

    def select_group(self, column: str, rows: Array) -> Predictions:
        """Return the predictions of `rows`, which are one subgroup of `column`.

        If cross-validation stored ranks within that column's subgroups, people are ranked by them.
        """
        group = self.select_rows(rows)
        if group.group_rank_keys is None or column not in self.groupings:
            return group
        return replace(group, rank_key=group.group_rank_keys[:, self.groupings.index(column)])

    def select_rows(self, rows: Array) -> Predictions:
        """Return the predictions at the positions `rows`."""
        arrays = {name: getattr(self, name) for name in _ROW_FIELDS}
        selected = {name: array[rows] for name, array in arrays.items() if array is not None}
        return replace(self, **selected)


def average_risks(copies: Sequence[Predictions]) -> Array:
    """Return each person's mean risk over the imputed `copies`."""
    risks = [np.asarray(copy.risk) for copy in copies]
    return risks[0] if len(risks) == 1 else np.mean(risks, axis=0)


def attach_censoring_weights(cohort: Cohort, predictions: Iterable[Predictions]) -> Cohort:
    """Return `cohort` with one set of censoring weights, conditional on all the `predictions`."""
    indices = (model_predictions.index for model_predictions in predictions)
    return with_censoring_score(cohort, cohort.horizon, indices)


def _has_simple_follow_up(cohort: Cohort) -> bool:
    """Return whether `cohort` has follow-up with neither delayed entry nor a competing event.

    The risk is then a function of one cumulative hazard.
    """
    outcome = cohort.outcome
    return isinstance(outcome, TimeToEvent) and outcome.entry is None and outcome.cause is None

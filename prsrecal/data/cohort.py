"""Validate a table against an outcome, and exclude the rows that cannot be used."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from prsrecal._core import event_coding
from prsrecal._core.arrays import Array, count_distinct
from prsrecal._core.columns import Table, TableLike
from prsrecal._core.exceptions import InputError, require, suppress_warnings, warn
from prsrecal._core.messages import Setting
from prsrecal.data.exclusions import (
    Exclusion,
    ExclusionReason,
    count_exclusions,
    reject_biased_exclusions,
)
from prsrecal.data.observed_outcomes import read_outcomes
from prsrecal.data.outcomes import Binary, Outcome, TimeToEvent, as_outcome
from prsrecal.data.repeated_ids import cluster_by_repeated_id
from prsrecal.data.repeated_people import reject_repeated_people
from prsrecal.data.sample import Sample
from prsrecal.data.survey import SurveyDesign
from prsrecal.display.disclosure import DisclosureRule
from prsrecal.display.suppressed_exclusion import SuppressedExclusion
from prsrecal.models import Model
from prsrecal.models.eligibility import find_limited_terms, iter_limit_violations
from prsrecal.models.imputed_copies import Imputed
from prsrecal.models.record import compute_data_digest
from prsrecal.models.term_classes import Term

_MIN_CLUSTER_COUNT = 3
"""Fewer clusters than this are an error, because they cannot estimate a variance."""
_FEW_CLUSTERS_THRESHOLD = 30
"""Fewer clusters than this cause a warning."""
_MAX_RESPELLED_LEVELS = 10_000
"""A text column with more levels is treated as IDs, whose spellings are not merged."""


@dataclass(frozen=True)
class Cohort:
    """The rows that a fit or an assessment uses: their predictors, outcomes and exclusions."""

    table: Table
    sample: Sample
    outcome: Outcome
    exclusions: tuple[Exclusion, ...] = ()
    full_table: Table | None = None
    """The table before exclusions, or None if no row was excluded."""
    included_rows: Array | None = None
    """The indices in `full_table` of the rows in use, or None if no row was excluded."""
    full_sample: Sample | None = None
    """The outcome of every row before exclusions, and before censoring at the horizon."""
    imputed_masks: Mapping[str, Array] | None = None
    """For imputed data, each column's mask of the rows, before exclusions, that were imputed."""

    @classmethod
    def from_data(
        cls,
        data: TableLike,
        outcome: Outcome | str,
        columns: Iterable[str],
        snapshot: bool = False,
        terms: Sequence[Term] = (),
        find_ineligible: Callable[[], dict[str, Array]] | None = None,
        imputed_columns: Sequence[str] = (),
    ) -> Cohort:
        """Read `outcome` and the predictor `columns` from `data`, and exclude the unusable rows.

        Rows are excluded, with a warning, if a value is missing or they are outside the eligibility
        limits of `terms`. Exclusions that would bias the risks raise an `InputError`.

        `snapshot` copies the columns, as in `Table`. For imputed data, `find_ineligible` returns
        each limit's mask of the rows that are outside it in any imputation, and
        `imputed_columns` differ between imputations, so their ties do not indicate repeated people.
        """
        outcome, columns = as_outcome(outcome), list(columns)
        full_table = Table(data, [*outcome.columns, *columns], snapshot)
        declared_outcome, outcome = outcome, cluster_by_repeated_id(data, outcome)
        if outcome.cluster and outcome.cluster not in full_table.columns:
            full_table = Table(data, [*outcome.columns, *columns], snapshot)
        predictor_columns = [outcome.strata, *getattr(outcome, "censoring_columns", ()), *columns]
        full_table = _merge_level_spellings(
            full_table, dict.fromkeys(filter(None, predictor_columns))
        )
        full_sample, reasons = read_outcomes(full_table, outcome)
        observed_columns = [name for name in columns if name not in imputed_columns]
        reject_repeated_people(
            data, full_table, observed_columns, declared_outcome, full_sample, outcome.cluster
        )
        ineligible = (
            find_ineligible() if find_ineligible else _find_ineligible_rows(terms, [full_table])
        )
        reasons += (ExclusionReason(text, mask, "equation") for text, mask in ineligible.items())
        for name in dict.fromkeys(filter(None, [outcome.cluster, *predictor_columns])):
            if not any(reason.text == f"missing {name}" for reason in reasons):
                reasons.append(
                    ExclusionReason(f"missing {name}", full_table.find_missing(name), "predictor")
                )
        if not any(reason.mask is not None and reason.mask.any() for reason in reasons):
            require(full_table.n, "The data have no usable row.")
            sample = _apply_sampling_design(full_sample, full_table, outcome)
            return cls(full_table, sample, outcome, full_sample=full_sample)

        horizon_sample = _censor_incomplete_sample(full_sample, outcome)
        exclusions, included_rows = count_exclusions(reasons, horizon_sample.event)
        description = "; ".join(
            SuppressedExclusion.from_exclusion(exclusion, DisclosureRule(0)).format_text()
            for exclusion in exclusions
        )
        require(len(included_rows), f"The data have no usable row: {description}.")
        if not outcome.complete_cases:
            reject_biased_exclusions(
                reasons, horizon_sample, full_table, weighted=outcome.weighted_by is not None
            )
        table = full_table.take(included_rows)
        sample = _apply_sampling_design(full_sample.take(included_rows), table, outcome)
        warn(f"Left out {full_table.n - table.n:,} of {full_table.n:,} rows: {description}.")
        return cls(table, sample, outcome, exclusions, full_table, included_rows, full_sample)

    @classmethod
    def from_imputations(
        cls,
        data: TableLike,
        outcome: Outcome | str,
        columns: Iterable[str],
        snapshot: bool = False,
        terms: Sequence[Term] = (),
    ) -> list[Cohort]:
        """Return one cohort of the same people for each imputation in `data`.

        There is a single cohort if `data` is not imputed, or if its imputations are equal in the
        columns used. `outcome`, `columns`, `snapshot` and `terms` are as in `from_data`.
        """
        columns, outcome = list(columns), as_outcome(outcome)
        if not isinstance(data, Imputed):
            return [cls.from_data(data, outcome, columns, snapshot, terms)]
        tables = (Table(copy, columns) for copy in data.copies)
        find_ineligible = (
            cache(lambda: _find_ineligible_rows(terms, tables))
            if find_limited_terms(terms)
            else None
        )
        imputed_columns = [name for name in columns if data.differs_in([name])]
        first_cohort = cls.from_data(
            data.copies[0], outcome, columns, snapshot, terms, find_ineligible, imputed_columns
        )
        first_cohort = replace(first_cohort, imputed_masks=data.imputed_masks)
        if not imputed_columns and not data.differs_in(outcome.columns):
            return [first_cohort]
        with suppress_warnings():
            other_cohorts = [
                cls.from_data(
                    copy, outcome, columns, snapshot, terms, find_ineligible, imputed_columns
                )
                for copy in data.copies[1:]
            ]
        require(
            all(
                np.array_equal(first_cohort.row_indices, other.row_indices)
                for other in other_cohorts
            ),
            "The imputed copies differ in which rows can be used. Impute every column in each.",
        )
        return [first_cohort, *other_cohorts]

    @property
    def index(self) -> pd.Index:
        """The index labels of these rows in the user's table."""
        return (
            self.table.index
            if self.full_table is None
            else self.full_table.index[self.included_rows]
        )

    @property
    def row_indices(self) -> Array:
        """The positional indices of these rows in the user's table."""
        return np.arange(self.table.n) if self.included_rows is None else self.included_rows

    @property
    def events(self) -> int:
        """The unweighted number of events."""
        return int(np.count_nonzero(self.sample.event))

    @property
    def horizon(self) -> float | None:
        """The outcome's horizon, or None if it is binary or has none."""
        return self.outcome.horizon if isinstance(self.outcome, TimeToEvent) else None

    def get_required_horizon(self) -> float:
        """Return the outcome's horizon, or raise an `InputError` if it has none."""
        if self.horizon is None:
            raise InputError(
                t"A risk needs a time. Give {Setting('horizon', text='`horizon` in TimeToEvent')}."
            )
        return self.horizon

    def require_follow_up(self) -> None:
        """Raise an `InputError` unless the outcome is a `TimeToEvent`."""
        require(
            isinstance(self.outcome, TimeToEvent),
            t"A survival model needs follow-up: give "
            t"{Setting('follow_up', text='the outcome as TimeToEvent(time, event)')}.",
        )

    def require_same_horizon(self, horizon: float | None) -> None:
        """Raise an `InputError` if a model's `horizon` and the outcome's are set and differ."""
        if horizon and self.horizon and not np.isclose(horizon, self.horizon):
            raise InputError(
                f"The model gives the risk at {horizon:g}, but the outcome's horizon is "
                f"{self.horizon:g}. Use the model's."
            )

    def require_same_time_units(self, horizon: float | None) -> None:
        """Raise an `InputError` if every event is after a source model's `horizon`.

        That indicates different time units. The check is skipped if the outcome has a horizon.
        """
        if horizon and self.sample.time is not None and not self.horizon and self.events:
            first_event_time = self.sample.follow_up[self.sample.event].min()
            require(
                first_event_time <= horizon,
                f"The source's horizon is {horizon:g}, but the first event comes after "
                f"{first_event_time:g}. Give follow-up in the source's units.",
            )

    def require_known_matching(self, lone_score: bool) -> None:
        """Raise an `InputError` if one prevalence is used and controls may have been matched.

        Matching on a predictor biases its effect. `lone_score` skips the check: it means that the
        only predictor is one risk score, such as a polygenic score, on which controls are rarely
        matched.
        """
        if isinstance(self.outcome, Binary) and not lone_score:
            self.outcome.require_known_matching()

    @property
    def competing_events(self) -> str | None:
        """The outcome's declared handling of competing events that have no code, if any."""
        return self.outcome.competing_events if isinstance(self.outcome, TimeToEvent) else None

    def may_censor_competing(self, horizon: float | None) -> bool:
        """Return whether competing events could be coded as censoring before `horizon`.

        True if the outcome has follow-up times but no competing-event code, does not declare
        competing events "unrecorded", and censors someone before `horizon` (if None, the longest
        follow-up).
        """
        if self.sample.time is None or self.sample.competing is not None:
            return False
        if self.competing_events == "unrecorded":
            return False
        return bool(self.sample.find_censored_before(horizon or self.sample.follow_up.max()).any())

    def require_competing_event_codes(self, models: Iterable[Model]) -> None:
        """Raise an `InputError` if the outcome lacks the competing events that `models` allow for.

        A cumulative incidence cannot be compared with follow-up that codes them as censoring. For a
        model with a competing hazard, the outcome must declare whether it does.
        """
        for model in models:
            is_undeclared = getattr(model, "competing", None) and not self.competing_events
            if not (model.subdistribution or is_undeclared):
                continue
            if not self.may_censor_competing(self.horizon or model.horizon):
                continue
            require(
                model.subdistribution,
                t"This model has a competing hazard, such as death from other causes, but the "
                t"outcome has no competing event. Give that event a code of its own, and name the "
                t"event's code in {Setting('cause')}; with dates, give {Setting('death')}. "
                t"Otherwise give {Setting('competing_events', 'censored')} if it ends follow-up, "
                t"or {Setting('competing_events', 'unrecorded')} if follow-up continues past it.",
            )
            raise InputError(
                t"This model's risks allow for a competing event, such as death from other "
                t"causes, but the outcome cannot tell that from censoring. Give it a code of its "
                t"own, and name the event's code in {Setting('cause')}; with dates, give the date "
                t"of death.",
            )

    def with_competing_as_event(self) -> Cohort:
        """Return the same cohort with the event and the competing event exchanged."""
        return replace(self, sample=self.sample.with_competing_as_event())

    def as_binary_sample(self) -> Sample:
        """Return the outcome as binary: for a time to event, the event by the horizon.

        A censored sample is weighted as in `Sample.dichotomize_at_horizon`.
        """
        if isinstance(self.outcome, Binary):
            return self.sample
        return self.sample.dichotomize_at_horizon(self.get_required_horizon())

    def take_subgroup(self, row_indices: Array) -> Cohort:
        """Return the rows at `row_indices`, with the weights and design of the full cohort."""
        table, sample = self.table.take(row_indices), self.sample.take(row_indices)
        return Cohort(table, sample, self.outcome)

    def take_resample(self, row_indices: Array, clusters: Array | None = None) -> Cohort:
        """Return the rows at `row_indices`, which may repeat, as an independent sample.

        Case-control weights and the survey design are recomputed. `clusters` replaces the cluster
        codes, so that repeated draws of one cluster are distinct.
        """
        subgroup = self.take_subgroup(row_indices)
        sample = (
            subgroup.sample if clusters is None else replace(subgroup.sample, clusters=clusters)
        )
        if (design := sample.case_control) is not None:
            sample = sample.with_prevalence(design.prevalences, design.shares)
        if sample.survey is not None and sample.strata is not None:
            sample = replace(sample, survey=SurveyDesign.from_codes(sample.strata, sample.clusters))
        return replace(subgroup, sample=sample)

    def restrict_rows(self, row_indices: Array, exclusions: tuple[Exclusion, ...]) -> Cohort:
        """Return the cohort with all rows but `row_indices` excluded.

        `exclusions` replaces the cohort's, so it must include the earlier ones.
        """
        return replace(
            self.take_resample(row_indices),
            exclusions=exclusions,
            full_table=self.table if self.full_table is None else self.full_table,
            included_rows=self.row_indices[row_indices],
            full_sample=self.full_sample,
            imputed_masks=self.imputed_masks,
        )

    def compute_digests(self, predictors: Sequence[str]) -> tuple[str, ...]:
        """Return hashes of the `predictors` columns and the number of people without the event.

        The first is of the rows in use; if any were excluded, a second is of all rows. They let an
        assessment recognise the data to which a model was fitted.
        """
        tables = (table for table in (self.table, self.full_table) if table is not None)
        return tuple(
            compute_data_digest(
                table, predictors, event_coding.count_non_events(table, self.outcome.event)
            )
            for table in tables
        )


def _censor_incomplete_sample(sample: Sample, outcome: Outcome) -> Sample:
    """Censor `sample` at the horizon of `outcome`, if it has one, to count excluded events.

    `sample` still has its incomplete rows. An event whose time is missing remains an event.
    """
    if not (isinstance(outcome, TimeToEvent) and outcome.horizon):
        return sample
    censored = sample.censor_at_horizon(outcome.horizon)
    event = np.where(np.isnan(censored.follow_up), sample.event, censored.event)
    return replace(censored, event=event)


def _find_ineligible_rows(terms: Sequence[Term], tables: Iterable[Table]) -> dict[str, Array]:
    """Map the description of each eligibility limit of `terms` to the mask of rows outside it.

    A limit is a range of a predictor, such as age, in which a model applies. `tables` are imputed
    copies of the same rows, and a row is marked if it is outside the limit in any.
    """
    masks: dict[str, Array] = {}
    for table in tables:
        for reason, mask in iter_limit_violations(terms, table):
            masks[reason] = masks.get(reason, mask) | mask
    return masks


def _merge_level_spellings(table: Table, names: Iterable[str]) -> Table:
    """Merge levels that differ only in spelling, such as EUR and eur, with a warning.

    Only the text columns among `names` in `table` are changed.
    """
    replacements = []
    for name in filter(table.is_text, names):
        labels = table.get_labels(name)
        if len(labels.levels) > _MAX_RESPELLED_LEVELS:
            continue
        merged = labels.merge_spellings()
        if merged is not labels:
            variants = ", ".join(map(repr, sorted(set(labels.names) - set(merged.names))[:5]))
            warn(f"In {name!r}, {variants} are taken as other spellings of groups that it has.")
            replacements.append(merged)
    return table.with_labels(replacements) if replacements else table


def _apply_sampling_design(sample: Sample, table: Table, outcome: Outcome) -> Sample:
    """Return `sample` with the clusters, strata, prevalence weights and horizon of `outcome`.

    `table` holds the design columns for the same rows.
    """
    clusters = None if outcome.cluster is None else table.get_labels(outcome.cluster).codes
    if outcome.survey_strata:
        strata = table.get_labels(outcome.survey_strata).codes
        if clusters is not None:  # cluster codes are unique only within a stratum
            clusters = pd.factorize(clusters * (strata.max() + 1) + strata)[0]
        sample = replace(sample, strata=strata, survey=SurveyDesign.from_codes(strata, clusters))
    sample = replace(sample, clusters=clusters, small_sample=outcome.small_sample)
    if clusters is not None:
        _check_cluster_count(count_distinct(clusters), outcome.cluster)
    if isinstance(outcome, Binary):
        return _apply_prevalence_weights(sample, table, outcome)
    if outcome.horizon is None:
        return sample
    sample.require_follow_up_to(outcome.horizon)
    return sample.censor_at_horizon(outcome.horizon)


def _apply_prevalence_weights(sample: Sample, table: Table, outcome: Binary) -> Sample:
    """Weight `sample` to the prevalence of `outcome`, if it has one, by its strata in `table`."""
    if not isinstance(prevalence := outcome.prevalence, Mapping) or not outcome.strata:
        return sample if prevalence is None else sample.with_prevalence(np.array([prevalence]))
    groups = table.get_labels(outcome.strata).merge_spellings(prevalence)
    observed_levels = (
        name for name, count in zip(groups.names, groups.counts, strict=True) if count
    )
    if unlisted_levels := [name for name in observed_levels if name not in prevalence]:
        raise InputError(
            t"{Setting('prevalence')} has no value for {unlisted_levels[0]!r} "
            t"of {outcome.strata!r}."
        )
    sample = replace(sample, strata=groups.recode_to_levels(list(prevalence)))
    shares = np.array([outcome.shares[level] for level in prevalence]) if outcome.shares else None
    return sample.with_prevalence(np.array(list(prevalence.values())), shares)


def _check_cluster_count(count: int, column: str | None) -> None:
    """Check that `count`, the number of clusters in `column`, suffices for robust errors.

    Fewer than 3 raise an `InputError`, and fewer than 30 cause a warning.
    """
    if count < _MIN_CLUSTER_COUNT:
        raise InputError(f"{column!r} has {count} cluster(s), too few to estimate errors from.")
    if count < _FEW_CLUSTERS_THRESHOLD:
        warn(f"{column!r} has only {count} clusters, so intervals are wide and approximate.")

"""What may be published about the people in a fit or an assessment."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

import pandas as pd

from prsrecal._core.messages import Count, Message, Text
from prsrecal.data import Binary, Outcome, TimeToEvent
from prsrecal.data.display_labels import DEFAULT_DISPLAY_LABELS, DisplayLabels
from prsrecal.display.counts import CohortNote, EventCount, FlowTotal, SuppressedCount
from prsrecal.display.disclosure import DisclosureRule
from prsrecal.display.suppressed_exclusion import SuppressedExclusion
from prsrecal.display.suppression import suppress_small_counts


class CohortAnalysis(Protocol):
    """The members of `Result` and `Assessment` that describe their cohort."""

    @property
    def n(self) -> int:
        """The number of people."""

    @property
    def events(self) -> int:
        """The number of people with the event."""

    @property
    def outcome(self) -> Outcome:
        """The `Binary` or `TimeToEvent` that names the outcome columns, weights and clusters."""

    @property
    def exclusions(self) -> pd.DataFrame:
        """The excluded rows, by reason."""


class SuppressedCohort:
    """The counts of the cohort of `analysis`, under `rule`.

    Attributes
    ----------
    is_reportable : bool
        Whether there are enough events and non-events to publish any measure of performance.
    people, events : SuppressedCount
    exclusions : list of SuppressedExclusion
    """

    def __init__(self, analysis: CohortAnalysis, rule: DisclosureRule) -> None:
        self.rule, self.outcome = rule, analysis.outcome
        self._person_count, self._event_count = analysis.n, analysis.events
        self.is_reportable = bool(rule.allows_measures(analysis.n, analysis.events))
        self.people = suppress_small_counts(Count(analysis.n), rule)
        self.events = suppress_small_counts(EventCount(analysis.events, analysis.n), rule)
        rows = [
            (reason, int(left_out), None if pd.isna(events) else int(events), int(in_all))
            for reason, left_out, events, in_all in analysis.exclusions.itertuples()
        ]
        self.exclusions = [SuppressedExclusion.from_exclusion(row, rule) for row in rows]
        self._excluded_counts = [left_out for _, left_out, _, _ in rows if left_out]

    def suppress_notes(self, notes: Iterable[Text]) -> list[Message]:
        """Return `notes` without any count that is small or near one of the cohort's totals."""
        declared = [CohortNote(note, self._person_count, self._event_count) for note in notes]
        return suppress_small_counts(declared, self.rule)

    def suppress_flow_totals(self, earlier_removals: Sequence[int]) -> list[SuppressedCount]:
        """Return the people before each of `earlier_removals`, each exclusion and the end."""
        removals = [*earlier_removals, *self._excluded_counts]
        totals = FlowTotal.from_removals(self._person_count, removals)
        return suppress_small_counts(totals, self.rule)

    def describe_people(
        self, labels: DisplayLabels = DEFAULT_DISPLAY_LABELS, include_exclusions: bool = True
    ) -> str:
        """Describe the counts, the sampling design and, if `include_exclusions`, the exclusions."""
        outcome = self.outcome
        text = f"{self.people} people, {self.events} events"
        if event_label := labels.get_event_label(outcome):
            text += f" ({event_label})"
        elif isinstance(outcome, TimeToEvent) and outcome.cause is not None and not outcome.dates:
            text += f" ({outcome.event} = {outcome.cause})"
        if isinstance(outcome, TimeToEvent) and outcome.horizon:
            preposition = "within" if labels.infer_time_unit(outcome) else "by"
            text += f" {preposition} {labels.format_duration(outcome, outcome.horizon)}"
            if outcome.entry:
                text += " from entry"
        text = "; ".join([text, *_list_design_clauses(outcome)]) + "."
        if include_exclusions and self.exclusions:
            reasons = ", ".join(exclusion.format_text() for exclusion in self.exclusions)
            text += f" Left out: {reasons}."
        return text


def _list_design_clauses(outcome: Outcome) -> list[str]:
    """Return a clause for each feature of the time scale and sampling design of `outcome`."""
    clauses = []
    if isinstance(outcome, Binary):
        if prevalence := format_prevalence(outcome):
            clauses.append(f"a case-control sample, weighted to prevalence {prevalence}")
    elif outcome.dates:
        if outcome.dates.death:
            clauses.append("death competes" if outcome.cause else "death is censoring")
        if outcome.entry:
            clauses.append("age is the time scale")
    elif outcome.entry:
        clauses.append(f"delayed entry at {outcome.entry!r}")
    if outcome.weighting:
        clauses.append(f"weighted by {outcome.weighting}")
    if outcome.survey_strata:
        clauses.append(f"sampled within {outcome.survey_strata!r}")
    if outcome.cluster:
        clauses.append(f"clustered by {outcome.cluster!r}")
    return clauses


def format_prevalence(outcome: Binary) -> str | None:
    """Format the prevalence of `outcome`, overall or by stratum; return None if it has none."""
    if isinstance(outcome.prevalence, Mapping):
        return ", ".join(f"{value:g} in {level}" for level, value in outcome.prevalence.items())
    return None if outcome.prevalence is None else f"{outcome.prevalence:g}"

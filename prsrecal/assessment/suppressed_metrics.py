"""What may be published of an assessment's measures, in its summary, report and JSON."""

from functools import cached_property
from itertools import compress
from typing import Protocol

import pandas as pd

from prsrecal._core.messages import Message
from prsrecal.assessment.analysis_metadata import AnalysisMetadata
from prsrecal.assessment.measure_registry import MEASURES
from prsrecal.assessment.metric_store import Cell, MetricStore
from prsrecal.assessment.verdict import Verdict, decide_verdict
from prsrecal.display.disclosure import DisclosureRule, describe_hidden_rows
from prsrecal.display.suppression import suppress_small_counts
from prsrecal.display.tables import GROUP_TABLE, SuppressedTable, TableSchema, TypedTable
from prsrecal.inference.estimates import Estimate
from prsrecal.updating.suppressed_cohort import CohortAnalysis, SuppressedCohort

_HORIZON_TABLE = TableSchema(counts=("n", "events"), row_structure="cumulative")


class AssessmentMembers(CohortAnalysis, Protocol):
    """The members of `Assessment` that its summary reads. `Assessment` imports this module."""

    @property
    def store(self) -> MetricStore:
        """The metrics of each model in each group."""

    @property
    def analysis(self) -> AnalysisMetadata:
        """The notes, labels and options of the analysis."""

    @property
    def kind(self) -> str:
        """The weakest type of validation among the models, such as ``apparent`` or ``external``."""

    @property
    def by(self) -> str | None:
        """The name of the column that defines subgroups, or None unless there is exactly one."""

    @property
    def groupings(self) -> tuple[str, ...]:
        """The names of all columns that define subgroups."""

    @property
    def horizons(self) -> tuple[float, ...]:
        """The assessed horizons, if there are several."""

    @property
    def metrics(self) -> pd.DataFrame:
        """Each performance measure's estimate, standard error and 95% interval."""

    @property
    def differences(self) -> pd.DataFrame:
        """The table of paired differences between models."""

    @property
    def along(self) -> pd.DataFrame:
        """The p-values for a constant O/E and a constant calibration slope along covariates."""

    def overall(self) -> AssessmentMembers:
        """Return the assessment without its groups."""

    def at_horizon(self, horizon: float) -> AssessmentMembers:
        """Return the assessment at `horizon`."""


def list_tested_groupings(assessment: AssessmentMembers) -> list[str]:
    """Return the names of the columns in whose subgroups the calibration of a model is tested.

    They are the ``by`` columns of `assessment`, and the site column of any leave-one-site-out
    cross-validation.
    """
    columns = [*assessment.groupings, assessment.analysis.site_column]
    return list(dict.fromkeys(filter(None, columns)))


class SuppressedMetrics[AssessmentT: AssessmentMembers]:
    """The groups, horizons, measures, verdicts and notes of `assessment` that `rule` allows.

    Publish only `cohort`, `notes` and `failures` unless ``cohort.is_reportable``. `assessment`,
    `store` and `analysis` are the unsuppressed originals.
    """

    def __init__(self, assessment: AssessmentT, rule: DisclosureRule) -> None:
        self.assessment, self.rule = assessment, rule
        self.store, self.analysis = assessment.store, assessment.analysis
        self.by, self.groupings = assessment.by, assessment.groupings
        self.hidden_measures = [
            name for name, measure in MEASURES.items() if measure.is_individual and rule.is_active
        ]

    @cached_property
    def cohort(self) -> SuppressedCohort:
        """The counts of people, events and exclusions, with small counts suppressed."""
        return SuppressedCohort(self.assessment, self.rule)

    def get_groups(self, by: str) -> SuppressedTable:
        """Return ``n`` and ``events`` of the subgroups of `by` not suppressed for small counts."""
        counts = self.store.get_counts(by).rename_axis(by)
        return suppress_small_counts(TypedTable(counts, GROUP_TABLE), self.rule)

    def get_visible_cells(self, by: str) -> list[Cell]:
        """Return a key for each model in each subgroup of `by` not suppressed for small counts."""
        visible_levels = self.get_groups(by).frame.index
        return [cell for cell in self.store.get_cells(by) if cell.level in visible_levels]

    def get_estimates(self, cell: Cell) -> dict[str, Estimate]:
        """Return the performance measures of `cell`, which is one model in one subgroup.

        If small counts are suppressed, the maximum calibration error is omitted, because it is one
        person's value.
        """
        estimates = self.store.get_estimates(cell)
        return {
            name: value for name, value in estimates.items() if name not in self.hidden_measures
        }

    @cached_property
    def visible_horizons(self) -> dict[float, AssessmentMembers]:
        """The assessment at each prediction horizon that may be published, keyed by horizon.

        A horizon is omitted if it would disclose a small count, such as of the events between it
        and another horizon.
        """
        assessments = {time: self.assessment.at_horizon(time) for time in self.assessment.horizons}
        if not assessments:
            return {}
        rows = [(assessment.n, assessment.events) for assessment in assessments.values()]
        counts = pd.DataFrame(rows, index=list(assessments), columns=["n", "events"])
        is_visible = suppress_small_counts(TypedTable(counts, _HORIZON_TABLE), self.rule).is_visible
        return dict(compress(assessments.items(), is_visible))

    @property
    def by_horizon(self) -> pd.DataFrame:
        """The whole cohort's performance measures at each horizon that discloses no small count."""
        tables = {time: view.overall().metrics for time, view in self.visible_horizons.items()}
        table = pd.concat(tables, names=["horizon"])
        return table[~table.index.isin(self.hidden_measures, level="measure")]

    def meta_analysis(self) -> pd.DataFrame:
        """Pool the measures of the subgroups or left-out sites by random-effects meta-analysis.

        Those suppressed for small counts are excluded, since the mean could disclose them. The
        table is empty if there are no subgroups or sites.
        """
        by = self.by or self.analysis.site_column
        if by is None:
            return pd.DataFrame()
        return self.store.compute_meta_analysis(by, self.get_groups(by).frame.index)

    def decide_verdict(self, model_name: str) -> Verdict:
        """Test the calibration of `model_name` overall, and in the visible groups and horizons.

        Subgroups and horizons that are suppressed for small counts are not tested.
        """
        columns = list_tested_groupings(self.assessment)
        group_cells = [
            cell
            for by in columns
            for cell in self.get_visible_cells(by)
            if cell.model == model_name
        ]
        horizon_stores = {
            time: view.store
            for time, view in self.visible_horizons.items()
            if time != self.store.cohort.horizon and model_name in view.store.models
        }
        return decide_verdict(self.store, self.analysis, model_name, group_cells, horizon_stores)

    @property
    def notes(self) -> list[Message]:
        """The assessment's notes, without small counts."""
        return self.cohort.suppress_notes(self.analysis.note_messages)

    @property
    def hidden_group_notes(self) -> list[Message]:
        """A list with a note that subgroups are suppressed for small counts; empty if none is."""
        is_complete = all(self.get_groups(by).is_complete for by in self.groupings)
        return [] if is_complete else [describe_hidden_rows("groups", self.rule)]

    @property
    def failures(self) -> dict[str, dict[Message | None, int]]:
        """The number of failed resamples, by model and reason.

        A reason may quote a person's value, so an active rule merges all reasons into None.
        """
        failures = self.analysis.failure_messages
        if self.rule.is_active:
            return {
                name: {None: sum(counts.values())} for name, counts in failures.items() if counts
            }
        return {name: dict(counts.items()) for name, counts in failures.items()}

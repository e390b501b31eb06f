"""What may be published of a fit's result. The summary, the report and JSON all read this view."""

from dataclasses import replace
from itertools import compress
from typing import Any, Protocol, cast

import numpy as np
import pandas as pd

from prsrecal.display.disclosure import DisclosureRule, describe_hidden_rows
from prsrecal.display.suppression import suppress_small_counts
from prsrecal.display.tables import GROUP_TABLE, SuppressedTable, TableSchema, TypedTable
from prsrecal.models import Model
from prsrecal.updating.result_details import ResultDetails
from prsrecal.updating.suppressed_cohort import CohortAnalysis, SuppressedCohort

_PERIOD_TABLE = TableSchema(counts=("events",), row_structure="parts")


class ResultMembers(CohortAnalysis, Protocol):
    """The members of `Result` that presentation reads. `Result` imports this module."""

    @property
    def model(self) -> Model:
        """The updated risk equation."""

    @property
    def estimator(self) -> Any:
        """The estimator that was fitted."""

    @property
    def details(self) -> ResultDetails:
        """The fit's parameters, tests and notes."""

    @property
    def params(self) -> pd.Series:
        """The estimated coefficients."""

    @property
    def bse(self) -> pd.Series:
        """The coefficients' standard errors."""

    @property
    def tests(self) -> pd.DataFrame:
        """The table of chi-square tests."""

    @property
    def coefficients(self) -> pd.DataFrame:
        """Each term's coefficient at each step of the update."""

    @property
    def aft(self) -> pd.DataFrame | None:
        """The coefficients on the log-time scale, if the family has one."""

    @property
    def by_period(self) -> pd.DataFrame | None:
        """Observed and expected events by period, if the source has a baseline."""

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the coefficients' confidence intervals at the level 1 - `alpha`."""


class SuppressedResult[ResultT: ResultMembers]:
    """The `result` under `rule`. Publish no estimate unless ``cohort.is_reportable``.

    Attributes
    ----------
    cohort : SuppressedCohort
    groups : SuppressedTable or None
        The table of groups, for a result of `ByGroup`.
    result : Result
        A copy without hidden periods and groups, whose notes and cautions have no small count.
    """

    def __init__(self, result: ResultT, rule: DisclosureRule) -> None:
        self.cohort = SuppressedCohort(result, rule)
        self.groups: SuppressedTable | None = None
        details = result.details
        notes = self.cohort.suppress_notes(details.notes)

        periods = details.calibration.periods
        period_events = pd.DataFrame(
            {"events": [row.events for row in periods.values()]}, dtype=int
        )
        period_table = TypedTable(period_events, _PERIOD_TABLE, total=result.events)
        is_period_visible = suppress_small_counts(period_table, rule).is_visible
        if not is_period_visible.all():
            periods = dict(compress(periods.items(), is_period_visible))
            notes.append(describe_hidden_rows("periods", rule))

        parameters, changes = details.parameters, {}
        if (group_table := getattr(result, "groups", None)) is not None:
            self.groups = suppress_small_counts(TypedTable(group_table, GROUP_TABLE), rule)
            if not self.groups.is_complete:
                changes["groups"] = visible_groups = self.groups.frame
                is_visible = [group in visible_groups.index for group, _ in parameters.names]
                parameters = parameters.take_subset(np.flatnonzero(is_visible))
                notes.append(describe_hidden_rows("groups", rule))

        details = replace(
            details,
            notes=tuple(notes),
            cautions=tuple(self.cohort.suppress_notes(details.cautions)),
            calibration=replace(details.calibration, periods=periods),
            parameters=parameters,
        )
        self.result: ResultT = replace(cast("Any", result), details=details, **changes)

"""The flags that define the outcome and the sampling design."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import prsrecal as pr
from prsrecal import files
from prsrecal._core.arguments import check_choice
from prsrecal._core.exceptions import InputError
from prsrecal.cli.command import (
    define_option,
    define_switch,
    drop_unset_options,
    reject_options,
    split_option_values,
)
from prsrecal.cli.options.input_options import ReaderOptions, RequiredColumns

if TYPE_CHECKING:
    import pandas as pd

_OUTCOME, _DATES, _DESIGN = "Outcome", "Follow-up from dates", "Sampling design"
_EVENT_DATE_OPTIONS = (
    "death_date",
    "lost_date",
    "end_by",
    "censor_deaths",
    "null_date",
    "event_at_start",
    "unchecked_dates",
)


@dataclass(frozen=True)
class OutcomeOptions:
    """The flags that define a binary or time-to-event outcome and its sampling design."""

    outcome: Annotated[
        str | None, define_option(_OUTCOME, "A binary outcome: 0/1, yes/no or case/control.", "COL")
    ] = None
    case: Annotated[
        str | None, define_option(_OUTCOME, "The code of a case, as PLINK's 2.", "K")
    ] = None
    time: Annotated[
        str | None, define_option(_OUTCOME, "Time of the event or censoring.", "COL")
    ] = None
    event: Annotated[
        str | None, define_option(_OUTCOME, "1 for the event, 0 if censored.", "COL")
    ] = None
    entry: Annotated[
        str | None,
        define_option(_OUTCOME, "Delayed entry, on the scale of --time, such as age.", "COL"),
    ] = None
    cause: Annotated[
        str | None, define_option(_OUTCOME, "The event's code; other codes compete with it.", "K")
    ] = None
    competing_events: Annotated[
        str | None, define_option(_OUTCOME, "With no --cause: censored or unrecorded.", "HOW")
    ] = None
    horizon: Annotated[
        float | None, define_option(_OUTCOME, "The time from entry that risks refer to.", "T")
    ] = None
    start_date: Annotated[str | None, define_option(_DATES, "When follow-up starts.", "COL")] = None
    event_date: Annotated[
        list[str] | None,
        define_option(_DATES, "Of diagnosis; empty for most. The first counts.", "COLS"),
    ] = None
    death_date: Annotated[str | None, define_option(_DATES, "Of death, which competes.", "COL")] = (
        None
    )
    censor_deaths: Annotated[
        bool, define_switch(_DATES, "Take death as censoring.", "--censor-deaths")
    ] = False
    lost_date: Annotated[str | None, define_option(_DATES, "Of loss to follow-up.", "COL")] = None
    end_date: Annotated[
        str | None,
        define_option(_DATES, "The end of follow-up: a column, a date, or A=DATE,B=DATE.", "COL"),
    ] = None
    end_by: Annotated[str | None, define_option(_DATES, "The column of those A and B.", "COL")] = (
        None
    )
    birth_date: Annotated[
        list[str] | None,
        define_option(_DATES, "Or YEAR, or YEAR,MONTH. Makes age the time scale.", "COL"),
    ] = None
    date_order: Annotated[
        str | None, define_option(_DATES, "dmy or mdy, where 04/03/2020 is unclear.", "ORDER")
    ] = None
    date_origin: Annotated[
        str | None, define_option(_DATES, "For counts of days: excel, or day 0's date.", "DATE")
    ] = None
    null_date: Annotated[
        str | None, define_option(_DATES, "A date that means none, as 1900-01-01.", "DATE")
    ] = None
    event_at_start: Annotated[
        str | None, define_option(_DATES, "prevalent (excluded) or incident.", "KIND")
    ] = None
    unchecked_dates: Annotated[
        bool, define_switch(_DATES, "Skip the tests of events over time.", "--unchecked-dates")
    ] = False
    weights: Annotated[str | None, define_option(_DESIGN, "Sampling weights.", "COL")] = None
    inclusion: Annotated[
        str | None, define_option(_DESIGN, "Chances of inclusion: 1 over the weights.", "COL")
    ] = None
    prevalence: Annotated[
        str | None,
        define_option(_DESIGN, "For a case-control sample; with --strata, as A=0.02,B=0.05.", "K"),
    ] = None
    strata: Annotated[
        str | None,
        define_option(_DESIGN, "Groups that controls were matched in, or a survey's.", "COL"),
    ] = None
    unmatched: Annotated[
        bool,
        define_switch(_DESIGN, "With one --prevalence: controls were not matched.", "--unmatched"),
    ] = False
    shares: Annotated[
        str | None,
        define_option(_DESIGN, "The strata's shares of the population, as A=0.8,B=0.2.", "S"),
    ] = None
    censoring: Annotated[
        list[str] | None,
        define_option(
            _DESIGN, "Columns that censoring depends on besides risk; or marginal.", "COLS"
        ),
    ] = None
    cluster: Annotated[
        str | None, define_option(_DESIGN, "Families or other dependent groups.", "COL")
    ] = None
    plain_sandwich: Annotated[
        bool,
        define_switch(
            _DESIGN, "R's robust intervals, not widened in small samples.", "--plain-sandwich"
        ),
    ] = False
    complete_cases: Annotated[
        bool,
        define_switch(
            _DESIGN, "Drop incomplete rows, even if that goes with the outcome.", "--complete-cases"
        ),
    ] = False

    def __post_init__(self) -> None:
        """Require exactly one way of defining the outcome, and reject the flags of the others."""
        dates = self._get_set_options(
            "start_date", "event_date", "end_date", "birth_date", "date_order", "date_origin"
        )
        dates |= self._get_set_options(*_EVENT_DATE_OPTIONS)
        check_choice("date_order", self.date_order or "dmy", ("dmy", "mdy"))
        if self.outcome:
            follow_up_options = self._get_set_options(
                "time", "event", "entry", "cause", "horizon", "censoring", "competing_events"
            )
            reject_options(
                "with --outcome, which is yes or no, not follow-up", **follow_up_options, **dates
            )
            return
        if self.start_date and self.event_date:
            reject_options(
                "with --event-date", **self._get_set_options("time", "event", "entry", "cause")
            )
            if not self.death_date:
                reject_options("without --death-date", censor_deaths=self.censor_deaths)
        elif self.event and self.time:
            reject_options("with --time", **dates)
        elif self.event and self.start_date and self.end_date:
            reject_options(
                "with dates; for age as the time scale, give --birth-date", entry=self.entry
            )
            reject_options(
                "with --event; give --event-date", **self._get_set_options(*_EVENT_DATE_OPTIONS)
            )
        else:
            raise InputError(
                "Name the outcome: --outcome COL if it is yes or no. For follow-up, give --event "
                "COL with --time COL, or --start-date COL with --event-date COL and --end-date."
            )
        reject_options("with follow-up", case=self.case)
        case_control = self._get_set_options("prevalence", "unmatched", "shares")
        reject_options("with follow-up; give sampling --weights", **case_control)

    def _get_set_options(self, *names: str) -> dict[str, Any]:
        """Return the values of the fields in `names` that were set on the command line."""
        return drop_unset_options(**{name: getattr(self, name) for name in names})

    @property
    def _date_spans(self) -> dict[str, tuple[str, str]]:
        """The (from, to) date columns that define ``time`` and ``entry``.

        It is empty unless ``--event`` is given with ``--start-date`` and ``--end-date``.
        """
        if not (self.event and self.start_date and self.end_date):
            return {}
        birth, *month = split_option_values(self.birth_date) or [""]
        if month:
            raise InputError("--birth-date takes a year and a month only with --event-date.")
        spans = {"time": (birth or self.start_date, self.end_date)}
        return spans | ({"entry": (birth, self.start_date)} if birth else {})

    @property
    def definition(self) -> pr.Binary | pr.TimeToEvent:
        """The library's outcome object that these flags define."""
        design = self._get_set_options(
            "weights", "inclusion", "cluster", "strata", "complete_cases"
        )
        design |= self._get_set_options(
            "horizon", "time", "entry", "cause", "case", "competing_events"
        )
        design["small_sample"] = not self.plain_sandwich
        if self.outcome:
            return pr.Binary(
                self.outcome,
                prevalence=_parse_value_by_level("--prevalence", self.prevalence),
                matched=False if self.unmatched else None,
                shares=_parse_value_by_level("--shares", self.shares),
                **design,
            )
        if censoring := split_option_values(self.censoring):
            design["censoring"] = (
                censoring[0] if censoring in (["risk"], ["marginal"]) else censoring
            )
        if self.start_date and self.event_date:
            return self._build_outcome_from_dates(self.start_date, design)
        if self.cause and self.cause.isdecimal():
            design["cause"] = int(self.cause)
        design |= {role: _format_duration_column(span) for role, span in self._date_spans.items()}
        return pr.TimeToEvent(event=str(self.event), **design)

    def _build_outcome_from_dates(self, start: str, design: dict[str, Any]) -> pr.TimeToEvent:
        """Return the outcome that ``--event-date`` defines, from the date column `start`.

        `design` holds further keyword arguments for `TimeToEvent.from_dates`.
        """
        end: Any = self.end_date
        if (self.end_by is None) == ("=" in (end or "")):
            raise InputError("To end by group, give --end-by COL with --end-date A=DATE,B=DATE.")
        if self.end_by:
            pairs = (item.rpartition("=") for item in split_option_values([end]))
            end = {self.end_by: {level.strip(): day for level, _, day in pairs}}
        birth = split_option_values(self.birth_date)
        return pr.TimeToEvent.from_dates(
            start,
            split_option_values(self.event_date),
            self.death_date,
            self.lost_date,
            end,
            birth[0] if len(birth) == 1 else birth or None,
            death_competes=not self.censor_deaths,
            check_dates=not self.unchecked_dates,
            **self._get_set_options("date_order", "date_origin", "null_date", "event_at_start"),
            **design,
        )

    def read_cohort(
        self,
        paths: Sequence[Path],
        reading: ReaderOptions,
        columns: RequiredColumns,
        **options: Any,
    ) -> files.Joined:
        """Read the cohort from `paths`, and compute any durations from its dates.

        The outcome's columns are added to `columns` in place. `options` are passed to
        `reading.read_cohort`.
        """
        definition = self.definition
        columns.numeric += self._get_set_options("time", "entry", "weights", "inclusion").values()
        columns.other += self._get_set_options("outcome", "event").values()
        columns.text += self._get_set_options("cluster").values()
        for span in self._date_spans.values():
            columns.text += span
        if dates := getattr(definition, "dates", None):
            columns.text += dates.columns
        columns.add_groups(self.strata, self.end_by)
        columns.predictors += getattr(definition, "censoring_columns", ())
        joined = reading.read_cohort(paths, columns, **options)
        for span in self._date_spans.values():
            joined.table[_format_duration_column(span)] = self._compute_years(joined.table, *span)
        return joined

    def _compute_years(self, table: pd.DataFrame, start: str, end: str) -> pd.Series:
        """Return the years between two date columns of `table`; `start` may be a year of birth."""
        import pandas as pd

        from prsrecal._core.columns import Table
        from prsrecal.data.dates import contains_birth_years, estimate_birth_days

        start = files.find_column(table, start)
        if self.birth_date and contains_birth_years(table[start].array):
            days = estimate_birth_days(Table(table, [start]), [start])
            table = table.assign(**{start: pd.to_datetime(days, unit="D")})
        return files.follow_up(table, start, end, self.date_order, date_origin=self.date_origin)


def _format_duration_column(dates: Iterable[str]) -> str:
    """Return the name of the computed column of years between the two columns in `dates`."""
    return "years from {} to {}".format(*dates)


def _parse_value_by_level(flag: str, text: str | None) -> Any:
    """Parse `text`, the value of `flag`, as one float or as a mapping such as ``A=0.02,B=0.05``."""
    if text is None:
        return None
    try:
        if "=" not in text:
            return float(text)
        pairs = [entry.rsplit("=", 1) for entry in split_option_values([text])]
        return {level.strip(): float(value) for level, value in pairs}
    except ValueError:
        raise InputError(f"{flag} takes 0.04, or A=0.02,B=0.05; got {text!r}.") from None

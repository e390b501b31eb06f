"""Define the two public outcome types, `Binary` and `TimeToEvent`."""

from collections.abc import Iterable, Mapping, Sequence
from copy import replace
from dataclasses import KW_ONLY, dataclass, field, fields
from datetime import date
from typing import Any, Literal

from prsrecal._core.arguments import check_choice, convert_to_list, validate_bool, validate_float
from prsrecal._core.categorical import format_level
from prsrecal._core.exceptions import InputError, require
from prsrecal._core.messages import Message, Setting
from prsrecal.data.calendar import Dates, EndOfRecords
from prsrecal.models.record import Weighting

_COLUMN_FIELDS = ("time", "event", "entry", "weights", "inclusion", "cluster", "strata")
"""The fields of an outcome whose values are column names."""

_UNKNOWN_MATCHING_MESSAGE = Message(
    t"One prevalence is right only if controls were not matched to cases, and the data cannot "
    t"show that. If they were sampled without regard to age, sex, ancestry or anything else, give "
    t"{Setting('matched', False)}. If they were matched, or recruited by group, name the column "
    t"of those groups in {Setting('strata')}, and give a {Setting('prevalence')} for each.",
)


class _BaseOutcome:
    """The sampling-design fields and validation that both outcome types share."""

    weights: str | None
    inclusion: str | None
    strata: str | None
    small_sample: bool
    complete_cases: bool

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns that the outcome reads."""
        names = (getattr(self, field_name, None) for field_name in _COLUMN_FIELDS)
        return tuple(name for name in names if name is not None)

    @property
    def weighting(self) -> str | None:
        """The sampling weight as text, such as ``1 / 'p'``, or None if no column gives it."""
        if self.inclusion:
            return f"1 / {self.inclusion!r}"
        return self.weights and repr(self.weights)

    @property
    def weighted_by(self) -> Weighting | None:
        """The source of the sampling weights: "weights" (a column), "prevalence" or None."""
        if self.weighting:
            return "weights"
        return None if getattr(self, "prevalence", None) is None else "prevalence"

    @property
    def survey_strata(self) -> str | None:
        """The column of survey strata, or None if `strata` is unset or for a case-control study."""
        return None if isinstance(getattr(self, "prevalence", None), Mapping) else self.strata

    def _validate_shared_fields(self, *required_columns: object) -> None:
        """Validate the design fields, and that each of `required_columns` is a column name."""
        validate_bool("small_sample", self.small_sample)
        validate_bool("complete_cases", self.complete_cases)
        require(
            not (self.weights and self.inclusion),
            t"Give either {Setting('weights')} or {Setting('inclusion')}, not both.",
        )
        if not all(isinstance(name, str) for name in (*self.columns, *required_columns)):
            raise InputError("An outcome takes the names of columns, not their values.")

    def __repr__(self) -> str:
        """Show only the fields that differ from their defaults."""
        settings = fields(self)  # type: ignore[arg-type]
        non_default_names = (
            setting.name for setting in settings if getattr(self, setting.name) != setting.default
        )
        arguments = ", ".join(f"{name}={getattr(self, name)!r}" for name in non_default_names)
        return f"{type(self).__name__}({arguments})"


@dataclass(frozen=True, repr=False)
class Binary(_BaseOutcome):
    """A binary outcome and its sampling design.

    Parameters
    ----------
    event : str
        A column of 0/1, booleans, yes/no or case/control.
    weights : str, optional
        Sampling weights: inverse probabilities of being sampled. They give sandwich errors.
    prevalence : float or dict, optional
        For a case-control sample, the share K of cases in the population. With a share P in the
        sample, cases weigh ``K / P`` and controls ``(1 - K) / (1 - P)``. Errors treat both
        numbers as fixed by design, and K as known. If controls were matched, or recruited by
        group, give a dict by level of `strata`.
    cluster : str, optional
        Families or other groups of dependent people. They give cluster-robust errors.
    strata : str, optional
        The groups, such as ancestries, within which cases and controls were recruited or matched.
        Each is weighted to its own prevalence. With no `prevalence`, they are a survey's strata,
        which enter the errors as in R's ``svyglm``; a `cluster` is then nested within them.
    inclusion : str, optional
        Each person's probability of being sampled, instead of `weights`.
    case : int or str, optional
        The code of a case, if the codes are unusual. With 2, PLINK's 0 and -9 are missing.
    complete_cases : bool
        Exclude incomplete rows even if missingness is associated with the outcome, which is
        otherwise an error.
    matched : False, optional
        States that controls were not matched to cases, which the data cannot show. One prevalence
        needs it, unless the only predictor is one risk score, such as a polygenic score.
    shares : dict, optional
        Each stratum's share of the population. The default is its cases over its prevalence,
        which is right if cases were sampled at one rate in all strata.
    small_sample : bool
        Widen intervals whose robust error rests on few clusters or few heavily weighted people.
        False gives R's plain sandwich intervals. Standard errors are the same either way.

    Examples
    --------
    >>> Binary("cad", prevalence=0.04, matched=False)
    Binary(event='cad', prevalence=0.04, matched=False)
    """

    event: str
    weights: str | None = None
    prevalence: float | Mapping[Any, float] | None = field(default=None, hash=False)
    cluster: str | None = None
    strata: str | None = None
    _: KW_ONLY
    matched: bool | None = None
    shares: Mapping[Any, float] | None = field(default=None, hash=False)
    inclusion: str | None = None
    case: int | str | None = None
    complete_cases: bool = False
    small_sample: bool = True

    def __post_init__(self) -> None:
        """Validate the fields, and convert the prevalences to floats keyed by level name."""
        self._validate_shared_fields(self.event)
        require(
            self.prevalence is None
            or isinstance(self.prevalence, Mapping) == (self.strata is not None),
            t"A prevalence per group goes with {Setting('strata')}, the column of those groups.",
        )
        if isinstance(self.prevalence, Mapping):
            prevalences = {
                format_level(level): validate_float(f"The prevalence in {level}", value, 0, 1)
                for level, value in self.prevalence.items()
            }
            object.__setattr__(self, "prevalence", prevalences)
        elif self.prevalence is not None:
            object.__setattr__(
                self, "prevalence", validate_float("prevalence", self.prevalence, 0, 1)
            )
        if self.matched is not None:
            require(
                self.prevalence,
                t"{Setting('matched')} describes a case-control sample, so it goes with "
                t"{Setting('prevalence')}.",
            )
            require(
                self.strata or not validate_bool("matched", self.matched), _UNKNOWN_MATCHING_MESSAGE
            )
        if self.shares is not None:
            self._validate_shares(self.shares)

    def _validate_shares(self, shares: Mapping[Any, float]) -> None:
        """Check that `shares` has a positive number per stratum, and store it by level name."""
        levels = set(self.prevalence) if isinstance(self.prevalence, Mapping) else None
        require(
            isinstance(shares, Mapping) and set(map(format_level, shares)) == levels,
            t"{Setting('shares')} takes a share for each level of {Setting('strata')} that has a "
            t"{Setting('prevalence')}.",
        )
        validated_shares = {
            format_level(level): validate_float(f"The share of {level}", value, above=0)
            for level, value in shares.items()
        }
        object.__setattr__(self, "shares", validated_shares)

    def require_known_matching(self) -> None:
        """Raise an `InputError` if there is a single `prevalence` without ``matched=False``."""
        require(
            self.prevalence is None or self.strata or self.matched is False,
            _UNKNOWN_MATCHING_MESSAGE,
        )


@dataclass(frozen=True, repr=False)
class TimeToEvent(_BaseOutcome):
    """A censored time to an event, and its sampling design.

    A person is at risk over ``(entry, time]``. An event at the moment of entry counts, as if it
    came just after. For columns of dates, use `from_dates`.

    Parameters
    ----------
    time : str
        When the event happened or follow-up ended, in the units of the source's baseline.
    event : str
        1 for the event and 0 for censoring. With `cause`, each other code is a competing event.
    entry : str, optional
        When follow-up began, on the scale of `time`. With age as the time scale, `entry` and
        `time` are the ages at entry and at exit.
    cause : int or str, optional
        The code of the event of interest. Risks are then cumulative incidence.
    horizon : float, optional
        Counted from entry; follow-up is cut there. Someone followed exactly to it without the
        event is a known non-event.
    weights, cluster, strata, inclusion, complete_cases, small_sample : optional
        As in `Binary`. `strata` are a survey's.
    censoring : "risk", "marginal" or list of str
        The variables on which inverse-probability-of-censoring weights depend. ``risk``: predicted
        risk, by Kaplan-Meier curves in up to 20 bands of it. A list: those columns too.
        ``marginal``: none, as in R's default.
    competing_events : {"censored", "unrecorded"}, optional
        What an outcome with no `cause` does with competing events, which a model with a competing
        hazard needs to know. ``censored``: they end follow-up. ``unrecorded``: follow-up continues
        past them, as if the person were still at risk.

    Examples
    --------
    >>> TimeToEvent("years", "status", cause=1, horizon=5)
    TimeToEvent(time='years', event='status', cause=1, horizon=5.0)
    """

    time: str
    event: str
    entry: str | None = None
    cause: int | str | None = None
    horizon: float | None = None
    weights: str | None = None
    cluster: str | None = None
    _: KW_ONLY
    censoring: Literal["risk", "marginal"] | Sequence[str] = "risk"
    strata: str | None = None
    inclusion: str | None = None
    complete_cases: bool = False
    small_sample: bool = True
    competing_events: Literal["censored", "unrecorded"] | None = None
    dates: Dates | None = None

    @classmethod
    def from_dates(
        cls,
        start: str,
        event: str | Sequence[str],
        death: str | None = None,
        lost: str | None = None,
        end: EndOfRecords | None = None,
        birth: str | Sequence[str] | None = None,
        horizon: float | None = None,
        *,
        death_competes: bool = True,
        date_order: Literal["dmy", "mdy"] | None = None,
        date_origin: str | date | None = None,
        null_date: str | date | None = None,
        event_at_start: Literal["prevalent", "incident"] | None = None,
        check_dates: bool = True,
        **design: Any,
    ) -> TimeToEvent:
        """Define follow-up in years (days / 365.25) from columns of dates.

        It runs from `start` to the first of `event`, `death`, `lost` and `end`. People whose event
        came before the start are left out and counted, as are those with one of UK Biobank's
        placeholder dates. Dates are compared by calendar day. An event on the day of the start
        counts, and one up to 31 days after death is an event at death.

        Parameters
        ----------
        start : str
            The date on which follow-up begins.
        event : str or list of str
            Empty for those without the event. Of several columns, the earliest date counts.
        death, lost : str, optional
            Dates of death, and of loss to follow-up. Each is empty for everyone else.
        end : str, date or dict, optional
            The last day with records: a column, one date, or a date for each level of a column, as
            ``{"country": {"England": "2022-10-31", "Wales": "2022-05-31"}}``.
        birth : str or pair of str, optional
            A column of dates or of years, or the columns of the year and the month. It makes age
            the time scale, with delayed entry at the start.
        horizon : float, optional
            In years from the start.
        death_competes : bool
            False takes death as censoring, for the risk if no one died of anything else.
        date_order : {"dmy", "mdy"}, optional
            For dates such as 04/03/2020, if no day above 12 shows the order.
        date_origin : str or date, optional
            For dates stored as counts of days: "excel", or the date of day 0, as "1960-01-01".
        null_date : str or date, optional
            A date, such as "1900-01-01", that means "none" in `event`, `death` and `lost`.
        event_at_start : {"prevalent", "incident"}, optional
            Whether a non-fatal event on the start date is excluded or counts. By default it
            counts, and a surplus of them is an error.
        check_dates : bool
            False skips the tests of events against follow-up over calendar time.
        **design
            `weights`, `cluster`, `censoring` and the other settings of `TimeToEvent`.

        Examples
        --------
        >>> import prsrecal as pr
        >>> people = {
        ...     "seen": ["2010-01-01"] * 4,
        ...     "mi": ["2012-06-30", None, None, "2008-05-02"],
        ...     "died": [None, "2013-02-11", None, None],
        ...     "risk": [0.3, 0.2, 0.1, 0.4],
        ... }
        >>> outcome = pr.TimeToEvent.from_dates("seen", "mi", "died", end="2022-10-31", horizon=10)
        >>> assessment = pr.assess(pr.BinaryModel.from_risk("risk"), people, outcome)
        >>> assessment.excluded
        {'mi before the start': 1}
        >>> assessment.metrics.loc["observed", "estimate"].round(3).item()
        0.333
        """
        dates = Dates.from_arguments(
            start,
            event,
            death,
            lost,
            end,
            birth,
            date_order,
            date_origin,
            null_date,
            event_at_start,
            check_dates,
        )
        has_competing_event = validate_bool("death_competes", death_competes) and death
        if death and not death_competes:
            design.setdefault("competing_events", "censored")
        return cls(
            "age in years" if birth else f"years since {start}",
            " or ".join(map(str, dates.events)),
            f"age at {start}" if birth else None,
            1 if has_competing_event else None,
            horizon,
            dates=dates,
            **design,
        )

    @property
    def censoring_columns(self) -> tuple[str, ...]:
        """The columns that `censoring` lists, if it is a list."""
        return () if isinstance(self.censoring, str) else tuple(self.censoring)

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns that the outcome reads, including date and censoring ones."""
        names = super().columns
        if self.dates:
            derived_names = self.time, self.event, self.entry
            names = (*self.dates.columns, *(name for name in names if name not in derived_names))
        return (*names, *self.censoring_columns)

    def __post_init__(self) -> None:
        """Validate the fields, and convert `censoring` to a tuple and `horizon` to a float."""
        if isinstance(self.censoring, str):
            require(
                self.censoring in ("risk", "marginal"),
                t"{Setting('censoring')} is 'risk', 'marginal', or a list of columns such as "
                t"[{self.censoring!r}].",
            )
        else:
            object.__setattr__(self, "censoring", tuple(convert_to_list(self.censoring)))
        self._validate_shared_fields(self.time, self.event)
        if self.competing_events is not None:
            check_choice("competing_events", self.competing_events, ("censored", "unrecorded"))
            require(
                self.cause is None,
                t"This outcome records its competing events, so leave out "
                t"{Setting('competing_events')}.",
            )
        if self.horizon is not None:
            object.__setattr__(self, "horizon", validate_float("horizon", self.horizon, above=0))


type Outcome = Binary | TimeToEvent


def as_outcome(outcome: Any, horizons: Iterable[float | None] = ()) -> Outcome:
    """Return `outcome` as an outcome object; a column name becomes a `Binary`.

    `horizons` are the prediction horizons of the models in use. If those that are not None are all
    equal, a `TimeToEvent` without a horizon takes that value.
    """
    distinct_horizons = set(filter(None, horizons))
    if isinstance(outcome, TimeToEvent) and outcome.horizon is None and len(distinct_horizons) == 1:
        return replace(outcome, horizon=distinct_horizons.pop())
    return outcome if isinstance(outcome, Binary | TimeToEvent) else Binary(outcome)

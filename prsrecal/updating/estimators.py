"""The logistic and survival recalibration estimators."""

from collections.abc import Sequence
from copy import replace
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Literal, Self, get_args

import numpy as np

from prsrecal._core.arguments import (
    check_choice,
    convert_to_list,
    validate_bool,
    validate_float,
    validate_integer,
)
from prsrecal._core.columns import TableLike
from prsrecal._core.exceptions import require
from prsrecal._core.messages import Setting, make_unquoted_setting
from prsrecal.data import Cohort, Outcome
from prsrecal.data.predictors import Predictors, convert_to_terms, parse_formula_terms
from prsrecal.fitting.calibration import predicts_cumulative_incidence
from prsrecal.fitting.design import Shrinkage
from prsrecal.fitting.families import (
    CLOGLOG,
    COX,
    COX_WITH_STEPS,
    FAMILIES,
    LOGISTIC,
    Family,
    select_default_family,
)
from prsrecal.fitting.fit_options import FAST, FitOptions, Solver
from prsrecal.models import (
    BinaryModel,
    Model,
    ModelLike,
    SurvivalModel,
    as_model,
    restrict_to_horizon,
)
from prsrecal.models.term_classes import Link, Term, is_strictly_increasing
from prsrecal.updating.competing import attach_competing_hazard
from prsrecal.updating.decomposition import decompose_predictor
from prsrecal.updating.estimator import Estimator, Update, replace_settings
from prsrecal.updating.method_designs import build_nested_fits, select_knots
from prsrecal.updating.recalibration_details import compute_recalibration_details
from prsrecal.updating.result import Result
from prsrecal.updating.result_builder import build_result
from prsrecal.updating.specification import Method, Specification

type SurvivalFamily = Literal["auto", "cox", "exponential", "weibull"]


class Recalibration(Estimator[Result]):
    """The base class with the settings and the fit that logistic and survival updates share."""

    source: ModelLike
    method: Method
    add: Predictors | None
    candidates: Predictors | None
    shrink: bool | float | Literal["common"]
    entry_level: float
    knots: int | Sequence[float] | None
    solver: Solver

    def compute_update(self, cohort: Cohort, options: FitOptions) -> Update[Result]:
        """Fit the method's design to `cohort` with the solver `options`."""
        spec = self.build_specification(cohort)
        fits = build_nested_fits(spec, cohort, self.resolve_solver(options))
        model, competing_notes = attach_competing_hazard(
            fits.model, spec, fits.frame.cohort, fits.options
        )

        def build_recalibration_result() -> Result:
            """Compute the tests and messages of the fit."""
            details = compute_recalibration_details(spec, fits, competing_notes, model)
            return build_result(Result, self, fits.frame.cohort, model, details)

        decomposition = decompose_predictor(spec, fits)
        return Update(model, build_recalibration_result, decomposition, fits.reported)

    def resolve_solver(self, options: FitOptions) -> FitOptions:
        """Return `options` with the `solver` setting in place of ``auto``."""
        return replace(options, solver=self.solver) if options.solver == "auto" else options

    def resolve_terms_and_horizon(self, data: TableLike, outcome: Outcome | str) -> Self:
        """Return a copy with formulas parsed against `data`, and the horizon of `outcome`."""
        settings = {
            "source": restrict_to_horizon(as_model(self.source), getattr(outcome, "horizon", None)),
            "add": parse_formula_terms(convert_to_terms(self.add), data),
            "candidates": parse_formula_terms(convert_to_terms(self.candidates), data),
        }
        is_unchanged = settings == {name: getattr(self, name) for name in settings}
        return self if is_unchanged else replace_settings(self, **settings)

    def resolve_shared_choices(self, copies: Sequence[Cohort]) -> Self:
        """Return a copy whose spline knots are fixed at those of the first of `copies`."""
        if self.method != "spline" or isinstance(self.knots, tuple):
            return self
        spec = self.build_specification(copies[0])
        frame = build_nested_fits(spec, copies[0], FAST).frame
        return replace_settings(self, knots=select_knots(spec, frame))

    def drop_new_predictors(self) -> Self | None:
        """Return a copy without `add` and `candidates`, or None if both are empty."""
        if not (self.add or self.candidates):
            return None
        # Settings that would no longer apply must have their defaults to pass validation.
        defaults: dict[str, object] = {}
        if self.method not in ("revise", "refit"):
            defaults["shrink"] = True
        if self.method != "revise":
            defaults["entry_level"] = Specification.entry_level
        return replace_settings(self, add=None, candidates=None, **defaults)

    def build_specification(self, cohort: Cohort) -> Specification:
        """Return the settings in standard form, with the family that suits `cohort`."""
        shrinkage: Shrinkage = "common" if isinstance(self.shrink, str) else float(self.shrink)
        if isinstance(self.shrink, bool):
            shrinkage = "own" if self.shrink else None
        return Specification(
            as_model(self.source),
            self.select_family(cohort),
            self.method,
            convert_to_terms(self.add),
            convert_to_terms(self.candidates),
            shrinkage,
            entry_level=self.entry_level,
            knots=tuple(self.knots) if isinstance(self.knots, Sequence) else self.knots,
        )

    @property
    def sources(self) -> dict[str, Model]:
        """The source, under the name ``source``."""
        return {"source": as_model(self.source)}

    @property
    def terms(self) -> tuple[Term, ...]:
        """The source's linear predictor, followed by the terms of `add` and `candidates`."""
        return *super().terms, *convert_to_terms([self.add or (), self.candidates or ()])

    def _validate_settings(self) -> None:
        """Validate and normalise the shared settings, refusing any that would have no effect."""
        check_choice("method", self.method, get_args(Method.__value__))
        check_choice("solver", self.solver, get_args(Solver.__value__))
        self._set_fields(
            add=convert_to_terms(self.add), candidates=convert_to_terms(self.candidates)
        )
        has_selection = self.method == "revise" or bool(self.candidates)
        has_extension = has_selection or self.method == "refit" or bool(self.add)
        if self.method == "none":
            require(not has_extension, t"{Setting('method', 'none')} takes no new predictors.")
        self._validate_shrink(has_extension)
        # The upper bound is exclusive, and an `entry_level` of 1 is valid.
        if (
            validate_float("entry_level", self.entry_level, 0, 1 + 1e-9)
            != Specification.entry_level
        ):
            require(
                has_selection,
                t"{make_unquoted_setting('entry_level')} is for selection: use "
                t"{Setting('method', 'revise')} or {Setting('candidates')}.",
            )
        if self.knots is not None:
            spline = Setting("method", "spline")
            require(self.method == "spline", t"{Setting('knots')} is for {spline}.")
            if isinstance(self.knots, Integral):
                self._set_fields(knots=validate_integer("knots", self.knots, 3))
            else:
                self._set_fields(knots=_validate_increasing("knots", self.knots, -np.inf, 3))

    def _validate_shrink(self, has_extension: bool) -> None:
        """Validate `shrink`. A number or ``common`` is valid only if the fit `has_extension`."""
        if isinstance(self.shrink, np.bool_):
            self._set_fields(shrink=bool(self.shrink))
        if isinstance(self.shrink, bool):
            return
        is_fraction = isinstance(self.shrink, Real) and 0 <= self.shrink <= 1
        is_common = isinstance(self.shrink, str) and self.shrink == "common"
        require(
            is_fraction or is_common,
            t"{make_unquoted_setting('shrink')} must be True, False, 'common', or from 0 to 1; "
            t"got {self.shrink!r}.",
        )
        require(
            has_extension,
            t"There is nothing to shrink: use {Setting('method', 'revise')}, "
            t"{Setting('method', 'refit')} or {Setting('add')}.",
        )


def _validate_increasing(
    setting: str, values: object, lower_bound: float, min_length: int
) -> tuple[float, ...]:
    """Return the `values` of `setting`: `min_length` or more, increasing, above `lower_bound`."""
    numbers = tuple(
        validate_float(setting, value, lower_bound) for value in convert_to_list(values)
    )
    require(
        is_strictly_increasing(numbers) and len(numbers) >= min_length,
        t"{Setting(setting)} must be {min_length} or more increasing numbers; got {list(numbers)}.",
    )
    return numbers


@dataclass(frozen=True)
class LogisticRecalibration(Recalibration):
    """Update a source on the log-odds scale: ``logit P(Y = 1) = a + b * eta``.

    `eta` is the source's logit. Perfect calibration is ``a = 0, b = 1``. The methods are those
    of Steyerberg, *Clinical Prediction Models*, chapter 20.

    Parameters
    ----------
    source : BinaryModel or result
    method : str
        ``none``: the source as it is. ``intercept``: `a`, with `eta` as an offset. ``slope``:
        `a` and `b`. ``spline``: a restricted cubic spline of `eta`. ``revise``: ``slope``, and
        forward-selected deviations for the source's own predictors. ``refit``: every
        coefficient anew. A raw score takes ``slope`` or ``spline``.
    add : names or terms, optional
        New predictors, always included. A text column is categorical. A name that is no column
        is read as one term, such as ``ln(age) * pgs``.
    candidates : names or terms, optional
        New predictors, chosen by forward selection.
    shrink : bool, float or "common"
        Shrink whatever goes beyond recalibration toward the recalibrated model:
        ``beta_cal + s * (beta_new - beta_cal)``, with ``s = max(0, (chi2 - df) / chi2)`` from the
        gain over it. The intercept is then estimated again. Each new predictor whose effect is
        clear has its own `s`, the source's deviations share one, and so do the other new
        predictors. ``common`` gives them all one, as in the book. A number fixes `s`.
    firth : bool
        Use Firth's penalised likelihood, which is finite in small or separated samples.
    entry_level : float
        The p-value under which forward selection adds a predictor.
    knots : int or sequence of float, optional
        The spline's number of knots, or their positions on the scale of `eta`. The default is 4,
        or 3 with under 100 events.
    solver : {"auto", "library", "fast"}
        ``library``: statsmodels' GLM fits the reported model on every row. ``fast``: our Newton
        solver does. ``auto`` is ``library`` up to 20,000 rows. They give the same answer, and
        ``result.solver`` says which was used. Firth's penalty is always ``fast``.

    Examples
    --------
    >>> import prsrecal as pr
    >>> data = {"eta": [-2] * 100 + [0] * 100, "y": [1] * 10 + [0] * 90 + [1] * 40 + [0] * 60}
    >>> result = pr.LogisticRecalibration(pr.BinaryModel.from_logit("eta")).fit(data, "y")
    >>> result.params.round(4).to_dict()
    {'intercept': -0.4055, 'slope': 0.8959}
    """

    source: ModelLike
    method: Method = "slope"
    add: Predictors | None = None
    candidates: Predictors | None = None
    shrink: bool | float | Literal["common"] = True
    firth: bool = False
    _: KW_ONLY
    entry_level: float = 0.05
    knots: int | Sequence[float] | None = None
    solver: Solver = "auto"

    family = LOGISTIC.name

    def __post_init__(self) -> None:
        """Validate the settings, and convert a one-horizon survival source to log odds."""
        source = as_model(self.source)
        if isinstance(source, SurvivalModel):
            remedy = Setting("survival_estimator", text="Use SurvivalRecalibration")
            require(source.has_one_horizon, t"This source is a survival model. {remedy}.")
            lp = Link(source.lp, "cloglog", "logit")
            source = BinaryModel(
                lp,
                horizon=source.horizon,
                origin=source.origin,
                subdistribution=source.subdistribution,
            )
        self._set_fields(source=source, firth=validate_bool("firth", self.firth))
        self._validate_settings()
        require(
            source.has_risks or self.method in ("slope", "spline"),
            f"A raw score has no risk scale, so it takes 'slope' or 'spline', not {self.method!r}.",
        )
        if self.method == "none":
            require(not self.firth, t"{Setting('method', 'none')} fits nothing by Firth.")

    def select_family(self, cohort: Cohort) -> Family:
        """Return the logistic family, whatever the `cohort`."""
        return LOGISTIC

    def build_specification(self, cohort: Cohort) -> Specification:
        """Return the settings for `cohort` in standard form, including `firth`."""
        return replace(super().build_specification(cohort), firth=self.firth)


@dataclass(frozen=True)
class SurvivalRecalibration(Recalibration):
    """Update a survival model on the log-hazard scale (van Houwelingen, Stat Med 2000).

    With the source's index PI and baseline H0::

        exponential   ln H(t) = intercept + slope * PI + ln H0(t)
        weibull       ln H(t) = intercept + slope * PI + shape * ln H0(t)
        cox           ln H(t) = slope * PI + ln (a new baseline), with Efron's ties

    Perfect calibration is intercept 0, slope 1 and shape 1. If the outcome has a `cause`, the
    competing hazard is recalibrated too, or estimated if the source has none. A source with
    ``subdistribution=True`` is updated on Fine and Gray's subdistribution hazard instead.

    Parameters
    ----------
    source : SurvivalModel or result
    method : str
        As in `LogisticRecalibration`. ``intercept`` holds the slope at 1: for Cox, that is a new
        baseline only.
    family : {"auto", "cox", "exponential", "weibull"}
        ``auto`` updates a one-horizon source's risk at that horizon, by complementary log-log
        regression; is ``exponential`` for a table of rates; and is otherwise ``cox``. The last
        two need the source's baseline, and cut follow-up where it ends.
    add, candidates, shrink, entry_level, knots
        As in `LogisticRecalibration`.
    periods : sequence of float, optional
        Times at which the slope may change, for hazards that are not proportional.
    baseline : {"smooth", "steps"}
        A Cox baseline is a smooth curve through Efron's estimate at round times, with ten or more
        events between them. ``steps`` is R's step function. It holds each event's exact time and
        can reveal people's linear predictors, so it must stay with the data.
    solver : {"auto", "library", "fast"}
        As in `LogisticRecalibration`. The library is lifelines for Cox and Weibull, and
        statsmodels otherwise. lifelines takes no offset, so there ``intercept`` is ``fast``.

    Examples
    --------
    >>> import prsrecal as pr
    >>> estimator = pr.SurvivalRecalibration(pr.datasets.rotterdam_model(), family="weibull")
    >>> result = estimator.fit(pr.datasets.gbsg(), pr.TimeToEvent("years", "event", horizon=5))
    >>> result.params.round(3).to_dict()
    {'intercept': 0.321, 'slope': 1.09, 'shape': 1.218}
    """

    source: ModelLike
    method: Method = "slope"
    family: SurvivalFamily = "auto"
    add: Predictors | None = None
    candidates: Predictors | None = None
    shrink: bool | float | Literal["common"] = True
    _: KW_ONLY
    entry_level: float = 0.05
    knots: int | Sequence[float] | None = None
    periods: Sequence[float] | None = None
    baseline: Literal["smooth", "steps"] = "smooth"
    solver: Solver = "auto"

    def __post_init__(self) -> None:
        """Validate the settings, and that the source has the baseline that they need."""
        source = as_model(self.source)
        remedy = (
            "Use LogisticRecalibration, or make the source with SurvivalModel.from_risk or "
            "SurvivalModel.from_coefficients"
        )
        require(
            isinstance(source, SurvivalModel),
            t"This source is a binary model. {Setting('logistic_estimator', text=remedy)}.",
        )
        self._set_fields(source=source)
        check_choice("family", self.family, get_args(SurvivalFamily.__value__))
        self._validate_settings()
        check_choice("baseline", self.baseline, ("smooth", "steps"))
        keeps_baseline = FAMILIES.get(self.family, COX).has_intercept
        require(
            source.has_risks or not (keeps_baseline or self.method == "none"),
            t"This source has no baseline, so it needs {Setting('family', 'cox')} and a method "
            t"other than 'none'.",
        )
        if self.periods is not None:
            slope = Setting("method", "slope")
            require(self.method == "slope", t"{Setting('periods')} is for {slope}.")
            self._set_fields(periods=_validate_increasing("periods", self.periods, 0, 1))

    def select_family(self, cohort: Cohort) -> Family:
        """Resolve the `family` setting, given the source and the follow-up in `cohort`."""
        cohort.require_follow_up()
        source, cox = as_model(self.source), Setting("family", "cox")
        family = FAMILIES.get(self.family) or select_default_family(source, cohort)
        if self.family not in FAMILIES and source.has_one_horizon and self.periods:
            family = COX
        if family is COX:
            family = self._cox_family
        if not source.has_one_horizon:
            return family
        if self.method in ("none", "intercept") and predicts_cumulative_incidence(source, cohort):
            family = CLOGLOG  # These methods assume that the source's slope is correct.
        if not family.reshapes_baseline:  # The source has no baseline curve to keep.
            require(
                not self.periods,
                t"A source with one horizon takes {Setting('periods')} with {cox}.",
            )
            return CLOGLOG
        require(
            not family.has_intercept or cohort.sample.entry is None,
            t"The source's risk counts from each person's entry. Give the time since entry, with "
            t"no {Setting('entry')}, or use {cox}.",
        )
        return family

    def build_specification(self, cohort: Cohort) -> Specification:
        """Return the settings for `cohort` in standard form, including `periods` and `baseline`."""
        return replace(
            super().build_specification(cohort),
            periods=tuple(self.periods or ()),
            competing_family=self._cox_family,
        )

    @property
    def _cox_family(self) -> Family:
        """The Cox family with the smooth or step baseline that `baseline` selects."""
        return COX_WITH_STEPS if self.baseline == "steps" else COX

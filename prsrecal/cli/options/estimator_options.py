"""The flags of ``prsrecal fit`` that choose an update, and the estimator that they define."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import prsrecal as pr
from prsrecal._core.arguments import check_choice
from prsrecal._core.exceptions import InputError
from prsrecal.cli.command import (
    define_option,
    define_switch,
    drop_unset_options,
    parse_float_list,
    reject_options,
    split_option_values,
)

if TYPE_CHECKING:
    from prsrecal.models import Model
    from prsrecal.updating.estimator import Estimator

_METHOD, _NEW, _GROUPS = "Method", "New predictors", "Groups"
_METHODS = ("none", "intercept", "slope", "spline", "revise", "refit", "stack")
_FAMILIES = ("auto", "logistic", "cox", "weibull", "exponential")


@dataclass(frozen=True)
class EstimatorOptions:
    """The flags that select the method, the new predictors, and the groups or context."""

    method: Annotated[
        str | None, define_option(_METHOD, f"One of {', '.join(_METHODS)}. Default slope.", "M")
    ] = None
    family: Annotated[
        str | None,
        define_option(_METHOD, f"One of {', '.join(_FAMILIES)}. Default auto for follow-up.", "F"),
    ] = None
    closed_test: Annotated[
        bool,
        define_switch(_METHOD, "Keep the simplest method that is not rejected.", "--closed-test"),
    ] = False
    alpha: Annotated[
        float | None, define_option(_METHOD, "That test's level. Default 0.05.", "P")
    ] = None
    firth: Annotated[
        bool, define_switch(_METHOD, "Firth's penalty, for few events.", "--firth")
    ] = False
    solver: Annotated[
        str | None,
        define_option(_METHOD, "auto (default), library or fast. One answer either way.", "S"),
    ] = None
    knots: Annotated[
        list[str] | None,
        define_option(_METHOD, "The spline's number of knots, or their positions.", "N"),
    ] = None
    periods: Annotated[
        list[str] | None, define_option(_METHOD, "Times at which the slope may change.", "T,T")
    ] = None
    baseline: Annotated[
        str | None,
        define_option(
            _METHOD, "A Cox baseline: smooth (default), or steps at exact event times.", "B"
        ),
    ] = None
    add: Annotated[
        list[str] | None,
        define_option(_NEW, "Predictors to include, or terms such as ln(age)*pgs.", "COLS"),
    ] = None
    add_score: Annotated[
        str | None, define_option(_NEW, "A score to include, in SD units after any --pcs.", "COL")
    ] = None
    candidates: Annotated[
        list[str] | None, define_option(_NEW, "Predictors to select.", "COLS")
    ] = None
    categorical: Annotated[
        list[str] | None,
        define_option(_NEW, "Those whose numbers are codes for categories.", "COLS"),
    ] = None
    entry_level: Annotated[
        float | None, define_option(_NEW, "The p-value for selection. Default 0.05.", "P")
    ] = None
    shrink: Annotated[
        str | None, define_option(_NEW, "One shrinkage factor: common, or from 0 to 1 (none).", "S")
    ] = None
    by: Annotated[
        str | None, define_option(_GROUPS, "An intercept and slope per group.", "COL")
    ] = None
    context: Annotated[
        list[str] | None,
        define_option(_GROUPS, "Let effects vary with these; distance comes from --pcs.", "COLS"),
    ] = None
    pooling: Annotated[str | None, define_option(_GROUPS, "partial (default) or none.", "HOW")] = (
        None
    )
    spread: Annotated[
        list[str] | None,
        define_option(_GROUPS, "Fix the SD between groups of level, slope.", "SD,SD"),
    ] = None

    def __post_init__(self) -> None:
        """Refuse unknown choices, and flags that would have no effect."""
        check_choice("method", self.method or "slope", _METHODS)
        check_choice("family", self.family or "cox", _FAMILIES)
        if self.closed_test:
            reject_options("with --closed-test, which chooses the method", method=self.method)
        else:
            reject_options("without --closed-test", alpha=self.alpha)
        if not (self.candidates or self.method == "revise"):
            reject_options("without --candidates or --method revise", entry_level=self.entry_level)
        if not self.by:
            reject_options("without --by", pooling=self.pooling, spread=self.spread)
        if len(split_option_values(self.spread)) > 2:
            raise InputError("--spread takes the SD of the level and, after a comma, the slope's.")

    @property
    def is_logistic(self) -> bool:
        """Whether --family is logistic, which treats a time to event as binary at the horizon."""
        return self.family == "logistic"

    @property
    def new_predictor_names(self) -> list[str]:
        """The columns or terms of --add and --candidates."""
        return [*split_option_values(self.add), *split_option_values(self.candidates)]

    def build_estimator(
        self,
        sources: dict[str, Model],
        has_follow_up: bool,
        added_scores: list[Any],
        context: list[Any],
    ) -> Estimator[pr.Result]:
        """Return the estimator that updates the existing models `sources`, as the flags specify.

        Several models are stacked. `added_scores` are new predictors besides --add, and `context`
        holds the effect modifiers of --context. `has_follow_up` is whether the outcome is a time to
        event.
        """
        knots: Any = parse_float_list("--knots", self.knots)
        if len(knots) == 1 and knots[0].is_integer():
            knots = int(knots[0])
        shrink: str | float | None = self.shrink
        if self.shrink not in (None, "common"):
            shrink = parse_float_list("--shrink", [self.shrink or ""])[0]
        settings = drop_unset_options(
            add=[*split_option_values(self.add), *added_scores],
            candidates=split_option_values(self.candidates),
            shrink=shrink,
            entry_level=self.entry_level,
            knots=knots,
            firth=self.firth,
            solver=self.solver,
            baseline=self.baseline,
            periods=parse_float_list("--periods", self.periods),
        )
        estimator: Any
        if len(sources) > 1 or self.method == "stack":
            method = None if self.method == "stack" else self.method
            other_flags = drop_unset_options(
                method=method, family=self.family, closed_test=self.closed_test
            )
            add = settings.pop("add", None)
            reject_options("with several sources, which are stacked", **settings, **other_flags)
            estimator = pr.Stack(sources, add)
        else:
            (source,) = sources.values()
            estimator = self._build_recalibration(
                source, has_follow_up, settings | drop_unset_options(method=self.method)
            )
        if self.closed_test:
            estimator = pr.ClosedTest(estimator, **drop_unset_options(alpha=self.alpha))
        if context:
            estimator = pr.ByContext(estimator, context)
        if self.by:
            spread = dict(
                zip(("level", "slope"), parse_float_list("--spread", self.spread), strict=False)
            )
            estimator = pr.ByGroup(
                estimator,
                self.by,
                **drop_unset_options(pooling=self.pooling, spread=spread or None),
            )
        return estimator

    def _build_recalibration(
        self, source: Model, has_follow_up: bool, settings: dict[str, Any]
    ) -> Estimator[pr.Result]:
        """Return the logistic or survival estimator that recalibrates the existing model `source`.

        `settings` are its keyword arguments. Without --family, it is a survival estimator only if
        the outcome is a time to event (`has_follow_up`) and `source` is a survival model.
        """
        is_family_explicit = self.family not in (None, "auto")
        if self.is_logistic or not (
            is_family_explicit or (has_follow_up and source.kind == "survival")
        ):
            reject_options("with a logistic model", periods=self.periods, baseline=self.baseline)
            return pr.LogisticRecalibration(source, **settings)
        if not has_follow_up:
            raise InputError(f"--family {self.family} needs follow-up: give --time and --event.")
        reject_options("with a survival model", firth=self.firth)
        return pr.SurvivalRecalibration(
            source, **drop_unset_options(family=self.family), **settings
        )

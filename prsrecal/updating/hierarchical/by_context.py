"""Recalibrate along genetic distance, age, sex and the like."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from prsrecal._core.columns import TableLike
from prsrecal._core.exceptions import FitError, InputError, require
from prsrecal._core.messages import Setting
from prsrecal.data import Cohort, Outcome, TimeToEvent
from prsrecal.data.predictors import Predictors, convert_to_terms, parse_formula_terms
from prsrecal.fitting.families import Family
from prsrecal.fitting.fit_options import FitOptions
from prsrecal.models import Model
from prsrecal.models.term_classes import Column, Term
from prsrecal.updating.decomposition import Decomposition
from prsrecal.updating.estimator import Estimator, Update, Wrapper, as_estimator
from prsrecal.updating.hierarchical.context_basis import ATTAINED_AGE, build_basis
from prsrecal.updating.hierarchical.context_fit import ContextFit
from prsrecal.updating.hierarchical.context_result import ContextResult, build_context_result
from prsrecal.updating.hierarchical.hierarchical_fit import (
    fit_with_separation_fallback,
    vary_competing_level,
)


@dataclass(frozen=True)
class ByContext(Wrapper[ContextResult]):
    """An update whose effects vary: ``lp = a(x) + b(x) * index + sum of c(x) * added term``.

    Each of a, b and c is a sum over the columns x: a three-knot spline of a numeric one, and a
    constant for each level of a categorical one. The coefficients of one effect along one column
    are normal about 0, with an SD that is averaged over its posterior. So they are shrunk to the
    overall fit unless the data show that they vary. A competing hazard varies in its level.

    Parameters
    ----------
    estimator : estimator
        Gives the overall fit: the source, the family and any added scores.
    context : names or terms
        Columns, or terms such as `genetic_distance`. A text column is categorical. On the age
        scale, the outcome's `entry` column (or ``"age"``, with dates of birth) means attained age,
        so that the effects change as a person ages.

    Examples
    --------
    >>> import prsrecal as pr
    >>> cohort = pr.datasets.simulated_cohort()
    >>> pcs, trained = ["PC1", "PC2", "PC3", "PC4"], cohort[cohort["ancestry"] == "EUR"]
    >>> update = pr.LogisticRecalibration(pr.BinaryModel.from_risk("published_risk"))
    >>> by_context = pr.ByContext(update, [pr.genetic_distance(pcs, trained), "age", "sex"])
    >>> ratios = by_context.fit(cohort, "disease").ratios.xs(("slope", "distance"))["ratio"]
    >>> bool(ratios.iloc[0] > ratios.iloc[-1])
    True
    """

    estimator: Estimator[Any]
    context: Predictors

    def __post_init__(self) -> None:
        """Validate the settings, and store `context` as distinct terms."""
        method = getattr(as_estimator(self.estimator), "method", None)
        require(
            method != "none",
            t"{Setting('method', 'none')} fits nothing by context. Use assess with "
            t"{Setting('along')}.",
        )
        self._set_fields(context=tuple(dict.fromkeys(convert_to_terms(self.context))))
        require(self.context, "`context` is empty. ByContext takes one or more columns.")

    @property
    def terms(self) -> tuple[Term, ...]:
        """The terms of the inner estimator, followed by those of `context`."""
        return *self.estimator.terms, *convert_to_terms(self.context)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of the inner estimator, followed by those of `context`."""
        context_columns = (
            column for term in convert_to_terms(self.context) for column in term.columns
        )
        return tuple(dict.fromkeys([*self.estimator.columns, *context_columns]))

    def resolve_terms_and_horizon(self, data: TableLike, outcome: Outcome | str) -> ByContext:
        """Return a copy resolved against `data` and `outcome`, with any attained age identified."""
        age_column = None
        if isinstance(outcome, TimeToEvent) and self.supports_attained_age:
            age_column = "age" if outcome.dates and outcome.dates.birth else outcome.entry
        context = tuple(
            ATTAINED_AGE if isinstance(term, Column) and term.column == age_column else term
            for term in parse_formula_terms(convert_to_terms(self.context), data)
        )
        resolved = super().resolve_terms_and_horizon(data, outcome)
        return resolved if context == self.context else replace(resolved, context=context)

    def compute_update(self, cohort: Cohort, options: FitOptions) -> Update[ContextResult]:
        """Fit the inner estimator to `cohort` with `options`, then let its effects vary."""
        overall, overall_model, decomposition = self._compute_inner_update(cohort, options)
        fit = self._fit_context(overall_model, decomposition, self.select_family(cohort), cohort)
        model = vary_competing_level(
            fit.build_model(options.uncertainty),
            cohort,
            partial(self._fit_competing_model, with_uncertainty=options.uncertainty),
        )
        return Update(model, lambda: build_context_result(self, cohort, model, overall.result, fit))

    def _fit_context(
        self, overall: Model, decomposition: Decomposition, family: Family, cohort: Cohort
    ) -> ContextFit:
        """Fit a regression in which the effects of `overall` vary with the `context` columns.

        `overall` is the model updated on the whole `cohort`, and `decomposition` splits its linear
        predictor into the effects that can vary.
        """
        context = convert_to_terms(self.context)
        bases = [basis for term in context if (basis := build_basis(term, cohort))]
        if not bases:
            raise FitError("No column of the context varies among ten people or more.")
        return fit_with_separation_fallback(
            partial(ContextFit, bases=bases),
            overall,
            decomposition,
            family,
            cohort,
            fallback_has_slope=False,
            context=context,
        )

    def _fit_competing_model(
        self,
        competing: Model,
        decomposition: Decomposition,
        family: Family,
        cohort: Cohort,
        with_uncertainty: bool,
    ) -> Model:
        """Return the competing-event model `competing` with an intercept that varies by context.

        If that fit fails, as when a Cox model's only context is attained age, return `competing`
        unchanged. `with_uncertainty` stores the covariances for intervals in the model.
        """
        with suppress(FitError, InputError):
            fit = self._fit_context(competing, decomposition, family, cohort)
            return replace(fit.build_model(with_uncertainty), horizon=None)
        return competing

"""The base classes of estimators: frozen settings whose `fit` returns a result."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from prsrecal._core.columns import TableLike
from prsrecal._core.exceptions import FitError, InputError, warn
from prsrecal.data import Cohort, Outcome, as_outcome
from prsrecal.fitting.families import Family
from prsrecal.fitting.fit_options import RESAMPLE, FitOptions
from prsrecal.fitting.reported_coefficients import ReportedFit
from prsrecal.models import BinaryModel, Model
from prsrecal.models.averaging import average_models
from prsrecal.models.input_scales import validate_input_scales
from prsrecal.models.input_validation import collect_panel_scales
from prsrecal.models.term_classes import Term
from prsrecal.updating.decomposition import Decomposition
from prsrecal.updating.result_details import ResultLike, pool_results

RESULT_OPTIONS = FitOptions("auto")
"""The options of a fit that is reported. An estimator's own `solver` setting replaces ``auto``."""


@dataclass(frozen=True)
class Update[ResultT]:
    """An estimator's fit to one cohort. The result is built on demand, so resamples skip it.

    Attributes
    ----------
    model
        The updated risk equation, without a record of the fit.
    build_result
        Computes the tests and tables of `result`.
    decomposition
        The parts of the linear predictor that `ByGroup` and `ByContext` may vary. If it is None,
        they treat the whole linear predictor as the index.
    reported_fit
        The regression that gives ``result.params``, or None if no single regression does.
    """

    model: Model
    build_result: Callable[[], ResultT]
    decomposition: Decomposition | None = None
    reported_fit: ReportedFit | None = None

    @cached_property
    def result(self) -> ResultT:
        """The full result. It requires a fit whose options include the uncertainty."""
        return self.build_result()


class Estimator[ResultT: ResultLike](ABC):
    """The settings of an update. An estimator holds no data and no estimates.

    Users call `fit`. A subclass implements `compute_update`, through which every fit passes.
    """

    @property
    @abstractmethod
    def sources(self) -> dict[str, Model]:
        """The models that the estimator updates, by name."""

    @property
    def terms(self) -> tuple[Term, ...]:
        """The sources' linear predictors, followed by any new predictors."""
        return tuple(source.lp for source in self.sources.values())

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that fitting reads, besides those of the outcome."""
        readers: list[Model | Term] = [*self.sources.values(), *self.terms]
        return tuple(dict.fromkeys(column for reader in readers for column in reader.columns))

    @property
    def is_binary(self) -> bool:
        """Whether the updated model is a `BinaryModel`."""
        return all(isinstance(source, BinaryModel) for source in self.sources.values())

    @property
    def supports_attained_age(self) -> bool:
        """Whether effects can vary with attained age: no source is binary or single-horizon."""
        sources = self.sources.values()
        return not (self.is_binary or any(source.has_one_horizon for source in sources))

    @property
    def has_lone_score(self) -> bool:
        """Whether the only predictor is a raw score, such as a PRS, which gives no risks itself."""
        source, *other_sources = self.sources.values()
        is_score = isinstance(source, BinaryModel) and source.is_lone_score
        return is_score and not other_sources and set(self.columns) == set(source.columns)

    def fit(self, data: TableLike, outcome: Outcome | str) -> ResultT:
        """Update the source to a cohort.

        Parameters
        ----------
        data : table
            A DataFrame, `Imputed` copies, or anything that gives a column by name. It is not
            changed. Rows with a missing value in a column in use are excluded and counted, with
            a warning.
        outcome : Binary, TimeToEvent or str
            A column's name means ``Binary(name)``.

        Returns
        -------
        Result

        Raises
        ------
        InputError, FitError
            If the data cannot be used, or give no finite estimate.
        """
        estimator = self.resolve_terms_and_horizon(data, outcome)
        copies = _build_cohort_copies(estimator, data, outcome)
        result = fit_result(estimator, copies)
        validate_input_scales(copies[0].table, collect_panel_scales(result.model), strict=False)
        for caution in result.details.cautions:
            warn(caution)
        if (reduced_estimator := estimator.drop_new_predictors()) is not None:
            with suppress(FitError):
                model = fit_risk_model(reduced_estimator, copies)
                comparator = replace(model, origin=result.model.origin)
                result = replace(result, details=replace(result.details, comparator=comparator))
        return result

    @abstractmethod
    def compute_update(self, cohort: Cohort, options: FitOptions) -> Update[ResultT]:
        """Fit to one validated `cohort` with the solver `options`, and emit no warning."""

    @abstractmethod
    def select_family(self, cohort: Cohort) -> Family:
        """Return the regression family in which `cohort` is fitted."""

    @abstractmethod
    def resolve_terms_and_horizon(self, data: TableLike, outcome: Outcome | str) -> Self:
        """Return a copy with formulas parsed against `data`, and the horizon of `outcome`."""

    def resolve_shared_choices(self, copies: Sequence[Cohort]) -> Self:
        """Return a copy that fixes what all imputed `copies` must share, such as spline knots."""
        return self

    def drop_new_predictors(self) -> Self | None:
        """Return the same estimator without its new predictors, or None if it has none."""
        return None

    def _set_fields(self, **values: Any) -> None:
        """Assign normalised settings to the frozen dataclass, during `__post_init__`."""
        for name, value in values.items():
            object.__setattr__(self, name, value)


class Wrapper[ResultT: ResultLike](Estimator[ResultT]):
    """The base class of frozen dataclasses that extend an inner `estimator`."""

    estimator: Estimator[Any]

    @property
    def sources(self) -> dict[str, Model]:
        """The models that the inner estimator updates, by name."""
        return self.estimator.sources

    @property
    def terms(self) -> tuple[Term, ...]:
        """The linear predictors and new predictors of the inner estimator."""
        return self.estimator.terms

    def select_family(self, cohort: Cohort) -> Family:
        """Return the family in which the inner estimator fits `cohort`."""
        return self.estimator.select_family(cohort)

    def resolve_terms_and_horizon(self, data: TableLike, outcome: Outcome | str) -> Self:
        """Return a copy whose inner estimator is resolved against `data` and `outcome`."""
        return self._replace_inner_estimator(
            self.estimator.resolve_terms_and_horizon(data, outcome)
        )

    def resolve_shared_choices(self, copies: Sequence[Cohort]) -> Self:
        """Return a copy whose inner estimator makes the same choices in all imputed `copies`."""
        return self._replace_inner_estimator(self.estimator.resolve_shared_choices(copies))

    def drop_new_predictors(self) -> Self | None:
        """Return a copy whose inner estimator has no new predictors, or None if it had none."""
        inner = self.estimator.drop_new_predictors()
        return None if inner is None else self._replace_inner_estimator(inner)

    def _compute_inner_update(
        self, cohort: Cohort, options: FitOptions
    ) -> tuple[Update[Any], Model, Decomposition]:
        """Return the inner estimator's update of `cohort`, with its model and its decomposition.

        If `options` includes the uncertainty, the model is the result's, with its record.
        The decomposition splits the linear predictor into the effects that can vary between people.
        """
        update = self.estimator.compute_update(cohort, options)
        model = update.result.model if options.uncertainty else update.model
        return update, model, update.decomposition or Decomposition(model.lp)

    def _replace_inner_estimator(self, inner: Estimator[Any]) -> Self:
        """Return a copy that wraps `inner`, or this wrapper if it already does."""
        return self if inner is self.estimator else replace_settings(self, estimator=inner)


def fit_result[ResultT: ResultLike](
    estimator: Estimator[ResultT], copies: Sequence[Cohort]
) -> ResultT:
    """Fit `estimator` to each of the imputed `copies` and pool the results, without warnings.

    Data with no imputation are a sequence of one cohort.
    """
    if len(copies) == 1:
        return estimator.compute_update(copies[0], RESULT_OPTIONS).result
    resolved = estimator.resolve_shared_choices(copies)
    results = [resolved.compute_update(cohort, RESULT_OPTIONS).result for cohort in copies]
    return replace(pool_results(results), estimator=estimator)


def fit_risk_model(estimator: Estimator[Any], copies: Sequence[Cohort]) -> Model:
    """Fit only the risks of `estimator`, by the fast solver, averaged over imputed `copies`."""
    if len(copies) == 1:
        return estimator.compute_update(copies[0], RESAMPLE).model
    resolved = estimator.resolve_shared_choices(copies)
    return average_models([resolved.compute_update(cohort, RESAMPLE).model for cohort in copies])


def _build_cohort_copies(
    estimator: Estimator[Any], data: TableLike, outcome: Outcome | str
) -> list[Cohort]:
    """Return a cohort for each imputed copy of `data`, validated against `estimator`'s sources."""
    sources = estimator.sources.values()
    if estimator.is_binary:
        outcome = as_outcome(outcome, (source.horizon for source in sources))
    copies = Cohort.from_imputations(data, outcome, estimator.columns, terms=estimator.terms)
    copies[0].require_competing_event_codes(sources)
    copies[0].require_known_matching(estimator.has_lone_score)
    for source in sources:
        copies[0].require_same_time_units(source.horizon)
    return copies


def as_estimator(value: object) -> Estimator[Any]:
    """Return `value` if it is an estimator, and raise `InputError` otherwise."""
    if not isinstance(value, Estimator):
        raise InputError(
            "Expected an estimator, such as LogisticRecalibration(source), for `estimator`; got "
            f"{type(value).__name__}."
        )
    return value


def replace_settings[EstimatorT: Estimator[Any]](
    estimator: EstimatorT, /, **settings: object
) -> EstimatorT:
    """Return a copy of `estimator` with `settings` changed, and every setting validated again."""
    return type(estimator)(**vars(estimator) | settings)

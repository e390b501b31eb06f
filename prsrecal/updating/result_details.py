"""The statistics of a fit as typed data, from which a result's tables and summary are rendered."""

from collections.abc import Sequence
from dataclasses import Field, dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Protocol, Self

from prsrecal._core.messages import Text
from prsrecal.data.exclusions import Exclusion
from prsrecal.fitting.calibration import SourceCalibration
from prsrecal.fitting.families import FAMILIES, Family
from prsrecal.fitting.regression_fit import SolverName
from prsrecal.fitting.reported_coefficients import ReportedFit
from prsrecal.inference.estimates import Estimate
from prsrecal.inference.imputation_pooling import pool_estimates, pool_parameters
from prsrecal.inference.parameters import Parameters
from prsrecal.models import Model
from prsrecal.models.averaging import average_models
from prsrecal.models.record import as_nested_tuples
from prsrecal.models.term_classes import Linear
from prsrecal.updating.result_pooling import (
    POOL,
    average_counts,
    average_numbers,
    average_predictors,
    pool_calibration,
    pool_fields,
    select_majority_messages,
)


@dataclass(frozen=True, kw_only=True, eq=False)
class ResultDetails:
    """The statistics behind a `Result`. A field's metadata is its rule for pooling imputations.

    Attributes
    ----------
    method, solver, events, llf, shrinkage
        The values of the `Result` properties with these names.
    family_name
        The name of the regression family.
    exclusions
        The excluded rows, by reason.
    is_robust
        Whether the standard errors and tests use a sandwich variance.
    parameters
        The coefficients before shrinkage, with their covariance.
    calibration
        The measures and tests of the unchanged source in the fitting data.
    score_effect
        A raw score's odds or hazard ratio ``per unit`` and ``per SD``. Otherwise it is empty.
    step_predictors
        The linear predictor after each step of the update, keyed by the columns of
        `Result.coefficients`.
    notes, cautions
        Unrendered messages, in which counts can still be suppressed.
    comparator
        The same update without its new predictors, if it has any.
    """

    method: str
    family_name: str
    solver: SolverName
    exclusions: tuple[Exclusion, ...]
    is_robust: bool
    events: int = field(metadata={POOL: average_counts})
    llf: float = field(metadata={POOL: average_numbers})
    shrinkage: float = field(metadata={POOL: average_numbers})
    parameters: Parameters = field(metadata={POOL: pool_parameters})
    calibration: SourceCalibration = field(
        default_factory=SourceCalibration, metadata={POOL: pool_calibration}
    )
    score_effect: dict[str, Estimate] = field(
        default_factory=dict, metadata={POOL: partial(pool_estimates, scale="log")}
    )
    step_predictors: dict[str, Linear] = field(metadata={POOL: average_predictors})
    notes: tuple[Text, ...] = field(metadata={POOL: select_majority_messages})
    cautions: tuple[Text, ...] = field(metadata={POOL: select_majority_messages})
    comparator: Model | None = None

    @classmethod
    def from_regression(cls, regression: ReportedFit, **other_fields: Any) -> Self:
        """Take the family, solver, counts and log-likelihood from `regression`."""
        frame = regression.frame
        return cls(
            family_name=frame.family.name,
            solver=regression.fit.solver,
            exclusions=frame.cohort.exclusions,
            is_robust=frame.sample.needs_robust_variance,
            events=frame.events,
            llf=regression.fit.loglik,
            **other_fields,
        )

    @property
    def family(self) -> Family:
        """The regression family."""
        return FAMILIES[self.family_name]


class ResultLike(Protocol):
    """The fields of `Result` that fitting reads. That class itself depends on `Estimator`."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    @property
    def model(self) -> Model:
        """The updated risk equation."""

    @property
    def details(self) -> ResultDetails:
        """The statistics of the fit."""


def pool_results[ResultT: ResultLike](copies: Sequence[ResultT]) -> ResultT:
    """Pool the results of two or more imputed `copies`, by the rules that their fields declare."""
    details = pool_fields([copy.details for copy in copies])
    note = f"The fits to {len(copies)} imputed copies were pooled by Rubin's rules."
    return replace(
        pool_fields(copies),
        model=_pool_models([copy.model for copy in copies], details),
        details=replace(details, notes=(note, *details.notes)),
        imputations=len(copies),
    )


def _pool_models(copies: Sequence[Model], details: ResultDetails) -> Model:
    """Average the models of imputed `copies`, and record the pooled `details` of their fits."""
    model = average_models(copies)
    if not model.fit or details.method == "none":
        return model
    records = [copy.fit for copy in copies if copy.fit]
    digests = (digest for record in records for digest in record.data_digests)
    pooled_record = replace(
        records[0],
        events=details.events,
        names=tuple(dict.fromkeys(name for record in records for name in record.names)),
        coefficients=tuple(details.parameters.values.tolist()),
        covariance=as_nested_tuples(details.parameters.covariance),
        shrinkage=details.shrinkage,
        data_digests=tuple(dict.fromkeys(digests)),
        imputations=len(records),
    )
    return replace(model, fit=pooled_record)

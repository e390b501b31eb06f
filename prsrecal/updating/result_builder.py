"""The one builder of results, which also records the fit in the updated model."""

from dataclasses import replace
from typing import Any

import numpy as np

from prsrecal.data import Cohort
from prsrecal.models import Model
from prsrecal.models.input_validation import estimate_input_scales
from prsrecal.models.record import FitRecord, LinearPredictorDistribution, Origin, as_nested_tuples
from prsrecal.updating.estimator import Estimator
from prsrecal.updating.result import Result
from prsrecal.updating.result_details import ResultDetails

_MAX_PERCENTILE_ROWS = 30_000
"""The most rows from which the percentiles of the linear predictor are estimated."""


def build_result[ResultT: Result](
    result_type: type[ResultT],
    estimator: Estimator[Any],
    cohort: Cohort,
    model: Model,
    details: ResultDetails,
    *,
    varies_by: str | None = None,
    **subclass_fields: Any,
) -> ResultT:
    """Build the result of fitting `estimator` to `cohort`, with the fit recorded in `model`.

    `result_type` is `Result` or a subclass, whose additional fields are `subclass_fields`.
    `varies_by` is appended to the method in the model's record, as in ``slope by sex``.
    """
    method = details.method if varies_by is None else f"{details.method} by {varies_by}"
    if method != "none":
        origin = Origin.from_origins(source.origin for source in estimator.sources.values())
        record = _build_fit_record(method, details, cohort)
        model = replace(
            model,
            fit=replace(record, data_digests=cohort.compute_digests(model.columns)),
            origin=replace(origin, fitted=True, lone_score=estimator.has_lone_score),
            inputs=estimate_input_scales(model, cohort.table),
            typical=_summarize_linear_predictor(model, cohort),
        )
    elif not model.fit:  # An unchanged source keeps any record of its original fit.
        model = replace(model, fit=_build_fit_record(method, details, cohort))
    return result_type(
        model=model,
        estimator=estimator,
        outcome=cohort.outcome,
        n=cohort.sample.n,
        details=details,
        **subclass_fields,
    )


def _build_fit_record(method: str, details: ResultDetails, cohort: Cohort) -> FitRecord:
    """Return the record of fitting `method` to `cohort`, without digests of the data."""
    parameters = details.parameters
    names = (" ".join(map(str, n)) if isinstance(n, tuple) else n for n in parameters.names)
    return FitRecord(
        method=method,
        family=details.family_name,
        outcome=repr(cohort.outcome),
        weighted_by=cohort.outcome.weighted_by,
        n=cohort.sample.n,
        events=details.events,
        names=tuple(names),
        coefficients=tuple(parameters.values.tolist()),
        covariance=as_nested_tuples(parameters.covariance),
        shrinkage=details.shrinkage,
        data_digests=(),
    )


def _summarize_linear_predictor(model: Model, cohort: Cohort) -> LinearPredictorDistribution | None:
    """Return the distribution of `model`'s linear predictor in `cohort`, or None if time-varying.

    A large cohort is represented by evenly spaced rows.
    """
    if model.lp.cuts:
        return None
    table, weights = cohort.table, cohort.sample.weights
    if table.n > _MAX_PERCENTILE_ROWS:
        rows = np.linspace(0, table.n - 1, _MAX_PERCENTILE_ROWS).astype(np.intp)
        table, weights = table.take(rows), None if weights is None else weights[rows]
    return LinearPredictorDistribution.from_values(model.lp.values(table), weights)

"""A result by context: its ratios along each column, and how they are pooled."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from prsrecal.data import Cohort
from prsrecal.display.tables import EstimateColumns, TableSchema
from prsrecal.fitting.design import INTERCEPT
from prsrecal.inference.estimates import Z
from prsrecal.inference.imputation_pooling import pool_tables
from prsrecal.inference.parameters import Parameters
from prsrecal.models import Model
from prsrecal.updating.estimator import Estimator
from prsrecal.updating.hierarchical.context_fit import ContextFit
from prsrecal.updating.result import Result
from prsrecal.updating.result_builder import build_result
from prsrecal.updating.result_pooling import POOL, average_by_key

_RATIO_SCHEMA = TableSchema(estimates=(EstimateColumns("ratio", scale="log"),), labels=("value",))


def _pool_ratios(copies: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Pool the `ratios` tables of imputed `copies`, at the points of the first copy."""
    return pool_tables([copy.reindex(copies[0].index) for copy in copies], _RATIO_SCHEMA)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ContextResult(Result):
    """A result whose effects vary. `params` are their posterior means.

    Attributes
    ----------
    ratios : DataFrame
        By ``effect`` and ``column``: at each ``value`` of that column, with the others at their
        means, the odds or hazard ``ratio`` per SD, with ``lower`` and ``upper``. For the level, it
        is the ratio to the cohort's mean.
    spread : dict
        The SD by which each effect's variation along each column was shrunk.
    """

    ratios: pd.DataFrame = field(metadata={POOL: _pool_ratios})
    spread: dict[str, float] = field(metadata={POOL: average_by_key})

    @property
    def extremes(self) -> pd.DataFrame:
        """The rows of `ratios` at both ends of each numeric context, and at every category."""
        grouped = self.ratios.groupby(level=["effect", "column"], sort=False)
        is_endpoint = (grouped.cumcount() == 0) | (grouped.cumcount(ascending=False) == 0)
        table = self.ratios[
            is_endpoint | self.ratios["value"].map(lambda value: isinstance(value, str))
        ]
        value_labels = [
            value if isinstance(value, str) else f"{value:.3g}" for value in table["value"]
        ]
        return table.droplevel("point").assign(value=value_labels).set_index("value", append=True)


def build_context_result(
    estimator: Estimator[Any], cohort: Cohort, model: Model, overall: Result, fit: ContextFit
) -> ContextResult:
    """Build the result of `estimator` in `cohort`, from the `overall` result and the context `fit`.

    `model` is the updated model, whose effects vary.
    """
    indices = fit.term_columns
    names = [fit.matrix.labels[j] for j in indices]
    details = replace(
        overall.details,
        solver="fast",
        llf=fit.loglik,
        parameters=Parameters(names, fit.values[indices], fit.covariance[np.ix_(indices, indices)]),
        calibration=overall.details.calibration.with_tests({"nothing varies": fit.test}),
    )
    variation_names = [variation.name for variation in fit.variations]
    return build_result(
        ContextResult,
        estimator,
        cohort,
        model,
        details,
        varies_by="context",
        ratios=_tabulate_ratios(fit),
        spread=dict(zip(variation_names, fit.posterior.sds.tolist(), strict=True)),
    )


def _tabulate_ratios(fit: ContextFit) -> pd.DataFrame:
    """Return the table `ContextResult.ratios` of `fit`, with Wald intervals on the log scale."""
    matrix, tables = fit.matrix, {}
    for variation in fit.variations:
        effect, basis = variation.effect, variation.basis
        contrasts = np.zeros((len(basis.points), len(matrix.names)))
        contrasts[:, matrix.get_parameter_indices([variation.name])] = basis.at_points.T
        if effect.column != INTERCEPT:
            contrasts[:, matrix.position[effect.column]] = effect.sd
        log_ratios = contrasts @ fit.values
        margin = Z * np.sqrt(np.abs(((contrasts @ fit.covariance) * contrasts).sum(axis=1)))
        tables[effect.name, basis.name] = pd.DataFrame(
            {
                "value": pd.Series(basis.points, dtype=object),
                "ratio": np.exp(log_ratios),
                "lower": np.exp(log_ratios - margin),
                "upper": np.exp(log_ratios + margin),
            }
        )
    # With the levels in this order the index counts as sorted, so pandas selects without a warning.
    column_names = list(dict.fromkeys(column for _, column in tables))
    levels = [[effect.name for effect in fit.effects], column_names]
    names = ["effect", "column", "point"]
    return pd.concat(list(tables.values()), keys=list(tables), levels=levels, names=names)

"""The metrics of each model in each group, imputed copy and repeat, and their pooled values."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from itertools import combinations, cycle
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from prsrecal._core.exceptions import FitError, InputError
from prsrecal._numerics.rubins_rules import PoolingScale
from prsrecal.assessment.covariate_calibration import CovariateCalibration
from prsrecal.assessment.measure_registry import MEASURES, MeasureDefinition
from prsrecal.assessment.metrics import Metrics
from prsrecal.assessment.predictions import Predictions
from prsrecal.data import Cohort
from prsrecal.display.tables import TableSchema
from prsrecal.inference.estimates import Estimate
from prsrecal.inference.imputation_pooling import pool_estimates, pool_tables
from prsrecal.inference.meta_analysis import run_meta_analysis
from prsrecal.models import Model
from prsrecal.models.term_classes import Term

type EvidenceKind = Literal[
    "external", "unverified", "apparent", "cross-validated", "bootstrap-corrected"
]
type Aspect = Literal["level", "slope", "shape"]
"""One way in which risks can be miscalibrated."""

_SLOPE_BIAS_PER_VARIANCE = -1.5
"""The bias of a cross-validated slope over its variance, from the ``held-out-slope`` simulation."""
_MAX_SLOPE_SE = 0.5
"""The cap on the standard error that enters that bias, which limits the correction."""


class Cell(NamedTuple):
    """One `model` in one `level` of the column `by`, or in the whole cohort if `by` is None."""

    model: str
    by: str | None = None
    level: Any = None


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MetricStore:
    """Predictions in a cohort, from which the metrics of any `Cell` are computed and cached."""

    cohorts: list[Cohort]
    """The cohort of each imputed copy."""
    predictions: list[dict[str, Predictions]]
    """Predictions by model name: for each copy in the first repeat, then in the second, etc."""
    models: dict[str, Model]
    kinds: dict[str, EvidenceKind]
    has_model_level: bool
    """Whether the models were passed as a dict, so that tables have the index level ``model``."""
    refitted_aspects: Mapping[str, tuple[Aspect, ...]] = field(default_factory=dict)
    """For each cross-validated model, the aspects of calibration that each fold estimates."""
    bootstrap_estimates: Mapping[Cell, Mapping[str, Estimate]] = field(default_factory=dict)
    """Estimates with bootstrap intervals, which replace those that have no analytic interval."""
    optimism: Mapping[Cell, Mapping[str, float]] = field(default_factory=dict)
    """The amounts that `get_estimates` subtracts from the apparent estimates."""

    _metrics: dict[str | None, list[dict[Cell, Metrics]]] = field(init=False, default_factory=dict)
    _estimates: dict[Cell, dict[str, Estimate]] = field(init=False, default_factory=dict)
    _calibrations: dict[tuple[Cell, Term], list[CovariateCalibration]] = field(
        init=False, default_factory=dict
    )

    @property
    def cohort(self) -> Cohort:
        """The first imputed copy of the cohort."""
        return self.cohorts[0]

    @property
    def risk_model_names(self) -> list[str]:
        """The names of the models that predict absolute risks, and not only a ranking score."""
        return [name for name, model in self.models.items() if model.has_risks]

    @property
    def measure_definitions(self) -> Mapping[str, MeasureDefinition]:
        """Each performance measure's definition by name, for packages that cannot import them."""
        return MEASURES

    def get_cells(self, by: str | None = None) -> list[Cell]:
        """Return a key (`Cell`) for each model in each subgroup of the column `by`.

        If `by` is None, there is one key per model, for the whole cohort.
        """
        return list(self._get_all_metrics(by)[0])

    def get_pairs(self, by: str | None = None) -> dict[Cell, tuple[Cell, Cell]]:
        """Return the pairs of models to compare in each subgroup of `by`, or overall if it is None.

        A `Cell` identifies one model in one subgroup. Each value is the cells of the later and the
        earlier model in `models`, and its key is a cell with the model name ``"later - earlier"``.
        """
        levels = dict.fromkeys(cell.level for cell in self.get_cells(by))
        return {
            Cell(f"{new} - {old}", by, level): (Cell(new, by, level), Cell(old, by, level))
            for old, new in combinations(self.models, 2)
            for level in levels
        }

    def get_counts(self, by: str | None = None) -> pd.DataFrame:
        """Return the unweighted ``n`` and ``events`` of each level of the column `by`."""
        counts = {
            cell.level: (metrics.cohort.sample.n, metrics.cohort.events)
            for cell, metrics in self._get_all_metrics(by)[0].items()
        }
        index = pd.Index(list(counts) if by else ["all"], name="group")
        return pd.DataFrame(list(counts.values()), index, ["n", "events"])

    def get_metrics(self, cell: Cell) -> Metrics:
        """Return the metrics of `cell` in the first imputed copy and the first repeat.

        `cell` is one model in one subgroup. A repeat is one repetition of cross-validation.
        """
        return self._get_all_metrics(cell.by)[0][cell]

    def get_copies(self, cell: Cell) -> list[Metrics]:
        """Return the metrics of `cell` in each imputed copy that has it, in the first repeat.

        `cell` is one model in one subgroup. A repeat is one repetition of cross-validation.
        """
        return [metrics for (metrics,) in self._select_copies([cell])]

    def get_apparent_estimates(self, cell: Cell) -> dict[str, Estimate]:
        """Return the measures of `cell` (a model and subgroup) before correction for optimism.

        They are pooled over imputed copies and averaged over cross-validation repeats. A slope that
        each fold re-estimates is corrected for its cross-validation bias.
        """
        if cell not in self._estimates:
            scales = {name: definition.scale for name, definition in MEASURES.items()}
            estimates = self.pool_estimates(lambda metrics: metrics.estimates, scales, cell)
            if "slope" in estimates and "slope" in self.refitted_aspects.get(cell.model, ()):
                estimates["slope"] = estimates["slope"].shift_by(
                    -self._compute_slope_bias(cell.model)
                )
            self._estimates[cell] = estimates | dict(self.bootstrap_estimates.get(cell, {}))
        return dict(self._estimates[cell])

    def get_estimates(self, cell: Cell) -> dict[str, Estimate]:
        """Return the measures of `cell` (a model and subgroup), less any bootstrap optimism.

        They are pooled over imputed copies, and keyed by measure name.
        """
        estimates = self.get_apparent_estimates(cell)
        for name, optimism in self.optimism.get(cell, {}).items():
            value, se, lower, upper = estimates[name]
            minimum = 0 if MEASURES[name].is_non_negative else -np.inf
            value, lower, upper = (
                (np.array([value, lower, upper]) - optimism).clip(minimum).tolist()
            )
            estimates[name] = Estimate(value, se, lower, upper)
        return estimates

    def get_covariate_calibrations(
        self, cell: Cell, terms: Iterable[Term]
    ) -> dict[str, list[CovariateCalibration]]:
        """Return how the calibration of `cell` (a model and subgroup) varies with each of `terms`.

        Each covariate's name maps to one result per imputed copy. A covariate is omitted if the
        model has no absolute risks, or if the subgroup has no events or only one value of it.
        """
        if not self.get_metrics(cell).has_risks:
            return {}
        is_fitted = self.kinds[cell.model] not in ("external", "unverified")
        calibrations = {}
        for term in terms:
            with suppress(FitError, InputError):
                if (cell, term) not in self._calibrations:
                    self._calibrations[cell, term] = [
                        CovariateCalibration(copy, term, is_fitted)
                        for copy in self.get_copies(cell)
                    ]
                calibrations[str(term)] = self._calibrations[cell, term]
        return calibrations

    def compute_differences(self, new_cell: Cell, old_cell: Cell) -> dict[str, Estimate]:
        """Return the paired differences in the AUC, C, Brier score and R² between two models.

        Each cell is one model in one subgroup, and a difference is `new_cell` less `old_cell`.

        The paired interval is shifted to the difference of the two reported estimates, which are
        pooled on their own scales and may be corrected for optimism.
        """
        new_estimates, old_estimates = self.get_estimates(new_cell), self.get_estimates(old_cell)
        differences = self.pool_estimates(_subtract_statistics, "plain", new_cell, old_cell)
        return {
            name: paired.shift_by(
                new_estimates[name].estimate - old_estimates[name].estimate - paired.estimate
            )
            for name, paired in differences.items()
        }

    def compute_meta_analysis(self, by: str, levels: Iterable[object]) -> pd.DataFrame:
        """Pool each model's measures over these `levels` of the column `by`, by random effects."""
        levels = list(levels)
        tables = {
            name: run_meta_analysis([self.get_estimates(Cell(name, by, level)) for level in levels])
            for name in self.models
        }
        table = pd.concat(tables, names=["model"])
        return table if self.has_model_level else table.droplevel("model")

    def pool_estimates(
        self,
        compute_estimates: Callable[..., dict[str, Estimate]],
        scale: PoolingScale | Mapping[str, PoolingScale],
        *cells: Cell,
    ) -> dict[str, Estimate]:
        """Pool named estimates over imputed copies, and average over cross-validation repeats.

        `compute_estimates` receives one `Metrics` for each of `cells` (a model and subgroup).
        Rubin's rules are applied on `scale`: plain, log or logit, for all estimates or by name.
        """
        repeats = []
        for repeat in range(len(self.predictions) // len(self.cohorts)):
            copies = [compute_estimates(*metrics) for metrics in self._select_copies(cells, repeat)]
            repeats.append(pool_estimates(copies, scale))
        return {
            name: Estimate(*np.mean([estimates[name] for estimates in repeats], axis=0).tolist())
            for name in repeats[0]
            if all(name in estimates for estimates in repeats)
        }

    def pool_table(
        self, build_table: Callable[..., pd.DataFrame], schema: TableSchema, *cells: Cell
    ) -> pd.DataFrame:
        """Build a table in each imputed copy, and pool its columns as `schema` declares.

        `build_table` receives one `Metrics` for each of `cells` (a model and subgroup). Only the
        first repeat of a cross-validation is used.
        """
        return pool_tables(
            [build_table(*metrics) for metrics in self._select_copies(cells)], schema
        )

    def stack_tables(
        self, tables: Mapping[Cell, pd.DataFrame], model_level: str = "model"
    ) -> pd.DataFrame:
        """Concatenate `tables`, keyed by model and subgroup, into one table with a MultiIndex.

        The added index levels are named `model_level` and ``group``. The first is omitted unless
        the models were passed as a dict, and the second if the tables are of the whole cohort.
        """
        has_groups = next(iter(tables)).by is not None
        if not self.has_model_level and not has_groups:
            return next(iter(tables.values())).copy()
        non_empty = {cell: table for cell, table in tables.items() if len(table)} or tables
        stacked = pd.concat(
            {(cell.model, cell.level if has_groups else ""): non_empty[cell] for cell in non_empty},
            names=[model_level, "group"],
        )
        if not self.has_model_level:
            return stacked.droplevel(model_level)
        return stacked if has_groups else stacked.droplevel("group")

    def _get_all_metrics(self, by: str | None) -> list[dict[Cell, Metrics]]:
        """Return the cached metrics of each model in each subgroup of `by` (None: whole cohort).

        The list has a dict for each imputed copy of each cross-validation repeat.
        """
        if by not in self._metrics:
            self._metrics[by] = [
                build_cell_metrics(cohort, predictions, by)
                for cohort, predictions in zip(cycle(self.cohorts), self.predictions)
            ]
        return self._metrics[by]

    def _select_copies(self, cells: Sequence[Cell], repeat: int = 0) -> list[list[Metrics]]:
        """Return the metrics of `cells` for each imputed copy of `repeat` that has them all.

        A cell is one model in one subgroup, and `repeat` numbers a repetition of cross-validation.
        The outer list is by copy, and the inner lists follow `cells`.
        """
        start = repeat * len(self.cohorts)
        copies = self._get_all_metrics(cells[0].by)[start : start + len(self.cohorts)]
        return [[copy[cell] for cell in cells] for copy in copies if copy.keys() >= set(cells)]

    def _compute_slope_bias(self, model_name: str) -> float:
        """Return the bias of a cross-validated slope when each fold's fit estimates its own slope.

        A cohort that by chance shows a weak effect gives both narrow predictions and weak held-out
        results, and the slope is their ratio. So its bias is proportional to its variance.
        """
        cell = Cell(model_name)
        errors = [metrics[cell].estimates["slope"].se for metrics in self._get_all_metrics(None)]
        return _SLOPE_BIAS_PER_VARIANCE * float(np.fmin(np.mean(errors), _MAX_SLOPE_SE)) ** 2

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle, in which the caches are empty."""
        return {item.name: getattr(self, item.name) if item.init else {} for item in fields(self)}


def build_cell_metrics(
    cohort: Cohort,
    predictions: Mapping[str, Predictions],
    by: str | None,
    is_resample: bool = False,
) -> dict[Cell, Metrics]:
    """Create the `Metrics` of each model in `predictions`, in each subgroup of the column `by`.

    If `by` is None, they are of the whole cohort. Each subgroup has its own censoring weights.
    `is_resample` states that only point estimates are needed, which allows faster regressions.
    """
    if by is None:
        return {Cell(name): Metrics(cohort, predictions[name], is_resample) for name in predictions}
    groups = [
        (level, rows, cohort.take_subgroup(rows))
        for level, rows in cohort.table.get_labels(by).iterate_groups()
    ]
    return {
        Cell(name, by, level): Metrics(
            subgroup, predictions[name].select_group(by, rows), is_resample
        )
        for name in predictions
        for level, rows, subgroup in groups
    }


def _subtract_statistics(new: Metrics, old: Metrics) -> dict[str, Estimate]:
    """Return the AUC, C, Brier score and R² of `new` less those of `old`, with paired intervals.

    A measure that either model lacks is omitted.
    """
    return {
        name: (new.statistics[name] - old.statistics[name]).to_estimate(new.design)
        for name in new.statistics
        if MEASURES[name].is_compared and name in old.statistics
    }

"""The bootstrap estimates of optimism and of the stability of a fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from prsrecal._core import parallel
from prsrecal._core.arguments import validate_integer
from prsrecal._core.arrays import Array
from prsrecal._core.columns import TableLike
from prsrecal._core.messages import Message
from prsrecal.assessment.assessment import Assessment
from prsrecal.assessment.assessment_inputs import Stratifiers
from prsrecal.assessment.bootstrap_intervals import REPLICATES_PER_TASK
from prsrecal.assessment.measure_registry import MEASURES
from prsrecal.assessment.metric_store import Cell, MetricStore, build_cell_metrics
from prsrecal.assessment.predictions import Predictions, average_risks
from prsrecal.assessment.resampling.candidates import (
    FIT_FAILURES,
    Candidates,
    CandidatesLike,
    count_failures,
)
from prsrecal.data import Cohort, Outcome, random_subsets
from prsrecal.fitting.families import FAMILIES
from prsrecal.models import Model
from prsrecal.models.term_algebra import combine_terms, flatten_term
from prsrecal.models.term_classes import Switch
from prsrecal.updating.estimator import Estimator, fit_risk_model


class Bootstrap(Assessment):
    """An assessment whose measures are corrected for optimism."""

    @property
    def optimism(self) -> pd.DataFrame:
        """Each measure's ``apparent`` value, its ``optimism`` and the ``corrected`` value."""
        tables = {}
        for cell in self.store.get_cells(self.by):
            apparent = self.store.get_apparent_estimates(cell)
            optimism = self.store.optimism.get(cell, {})
            rows = {
                name: (apparent[name].estimate, optimism.get(name, 0.0), corrected.estimate)
                for name, corrected in self.store.get_estimates(cell).items()
            }
            index = pd.Index(list(rows), name="measure")
            columns = ["apparent", "optimism", "corrected"]
            tables[cell] = pd.DataFrame(list(rows.values()), index, columns)
        return self.store.stack_tables(tables)

    @property
    def coefficients(self) -> pd.DataFrame:
        """The final equation's coefficients, with their SD and 95% range over the resamples."""
        tables = self.analysis.coefficient_tables
        return self.store.stack_tables({Cell(name): tables[name] for name in tables})

    @property
    def stability(self) -> pd.DataFrame:
        """Each person's ``risk``, and its ``mean_absolute_change`` and ``sd`` over the resamples.

        Unlike the other tables, this has a row per person (Riley and Collins, Biom J 2023).
        """
        tables = self.analysis.stability_tables
        return self.store.stack_tables({Cell(name): tables[name] for name in tables})


@dataclass
class _ReplicateResults:
    """The results of one estimator in a set of bootstrap replicates."""

    change_sums: Array
    """The sums of d, abs(d) and d², with shape (3, n), where d is the change in a person's risk."""
    optimism: list[dict[Cell, Array]] = field(default_factory=list)
    """For each replicate and cell, the measures in the resample less those in the cohort."""
    coefficients: list[dict[str, float]] = field(default_factory=list)
    failures: list[Message] = field(default_factory=list)

    @classmethod
    def from_row_count(cls, row_count: int) -> _ReplicateResults:
        """Create the results of no replicates, for a cohort of `row_count` people."""
        return cls(np.zeros((3, row_count)))

    def add_results(self, other: _ReplicateResults) -> None:
        """Add the replicates of `other` to these, in place."""
        self.change_sums += other.change_sums
        self.optimism += other.optimism
        self.coefficients += other.coefficients
        self.failures += other.failures


def bootstrap(
    estimator: CandidatesLike,
    data: TableLike,
    outcome: Outcome | str,
    replicates: int = 200,
    seed: int | None = None,
    *,
    by: str | Sequence[str] | None = None,
    new_people: bool = False,
    n_jobs: int = 1,
) -> Bootstrap:
    """Correct an estimator's apparent performance for optimism (Efron 1983; Harrell 1996).

    The whole estimator is fitted to each resample. Its optimism is the mean of a measure in the
    resample less that measure in the cohort, and is subtracted from the apparent value and from
    the ends of its interval. Clusters are drawn whole, and cases and controls separately.

    Parameters
    ----------
    estimator : estimator, or dict of estimators and fixed models
    data : table
    outcome : Binary, TimeToEvent or str
    replicates : int
        The number of bootstrap samples.
    seed, by, new_people, n_jobs
        As in `cross_validate`.

    Returns
    -------
    Assessment
        With the further tables ``optimism``, ``coefficients`` and ``stability``.

    Examples
    --------
    >>> import prsrecal as pr
    >>> refit = pr.SurvivalRecalibration(pr.datasets.rotterdam_model(), "refit", shrink=False)
    >>> outcome = pr.TimeToEvent("years", "event", horizon=5)
    >>> assessment = pr.bootstrap(refit, pr.datasets.gbsg(), outcome, replicates=20, seed=1)
    >>> bool(assessment.optimism.loc["harrell_c", "optimism"] > 0)
    True
    """
    tasks = parallel.split_into_batches(
        validate_integer("replicates", replicates, 2), REPLICATES_PER_TASK
    )
    stratifiers = Stratifiers.from_arguments(by, None, data)
    candidates = Candidates.from_arguments(
        estimator, data, outcome, stratifiers, new_people=new_people
    )
    seed = parallel.resolve_seed(seed)
    cohort, groupings, estimators = candidates.cohort, stratifiers.groupings, candidates.estimators
    predictions = candidates.predict_cohorts()
    risks = {name: average_risks([copy[name] for copy in predictions]) for name in estimators}

    run_task = partial(
        _run_replicates, estimators, candidates.worker_cohorts, risks, groupings, seed
    )
    results = {name: _ReplicateResults.from_row_count(cohort.sample.n) for name in estimators}
    for task_results in parallel.run_tasks(run_task, tasks, len(tasks), n_jobs, "Bootstrap"):
        for name in estimators:
            results[name].add_results(task_results[name])

    failures = {name: results[name].failures for name in estimators}
    analysis = replace(
        candidates.build_metadata(f"{replicates} resamples, seed {seed}."),
        seed=seed,
        failure_messages=count_failures(failures, replicates),
        rerun=candidates.bind_cohort(bootstrap, replicates=replicates, seed=seed, by=by),
        coefficient_tables={
            name: _tabulate_coefficients(candidates.models[name], results[name].coefficients)
            for name in estimators
        },
        stability_tables={
            name: _tabulate_stability(risks[name], results[name], cohort.index)
            for name in estimators
        },
    )
    store = candidates.build_store("bootstrap-corrected", predictions)
    store = replace(store, optimism=_average_optimism(store, groupings, results))
    return Bootstrap(store=store, analysis=analysis, groupings=groupings)


def _run_replicates(
    estimators: dict[str, Estimator],
    cohorts: list[Cohort],
    apparent_risks: dict[str, Array],
    groupings: Sequence[str],
    seed: int,
    replicates: range,
) -> dict[str, _ReplicateResults]:
    """Refit each of `estimators` to the bootstrap samples that are numbered `replicates`.

    A fit pools all the imputed `cohorts`, and successive replicates are measured in successive
    copies. Changes in risk are relative to `apparent_risks`. Returns, by estimator name, the
    optimism (overall and in the subgroups of the columns `groupings`), coefficients, summed changes
    in risk, and failure messages.
    """
    sample = cohorts[0].sample
    results = {name: _ReplicateResults.from_row_count(sample.n) for name in estimators}
    for replicate in replicates:
        rng = np.random.default_rng([seed, replicate])
        rows, clusters = random_subsets.draw_bootstrap_rows(sample, rng)
        copy_index = replicate % len(cohorts)
        for name, estimator in estimators.items():
            try:
                resamples = [cohort.take_resample(rows, clusters) for cohort in cohorts]
                model = fit_risk_model(estimator, resamples)
                predictions = [Predictions.from_model(model, cohort, True) for cohort in cohorts]
            except FIT_FAILURES as error:
                results[name].failures.append(error.message)
                continue
            optimism = _compute_optimism(
                name,
                predictions[copy_index],
                cohorts[copy_index],
                resamples[copy_index],
                rows,
                groupings,
            )
            results[name].optimism.append(optimism)
            results[name].coefficients.append(dict(_iter_coefficients(model, model.lp)))
            change = average_risks(predictions) - apparent_risks[name]
            results[name].change_sums[0] += change
            results[name].change_sums[1] += np.abs(change)
            results[name].change_sums[2] += change**2
    return results


def _compute_optimism(
    model_name: str,
    predictions: Predictions,
    cohort: Cohort,
    resample: Cohort,
    rows: Array,
    groupings: Sequence[str],
) -> dict[Cell, Array]:
    """Return one bootstrap replicate's optimism: each measure in `resample` less that in `cohort`.

    `predictions` are those of the refitted model for `cohort`, and `resample` consists of its
    `rows`. The result has an array of measures for the whole cohort and for each subgroup of the
    columns `groupings`.
    """
    optimism = {}
    resample_predictions = {model_name: predictions.select_rows(rows)}
    for by in (None, *groupings):
        test_metrics = build_cell_metrics(cohort, {model_name: predictions}, by, is_resample=True)
        training_metrics = build_cell_metrics(resample, resample_predictions, by, is_resample=True)
        for cell, metrics in training_metrics.items():
            optimism[cell] = metrics.point_estimates - test_metrics[cell].point_estimates
    return optimism


def _average_optimism(
    store: MetricStore, groupings: Sequence[str], results: dict[str, _ReplicateResults]
) -> dict[Cell, dict[str, float]]:
    """Average the optimism in `results` over the replicates, overall and in each of `groupings`."""
    means = {}
    for by in (None, *groupings):
        for cell in store.get_cells(by):
            if cell.model in results:
                names = store.get_metrics(cell).measure_names
                rows = [run[cell] for run in results[cell.model].optimism if cell in run]
                corrected_names = [name for name in names if MEASURES[name].is_optimism_corrected]
                means[cell] = pd.DataFrame(rows, columns=names)[corrected_names].mean().to_dict()
    return means


def _iter_coefficients(
    model: Model, linear_predictor: Any, prefix: str = ""
) -> Iterator[tuple[str, float]]:
    """Yield the name, after `prefix`, and the value of each coefficient in `linear_predictor`.

    A model that has an equation per group yields each group's coefficients, prefixed by its level.
    """
    linear = flatten_term(linear_predictor)
    if len(linear.terms) == 1 and isinstance(switch := linear.terms[0], Switch):
        for level, term in zip(switch.levels, switch.terms, strict=True):
            group_predictor = combine_terms(linear.intercept, [(linear.coefficients[0], term)])
            yield from _iter_coefficients(model, group_predictor, f"{prefix}{level}: ")
        return
    # The intercept of a Cox model only centres its linear predictor.
    if not model.fit or FAMILIES[model.fit.family].has_intercept:
        yield f"{prefix}intercept", linear.intercept
    for value, term in zip(linear.coefficients, linear.terms, strict=True):
        yield f"{prefix}{term}", value


def _tabulate_coefficients(model: Model, replicates: list[dict[str, float]]) -> pd.DataFrame:
    """Tabulate the coefficients of `model`, with their SD and 95% range over `replicates`.

    A term that a replicate did not select counts as 0. A term that no replicate has, such as a
    spline whose knots depend on the sample, has no SD.
    """
    estimates = pd.Series(dict(_iter_coefficients(model, model.lp)), dtype=float)
    draws = pd.DataFrame(replicates).reindex(columns=estimates.index)
    draws = draws.loc[:, draws.notna().any()].fillna(0)
    columns = {
        "estimate": estimates,
        "sd": draws.std(),
        "lower": draws.quantile(0.025),
        "upper": draws.quantile(0.975),
    }
    return pd.DataFrame(columns, index=estimates.index).rename_axis("term")


def _tabulate_stability(risk: Array, results: _ReplicateResults, index: pd.Index) -> pd.DataFrame:
    """Tabulate each person's apparent `risk` and its variation in `results`, on `index`."""
    mean, mean_absolute, mean_square = results.change_sums / len(results.optimism)
    sd = np.sqrt(np.maximum(mean_square - mean**2, 0))
    return pd.DataFrame({"risk": risk, "mean_absolute_change": mean_absolute, "sd": sd}, index)

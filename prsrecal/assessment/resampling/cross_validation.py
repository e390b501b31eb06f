"""Cross-validation by random folds, by site or forward in time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from prsrecal._core import parallel
from prsrecal._core.arguments import validate_integer
from prsrecal._core.arrays import Array
from prsrecal._core.categorical import partition_by_code
from prsrecal._core.columns import TableLike
from prsrecal._core.exceptions import FitError, require
from prsrecal._core.messages import Message
from prsrecal.assessment.assessment import Assessment
from prsrecal.assessment.assessment_inputs import Stratifiers
from prsrecal.assessment.calibration_curves import assign_risk_groups
from prsrecal.assessment.metric_store import Aspect, MetricStore
from prsrecal.assessment.predictions import Predictions
from prsrecal.assessment.resampling.candidates import (
    FIT_FAILURES,
    Candidates,
    CandidatesLike,
    count_failures,
)
from prsrecal.data import Cohort, Outcome, random_subsets
from prsrecal.data.dates import read_ordering_column
from prsrecal.data.exclusions import ExclusionReason, count_exclusions
from prsrecal.data.predictors import Predictors
from prsrecal.updating.estimator import Estimator, fit_risk_model
from prsrecal.updating.hierarchical.by_group import validate_group_count

_DEFAULT_FOLD_COUNT = 10


class _Fold(NamedTuple):
    """The `test_rows` that one fit of one `repeat` holds out."""

    repeat: int
    test_rows: Array


class _FoldResult(NamedTuple):
    """By estimator, the held-out `predictions` in each imputed copy, or the fit's error message."""

    predictions: dict[str, list[Predictions]]
    failures: dict[str, Message]


def cross_validate(
    estimator: CandidatesLike,
    data: TableLike,
    outcome: Outcome | str,
    folds: int = _DEFAULT_FOLD_COUNT,
    seed: int | None = None,
    *,
    by: str | Sequence[str] | None = None,
    along: Predictors | None = None,
    repeats: int = 1,
    leave_out: str | None = None,
    forward: str | None = None,
    new_people: bool = False,
    n_jobs: int = 1,
) -> Assessment:
    """Assess an estimator on people that each of its fits did not see.

    Every step, selection and closed test included, is repeated in every fold. The held-out
    predictions are pooled and assessed as `assess` would. For the AUC and C, a person's rank is
    their rank in the whole cohort under the fit that left them out. The calibration slope is
    corrected for the bias that pooling gives it in a small cohort.

    Parameters
    ----------
    estimator : estimator, or dict of estimators and fixed models
        Put the source in the dict to compare before and after. If the estimator has new
        predictors, the same update without them is then cross-validated too.
    data : table or Imputed
        A person is in the same fold in every imputed copy.
    outcome : Binary, TimeToEvent or str
    folds : int
        The number of folds, which are stratified by the event. A cluster stays in one fold.
    seed : int, optional
        Gives the same answer for any `n_jobs`. Without one, a fresh seed is drawn and reported.
    by, along
        As in `assess`. Several columns share one resampling.
    repeats : int
        Average the measures over this many splits. Curves come from the first.
    leave_out : str, optional
        A column, such as the site: hold out each of its levels in turn, in place of `folds`.
    forward : str, optional
        A column of dates or times, such as recruitment. The people are split into `folds` periods,
        and each is predicted from those before it. The first is not assessed.
    new_people : bool
        As in `assess`, for fixed models and sources that prsrecal fitted.
    n_jobs : int
        The number of joblib processes.

    Returns
    -------
    Assessment
        People in a fold whose fit failed are left out, for all models, and counted.

    Examples
    --------
    >>> import prsrecal as pr
    >>> source = pr.BinaryModel.from_risk("published_risk")
    >>> both = {"before": source, "after": pr.LogisticRecalibration(source)}
    >>> assessment = pr.cross_validate(both, pr.datasets.simulated_cohort(), "disease", seed=1)
    >>> assessment.metrics.xs("oe_ratio", level="measure")["estimate"].round(2).to_dict()
    {'before': 0.64, 'after': 1.0}
    """
    validate_integer("folds", folds, 2)
    validate_integer("repeats", repeats, 1)
    require(
        not leave_out or (folds, repeats) == (_DEFAULT_FOLD_COUNT, 1),
        f"leave_out takes no folds or repeats; got {folds=} and {repeats=}.",
    )
    require(
        not forward or (leave_out, repeats) == (None, 1),
        f"forward takes no leave_out or repeats; got {leave_out=} and {repeats=}.",
    )
    stratifiers = Stratifiers.from_arguments(by, along, data)
    candidates = Candidates.from_arguments(
        estimator, data, outcome, stratifiers, leave_out or forward, new_people=new_people
    )
    seed = parallel.resolve_seed(seed)
    apparent_predictions = candidates.predict_cohorts()
    fold_codes, design = _assign_folds(candidates.cohort, folds, repeats, seed, leave_out, forward)
    test_folds = [
        _Fold(repeat, rows)
        for repeat, codes in enumerate(fold_codes)
        for _, rows in partition_by_code(codes)
    ]
    periods = fold_codes[0] if forward else None
    if forward:  # No earlier period can train a fit for the first one.
        del test_folds[0]

    groupings, estimators = stratifiers.groupings, candidates.estimators
    run_fold = partial(_predict_fold, estimators, candidates.worker_cohorts, groupings, periods)
    tasks = (fold.test_rows for fold in test_folds)
    results = list(parallel.run_tasks(run_fold, tasks, len(test_folds), n_jobs, "Folds"))
    failures = {
        name: [result.failures[name] for result in results if name in result.failures]
        for name in estimators
    }
    failure_messages = count_failures(failures, len(test_folds))
    store = _build_held_out_store(candidates, apparent_predictions, test_folds, results, forward)
    analysis = replace(
        candidates.build_metadata(design),
        seed=None if leave_out or forward else seed,
        failure_messages=failure_messages,
        site_column=leave_out,
        along_terms=stratifiers.along_terms,
        rerun=candidates.bind_cohort(
            cross_validate,
            folds=folds,
            seed=seed,
            by=by,
            along=along,
            repeats=repeats,
            leave_out=leave_out,
            forward=forward,
        ),
    )
    return Assessment(store=store, analysis=analysis, groupings=groupings)


def _assign_folds(
    cohort: Cohort, folds: int, repeats: int, seed: int, leave_out: str | None, forward: str | None
) -> tuple[list[Array], str]:
    """Return each person's fold code in each repeat, and a sentence that describes the design.

    With `leave_out`, each category of that column is a fold. With `forward`, the folds are
    successive periods of that column. Otherwise there are `repeats` random splits into `folds`.
    """
    if leave_out:
        return [_assign_sites(cohort, leave_out)], f"Each {leave_out!r} was left out in turn."
    if forward:
        periods = _assign_periods(cohort, forward, folds)
        design = (
            f"Each of {periods.max()} periods of {forward!r} was predicted from those before it."
        )
        return [periods], design
    fold_codes = [
        random_subsets.assign_folds(cohort.sample, folds, np.random.default_rng([seed, repeat]))
        for repeat in range(repeats)
    ]
    repetition = f", {repeats} times" if repeats > 1 else ""
    return fold_codes, f"{folds}-fold cross-validation{repetition}, seed {seed}."


def _assign_sites(cohort: Cohort, column: str) -> Array:
    """Return each person's fold for leave-one-site-out validation: their code in `column`.

    Raises `InputError` if there is only one site, or if a cluster spans several.
    """
    validate_group_count(cohort, column)
    sites, clusters = cohort.table.get_labels(column), cohort.sample.clusters
    require(np.count_nonzero(sites.counts) > 1, f"{column!r} has one level; none can be left out.")
    if clusters is not None:
        cluster_sites = np.zeros(clusters.max() + 1, dtype=np.intp)
        cluster_sites[clusters] = sites.codes
        require(
            (cluster_sites[clusters] == sites.codes).all(),
            f"A cluster spans levels of {column!r}, so leaving one out would split it.",
        )
    return sites.codes


def _assign_periods(cohort: Cohort, column: str, period_count: int) -> Array:
    """Return codes from 0 for `period_count` periods of `column` with equal numbers of people.

    A whole cluster belongs to the period of its latest member.
    """
    times, clusters = read_ordering_column(cohort.table, column), cohort.sample.clusters
    if clusters is not None:
        times = pd.Series(times).groupby(clusters).transform("max").to_numpy()
    codes = np.unique(assign_risk_groups(times, None, period_count), return_inverse=True)[1]
    require(codes.max(), f"{column!r} is the same for nearly everyone, so it has no periods.")
    return codes


def _predict_fold(
    estimators: dict[str, Estimator],
    cohorts: list[Cohort],
    groupings: Sequence[str],
    periods: Array | None,
    test_rows: Array,
) -> _FoldResult:
    """Fit each of `estimators` without `test_rows`, and predict those rows in each of `cohorts`.

    `cohorts` are the imputed copies. With `periods`, each person's period number, the training rows
    are only those of earlier periods. The test rows are also ranked within the subgroups of each
    column in `groupings`. A failed fit gives its error message in place of predictions.
    """
    if periods is None:
        training_rows = np.delete(np.arange(cohorts[0].sample.n), test_rows)
    else:
        training_rows = np.flatnonzero(periods < periods[test_rows[0]])
    result = _FoldResult({}, {})
    for name, estimator in estimators.items():
        try:
            training_cohorts = [cohort.take_resample(training_rows) for cohort in cohorts]
            model = fit_risk_model(estimator, training_cohorts)
            result.predictions[name] = [
                Predictions.from_model(model, cohort, True).select_held_out(
                    test_rows, [cohort.table.get_labels(by) for by in groupings]
                )
                for cohort in cohorts
            ]
        except FIT_FAILURES as error:
            result.failures[name] = error.message
    return result


def _build_held_out_store(
    candidates: Candidates,
    apparent_predictions: list[dict[str, Predictions]],
    folds: list[_Fold],
    results: list[_FoldResult],
    forward: str | None,
) -> MetricStore:
    """Store the held-out `results` of `folds`, with the fixed models' `apparent_predictions`.

    People are excluded for all models if any fit for their fold failed, or if they are in the first
    period of the column `forward`.
    """
    sample = candidates.cohort.sample
    is_tested, has_failed = np.zeros((2, sample.n), dtype=bool)
    for fold, result in zip(folds, results, strict=True):
        is_tested[fold.test_rows] = True
        has_failed[fold.test_rows] |= bool(result.failures)
    is_usable = is_tested & ~has_failed
    if not sample.event[is_usable].any():
        raise FitError("No event is in a fold that could be fitted. Use a simpler method.")

    predictions = []
    for repeat in range(folds[-1].repeat + 1):
        for copy_index, apparent in enumerate(apparent_predictions):
            held_out = {}
            for name in candidates.estimators:
                fold_predictions = [
                    (fold.test_rows, result.predictions[name][copy_index])
                    for fold, result in zip(folds, results, strict=True)
                    if fold.repeat == repeat and name in result.predictions
                ]
                held_out[name] = Predictions.from_folds(fold_predictions, sample.n)
            predictions.append(apparent | held_out)

    store = replace(
        candidates.build_store("cross-validated", predictions),
        refitted_aspects={
            name: _get_refitted_aspects(fit.method) for name, fit in candidates.results.items()
        },
    )
    if is_usable.all():
        return store
    reasons = [
        ExclusionReason(f"{forward} in the first period", ~is_tested, "predictor"),
        ExclusionReason("a failed fold", has_failed, "predictor"),
    ]
    new_exclusions, usable_rows = count_exclusions(reasons, sample.event)
    exclusions = (*candidates.cohort.exclusions, *new_exclusions)
    return replace(
        store,
        cohorts=[cohort.restrict_rows(usable_rows, exclusions) for cohort in store.cohorts],
        predictions=[
            {name: copy[name].select_rows(usable_rows) for name in copy} for copy in predictions
        ],
    )


def _get_refitted_aspects(method: str) -> tuple[Aspect, ...]:
    """Return the aspects of calibration that an update by `method` estimates.

    They are none, ``level`` (the intercept) alone, or ``level`` and ``slope``.
    """
    if method == "none":
        return ()
    return ("level",) if method == "intercept" else ("level", "slope")

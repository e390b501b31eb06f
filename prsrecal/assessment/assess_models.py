"""Assess fixed models in a cohort."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

from prsrecal._core import parallel
from prsrecal._core.arguments import convert_to_list, validate_float, validate_integer
from prsrecal._core.arrays import Array
from prsrecal._core.columns import TableLike
from prsrecal._core.exceptions import InputError, require, suppress_warnings, warn
from prsrecal._core.messages import Setting
from prsrecal.assessment.analysis_metadata import AnalysisMetadata
from prsrecal.assessment.assessment import Assessment
from prsrecal.assessment.assessment_inputs import (
    Stratifiers,
    build_cohorts,
    classify_evidence,
    collect_design_notes,
    convert_to_named_models,
    is_lone_score_model,
    predict_models,
)
from prsrecal.assessment.bootstrap_intervals import compute_bootstrap_estimates
from prsrecal.assessment.comparators import add_comparators, format_comparator_notes
from prsrecal.assessment.metric_store import MetricStore
from prsrecal.assessment.predictions import attach_censoring_weights
from prsrecal.data import Cohort, Outcome, TimeToEvent
from prsrecal.data.exclusions import ExclusionReason, count_exclusions
from prsrecal.data.predictors import Predictors
from prsrecal.models import Model, ModelLike, as_model
from prsrecal.models.input_scales import validate_input_scales
from prsrecal.models.input_validation import collect_known_levels, collect_panel_scales
from prsrecal.models.unseen_levels import LevelCounter
from prsrecal.updating.result import Result


def assess(
    model: ModelLike | Mapping[str, ModelLike],
    data: TableLike,
    outcome: Outcome | str,
    by: str | Sequence[str] | None = None,
    *,
    along: Predictors | None = None,
    horizons: Sequence[float] = (),
    new_people: bool = False,
    replicates: int = 0,
    seed: int | None = None,
    n_jobs: int = 1,
) -> Assessment:
    """Measure a model's calibration, discrimination and overall accuracy in a cohort.

    Weights, a prevalence, clusters and delayed entry reach every measure and interval. Under
    censoring, people are weighted by the inverse of their chance of being observed to the horizon,
    from Kaplan-Meier curves in bands of predicted risk. All the models share those weights.

    Parameters
    ----------
    model : model, result, or dict of them
        Several are assessed in the same people, and compared. If a result with new predictors
        stands beside its source, the same update without them is assessed too.
    data : table or Imputed
    outcome : Binary, TimeToEvent or str
        A `TimeToEvent` with no horizon takes the model's.
    by : str or list of str, optional
        One or more columns of groups. Each group is assessed with its own censoring weights.
    along : names or terms, optional
        Columns of numbers, dates or categories along which to check calibration. See
        `Assessment.along`.
    horizons : sequence of float
        Times at which to assess besides the outcome's. See `Assessment.by_horizon`.
    new_people : bool
        States that a model which prsrecal fitted saw none of these people. Without it, such a
        model's assessment is ``unverified``, or ``apparent`` on the very data of its fit.
    replicates : int
        Bootstrap samples for the intervals of ``ici``, ``e50``, ``e90`` and ``emax``, which have
        no analytic ones.
    seed, n_jobs
        The seed of those samples, and the number of processes that draw them.

    Returns
    -------
    Assessment
        ``citl`` and ``slope`` are on the log-odds scale for a binary model, and on the log-hazard
        scale for a survival model. A raw score gets the measures that need no risks.

    Examples
    --------
    >>> import prsrecal as pr
    >>> data = {"risk": [0.1] * 100 + [0.5] * 100, "y": [1] * 10 + [0] * 90 + [1] * 40 + [0] * 60}
    >>> metrics = pr.assess(pr.BinaryModel.from_risk("risk"), data, "y").metrics
    >>> metrics.loc[["oe_ratio", "auc"], "estimate"].round(3).to_dict()
    {'oe_ratio': 0.833, 'auc': 0.7}
    """
    if len(convert_to_list(horizons)):
        assess_outcome = partial(
            assess,
            model,
            data,
            by=by,
            along=along,
            new_people=new_people,
            replicates=replicates,
            seed=seed,
            n_jobs=n_jobs,
        )
        return _assess_horizons(assess_outcome, outcome, horizons)
    stratifiers = Stratifiers.from_arguments(by, along, data)
    model_likes, comparators = add_comparators(convert_to_named_models(model))
    models = {name: as_model(model_like) for name, model_like in model_likes.items()}
    store = _build_store(models, data, outcome, stratifiers, new_people, isinstance(model, Mapping))
    analysis = AnalysisMetadata(
        results={name: value for name, value in model_likes.items() if isinstance(value, Result)},
        note_messages=(
            *format_comparator_notes(comparators),
            *collect_design_notes(models, store.cohorts),
        ),
        comparators=comparators,
        along_terms=stratifiers.along_terms,
    )
    cautions = []
    for cell in store.get_cells():
        cautions += store.get_metrics(cell).find_cautions(models[cell.model])
    for caution in dict.fromkeys(cautions):
        warn(caution)
    if validate_integer("replicates", replicates, 0):
        seed = parallel.resolve_seed(seed)
        estimates = compute_bootstrap_estimates(
            store, stratifiers.groupings, replicates, seed, n_jobs
        )
        store = replace(store, bootstrap_estimates=estimates)
        analysis = replace(analysis, seed=seed)
    else:
        require(
            seed is None and n_jobs == 1,
            f"`seed` and `n_jobs` are for `replicates`, which is 0; got {seed=} and {n_jobs=}.",
        )
    return Assessment(store=store, analysis=analysis, groupings=stratifiers.groupings)


def _build_store(
    models: dict[str, Model],
    data: TableLike,
    outcome: Outcome | str,
    stratifiers: Stratifiers,
    new_people: bool,
    has_model_level: bool,
) -> MetricStore:
    """Validate `data` against `models`, and store their predictions in each imputed copy.

    `stratifiers` holds the ``by`` and ``along`` arguments of `assess`. `new_people` states that no
    model was fitted to these people. `has_model_level` adds the model's name to each table's index.
    """
    columns = [column for model in models.values() for column in model.columns]
    cohorts = build_cohorts(data, outcome, list(models.values()), columns, stratifiers)
    cohorts = _exclude_unseen_levels(cohorts, models.values())
    kinds = {name: classify_evidence(models[name], cohorts[0], new_people) for name in models}
    has_only_scores = all(map(is_lone_score_model, models.values()))
    cohorts[0].require_known_matching(has_only_scores and not stratifiers.groupings)
    for model in models.values():
        validate_input_scales(cohorts[0].table, collect_panel_scales(model), strict=False)
    predictions = [predict_models(models, kinds, cohort) for cohort in cohorts]
    cohorts = [
        attach_censoring_weights(cohort, copy_predictions.values())
        for cohort, copy_predictions in zip(cohorts, predictions, strict=True)
    ]
    return MetricStore(
        cohorts=cohorts,
        predictions=predictions,
        models=models,
        kinds=kinds,
        has_model_level=has_model_level,
    )


def _exclude_unseen_levels(cohorts: list[Cohort], models: Iterable[Model]) -> list[Cohort]:
    """Exclude the rows with a category unknown to one of `models`, in any of the imputed `cohorts`.

    The exclusion is counted, with a warning. A column whose categories are coded differently from
    the model's raises `InputError`.
    """
    masks: dict[str, Array] = {}
    for model, cohort in product(models, cohorts):
        counter = LevelCounter(collect_known_levels(model))
        for labels, is_unseen in counter.count_rows(cohort.table):
            if is_unseen is not None:
                reason = f"a group of {labels.column} that the model never saw"
                masks[reason] = masks.get(reason, is_unseen) | is_unseen
        counter.require_same_coding()
    if not masks:
        return cohorts
    first = cohorts[0]
    reasons = [ExclusionReason(reason, mask, "equation") for reason, mask in masks.items()]
    exclusions, rows = count_exclusions(reasons, first.sample.event)
    require(len(rows), f"The data have no usable row: each has {' or '.join(masks)}.")
    excluded_count = first.table.n - len(rows)
    warn(f"Left out {excluded_count:,} of {first.table.n:,} rows with {' or '.join(masks)}.")
    return [cohort.restrict_rows(rows, (*cohort.exclusions, *exclusions)) for cohort in cohorts]


def _assess_horizons(
    assess_outcome: Callable[[Outcome], Assessment],
    outcome: Outcome | str,
    horizons: Sequence[float],
) -> Assessment:
    """Call `assess_outcome` at each of `horizons`, and attach the results to the main assessment.

    The main horizon is that of `outcome`, or else the longest. Only it issues warnings.
    """
    if not isinstance(outcome, TimeToEvent):
        raise InputError(t"{Setting('horizons')} needs an outcome with follow-up.")
    times = {validate_float("horizons", horizon, above=0) for horizon in convert_to_list(horizons)}
    main_horizon = outcome.horizon or max(times)
    with suppress_warnings():
        other_horizons = {
            horizon: assess_outcome(replace(outcome, horizon=horizon))
            for horizon in times - {main_horizon}
        }
    assessment = assess_outcome(replace(outcome, horizon=main_horizon))
    return replace(assessment, other_horizons=other_horizons)

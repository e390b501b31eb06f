"""Pool the models fitted to several imputed copies into one model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from prsrecal._core.columns import GroupFilter
from prsrecal._core.exceptions import InputError
from prsrecal._core.messages import Setting
from prsrecal.models.baseline_curves import CoxCurve, Curve, PowerBaseline, StepBaseline
from prsrecal.models.baselines import (
    Baseline,
    StratifiedBaseline,
    build_stratified_baseline,
    iter_curves,
)
from prsrecal.models.incidence import TINY
from prsrecal.models.model_types import Model
from prsrecal.models.record import LinearPredictorDistribution, Uncertainty, as_nested_tuples
from prsrecal.models.survival import SurvivalModel
from prsrecal.models.term_algebra import combine_terms
from prsrecal.models.term_classes import Linear, Switch, Term


def average_models(models: Sequence[Model]) -> Model:
    """Return the model whose log odds, or log cumulative hazard, is the mean over `models`.

    By Rubin's rules, a person's variance is the mean of the m models' variances plus ``1 + 1 / m``
    times the variance between them. The latter is stored as an `Uncertainty` whose terms are each
    model's deviation from the mean.
    """
    first_model = models[0]
    if all(model == first_model for model in models[1:]):
        return first_model
    changes: dict[str, Any] = {"lp": average_terms([model.lp for model in models])}
    baseline_offsets: list[Term] = [Linear()] * len(models)
    survival_models = [
        model for model in models if isinstance(model, SurvivalModel) and model.baseline
    ]
    if survival_models:
        baseline = _average_baselines([model.baseline for model in survival_models])
        changes["baseline"] = baseline
        baseline_offsets = [
            _compute_baseline_offset(model.baseline, baseline, survival_models[0].follow_up)
            for model in survival_models
        ]
        if competing := [model.competing for model in survival_models if model.competing]:
            changes["competing"] = average_models(competing)
    if distributions := [model.typical for model in models if model.typical]:
        changes["typical"] = _average_distributions(distributions)
    if any(model.uncertainty for model in models):
        deviations = tuple(
            _sum_weighted_terms([model.lp, changes["lp"], offset], [1.0, -1.0, 1.0])
            for model, offset in zip(models, baseline_offsets, strict=True)
        )
        model_count = len(models)
        between_copies = Uncertainty(
            deviations,
            as_nested_tuples(np.eye(model_count) * (1 + 1 / model_count) / (model_count - 1)),
        )
        changes["uncertainty"] = (*_average_within_uncertainties(models), between_copies)
    return replace(first_model, **changes)


def _average_distributions(
    distributions: Sequence[LinearPredictorDistribution],
) -> LinearPredictorDistribution:
    """Pool the linear predictor's `distributions`, one per imputed data set, into one.

    The first is shifted and scaled to have the average of their means and of their SDs.
    """
    moments = [(distribution.mean, distribution.sd) for distribution in distributions]
    mean, sd = np.mean(moments, axis=0).tolist()
    first = distributions[0]
    values = tuple(mean + (value - first.mean) * sd / (first.sd or 1) for value in first.values)
    return LinearPredictorDistribution(mean, sd, values, first.shares)


def average_terms(terms: Sequence[Term]) -> Term:
    """Return the term whose value is the unweighted mean of `terms`."""
    return _sum_weighted_terms(terms, [1 / len(terms)] * len(terms))


def _sum_weighted_terms(terms: Sequence[Term], weights: Sequence[float]) -> Term:
    """Return the sum of `terms` times `weights`, level by level if any term is a `Switch`.

    A `Switch` is a term with a separate expression for each level of a column, such as sex.
    """
    switch = next((term for term in terms if isinstance(term, Switch)), None)
    if switch is None:
        return combine_terms(0.0, zip(weights, terms, strict=True))

    def select_branch(term: Term, level: str) -> Term:
        """Return the branch of `term` for `level`, or its first branch if it lacks that level.

        A branch is a `Switch`'s expression for one category. A `term` that does not switch on the
        enclosing function's column is returned unchanged.
        """
        if not isinstance(term, Switch) or term.column != switch.column:
            return term
        return term.terms[term.levels.index(level) if level in term.levels else 0]

    sums = (
        _sum_weighted_terms([select_branch(term, level) for term in terms], weights)
        for level in switch.levels
    )
    return replace(switch, terms=tuple(sums))


def _average_baselines(baselines: Sequence[Any]) -> Baseline:
    """Average `baselines` within each stratum. They must have the same strata."""
    curves_by_copy = [dict(iter_curves(baseline)) for baseline in baselines]
    stratum_keys = curves_by_copy[0].keys()
    if any(copy.keys() != stratum_keys for copy in curves_by_copy):
        raise _build_baseline_mismatch_error()
    return build_stratified_baseline(
        {where: _average_curves([copy[where] for copy in curves_by_copy]) for where in stratum_keys}
    )


def _average_curves(copy_curves: Sequence[Curve]) -> Curve:
    """Return the curve whose H0 is the geometric mean over `copy_curves`.

    Cox curves are averaged at the first curve's times. Other curves must be powers of one base
    curve, and their exponents are averaged.
    """
    first = copy_curves[0]
    if all(curve == first for curve in copy_curves):
        return first
    if isinstance(first, CoxCurve):
        hazards = np.array([curve.cumulative(np.array(first.times)) for curve in copy_curves])
        with np.errstate(divide="ignore"):
            mean = np.exp(np.log(np.maximum(hazards, 0)).mean(axis=0))
        mean_curve = replace(first, cumulative_hazard=tuple(mean.tolist()))
        if isinstance(mean_curve, StepBaseline) and mean_curve.spared:
            tie_corrections = np.array(mean_curve.spared) * mean / np.maximum(hazards[0], TINY)
            return replace(mean_curve, spared=tuple(tie_corrections.tolist()))
        return mean_curve
    powers = [
        curve if isinstance(curve, PowerBaseline) else PowerBaseline(curve, 1.0)
        for curve in copy_curves
    ]
    if any(power.base != powers[0].base for power in powers):
        raise _build_baseline_mismatch_error()
    return PowerBaseline(powers[0].base, float(np.mean([power.shape for power in powers])))


def _build_baseline_mismatch_error() -> InputError:
    """Build the error for imputed copies whose baselines differ in strata or in base curve."""
    return InputError(
        t"The imputed copies have baselines of different kinds, which cannot be pooled. Use "
        t"{Setting('pooling', 'partial')}.",
    )


def _compute_baseline_offset(baseline: Any, mean_baseline: Any, follow_up: float | None) -> Term:
    """Return ``ln(H0 of baseline / H0 of mean_baseline)`` as a term that is constant by stratum.

    The ratio is nearly constant over time, so it is evaluated once: at the end of the curve or at
    `follow_up`, whichever is earlier.
    """
    if isinstance(baseline, StratifiedBaseline):
        pairs = zip(baseline.baselines, mean_baseline.baselines, strict=True)
        return Switch(
            baseline.column,
            baseline.levels,
            tuple(_compute_baseline_offset(*pair, follow_up) for pair in pairs),
        )
    if baseline == mean_baseline:
        return Linear()
    end = np.array(min(mean_baseline.span[1], follow_up or np.inf))
    return Linear(float(np.log(baseline.cumulative(end) / mean_baseline.cumulative(end))))


def _average_within_uncertainties(models: Sequence[Model]) -> Iterator[Uncertainty]:
    """Yield the within-imputation covariance: the mean of the `Uncertainty` blocks of `models`.

    Blocks that have the same parameters, apart from centring and `noise`, are merged into one.
    `models` has one fit per imputed data set. A block is the covariance matrix of one independent
    set of parameters, and `noise` is the variance of a baseline interval's log hazard that is due
    to its event count.
    """
    matching_blocks: dict[tuple[GroupFilter, object], list[Uncertainty]] = {}
    for model in models:
        for index, block in enumerate(model.uncertainty):
            uncentred = (
                replace(term, intercept=0) if isinstance(term, Linear) else term
                for term in block.terms
            )
            intervals = (replace(interval, noise=0) for interval in block.stretches)
            parameters = (index, block.shape, *uncentred, *intervals)
            matching_blocks.setdefault((block.where, parameters), []).append(block)
    for blocks in matching_blocks.values():
        terms = tuple(
            map(_average_intercepts, zip(*(block.terms for block in blocks), strict=True))
        )
        covariance = np.sum([block.covariance for block in blocks], axis=0) / len(models)
        mean_intervals = tuple(
            replace(
                matching_intervals[0],
                noise=sum(interval.noise for interval in matching_intervals) / len(models),
            )
            for matching_intervals in zip(*(block.stretches for block in blocks), strict=True)
        )
        yield replace(
            blocks[0],
            terms=terms,
            covariance=as_nested_tuples(covariance),
            stretches=mean_intervals,
        )


def _average_intercepts(terms: Sequence[Any]) -> Term:
    """Return the first of `terms` with their mean intercept. They differ only in centring."""
    if not isinstance(terms[0], Linear):
        return terms[0]
    return replace(terms[0], intercept=float(np.mean([term.intercept for term in terms])))

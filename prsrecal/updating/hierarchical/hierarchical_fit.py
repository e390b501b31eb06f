"""The fit that `ByGroup` and `ByContext` share: Newton's method for a posterior mean.

Each step approximates the log-likelihood by a quadratic, for which a back end computes the
posterior. Groups use the block-diagonal back end, and contexts use the dense one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.exceptions import FitError
from prsrecal.data import Cohort
from prsrecal.fitting.families import COX, COX_WITH_STEPS, EXPONENTIAL, Family
from prsrecal.fitting.families.likelihood import Evaluation
from prsrecal.fitting.solver import NoEstimate
from prsrecal.models import BinaryModel, Model
from prsrecal.models.baseline_curves import CoxCurve, StepBaseline
from prsrecal.models.baselines import iter_curves
from prsrecal.models.term_classes import Term
from prsrecal.updating.decomposition import Decomposition
from prsrecal.updating.method_designs import apply_censoring_weights

type VariationFitter[FitT] = Callable[[Model, Decomposition, Family, Cohort], FitT]
"""A function that lets the parts of an overall model vary, in a family and a cohort."""


class Posterior(Protocol):
    """The posterior of the coefficients, averaged over the prior SDs."""

    @property
    def mean(self) -> Array:
        """The posterior mean, in the shape of the coefficients."""


class BackEnd[PosteriorT: Posterior](Protocol):
    """The linear algebra and the step control for one structure of the information matrix."""

    @property
    def max_iterations(self) -> int:
        """The number of Newton steps after which the fit is refused."""

    def compute_posterior(self, information: Array, linear: Array) -> PosteriorT:
        """Return the posterior for the log-likelihood ``linear @ x - x @ information @ x / 2``."""

    def limit_step(self, step: Array) -> Array:
        """Shorten `step` so that no standardised coefficient changes by more than 1."""

    def has_converged(self, step: Array, information: Array) -> bool:
        """Return whether the Newton `step` in the coefficients is small enough to stop.

        The block back end bounds each element. The dense one bounds ``step @ information @ step``.
        """


@dataclass(frozen=True)
class PosteriorFit[PosteriorT]:
    """The converged coefficients, with the last posterior and the evaluation that it used."""

    values: Array
    posterior: PosteriorT
    evaluation: Evaluation


def find_posterior_mean[PosteriorT: Posterior](
    evaluate_likelihood: Callable[[Array], Evaluation],
    back_end: BackEnd[PosteriorT],
    start: Array,
    failure_message: str,
    start_evaluation: Evaluation | None = None,
) -> PosteriorFit[PosteriorT]:
    """Run Newton's method from `start`, stepping to the posterior mean and not to the maximum.

    `evaluate_likelihood` maps coefficients x of shape (..., p) to the log-likelihood, the score U
    of the same shape, and the information I of shape (..., p, p). The quadratic approximation at x
    has the linear term ``U + I @ x``. `start_evaluation` saves the first evaluation. If `back_end`
    reports no convergence, raise `FitError` with `failure_message`.
    """
    values, evaluation = start, start_evaluation or evaluate_likelihood(start)
    for _ in range(back_end.max_iterations):
        linear = evaluation.score + np.matvec(evaluation.information, values)
        posterior = back_end.compute_posterior(evaluation.information, linear)
        step = posterior.mean - values
        values = values + back_end.limit_step(step)
        if back_end.has_converged(step, evaluation.information):
            return PosteriorFit(values, posterior, evaluation)
        evaluation = evaluate_likelihood(values)
    raise FitError(failure_message)


def fit_with_separation_fallback[FitT](
    fit_variation: VariationFitter[FitT],
    overall: Model,
    decomposition: Decomposition,
    family: Family,
    cohort: Cohort,
    *,
    fallback_has_slope: bool,
    context: Sequence[Term] = (),
) -> FitT:
    """Fit effects that vary by group or context, retrying more simply after separation.

    `fit_variation` is called with the model `overall`, the `decomposition` of its linear predictor,
    `family` and `cohort`. If there is no finite estimate, as when an added predictor separates the
    outcome, it is called again with the whole linear predictor as one term, whose slope is
    estimated if `fallback_has_slope`. Any censoring weights are conditional on the terms of
    `decomposition` and on `context`.
    """
    index_model = replace(overall, lp=decomposition.index)
    covariates = [*decomposition.added_terms, *context]
    cohort = apply_censoring_weights(cohort, family, index_model, covariates)
    try:
        return fit_variation(overall, decomposition, family, cohort)
    except NoEstimate:
        return fit_variation(overall, Decomposition(overall.lp, fallback_has_slope), family, cohort)


def vary_competing_level(
    model: Model, cohort: Cohort, fit_variation: VariationFitter[Model]
) -> Model:
    """Return `model` with a competing hazard whose intercept varies by group or context.

    A model with no competing hazard, or with no competing event in `cohort`, is unchanged.
    `fit_variation` performs that fit, with the competing event as the outcome.
    """
    has_competing_events = cohort.sample.competing is not None and cohort.sample.competing.any()
    if isinstance(model, BinaryModel) or not model.competing or not has_competing_events:
        return model
    _, curve = next(iter_curves(model.competing.baseline))
    family: Family = EXPONENTIAL
    if isinstance(curve, CoxCurve):
        family = COX_WITH_STEPS if isinstance(curve, StepBaseline) else COX
    level_only = Decomposition(model.competing.lp, has_slope=False)
    competing: Any = fit_variation(
        model.competing, level_only, family, cohort.with_competing_as_event()
    )
    return replace(model, competing=competing)

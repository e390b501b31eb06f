"""The Weibull model on the source's time scale: ``H(t) = exp(eta) * H0(t) ** shape``."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from prsrecal._core.arrays import Array, iterate_row_chunks
from prsrecal._core.exceptions import InputError
from prsrecal._core.messages import Setting, format_row_count
from prsrecal._numerics.links import compute_capped_exp
from prsrecal.data import Cohort, Sample
from prsrecal.fitting.families.family import Family, FittedPredictor, ModelFrame
from prsrecal.fitting.families.follow_up import (
    build_episode_frame,
    build_parametric_model,
    convert_to_hazard_scale,
)
from prsrecal.fitting.families.library_inputs import build_lifelines_input
from prsrecal.fitting.families.likelihood import Evaluation, Likelihood
from prsrecal.models import Model, SurvivalModel, baselines
from prsrecal.models.baseline_curves import (
    Curve,
    PiecewiseBaseline,
    StepBaseline,
)
from prsrecal.models.record import Uncertainty, as_nested_tuples

_LIFELINES_TOLERANCE = 1e-15
"""The relative change in the objective at which the optimiser in lifelines stops."""


class WeibullLikelihood(Likelihood):
    """The likelihood of ``ln H(t) = eta + shape * (ln t - shape_centre)``."""

    def __init__(
        self, sample: Sample, strata: Array | None = None, centre: float | None = None
    ) -> None:
        """Store the log times of `sample` minus `centre`, by default the events' mean log time.

        `strata` is unused.
        """
        super().__init__(sample, strata)
        log_exit = np.log(np.where(sample.exit > 0, sample.exit, 1))
        self.event_weights = sample.apply_weights(sample.event.astype(float))
        self.log_time_sum = float(self.event_weights @ log_exit)
        self.shape_centre = (
            self.log_time_sum / sample.weighted_event_count if centre is None else centre
        )
        # Expected events are H(exit) - H(entry). Each endpoint has log times and signed weights.
        self.endpoints = [
            (log_exit - self.shape_centre, sample.apply_weights((sample.exit > 0).astype(float)))
        ]
        if sample.entry is not None:
            is_delayed = sample.entry > 0
            log_entry = np.log(np.where(is_delayed, sample.entry, 1)) - self.shape_centre
            self.endpoints.append(
                (log_entry * is_delayed, -sample.apply_weights(is_delayed.astype(float)))
            )

    def _build_for_subsample(self, sample: Sample, rows: Array) -> Likelihood:
        """Build the likelihood of `sample`, the subsample at `rows`, with the same centre."""
        return WeibullLikelihood(sample, centre=self.shape_centre)

    def _compute_expected_events(self, eta: Array, shape: float, chunk: slice) -> list[Array]:
        """Return the weighted ``H(exit) - H(entry)`` and its first two derivatives by `shape`.

        `eta` is the linear predictor of the rows in `chunk`. H is a row's cumulative hazard, so the
        difference is its expected event count.
        """
        moments: list[Array] = []
        for log_time, weight in self.endpoints:
            term = compute_capped_exp(eta + shape * log_time[chunk])
            term *= weight[chunk]
            first_derivative = term * log_time[chunk]
            terms = [term, first_derivative, first_derivative * log_time[chunk]]
            moments = [a + b for a, b in zip(moments, terms, strict=True)] if moments else terms
        return moments

    def evaluate_at(self, x: Array, theta: Array) -> Evaluation:
        """Return the log-likelihood, score and information of `x` at `theta`.

        A row contributes ``event * ln(shape * H(exit) / exit) - (H(exit) - H(entry))``, times its
        weight. The log-likelihood is -inf if the shape, ``theta[-1]``, is not positive.
        """
        shape, event_total = theta[-1], self.sample.weighted_event_count
        score, information = np.zeros(len(theta)), np.zeros((len(theta), len(theta)))
        if shape <= 0:
            return Evaluation(-np.inf, score, information)
        centred_log_time_sum = self.log_time_sum - event_total * self.shape_centre
        loglik = event_total * np.log(shape) + shape * centred_log_time_sum - self.log_time_sum
        score[-1], information[-1, -1] = (
            event_total / shape + centred_log_time_sum,
            event_total / shape**2,
        )
        for chunk in iterate_row_chunks(self.sample.n):
            chunk_x = x[:, chunk]
            eta = theta[:-1] @ chunk_x
            expected, first_derivative, second_derivative = self._compute_expected_events(
                eta, shape, chunk
            )
            loglik += self.event_weights[chunk] @ eta - expected.sum()
            score[:-1] += chunk_x @ (self.event_weights[chunk] - expected)
            score[-1] -= first_derivative.sum()
            information[:-1, :-1] += (chunk_x * expected) @ chunk_x.T
            information[-1, :-1] += chunk_x @ first_derivative
            information[-1, -1] += second_derivative.sum()
        information[:-1, -1] = information[-1, :-1]
        return Evaluation(float(loglik), score, information)

    def compute_row_scores(
        self, x: Array, theta: Array, evaluation: Evaluation | None = None
    ) -> Array:
        """Return each row's score for `x` and the shape at `theta`. `evaluation` is unused."""
        expected, first_derivative, _ = self._compute_expected_events(
            theta[:-1] @ x, theta[-1], slice(None)
        )
        shape_scores = (
            self.event_weights * (1 / theta[-1] + self.endpoints[0][0]) - first_derivative
        )
        return np.vstack([x * (self.event_weights - expected), shape_scores])

    def estimate_starting_intercept(self, offset: Array) -> float:
        """Return ``ln(observed / expected)`` at shape 1, given each row's `offset`."""
        return float(
            np.log(
                self.sample.weighted_event_count
                / self._compute_expected_events(offset, 1, slice(None))[0].sum()
            )
        )


class Weibull(Family):
    """Weibull regression, which raises the source's cumulative baseline hazard to a power."""

    name = "weibull"
    title = "Weibull"
    description = "Weibull regression on the source's cumulative hazard, with a free shape"
    likelihood = WeibullLikelihood
    library = "lifelines"
    has_shape = True
    has_log_time_form = True

    def prepare_frame(
        self, source: Model, cohort: Cohort, cuts: Sequence[float] = ()
    ) -> ModelFrame:
        """Split `cohort`'s follow-up at `cuts`, and convert it to `source`'s cumulative hazard."""
        assert isinstance(source, SurvivalModel)
        assert source.baseline is not None
        baseline = baselines.transform_curves(source.baseline, _interpolate_steps)
        frame = convert_to_hazard_scale(build_episode_frame(self, source, cohort, cuts), baseline)
        if zero_hazard_count := np.count_nonzero(frame.sample.event & (frame.sample.exit == 0)):
            raise InputError(
                t"The source's cumulative baseline hazard is 0 at the event time in "
                t"{format_row_count(zero_hazard_count)}. Check the time scale, or use "
                t"{Setting('family', 'cox')}.",
            )
        return frame

    def contains_source(self, source: Model) -> bool:
        """Return whether `source` has a baseline over time, and so is the fit with shape 1."""
        return not source.has_one_horizon

    def fit_library(
        self, likelihood: Likelihood, columns: Mapping[str, Array], offset: Array | None
    ) -> tuple[Any, Array]:
        """Fit lifelines' WeibullAFTFitter on `columns` to `likelihood`'s sample.

        Its coefficients of log time are multiplied by ``-shape`` to give log hazard ratios.
        `offset` is unused.
        """
        from lifelines import WeibullAFTFitter

        sample = likelihood.sample
        table, arguments = build_lifelines_input(sample, columns)
        # Start at a constant hazard, since lifelines' default start can fail under delayed entry.
        log_mean_time = np.log(
            sample.apply_weights(sample.follow_up).sum() / sample.weighted_event_count
        )
        start = np.array([*np.zeros(len(columns)), log_mean_time, 0.0])
        fitted = WeibullAFTFitter().fit(
            table, **arguments, initial_point=start, fit_options={"ftol": _LIFELINES_TOLERANCE}
        )
        shape = np.exp(fitted.params_["rho_", "Intercept"])
        aft_coefficients = fitted.params_["lambda_"][["Intercept", *columns]].to_numpy()
        return fitted, np.append(-shape * aft_coefficients, shape)

    def build_model(
        self, frame: ModelFrame, final: FittedPredictor, largest: FittedPredictor | None
    ) -> Model:
        """Build the model of `final` on `frame`'s baseline, with intervals from `largest`.

        `final` supplies the coefficients. `largest` is the unshrunk fit with all candidate
        predictors; if it is None, the model stores no uncertainty.
        """
        uncertainty = () if largest is None else (_build_uncertainty(largest),)
        return build_parametric_model(frame, final.lp, float(final.maximum.theta[-1]), uncertainty)


WEIBULL = Weibull()


def _build_uncertainty(fit: FittedPredictor) -> Uncertainty:
    """Build the covariance of `fit`'s coefficients and log shape, with log time uncentred."""
    maximum, jacobian = fit.maximum, np.diag(1 / fit.scales)
    jacobian[0, -1] = -maximum.likelihood.shape_centre
    jacobian[-1, -1] = 1 / maximum.theta[-1]
    return Uncertainty(
        fit.terms, as_nested_tuples(jacobian @ fit.mean_square_error @ jacobian.T), shape=True
    )


def _interpolate_steps(curve: Curve) -> Curve:
    """Make a step `curve` piecewise linear, since a Weibull fit takes the logarithm of H0."""
    if isinstance(curve, StepBaseline):
        return PiecewiseBaseline(curve.times, curve.cumulative_hazard, begin=curve.begin)
    return curve

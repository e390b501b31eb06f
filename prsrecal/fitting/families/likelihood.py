"""A family's log-likelihood for one sample, and the covariance at its maximum."""

from abc import ABC, abstractmethod
from copy import replace
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.exceptions import InputError
from prsrecal._numerics.small_sample import widen_covariance
from prsrecal.data import Sample
from prsrecal.data.unit_totals import UnitTotals
from prsrecal.fitting.families.efron_sums import EfronSums


class Evaluation(NamedTuple):
    """A log-likelihood and its derivatives at one point."""

    loglik: float
    score: Array
    information: Array
    penalty: float = 0.0
    """A penalised fit maximises ``loglik + penalty``, whose gradient is then `score`."""
    curvature: Array | None = None
    """The penalised information, for Newton's steps."""
    penalty_variance: Array | None = None
    """What the penalty's pseudo-observations add to the middle of a sandwich."""
    efron_sums: EfronSums | None = None
    """A Cox likelihood's sums, which its score residuals and baseline reuse."""


class Likelihood(ABC):
    """One family's likelihood for `sample`, with a baseline for each code in `strata`.

    A matrix `x` has shape (coefficient_count, row_count). The parameters `theta` are its
    coefficients, then the shape if the family has one.
    """

    shape_centre = 0.0
    """The mean log time that a shape parameter is centred on."""
    bins_time = False
    """Whether `bin_rows` also bins times, so that its table gives only starting values."""

    def __init__(self, sample: Sample, strata: Array | None = None) -> None:
        self.sample, self.strata = sample, strata

    @property
    def information_scale(self) -> float:
        """The total weight of the events, which is the order of magnitude of the information."""
        return self.sample.weighted_event_count

    @abstractmethod
    def evaluate_at(self, x: Array, theta: Array) -> Evaluation:
        """Return the log-likelihood, the score and the information of `x` at `theta`."""

    def compute_loglik(self, x: Array, theta: Array) -> float:
        """Return the log-likelihood of `x` at `theta`. A subclass may skip the derivatives."""
        return self.evaluate_at(x, theta).loglik

    @abstractmethod
    def compute_row_scores(
        self, x: Array, theta: Array, evaluation: Evaluation | None = None
    ) -> Array:
        """Return each row's weighted score for `x` at `theta`: (parameter_count, row_count).

        `evaluation` is an earlier evaluation of the same `x`, whose sums a subclass may reuse.
        """

    def evaluate_with_firth(self, x: Array, theta: Array, free: Array) -> Evaluation:
        """Evaluate `x` at `theta` with Firth's penalty on the parameters at the indices `free`."""
        raise InputError("Firth's penalty is available only for logistic regression.")

    def estimate_starting_intercept(self, offset: Array) -> float:
        """Return a starting intercept, given `offset`, the rest of each row's linear predictor."""
        return 0.0

    def bin_rows(self, x: Array, bin_count: int, limit: float) -> tuple[Likelihood, Array] | None:
        """Return the likelihood and the matrix of a short table that approximates `x`, or None.

        The predictor ``x[1]`` is divided into `bin_count` bins, and rows beyond +/- `limit` are
        kept.
        """
        return None

    def subsample_rows(self, x: Array, size: int) -> tuple[Likelihood, Array]:
        """Return the likelihood and `x` for up to `size` evenly spaced events and non-events each.

        The selected rows are weighted by the inverse of their sampling fraction.
        """
        selected, weight_factors = [], []
        event_rows = self.sample.event_rows
        for is_event, total in ((True, len(event_rows)), (False, self.sample.n - len(event_rows))):
            count = min(total, size)
            ranks = np.linspace(0, total - 1, count).astype(int)
            # The row of the k-th non-event is k plus the number of events before it.
            preceding_events = (event_rows - np.arange(len(event_rows))).searchsorted(
                ranks, "right"
            )
            selected.append(event_rows[ranks] if is_event else ranks + preceding_events)
            weight_factors.append(np.full(count, total / max(count, 1)))
        rows = np.concatenate(selected)
        sample = replace(self.sample, censoring=None).take(rows)
        sample = replace(sample, weights=sample.apply_weights(np.concatenate(weight_factors)))
        return self._build_for_subsample(sample, rows), x[:, rows]

    def _build_for_subsample(self, sample: Sample, rows: Array) -> Likelihood:
        """Build the same kind of likelihood for `sample`, the subsample at the indices `rows`."""
        return type(self)(sample, None if self.strata is None else self.strata[rows])


@dataclass(frozen=True)
class Maximum:
    """A maximum of `likelihood` over the `free` entries of `theta`, with its covariance.

    `evaluation` is the solver's last evaluation of `x`, which precedes `last_step`.
    """

    likelihood: Likelihood
    x: Array
    theta: Array
    free: Array
    evaluation: Evaluation

    @cached_property
    def information(self) -> Array:
        """The observed information of the free parameters."""
        return self.evaluation.information[self.free[:, None], self.free]

    @cached_property
    def _inverse_information(self) -> Array:
        """The model-based covariance of the free parameters."""
        return np.linalg.inv(self.information)

    @cached_property
    def last_step(self) -> Array:
        """The solver's final Newton step, from the last evaluated point to the estimate `theta`."""
        step = np.zeros(len(self.theta))
        step[self.free] = self._inverse_information @ self.evaluation.score[self.free]
        return step

    @cached_property
    def influence(self) -> Array:
        """Each row's first-order influence on the free parameters: (free_count, row_count)."""
        score_to_estimate = np.zeros((len(self.free), len(self.theta)))
        score_to_estimate[:, self.free] = self._inverse_information
        scores = self.likelihood.compute_row_scores(self.x, self.theta, self.evaluation)
        return self.likelihood.sample.compute_influence(np.dot(score_to_estimate, scores))

    @property
    def covariance(self) -> Array:
        """The free parameters' covariance: sandwich under a sampling design, else model-based."""
        return self._covariance_and_df[0]

    @property
    def df(self) -> Array:
        """The degrees of freedom of each variance, which are infinite if it is model-based."""
        return self._covariance_and_df[1]

    @cached_property
    def _unit_totals(self) -> UnitTotals:
        """The rows' influence on the estimates, summed per sampling unit for sandwich variances."""
        return self.likelihood.sample.aggregate_by_unit(self.influence)

    @cached_property
    def _covariance_and_df(self) -> tuple[Array, Array]:
        """The free parameters' covariance matrix, and the degrees of freedom of each variance.

        It is a sandwich under a sampling design, and otherwise the inverse information with
        infinite degrees of freedom.
        """
        sample, inverse = self.likelihood.sample, self._inverse_information
        if not sample.needs_robust_variance or not len(self.free):
            return inverse, np.full(len(self.free), np.inf)
        sandwich, df = self._unit_totals.compute_covariance_and_df()
        if (penalty_variance := self.evaluation.penalty_variance) is not None:
            sandwich = sandwich + inverse @ penalty_variance[np.ix_(self.free, self.free)] @ inverse
        return sandwich, df

    def compute_contrast_df(self, contrasts: Array) -> Array:
        """Return the degrees of freedom of each variance of ``contrasts @ theta[free]``."""
        sample = self.likelihood.sample
        if not (sample.needs_robust_variance and sample.small_sample and len(self.free)):
            return np.full(len(contrasts), np.inf)
        return self._unit_totals.compute_df(contrasts)

    @property
    def interval_covariance(self) -> Array:
        """The covariance, inflated so that normal intervals allow for its finite `df`."""
        return widen_covariance(self.covariance, self.df)
